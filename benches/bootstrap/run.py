#!/usr/bin/env python3
"""Times the bootstrap of one row beside vectorised NumPy, on one core.

Ours is the whole of `controller compare` over many rows, files and all.
NumPy's is only its arithmetic.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BLOCKS, RESAMPLES = 8, 10_000
# Resamples are made in batches of about this many draws, which keeps them in cache.
BATCH_DRAWS = 50_000

Samples = NDArray[np.float64]


def with_numpy(row: Samples) -> Samples:
    random = np.random.default_rng(20261018)
    rounds = row.shape[-1]
    batch = max(1, BATCH_DRAWS // (BLOCKS * rounds))

    def medians(side: Samples, count: int) -> Samples:
        drawn = random.integers(rounds, size=(count, BLOCKS, rounds))
        drawn += rounds * random.integers(BLOCKS, size=(count, BLOCKS, 1))
        pooled = side.take(drawn).reshape(count, -1)
        return np.asarray(np.median(pooled, axis=1, overwrite_input=True))

    counts = [min(batch, RESAMPLES - done) for done in range(0, RESAMPLES, batch)]
    ratios = [medians(row[1], count) / medians(row[0], count) for count in counts]
    return np.asarray(np.quantile(np.concatenate(ratios), [0.025, 0.975]))


def write(rows: Samples, folder: Path) -> list[str]:
    """Returns the arguments that name the files."""
    arguments = []
    for side, name in enumerate(("baseline", "current")):
        arguments.append(f"--{name}")
        for block in range(BLOCKS):
            cases = [
                {
                    "case": {"name": f"{index:04}"},
                    "results": [{"name": "main", "round_elapsed_ns": rounds}],
                }
                for index, rounds in enumerate(rows[:, side, block].astype(int).tolist())
            ]
            path = folder / f"{name}-{block}.json"
            path.write_text(json.dumps({"schema_version": 1, "cases": cases}))
            arguments.append(str(path))
    return arguments


def best_ms(job: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        job()
        return 1e3 * (time.perf_counter() - start)

    return min(once() for _ in range(repeats))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--controller", default="target/release/controller")
    parser.add_argument("--rounds", type=int, nargs="+", default=[5, 36, 300, 3000])
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    random = np.random.default_rng(1)

    print("| Samples a side | Quartet | NumPy | Ratio |\n|---|---|---|---|")
    for rounds in options.rounds:
        shape = (max(3, 2000 // rounds), 2, BLOCKS)
        noise = random.normal(size=(*shape, 1)) + random.normal(size=(*shape, rounds))
        rows = np.round(1e6 * np.exp(0.02 * noise))
        with tempfile.TemporaryDirectory() as folder:
            files = write(rows, Path(folder))
            command = [options.controller, "compare", "--format", "json", *files]
            compare = partial(subprocess.run, command, capture_output=True, check=False)
            interval = json.loads(compare().stdout)["cases"][0]["ratio_ci95"]
            ours = best_ms(compare, 3) / len(rows)
        ends = [interval["lower"], interval["upper"]]
        np.testing.assert_allclose(ends, with_numpy(rows[0]), atol=0.004)
        theirs = best_ms(partial(with_numpy, rows[0]), 3 if rounds < 1000 else 1)
        figures = f"{ours:.1f} ms | {theirs:,.0f} ms | {theirs / ours:.1f}×"
        print(f"| {BLOCKS} × {rounds:,} | {figures} |")


if __name__ == "__main__":
    main()
