"""Import time and the first fit, each in a new process."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile

from bench.races import Session
from bench.report import duration

PROGRAM = """
import json, sys, time
start = time.perf_counter()
import gpuboost as gb
imported = time.perf_counter()
import numpy as np
X = np.random.default_rng(0).normal(size=(1000, 10))
params = {"objective": "binary:logistic", "device": sys.argv[1], "nthread": int(sys.argv[2])}
gb.train(params, gb.DMatrix(X, label=X[:, 0] > X[:, 1]), 10)
print(json.dumps([imported - start, time.perf_counter() - start]))
"""


def start_up(session: Session, prelude: str = "") -> None:
    """Each process first runs `prelude`. A toy run keeps Numba's cache, to be quick."""
    with tempfile.TemporaryDirectory() as caches:
        names = ["CUPY_CACHE_DIR", "CUDA_CACHE_PATH"] + ["NUMBA_CACHE_DIR"] * (not session.toy)
        environment = os.environ | {name: os.path.join(caches, name) for name in names}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Bytecode is one of the caches.
        command = [sys.executable, "-c", prelude + PROGRAM, session.device, str(session.threads)]
        cold, *warm = (
            json.loads(subprocess.check_output(command, env=environment))
            for _ in range(1 + session.repeats)
        )
    fit = "Import and fit 1,000 x 10, 10 rounds"
    for step, seconds, target in (
        ("`import gpuboost`", [run[0] for run in warm], "under 1 s"),
        (f"{fit}, warm caches", [run[1] for run in warm], "under 2 s"),
        (f"{fit}, empty caches", [cold[1]], "under 30 s"),
    ):
        time = duration(statistics.median(seconds))
        cells = {"In a new process": step, "Time": time, "Runs": len(seconds), "Target": target}
        session.report.row(cells, seconds=seconds)
