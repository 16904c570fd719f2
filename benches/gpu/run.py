#!/usr/bin/env python3
"""Times the GPU workloads beside their peers on one card, and prints Markdown tables.

Needs NumPy, SciPy, JAX with CUDA, and the programs that .ci/gpu builds.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

# How many times faster than the fastest peer each should be on an H100.
CG_TARGETS = {
    ("dense", 64): 10,
    ("dense", 256): 6,
    ("dense", 1024): 5,
    ("dense", 2048): 5,
    ("poisson", 8): 12,
    ("poisson", 32): 8,
    ("poisson", 64): 3,
    ("poisson", 128): 2.5,
    ("poisson", 1024): 1.8,
}
GPU_RESIDENT_TARGETS = {(8, 512): 1.5, (32, 1024): 2, (64, 2048): 3, (128, 2048): 3}
CPU_RESIDENT_TARGET = 2.5

ENVIRONMENT = os.environ | {
    "JAX_PLATFORMS": "cuda",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_graph_min_graph_size=1 --xla_gpu_enable_command_buffer="
    "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,WHILE,CONDITIONAL",
    # So that every program takes the same card as its first.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}


def run(program: object, flags: str = "", *paths: object) -> Any:
    words = [str(program), *flags.split(), *map(str, paths)]
    return json.loads(subprocess.check_output(words, env=ENVIRONMENT))


def system(family: str, size: int) -> tuple[Any, Any]:
    """The recipes of the built-in cases."""
    random = np.random.default_rng(20261015)
    if family == "dense":
        normal = random.standard_normal((size, size))
        a = (normal + normal.T) / (2 * size)
        np.fill_diagonal(a, 0)
        np.fill_diagonal(a, abs(a).sum(1) + np.geomspace(1, 100, size))
    else:
        line = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(size, size))
        a = scipy.sparse.kronsum(line, line, format="csr")
        a.eliminate_zeros()
    return a, a @ random.standard_normal(a.shape[0])


def write(folder: Path, a: Any, b: Any) -> None:
    scipy.io.mmwrite(folder / "a.mtx", a, precision=17)
    scipy.io.mmwrite(folder / "b.mtx", b[:, None], precision=17)
    arrays = {"values": a}
    if scipy.sparse.issparse(a):
        starts, columns = a.indptr.astype(np.int32), a.indices.astype(np.int32)
        arrays = {"values": a.data, "starts": starts, "columns": columns}
    for name, array in (arrays | {"b": b}).items():
        array.tofile(folder / name)


def judged(ours: float, peer: float, target: float) -> str:
    verdict = "" if peer / ours >= target else ", missed"
    return f"{ours / 1e3:,.1f} | {peer / ours:.1f}× | {target}×{verdict}"


def cg_row(binaries: Path, folder: Path, family: str, size: int) -> str:
    a, b = system(family, size)
    write(folder, a, b)
    # With restarts the largest grid would take minutes; without, all do the same work.
    refresh = 0 if len(b) > 10**6 else 50
    flags = f"cg --device cuda --cuda-execution-mode device --implementations cuda-native --output - --preconditioner none --maxiter 20000 --residual-refresh {refresh} --rounds 7 --repetitions 1"
    files = "--matrix", folder / "a.mtx", "--rhs", folder / "b.mtx"
    result = run(binaries / "solvers", flags, *files)["cases"][0]["results"][0]
    jax = Path(__file__).with_name("jax_cg.py")
    peers = []
    for program, *words in [
        (binaries / "peer-cg", folder, refresh),
        (sys.executable, jax, folder),
    ]:
        peers.append(run(program, "", *words)["ns"])
        residual = np.linalg.norm(b - a @ np.fromfile(folder / "x"))
        if not residual <= 1.1e-8 * np.linalg.norm(b):
            raise SystemExit(f"{program} gave a wrong answer on {family}-{size}")
    ours = statistics.median(result["round_elapsed_ns"])
    times = " | ".join(f"{peer / 1e3:,.1f}" for peer in peers)
    verdict = judged(ours, min(peers), CG_TARGETS[family, size])
    return f"| {family}-{size} | {result['setup']['format']} | {times} | {verdict} |"


def step_rows(binaries: Path, ports: int, taps: int, bits: int) -> list[str]:
    flags = f"step --device gpu --np {ports} --nh {taps} --dtype {bits} --min-steps 2048 --max-steps 2048 --output -"
    results = run(binaries / "solvers", flags)["cases"][0]["results"]
    ours = {result["name"]: result["statistics"]["median_ns"] for result in results}
    peer = run(binaries / "peer-step", f"{ports} {taps} {bits}")
    targets = GPU_RESIDENT_TARGETS[ports, taps], CPU_RESIDENT_TARGET
    return [
        f"| {ports} × {taps}, fp{bits} | {mode} | {peer[mode] / 1e3:,.1f} | {judged(ours[mode], peer[mode], target)} |"
        for mode, target in zip(("gpu-resident", "cpu-resident"), targets, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="has solvers and the two peers")
    binaries = parser.parse_args().binaries
    smoke = run(binaries / "solvers", "cg --suite smoke-cuda-dense --output -")
    cuda = smoke["environment"]["cuda"]
    print(f"{cuda['devices'][0]['name']}, CUDA {cuda['driver_version']}. Times are µs.")

    print("\n| Solve | Kernel | Libraries in a graph | JAX | Ours | Lead | Target |")
    print("|---|---|---|---|---|---|---|")
    for family, size in CG_TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            print(cg_row(binaries, Path(folder), family, size), flush=True)

    print("\n| Step | Mode | cuBLAS | Ours | Lead | Target |")
    print("|---|---|---|---|---|---|")
    for shape, bits in itertools.product(GPU_RESIDENT_TARGETS, (32, 64)):
        print(*step_rows(binaries, *shape, bits), sep="\n", flush=True)


if __name__ == "__main__":
    main()
