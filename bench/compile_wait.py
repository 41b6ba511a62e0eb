"""How long a first fit on a GPU waits for NVRTC, measured with no card.

    python -m bench.compile_wait

A new process fits on the recording device, with the real NVRTC compiling for an H100. No kernel
runs there and uploads take no time, so only the host's own Python can hide any of the compiling.
The wait is that fit's time with an empty cache, less its time in a second process with a warm one.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import gpuboost as gb
from bench.recording_device import recording_device
from bench.report import Report, duration
from emulator.toolchain import real_nvrtc
from gpuboost.backends import code_cache

N_ROWS, N_FEATURES, N_ROUNDS = 1000, 10, 10
TASKS: dict[str, dict[str, Any]] = {
    "regression": {},
    "binary": {"objective": "binary:logistic"},
    "multiclass": {"objective": "multi:softprob", "num_class": 3},
}


class Wait(NamedTuple):
    seconds: float
    cpu_seconds: float  # Over all threads.
    n_modules: int


def measure_wait(task: str, dtype: str, has_evals: bool) -> Wait:
    """Raises `emulator.toolchain.MissingTool` without NVRTC."""
    real_nvrtc()
    program = f"from bench.compile_wait import time_fit; time_fit{task, dtype, has_evals}"
    with tempfile.TemporaryDirectory() as cache:
        command, root = [sys.executable, "-c", program], Path(__file__).parents[1]
        environment = os.environ | {code_cache.VARIABLE: cache}
        cold, warm = (
            json.loads(subprocess.check_output(command, env=environment, cwd=root))
            for _ in range(2)
        )
        return Wait(cold[0] - warm[0], cold[1] - warm[1], len(os.listdir(Path(cache, "cuda"))))


def time_fit(task: str, dtype: str, has_evals: bool) -> None:
    """Prints the seconds that this process's first fit takes, by the clock and of CPU time."""
    features = np.random.default_rng(0).normal(size=(N_ROWS, N_FEATURES)).astype(dtype)
    labels = np.arange(N_ROWS) % TASKS[task].get("num_class", 2)
    train, test = (gb.DMatrix(features, label=labels) for _ in range(2))
    params, evals = TASKS[task] | {"device": "cuda"}, [(test, "test")] * has_evals
    with recording_device(real_nvrtc()):
        start, cpu_start = time.perf_counter(), time.process_time()
        gb.train(params, train, N_ROUNDS, evals, verbose_eval=False)
        print(json.dumps([time.perf_counter() - start, time.process_time() - cpu_start]))


def report_compile_wait(report: Report, repeats: int = 3) -> None:
    """Each task at its lightest and at its heaviest."""
    for task in TASKS:
        for dtype, has_evals in (("float32", False), ("float64", True)):
            waits = [measure_wait(task, dtype, has_evals) for _ in range(repeats)]
            seconds, cpu_seconds, n_modules = map(statistics.median, zip(*waits, strict=True))
            cells = {
                "First GPU fit": f"{task}, {dtype}" + ", an evaluation set" * has_evals,
                "Wait for NVRTC": duration(seconds),
                "Its CPU time": duration(cpu_seconds),
                "Modules": int(n_modules),
                "Target": "1.5 s on two cores",
            }
            report.row(cells, seconds=[wait.seconds for wait in waits])


if __name__ == "__main__":
    report_compile_wait(Report())
