"""Lets pyperf time the worker's calls from inside its own processes."""

import ctypes
import os

import pyperf

worker = ctypes.CDLL(os.environ["WORKER"])
worker.time_calls.restype = ctypes.c_long
worker.prepare(*(ctypes.c_long(int(os.environ[name])) for name in ("KIB", "SWEEPS")))
pyperf.Runner().bench_time_func("sweep", lambda calls: worker.time_calls(ctypes.c_long(calls)) / 1e9)
