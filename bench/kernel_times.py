"""Each kernel's share of a fit's time on a card, from events around every launch.

A graph hides its launches, so they are made one by one here. That adds the gaps between launches
to short kernels: the total is above a real fit's.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any
from unittest import mock

from bench.data import Shape
from bench.libraries import Recipe
from bench.races import Session
from bench.report import duration
from gpuboost.backends.cuda.handles import Kernel
from gpuboost.backends.cuda.launches import Launch
from gpuboost.backends.queue import Replay

SHAPES = (Shape(10_000_000, 28), Shape(100_000, 2000))


def time_kernels(run: Callable[[], object]) -> dict[str, list[float]]:
    """The seconds of each launch that `run` makes, by kernel."""
    start_launch, spans = Kernel.start, []

    def timed(kernel: Any, launch: Launch) -> None:
        start = kernel._runtime.record(timing=True)
        start_launch(kernel, launch)
        spans.append((kernel.name, start, kernel._runtime.record(timing=True)))

    no_graphs = mock.patch.object(Replay, "run", lambda replay, work: work())
    with mock.patch.object(Kernel, "start", timed), no_graphs:
        run()
    seconds = defaultdict(list)
    for name, start, stop in spans:
        seconds[name].append(stop.seconds_since(start))
    return seconds


def report_kernel_times(session: Session, shape: Shape) -> None:
    shape, recipe = session.sized(shape, Recipe(20, {"max_depth": 8}))
    data, [library] = session.data(shape), session.libraries([])
    library.fit(data, data.train, recipe)  # Compiles
    seconds = time_kernels(lambda: library.fit(data, data.train, recipe))
    total = sum(map(sum, seconds.values()))
    session.report.heading(f"{shape}, {recipe}", f"All kernels: {duration(total)}.")
    for name, own in sorted(seconds.items(), key=lambda pair: -sum(pair[1])):
        share = f"{sum(own) / total:.1%}" if total else ""
        cells = {"Kernel": name, "Launches": len(own), "Time": duration(sum(own)), "Share": share}
        session.report.row(cells, shape=str(shape), seconds=sum(own))
