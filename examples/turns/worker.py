#!/usr/bin/env python3
"""A worker for the `paired` schedule."""

import os
import sys
import time


def work(size: int) -> int:
    """Put your own code here."""
    return sum(range(size))


def main() -> None:
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
    if "QUARTET_REQUESTS" not in os.environ:
        sys.exit('run this from a plan with "schedule": "paired"')
    with (
        open(os.environ["QUARTET_REQUESTS"]) as requests,
        open(os.environ["QUARTET_REPLIES"], "w") as replies,
    ):
        print("ready", file=replies, flush=True)
        for request in requests:
            calls = range(int(request))
            start = time.perf_counter_ns()
            for _ in calls:
                work(size)
            print(time.perf_counter_ns() - start, file=replies, flush=True)


if __name__ == "__main__":
    main()
