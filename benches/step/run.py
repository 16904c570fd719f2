#!/usr/bin/env python3
"""Times `solvers step` beside bare OpenBLAS calls, on one core, and prints a Markdown table.

Needs a C compiler and libopenblas.so.0.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

CALLS = ("gemv_rows", "gemv_columns", "dots")
# A forced kernel would slow the peer, so neither side gets one.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")} | {
    "OPENBLAS_NUM_THREADS": "1"
}


def run(*command: object) -> Any:
    done = subprocess.run(
        list(map(str, command)),
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solvers", default="target/release/solvers")
    parser.add_argument("--np", type=numbers, default=[1, 2, 4, 8, 16, 32, 64, 128])
    parser.add_argument("--nh", type=numbers, default=[512, 1024, 2048])
    parser.add_argument("--dtype", type=numbers, default=[32, 64])
    parser.add_argument("--repeat-ms", type=int, default=20)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    print("| np | nh | Bits | Best call | Its ns | `native` ns | Mean step | Worst step | `openblas` over bare GEMV |")
    print("|---|---|---|---|---|---|---|---|---|")
    leads = []
    with tempfile.TemporaryDirectory() as folder:
        for bits in options.dtype:
            source = Path(__file__).with_name("peer.c")
            compiler = [
                "cc",
                "-O2",
                f"-DBITS={bits}",
                str(source),
                "-o",
                f"{folder}/peer{bits}",
                "-l:libopenblas.so.0",
            ]
            subprocess.run(compiler, check=True)
        for np, nh, bits in itertools.product(options.np, options.nh, options.dtype):
            step = [
                options.solvers,
                "step",
                "--np",
                np,
                "--nh",
                nh,
                "--dtype",
                bits,
                "--output",
                "-",
            ]
            step += [
                "--target-repeat-ms",
                options.repeat_ms,
                "--min-steps",
                1,
                "--max-steps",
                10**8,
            ]
            native = run(*step, "--provider", "native", "--step-deadline-ns", 10**10)["cases"][0]["results"][0]
            peer = run(f"{folder}/peer{bits}", np, nh, options.repeat_ms)
            warmups = 64 if peer["gemv_rows"]["mean"] < 1e5 else 2
            blas = run(*step, "--provider", "openblas", "--warmup-steps", warmups)["cases"][0]["results"][0]

            _, best = min((peer[call]["mean"], call) for call in CALLS)
            ours = native["statistics"]["median_ns"]
            worst = native["tail"]["worst_phase_median_ns"] - native["tail"]["clock_overhead_ns"]
            lead = peer[best]["mean"] / ours
            worst_lead = min(peer[call]["single"] for call in CALLS) / worst
            cost = blas["statistics"]["median_ns"] / peer["gemv_rows"]["mean"] - 1
            cells = f"{best} | {peer[best]['mean']:,.0f} | {ours:,.1f} | {lead:.1f}× | {worst_lead:.1f}× | {cost:+.0%}"
            print(f"| {np} | {nh} | {bits} | {cells} |", flush=True)
            if np >= 8:
                leads.append(lead)
    print(f"\nOpenBLAS chose its {peer['core']} kernels.")
    if leads:
        print(f"Geometric mean for np of 8 and up: {statistics.geometric_mean(leads):.1f}×")


if __name__ == "__main__":
    main()
