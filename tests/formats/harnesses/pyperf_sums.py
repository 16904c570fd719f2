from pathlib import Path

import pyperf

WORK = int(Path(__file__).with_name("work.txt").read_text())

runner = pyperf.Runner()
runner.bench_func("sum", sum, range(WORK))
runner.bench_func("max", max, range(WORK))
