"""Times `solvers cg` beside its peers, interleaved on one CPU, and prints Markdown tables.

cargo build --release
apt-get install g++ libeigen3-dev
python3 -m venv target/venv && target/venv/bin/pip install -r benches/cg/requirements.txt
target/venv/bin/python benches/cg/run.py [--matrices FILE...] [TABLE...]
"""

import os

# The libraries read these as they load.
os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_THREADING_LAYER="SEQUENTIAL")
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
if os.environ.get("QUARTET_CG_ISA") == "avx2":
    os.environ.update(OPENBLAS_CORETYPE="Haswell", MKL_ENABLE_INSTRUCTIONS="AVX2")

import argparse
import contextlib
import dataclasses
import pathlib
import random
import statistics
import tempfile
from collections.abc import Callable

import peers
import threadpoolctl
from peers import Timer
from systems import Case

BATCH_NS = 3_000_000
CPUS = sorted(os.sched_getaffinity(0))

GRIDS = [f"poisson-{side}" for side in (8, 16, 32, 64, 128)] + ["poisson-3d-20", "poisson-3d-30"]
SCALED = [f"scaled-poisson-{shape}" for shape in ("2d-16", "2d-32", "3d-6", "3d-10")]
DENSE = [f"dense-{size}" for size in (64, 256, 1024, 2048)]
UNTUNED = ["dense-37", "dense-333", "dense-1501", "poisson-11", "poisson-77", "scaled-poisson-2d-201", "poisson-3d-17"]
UNTUNED += ["permuted-poisson-45", "permuted-poisson-3d-31", "poisson-3d-100"]


@dataclasses.dataclass
class Bench:
    """One case. The first timer of each contest is ours."""

    case: Case
    solvers: pathlib.Path
    flags: list[str]
    workers: contextlib.ExitStack

    def candidate(self, name: str, threads: int = 1) -> Timer:
        flags = [*self.flags, f"--implementations={name}", f"--threads={threads}"]
        return self.workers.enter_context(peers.worker(self.solvers, flags, set(CPUS[:threads])))

    def iterative(self) -> dict[str, Timer]:
        case = self.case
        names = ["C on OpenBLAS"] if case.dense else ["C on MKL", "C on MKL, no analysis"]
        return {
            "native": self.candidate("native"),
            **{name: peers.compiled(name, case) for name in [*names, "Eigen", "Eigen, one triangle"]},
            "SciPy": peers.scipy_cg(case),
            "faer-out": self.candidate("faer-out"),
            "faer's CG": self.candidate("faer-pcg" if case.jacobi else "faer-cg"),
        }

    def floor(self) -> dict[str, Timer]:
        products = peers.matvecs(self.solvers, self.flags)
        name = "fma" if self.case.size <= 64 else "triangle"
        return {"native": self.candidate("native"), name: peers.compiled(name, self.case, products)}

    def direct(self) -> dict[str, Timer]:
        return {"faer": self.candidate("faer-cholesky-total"), "splu": peers.scipy_lu(self.case, reuse=False)}

    def reuse(self) -> dict[str, Timer]:
        return {"faer": self.candidate("faer-cholesky-reuse"), "splu": peers.scipy_lu(self.case, reuse=True)}

    def threads(self) -> dict[str, Timer]:
        return {"two threads": self.candidate("native", 2), "one thread": self.candidate("native")}


Contest = Callable[[Bench], dict[str, Timer]]


def tables(matrices: list[str]) -> dict[str, tuple[Contest, list[Case]]]:
    real = [Case(path, jacobi=True) for path in matrices]
    dense = [Case(name, refresh=50) for name in DENSE]
    restarted = [Case(name, refresh=50) for name in GRIDS + SCALED] + [Case(name, 50, True) for name in SCALED]
    api = [*dense, *(Case(name, 50, True) for name in DENSE), *restarted, *real]
    threaded = [*DENSE, "poisson-32", "poisson-48", "poisson-64", "poisson-128", "poisson-3d-30", *UNTUNED[-2:]]
    return {
        "restart": (Bench.iterative, restarted),
        "no-restart": (Bench.iterative, [dataclasses.replace(case, refresh=0) for case in restarted]),
        "real": (Bench.iterative, real),
        "dense": (Bench.iterative, dense),
        "floor": (Bench.floor, dense),
        "api": (Bench.iterative, [dataclasses.replace(case, api=True) for case in api]),
        "direct": (Bench.direct, [Case(name) for name in GRIDS[1:-1] + SCALED]),
        "reuse": (Bench.reuse, [Case(name) for name in GRIDS[1:-1] + SCALED]),
        "untuned": (Bench.iterative, [Case(name, jacobi="scaled" in name) for name in UNTUNED]),
        "threads": (Bench.threads, [Case(name) for name in threaded]),
    }


def race(timers: dict[str, Timer], rounds: int) -> dict[str, float]:
    """The median microseconds of a solve, over rounds of short batches in random order."""
    pilot = {name: timer(1) for name, timer in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds if max(pilot.values()) < 100 * BATCH_NS else min(rounds, 3)):
        for name in random.sample(list(timers), len(timers)):
            # The last contestant took the caches. A long solve does not notice.
            warm = timers[name](1) if pilot[name] < 5 * BATCH_NS else pilot[name]
            calls = max(1, BATCH_NS // warm)
            samples[name].append(timers[name](calls) / calls / 1000)
    return {name: statistics.median(values) for name, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(tables([]))}; all by default")
    parser.add_argument("--matrices", nargs="+", default=[], metavar="FILE", help="SPD .mtx files for `real` and `api`")
    parser.add_argument("--solvers", type=pathlib.Path, default=peers.TARGET / "release/solvers")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--match", default="", metavar="TEXT", help="only the cases whose name holds this")
    arguments = parser.parse_args()
    known = tables(arguments.matrices)
    if unknown := set(arguments.tables) - set(known):
        parser.error(f"unknown table {unknown.pop()!r}")
    os.sched_setaffinity(0, CPUS[:1])
    pools = threadpoolctl.ThreadpoolController().select(internal_api="openblas").info()
    for pool in pools:
        print(f"OpenBLAS {pool['version']} chose {pool['architecture']}")
    for table in arguments.tables or known:
        contest, cases = known[table]
        print(f"\n### {table}\n\n| Case | Ours, µs | Fastest other, µs | Which | Lead |\n|---|--:|--:|---|--:|")
        leads = []
        for case in (case for case in cases if arguments.match in case.label):
            with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as workers:
                bench = Bench(case, arguments.solvers, case.flags(pathlib.Path(folder)), workers)
                (_, ours), *others = race(contest(bench), arguments.rounds).items()
            name, best = min(others, key=lambda other: other[1])
            leads.append(best / ours)
            print(f"| {case.label} | {ours:,.1f} | {best:,.1f} | {name} | {leads[-1]:.2f}× |", flush=True)
        if leads:
            print(f"\nGeometric mean {statistics.geometric_mean(leads):.2f}×, least {min(leads):.2f}×")


if __name__ == "__main__":
    main()
