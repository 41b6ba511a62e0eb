"""What a new user waits for, each time in a new process, with gpuboost as it is installed."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.races import Session
from bench.report import duration
from gpuboost.backends import code_cache

PROGRAM = Path(__file__).with_name("first_steps.py")
STEPS = {
    "`import gpuboost`": "under 1 s",
    "Import, fit 1,000 x 10 for 10 rounds, and predict": "under 1.5 s",
    "That and eight more steps, with pandas and SciPy": "under 4 s",
}


def start_up(session: Session, prelude: str = "") -> None:
    """Each process first runs `prelude`. A toy run takes one step, and keeps the cache of code."""
    # The checkout comes last, so that an installed wheel is what is measured.
    program = f"import sys; sys.path.append({str(PROGRAM.parents[1])!r})\n{prelude}\n"
    program += PROGRAM.read_text()
    arguments = session.device, str(session.threads), "1" if session.toy else "9"
    with tempfile.TemporaryDirectory() as caches:
        names = ["CUPY_CACHE_DIR", "CUDA_CACHE_PATH"] + [code_cache.VARIABLE] * (not session.toy)
        environment = os.environ | {name: os.path.join(caches, name) for name in names}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Bytecode is one of the caches.
        command = [sys.executable, "-P", "-c", program, *arguments]
        cold, *warm = (
            json.loads(subprocess.check_output(command, env=environment))
            for _ in range(1 + session.repeats)
        )
    for place, (step, target) in zip((0, 1, 9), STEPS.items(), strict=True):
        if place < len(cold["seconds"]):
            first, later = cold["seconds"][place], [run["seconds"][place] for run in warm]
            cells = {
                "In a new process": step,
                "Empty caches": duration(first),
                "Warm caches": duration(statistics.median(later)),
                "Target": target,
            }
            session.report.row(cells, seconds=[first, *later], compiled=cold["compiled"])
