#!/usr/bin/env python3
"""Asks each contender whether a build is over 5% slower, when the truth is known.

`noisy` runs identical builds and a real 10% slowdown, beside a neighbour that pushes them out of the shared cache.
`calm` does the same with a footprint so small that the neighbour seldom does.
`shift` measures how far taking turns moves the ratio of two footprints.

All append to a log and print its table, so a run can be stopped and carried on.
Needs a C compiler, hyperfine and pyperf.
"""

import argparse
import json
import math
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
LIMIT = 1.05
PASS = "supported_no_material_regression"
# One process of any contender makes about this many calls, timed or not, of about a millisecond each.
WARMUPS, ROUNDS = 3, 15
# Every contender's workers are pinned to it.
CPU = max(os.sched_getaffinity(0))

Record = dict[str, Any]


@dataclass
class Trial:
    """Two builds to compare, each a footprint in KiB and a count of sweeps."""

    controller: Path
    stage: Path
    folder: Path
    builds: tuple[tuple[int, int], tuple[int, int]]

    def run(self, *command: object, pinned: bool = False, **env: object) -> str:
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env=os.environ | {name: str(value) for name, value in env.items()},
            capture_output=True,
            text=True,
            check=False,
            preexec_fn=partial(os.sched_setaffinity, 0, [CPU]) if pinned else None,
        )
        if done.returncode not in (0, 1, 3):
            raise SystemExit(done.stdout + done.stderr)
        return done.stdout

    def read(self, name: str) -> Any:
        return json.loads((self.folder / name).read_text())

    def argv(self, side: int, *rest: object, stage: str | None = None) -> list[str]:
        program = f"{stage or self.stage}/worker"
        return [program, *map(str, (*self.builds[side], *rest))]

    def submit(self, schedule: str, *arguments: object, **settings: object) -> Any:
        sides = ("baseline", "current")
        command = {name: self.argv(side, *arguments, stage="{stage}") for side, name in enumerate(sides)}
        plan = {
            "schema_version": 1,
            "schedule": schedule,
            "stages": {name: {"package_root": str(self.stage)} for name in sides},
            "configurations": [{"name": "sweep", "command": command, "format": "artifact", "affinity": [CPU]}],
            "window_pause_seconds": 0,
        }
        (self.folder / "plan.json").write_text(json.dumps(plan | settings))
        self.run(self.controller, "submit", "plan.json", "--output-dir", "out")
        return self.read("out/report.json")


