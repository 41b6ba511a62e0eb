"""The stages, most valuable first, and the process that each runs in."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.gpu_check import checks, timings
from bench.gpu_check.job import Job, Skipped
from bench.report import Report

SKIPPED = 77  # The exit status of a stage that lacks something optional. Its last line says what.
SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
REHEARSED_TEST = "test_a_workload_gives_the_same_bytes"


class Phase(NamedTuple):
    """Stages that run at the same time. One that measures time has a phase to itself."""

    seconds: float
    stages: dict[str, Callable[[Job], None] | None]  # None for a stage that is another program.


PHASES = (
    Phase(30, {"devices": checks.list_devices}),
    Phase(150, {"compile": checks.compile_workloads}),
    Phase(
        120,
        {
            "same-bytes": checks.same_bytes,
            "tables": checks.real_tables,
            "memory": checks.device_memory,
            "cupy": checks.cupy_input,
            "pytorch": checks.pytorch_input,
            "jax": checks.jax_input,
            "nccl": checks.nccl_calls,
        },
    ),
    Phase(
        200, {"race": partial(timings.race, names=("tall", "predict", "shap", "wide", "classes"))}
    ),
    Phase(50, {"kernel-times": timings.kernel_times}),
    Phase(220, {"tests": None} | dict.fromkeys(SANITIZERS, checks.unpooled_workloads)),
    Phase(200, {"race-more": partial(timings.race, names=("best-first", "categories", "one-hot"))}),
    Phase(90, {"race-tables": timings.race_tables}),
    Phase(120, {"threads": timings.threads}),
    Phase(150, {"first-fit": timings.first_fit}),
)
STAGES = {name: work for phase in PHASES for name, work in phase.stages.items()}


def command(stage: str, records: Path, data: Path | None, rehearse: bool) -> list[str]:
    """The command line of a stage, which saves its figures in `records`. May raise Skipped."""
    if stage == "tests":
        parallel = ["-n", "auto", "--maxprocesses=8"] if importlib.util.find_spec("xdist") else []
        options = ["-k", REHEARSED_TEST] if rehearse else parallel
        plugin = ["-p", "bench.gpu_check.card_tests", "--continue-on-collection-errors"]
        return [sys.executable, "-m", "pytest", "-v", "-ra", "--tb=short", *plugin, *options]
    own = [sys.executable, "-m", "bench.gpu_check.stages", stage, str(records)]
    own += ["--rehearse"] * rehearse + [f"--data={data}"] * bool(data)
    if stage not in SANITIZERS or rehearse:  # The emulator makes these checks itself.
        return own
    places = os.pathsep.join([os.environ.get("PATH", ""), "/usr/local/cuda/bin"])
    if (tool := shutil.which("compute-sanitizer", path=places)) is None:
        raise Skipped("compute-sanitizer is not installed")
    # CUDA's libraries probe the driver with calls that are meant to fail.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    options += ["--launch-timeout", "120"]  # On a busy machine, Python may be slow to reach CUDA.
    return [tool, "--tool", stage, *options, *own]


def environment() -> dict[str, str]:
    inherited = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Or JAX takes three quarters of the card.
        "NCCL_SOCKET_IFNAME": "lo",
        **os.environ,
    }
    inherited.pop("CI", None)  # It would fail the tests that need an optional package.
    return inherited | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}


def _run_stage() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("stage", choices=[name for name, work in STAGES.items() if work])
    parser.add_argument("records", type=Path)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    job = Job(Report(args.records), args.data, args.rehearse)
    try:
        with job.card():
            STAGES[args.stage](job)
    except Skipped as reason:
        print(reason)
        return SKIPPED
    if job.failed:
        print(f"\nFailed: {', '.join(job.failed)}")
    return 1 if job.failed else 0


if __name__ == "__main__":
    sys.exit(_run_stage())
