#!/usr/bin/env python3
"""Sets Quartet's reading of a short command beside hyperfine's, and prints Markdown rows.

Needs a release build and hyperfine. Usage: run.py [FOLDER_OF_PROGRAMS]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

COMMANDS = ["true", "dd if=/dev/zero of=/dev/null bs=64k count=400 status=none"]
REPEATS = 7


def quartet(controller: Path, command: str) -> tuple[float, float]:
    """The median wall time in microseconds, and the median peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--calibrate", "--rounds", "20", "--output-dir", folder]
        ran = subprocess.run([controller, "ab", *flags, command, command], capture_output=True, text=True, check=False)
        if ran.returncode in (2, 4):
            raise SystemExit(ran.stderr)
        entries = map(json.loads, Path(folder, "hosts/local/journal.jsonl").read_text().splitlines())
        outcomes = [entry["launch"]["outcome"] for entry in entries if "launch" in entry]
    wall_ns = median(outcome["wall_ns"] for outcome in outcomes)
    return wall_ns / 1e3, median(outcome["usage"]["peak_memory_bytes"] for outcome in outcomes) / 2**20


def hyperfine(command: str) -> float:
    with tempfile.NamedTemporaryFile() as results:
        flags = ["-N", "--warmup", "10", "--runs", "320", "--export-json", results.name]
        subprocess.run(["hyperfine", *flags, command], capture_output=True, check=True)
        return float(json.loads(Path(results.name).read_text())["results"][0]["median"]) * 1e6


def main() -> None:
    controller = Path(sys.argv[1] if len(sys.argv) > 1 else "target/release", "controller").resolve()
    for command in COMMANDS:
        rounds = [(*quartet(controller, command), hyperfine(command)) for _ in range(REPEATS)]
        ours, peak, peer = map(median, zip(*rounds, strict=True))
        print(f"| `{command}` | {ours:.0f} µs | {peer:.0f} µs | {ours / peer:.2f} | {peak:.1f} MiB |")


if __name__ == "__main__":
    main()
