"""The stages that measure time. Each runs alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bench import cases, real_races
from bench.__main__ import describe
from bench.gpu_check.job import Job, Skipped
from bench.kernel_times import SHAPES, report_kernel_times
from bench.races import Session
from bench.start_up import start_up
from gpuboost.backends.cpu.runtime.threads import usable_cores
from gpuboost.backends.cuda import devices

ON_THE_EMULATOR = "from emulator import emulated_cuda; card = emulated_cuda(); card.__enter__()"


def _session(job: Job, on_card: bool = True, **options: Any) -> Session:
    """The emulator has no rival, since XGBoost cannot use it."""
    session = Session(
        job.report,
        device=f"cuda:{devices.choose_device()}" if on_card else "cpu",
        threads=usable_cores(),
        repeats=1 if job.rehearse else 3,
        toy=job.rehearse,
        folder=job.data,
        peers=not (job.rehearse and on_card),
        **options,
    )
    job.report.text(describe(session))
    return session


def race(job: Job, names: Sequence[str]) -> None:
    session = _session(job, patience=8)
    for name in names:
        with job.attempt(name):
            cases.CUDA[name](session)


def kernel_times(job: Job) -> None:
    session = _session(job)
    for shape in SHAPES:
        with job.attempt(str(shape)):
            report_kernel_times(session, shape)


def race_tables(job: Job) -> None:
    if job.data is None:
        raise Skipped("it needs --data DIR")
    real_races.real_tables(_session(job, patience=2))


def threads(job: Job) -> None:
    cases.CPU["threads"](_session(job, on_card=False, patience=3))


def first_fit(job: Job) -> None:
    with job.attempt("card"):
        start_up(_session(job), prelude=ON_THE_EMULATOR * job.rehearse)
    with job.attempt("CPU"):
        start_up(_session(job, on_card=False))