def paired(trial: Trial) -> str:
    """Each turn of one call has, on average, one untimed call before it."""
    turns = {"warmup_pairs": 1, "pairs": (WARMUPS + ROUNDS) // 2 - 1, "max_calls": 1}
    return str(trial.submit("paired", "turns", turns=turns)["verdict"])


def serial(schedule: str, trial: Trial) -> str:
    return str(trial.submit(schedule, "rounds", "{output}", WARMUPS, ROUNDS, 1)["verdict"])


def bootstrap(processes: int, trial: Trial) -> str:
    """The `balanced` rule, on more quartets than its schedule has."""
    files: tuple[list[str], list[str]] = ([], [])
    for index, side in enumerate([0, 1, 1, 0, 1, 0, 0, 1] * (processes // 4)):
        files[side].append(f"{index}.json")
        trial.run(*trial.argv(side, "rounds", files[side][-1], WARMUPS, ROUNDS, 1), pinned=True)
    sides = ["--baseline", *files[0], "--current", *files[1]]
    report = trial.run(trial.controller, "compare", "--format", "json", *sides)
    return str(json.loads(report)["cases"][0]["verdict"])


def hyperfine(runs: int, trial: Trial) -> str:
    """It gives no verdict, so the ratio of its medians is held to the budget."""
    commands = [" ".join(trial.argv(side, "exit", WARMUPS + ROUNDS)) for side in (0, 1)]
    trial.run("hyperfine", "-N", "--runs", runs, "--export-json", "h.json", *commands, pinned=True)
    baseline, current = (each["median"] for each in trial.read("h.json")["results"])
    return "regression" if current / baseline > LIMIT else PASS


def pyperf(processes: int, trial: Trial) -> str:
    """A regression is what `compare_to --min-speed 5` shows as slower."""
    flags = ["-p", processes, "-n", ROUNDS, "-w", WARMUPS, "-l", 1, "--copy-env", "-q"]
    for side, (kib, sweeps) in enumerate(trial.builds):
        script = [sys.executable, HERE / "under_pyperf.py", "-o", f"{side}.json"]
        library = trial.stage / "worker.so"
        trial.run(*script, *flags, pinned=True, WORKER=library, KIB=kib, SWEEPS=sweeps)
    compare = ["compare_to", "0.json", "1.json", "-G", "--min-speed", 5]
    shown = trial.run(sys.executable, "-m", "pyperf", *compare)
    return "regression" if "Slower" in shown else PASS


def contenders(processes: int) -> dict[str, Callable[[Trial], str]]:
    """One of pyperf's processes takes about as long as four of the others'."""
    return {
        "`paired`": paired,
        "`sequential`": partial(serial, "sequential"),
        "`balanced`": partial(serial, "balanced"),
        f"Its bootstrap, {processes} processes a side": partial(bootstrap, processes),
        f"hyperfine, {processes} runs a side": partial(hyperfine, processes),
        f"pyperf, {processes // 4 - 1} processes a side": partial(pyperf, processes // 4 - 1),
    }


def neighbour() -> None:
    """Copies memory in bursts, for half of the time, on any CPU."""
    source, target = bytearray(32 << 20), bytearray(32 << 20)
    while True:
        end = time.monotonic() + random.expovariate(1 / 0.2)
        while time.monotonic() < end:
            target[:] = source
        time.sleep(random.expovariate(1 / 0.2))


def race(kib: int, sweeps: int, processes: int, index: int, make: Callable[..., Trial]) -> Record:
    field = contenders(processes)
    name, slower = list(field)[index % len(field)], index // len(field) % 2 == 1
    trial = make(((kib, sweeps), (kib, sweeps * 11 // 10 if slower else sweeps)))
    start = time.monotonic()
    verdict = field[name](trial)
    right = "regression" if slower else PASS
    outcome = {right: "right", "inconclusive": "undecided"}.get(verdict, "wrong")
    seconds = time.monotonic() - start
    return {"row": name, "slower": slower, "outcome": outcome, "seconds": seconds}


def race_cells(records: list[Record]) -> list[str]:
    def tally(slower: bool) -> str:
        outcomes = [each["outcome"] for each in records if each["slower"] == slower]
        return " / ".join(str(outcomes.count(each)) for each in ("right", "wrong", "undecided"))

    right = statistics.mean(each["outcome"] == "right" for each in records)
    seconds = statistics.mean(each["seconds"] for each in records)
    return [tally(False), tally(True), f"{right:.0%}", f"{seconds:.2f} s"]


# Each build's KiB and sweeps, chosen to take about as long as the other's: only there can a shift move a verdict.
FOOTPRINTS = [
    ((768, 4), (1536, 1)),
    ((8192, 2), (16384, 1)),
    ((16384, 2), (24576, 1)),
    ((512, 150), (24576, 1)),
    ((24576, 4), (65536, 1)),
]


def shift(index: int, make: Callable[..., Trial]) -> Record:
    builds = FOOTPRINTS[index % len(FOOTPRINTS)]

    def row(schedule: str, *arguments: object, **settings: object) -> Any:
        # So wide a budget stops both schedules at their first look.
        return make(builds).submit(schedule, *arguments, budget=0.9, **settings)["cases"][0]

    turns = row("paired", "turns", turns={"pairs": 4})
    calls = min(1000, math.ceil(1e7 / turns["current"]["median_ns_per_call"]))
    alone = row("sequential", "rounds", "{output}", 4, 5, calls)
    name = " against ".join(f"{kib / 1024:g}" for kib, _ in builds)
    return {"row": f"{name} MiB", "alone": alone["ratio"], "turns": turns["ratio"]}


def shift_cells(records: list[Record]) -> list[str]:
    logs = [math.log(each["turns"] / each["alone"]) for each in records]
    error = statistics.stdev(logs) / len(logs) ** 0.5 if logs[1:] else math.inf
    alone = statistics.geometric_mean(each["alone"] for each in records)
    return [f"{alone:.2f}", f"{math.expm1(statistics.mean(logs)):+.1%} ± {2 * error:.1%}"]


RACE = (race_cells, 2 * len(contenders(0)), "Contender | Identical | 10% slower | Right | Host time")
# The peers get enough processes to take about twice as long as `paired`.
STUDIES: dict[str, tuple[Callable[..., Record], Callable[[list[Record]], list[str]], int, str]] = {
    "calm": (partial(race, 4096, 20, 32), *RACE),
    "noisy": (partial(race, 14336, 10, 56), *RACE),
    "shift": (
        shift,
        shift_cells,
        len(FOOTPRINTS),
        "Footprints | Ratio alone | Shift",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("log", type=Path)
    parser.add_argument("--controller", type=Path, default="target/release/controller")
    parser.add_argument("--campaigns", type=int, default=50, help="of each kind")
    parser.add_argument("--seconds", type=float, default=math.inf, help="then stop")
    options = parser.parse_args()
    measure, cells, kinds, header = STUDIES[options.study]
    options.log.touch()
    records = [json.loads(line) for line in options.log.read_text().splitlines()]
    end = time.monotonic() + options.seconds

    with tempfile.TemporaryDirectory() as scratch, options.log.open("a") as log:
        stage = Path(scratch, "stage")
        stage.mkdir()
        for name, flags in (("worker", []), ("worker.so", ["-shared", "-fPIC"])):
            build = ["cc", "-O2", *flags, str(HERE / "worker.c")]
            subprocess.run([*build, "-o", stage / name], check=True)

        def make(builds: Any) -> Trial:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            return Trial(options.controller.resolve(), stage, folder, builds)

        for _ in os.sched_getaffinity(0) if options.study != "shift" else ():
            multiprocessing.Process(target=neighbour, daemon=True).start()
        # Contenders go in rotation, so that they all meet the same conditions.
        while len(records) < kinds * options.campaigns and time.monotonic() < end:
            records.append(measure(len(records), make))
            print(json.dumps(records[-1]), file=log, flush=True)

    rows = defaultdict(list)
    for record in records:
        rows[record["row"]].append(record)
    print(f"| {header} |\n{'|---' * (header.count('|') + 1)}|")
    for name, found in rows.items():
        print(f"| {' | '.join([name, *cells(found)])} |")


if __name__ == "__main__":
    main()
