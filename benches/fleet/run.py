#!/usr/bin/env python3
"""Times slots, payloads and large fleets beside ReBench, ssh, rsync and hyperfine, and prints Markdown rows.

Needs a release build, sshd, rsync, hyperfine and rebench.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from rig import Rig, memory_mb

FLEET = ("--fleet", "fleet.toml")
MIB = 1 << 20


def stage(rig: Rig, name: str, files: int = 0, size: int = 0) -> str:
    """A folder with `true` in it, and random files in folders of a hundred."""
    root = rig.folder / name
    root.mkdir(exist_ok=True)
    shutil.copy("/bin/true", root)
    for number in range(files):
        (root / str(number // 100)).mkdir(exist_ok=True)
        with (root / str(number // 100) / str(number)).open("wb") as file:
            file.writelines(os.urandom(min(size - done, MIB)) for done in range(0, size, MIB))
    os.sync()
    return name


def plan(baseline: str, current: str | None = None, configurations: int = 1) -> dict[str, Any]:
    """Sixteen one-launch slots a configuration."""
    one_launch = {"command": ["{stage}/true"], "sampling": {"warmups": 0, "rounds": 1}}
    return {
        "schema_version": 1,
        "stages": {"baseline": {"package_root": baseline}, "current": {"package_root": current or baseline}},
        "configurations": [{"name": f"c{number}", **one_launch} for number in range(configurations)],
        "window_pause_seconds": 0,
    }


def hyperfine_ms(rig: Rig, command: str) -> float:
    rig.run("hyperfine", "-N", "--warmup", 5, "--runs", 200, "--export-json", "hyperfine.json", command)
    return float(json.loads((rig.folder / "hyperfine.json").read_text())["results"][0]["median"]) * 1e3


def slot_ms(rig: Rig, stages: dict[str, Any], *flags: str) -> float:
    """From the start of one slot to the start of the next."""
    rig.submit(stages, *flags)
    entries = map(json.loads, next((rig.folder / "out/hosts").glob("*/journal.jsonl")).read_text().splitlines())
    starts = [entry["slot"]["before"]["monotonic_ns"] for entry in entries if "slot" in entry][-320:]
    return float(starts[-1] - starts[0]) / (len(starts) - 1) / 1e6


def rebench_ms(rig: Rig) -> float:
    """The slope between a short and a long run, which leaves its start-up out."""
    config = {
        "benchmark_suites": {"s": {"gauge_adapter": "PlainSecondsLog", "command": "1.0", "benchmarks": ["b"]}},
        "executors": {"e": {"path": "/bin", "executable": "echo"}},
        "experiments": {"x": {"suites": ["s"], "executions": ["e"]}},
    }
    (rig.folder / "rebench.yaml").write_text(json.dumps(config))
    short, long = (rig.run("rebench", "-D", "-c", "-in", count, "rebench.yaml").seconds for count in (20, 420))
    return (long - short) / 400 * 1e3


def slots(rig: Rig, repeats: int) -> None:
    many = plan(stage(rig, "many", 5000, 4096), configurations=20)
    with rig.agents(1), rig.ssh() as ssh:
        tools: dict[str, Callable[[], float]] = {
            "worker": lambda: hyperfine_ms(rig, "/bin/true"),
            "local": lambda: slot_ms(rig, many),
            "TLS": lambda: slot_ms(rig, many, *FLEET),
            "ReBench": lambda: rebench_ms(rig),
            "ssh": lambda: hyperfine_ms(rig, " ".join([*ssh, "127.0.0.1", "/bin/true"])),
        }
        rounds = [{name: tool() for name, tool in tools.items()} for _ in range(repeats)]
    ms = {name: median(it[name] - it["worker"] for it in rounds) for name in tools}
    for ours, peer in (("local", "ReBench"), ("TLS", "ssh")):
        print(
            f"| A slot beyond its worker, {ours} | {ms[ours]:.2f} ms | {peer} {ms[peer]:.2f} ms | {ms[peer] / ms[ours]:.1f}x |"
        )


def payloads(rig: Rig, repeats: int) -> None:
    for label, name, files, size in (("256 MiB", "large", 1, 256 * MIB), ("5,000 files", "many", 5000, 4096)):
        sending = plan(stage(rig, "empty"), stage(rig, name, files, size))
        rig.run("sh", "-c", f"cd {name} && find . -type f -exec sha256sum {{}} + > ../sums")
        times: dict[str, list[tuple[float, float]]] = {"cold": [], "unchanged": []}
        for repeat in range(repeats):
            copy = rig.folder / f"copy-{name}-{repeat}"
            with rig.agents(1), rig.ssh() as ssh:
                for pairs in times.values():
                    os.sync()
                    ours = rig.submit(sending, *FLEET, "--detach").seconds
                    rig.controller("attach", "out")
                    os.sync()
                    peer = rig.run("rsync", "-a", "-e", " ".join(ssh), f"{name}/", f"127.0.0.1:{copy}").seconds
                    peer += rig.run(*ssh, "127.0.0.1", f"cd {copy} && sha256sum --quiet -c ../sums").seconds
                    pairs.append((ours * 1e3, peer * 1e3))
        for state, pairs in times.items():
            ours, peer = map(median, zip(*pairs, strict=True))
            print(f"| {label}, {state} | {ours:.0f} ms | rsync and sha256sum {peer:.0f} ms | {peer / ours:.1f}x |")


def hosts(rig: Rig, _: int) -> None:
    small = plan(stage(rig, "small", 4, MIB))
    for count in (25, 250):
        with rig.agents(count):
            cost = rig.submit(small, *FLEET)
        wall, cpu = (seconds / count * 1e3 for seconds in (cost.seconds, cost.cpu_seconds))
        print(
            f"| {count} agents | {wall:.0f} ms a host, {cpu:.0f} ms of it the controller's CPU | controller {cost.peak_mb:.0f} MB |"
        )


def memory(rig: Rig, _: int) -> None:
    for label, size in (("16 MiB", 16 * MIB), ("4 GiB", 4096 * MIB)):
        with rig.agents(1) as [agent]:
            idle = memory_mb(agent, "VmRSS")
            cost = rig.submit(plan(stage(rig, "empty"), stage(rig, "huge", 1, size)), *FLEET)
            peak = memory_mb(agent, "VmHWM")
        print(
            f"| A payload of {label} | agent {idle:.0f} MB idle, {peak:.0f} MB at most | controller {cost.peak_mb:.0f} MB |"
        )


def soak(rig: Rig, _: int) -> None:
    """One agent through 1,000 campaigns, each with a payload that it has not seen."""
    changing = plan(stage(rig, "empty"), stage(rig, "changing"))
    with rig.agents(1) as [agent]:
        for done in range(1, 1001):
            (rig.folder / "changing/version").write_text(str(done))
            rig.submit(changing, *FLEET)
            if done % 250 == 0:
                disk = sum(path.stat().st_blocks for path in (rig.folder / "agents").rglob("*")) * 512 / 1e6
                held = (len(os.listdir(f"/proc/{agent}/{kind}")) for kind in ("fd", "task"))
                print(
                    f"| {done} campaigns | {memory_mb(agent, 'VmRSS'):.1f} MB | {' | '.join(map(str, held))} | {disk:.1f} MB |"
                )


def growth(rig: Rig, _: int) -> None:
    """Each command on a usual campaign and on one ten times its size."""

    def rows(count: int) -> dict[str, Any]:
        result = {"name": "main", "round_elapsed_ns": [1000 + 7 * number % 11 for number in range(10)]}
        cases = [{"case": {"name": f"c{n}"}, "sampling": {"repetitions": 1}, "results": [result]} for n in range(count)]
        (rig.folder / stage(rig, "rows") / "rows.json").write_text(json.dumps({"schema_version": 1, "cases": cases}))
        worker = {"name": "rows", "command": ["cp", "{stage}/rows.json", "{output}"], "format": "artifact"}
        return plan("rows") | {"configurations": [worker], "schedule": "sequential"}

    sizes: dict[str, tuple[int, Callable[[int], dict[str, Any]]]] = {
        "files": (5000, lambda count: plan(stage(rig, "empty"), stage(rig, f"files{count}", count, 64))),
        "rows": (500, rows),
        "slots": (320, lambda count: plan(stage(rig, "empty"), configurations=count // 16)),
    }
    for name, (usual, make) in sizes.items():
        for count in (usual, 10 * usual):
            costs = [
                rig.submit(make(count)),
                *(rig.controller(command, "out") for command in ("report", "verify", "status")),
            ]
            print(
                f"| {count:,} {name} | {' | '.join(f'{cost.seconds:.2f} s' for cost in costs)} | {costs[0].peak_mb:.0f} MB |"
            )


def main() -> None:
    parts = {part.__name__: part for part in (slots, payloads, hosts, memory, soak, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--programs", type=Path, default=Path("target/release"))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    for name in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Rig(options.programs.resolve(), Path(folder)), options.repeats)


if __name__ == "__main__":
    main()
