"""Everything that is timed, behind one interface: a function from a number of solves to nanoseconds."""

import contextlib
import ctypes
import functools
import json
import os
import pathlib
import subprocess
import sys
import time
import typing
from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg.blas
import scipy.linalg.cython_blas
import scipy.sparse.linalg
from systems import RTOL, Array, Case

Timer = Callable[[int], int]

HERE = pathlib.Path(__file__).resolve().parent
TARGET = HERE.parents[1] / "target"
COMPILED = ["C on OpenBLAS", "C on MKL", "C on MKL, no analysis", "Eigen", "Eigen, one triangle", "triangle", "fma"]


class Problem(ctypes.Structure):
    _fields_ = (
        ("n", ctypes.c_int),
        *((name, ctypes.c_void_p) for name in ("starts", "columns", "values", "diagonal", "b", "x")),
        *((name, ctypes.c_int) for name in ("jacobi", "refresh", "maxiter")),
        ("rtol", ctypes.c_double),
        ("symv", ctypes.c_void_p),
    )


@functools.cache
def library() -> ctypes.CDLL:
    """Builds peers.cpp for this processor, or for AVX2 when ours is held to it."""
    avx2 = os.environ.get("QUARTET_CG_ISA") == "avx2"
    source, built, prefix = (HERE / "peers.cpp", TARGET / f"cg-peers{'-avx2' * avx2}.so", pathlib.Path(sys.prefix))
    if not built.exists() or built.stat().st_mtime < source.stat().st_mtime:
        tuning = ["-march=x86-64-v3"] if avx2 else ["-march=native", "-mprefer-vector-width=512"]
        flags = ["-std=c++17", "-O3", "-DNDEBUG", "-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"]
        paths = ["-isystem/usr/include/eigen3", f"-isystem{prefix}/include", f"-Wl,-rpath,{prefix}/lib"]
        mkl = next(prefix.glob("lib/libmkl_rt.so*"))
        subprocess.run(["c++", *tuning, *flags, *paths, "-shared", "-fPIC", source, mkl, "-o", built], check=True)
    loaded = ctypes.CDLL(str(built), ctypes.RTLD_GLOBAL)
    loaded.peer_new.restype, loaded.peer_time.restype = ctypes.c_void_p, ctypes.c_long
    loaded.peer_time.argtypes = [ctypes.c_void_p, ctypes.c_long]
    return loaded


def symv_address() -> int:
    """The `dsymv` of the OpenBLAS that SciPy ships."""
    capsule = ctypes.py_object(scipy.linalg.cython_blas.__pyx_capi__["dsymv"])
    name, pointer = (ctypes.pythonapi.PyCapsule_GetName, ctypes.pythonapi.PyCapsule_GetPointer)
    name.restype, pointer.restype = ctypes.c_char_p, ctypes.c_void_p
    return int(pointer(capsule, name(capsule)))


def aligned(values: Array) -> Array:
    """A copy that starts on a cache line."""
    spare = np.empty(values.size + 8)
    copy = spare[-spare.ctypes.data // 8 % 8 :][: values.size]
    copy[:] = values.ravel()
    return copy


def compiled(name: str, case: Case, passes: int | None = None) -> Timer:
    matrix, x = case.matrix, aligned(np.zeros(case.size))
    stored = [None, None, aligned(matrix)] if case.dense else [matrix.indptr, matrix.indices, aligned(matrix.data)]
    arrays = [*stored, matrix.diagonal().copy(), aligned(case.rhs), x]
    addresses = [None if array is None else array.ctypes.data for array in arrays]
    problem = Problem(case.size, *addresses, case.jacobi, case.refresh, passes or case.maxiter, RTOL, symv_address())
    problem.arrays = arrays
    peer = library().peer_new(COMPILED.index(name), ctypes.byref(problem), case.api)
    library().peer_time(peer, 1)
    assert passes or case.solved_by(x), f"{name} got {case.label} wrong"
    # Naming the problem keeps it, and its arrays, alive.
    return lambda calls: int(problem and library().peer_time(peer, calls))


def interpreted(case: Case, solve: Callable[[], Array]) -> Timer:
    def timer(calls: int) -> int:
        start = time.perf_counter_ns()
        for _ in range(calls):
            solve()
        return time.perf_counter_ns() - start

    assert case.solved_by(solve()), f"a Python peer got {case.label} wrong"
    return timer


def scipy_cg(case: Case) -> Timer:
    """SciPy's solver. A dense product goes to `dsymv`, which is faster than NumPy's own."""
    shape, wrap = case.matrix.shape, functools.partial(scipy.sparse.linalg.LinearOperator, dtype=float)
    operator = (
        wrap(shape, functools.partial(scipy.linalg.blas.dsymv, 1.0, case.matrix.T)) if case.dense else case.matrix
    )

    def prepare() -> typing.Any:
        return wrap(shape, functools.partial(np.multiply, 1 / case.matrix.diagonal())) if case.jacobi else None

    kept = prepare()
    solve = functools.partial(scipy.sparse.linalg.cg, operator, case.rhs, rtol=RTOL, maxiter=case.maxiter)
    return interpreted(case, lambda: solve(M=prepare() if case.api else kept)[0])


def scipy_lu(case: Case, reuse: bool) -> Timer:
    factor = functools.partial(scipy.sparse.linalg.splu, case.matrix.tocsc())
    kept = factor()
    return interpreted(case, lambda: (kept if reuse else factor()).solve(case.rhs))


@contextlib.contextmanager
def worker(solvers: pathlib.Path, flags: list[str], cpus: set[int]) -> Iterator[Timer]:
    """A `solvers cg` process that takes turns, as it does in a paired campaign."""
    environment = {**os.environ, "QUARTET_REQUESTS": "/dev/stdin", "QUARTET_REPLIES": "/dev/stdout"}
    command = ["taskset", "-c", ",".join(map(str, cpus)), str(solvers), "cg", "--warmups=0", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, text=True) as child:
        requests, replies = child.stdin, child.stdout
        assert requests and replies and replies.readline() == "ready\n", f"{command} did not start"

        def timer(calls: int) -> int:
            print(calls, file=requests, flush=True)
            return int(replies.readline())

        yield timer
        child.communicate()
        assert child.returncode == 0, f"{command} failed its last gate"


def matvecs(solvers: pathlib.Path, flags: list[str]) -> int:
    """The products in one native solve."""
    command = [str(solvers), "cg", *flags, "--implementations=native", "--rounds=1", "--output=-"]
    artifact: typing.Any = json.loads(subprocess.check_output(command))
    return int(artifact["cases"][0]["results"][0]["matvecs"])
