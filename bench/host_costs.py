"""What a GPU fit costs the host, at full size: launches, syncs, transfers and CPU time.

The real Python runs on a device that only records its calls, so no GPU is needed. The time leaves
out CuPy's and the driver's own, and says nothing of the card's. It includes the copies into pinned
memory.
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuboost as gb
from bench.cases import BEST_FIRST, CATEGORIES, ONE_HOT
from bench.data import Shape, synthetic
from bench.recording_device import Costs, recording_device
from bench.report import Report, duration, megabytes
from gpuboost.boosting import loop

SET_UP_ROUNDS = 2
PREDICTED_ROWS = 200


class Workload(NamedTuple):
    title: str  # After the shape
    shape: Shape
    params: dict[str, Any]
    evaluation: str = ""  # or "scored", or "early stopping"


BINARY = {"objective": "binary:logistic"}
WORKLOADS = {
    "tall": Workload("depth 8", Shape(10_000_000, 28), BINARY | {"max_depth": 8}),
    "wide": Workload("depth 8", Shape(400_000, 2000), BINARY | {"max_depth": 8}),
    "wider": Workload("depth 8", Shape(100_000, 4000), BINARY | {"max_depth": 8}),
    "classes": Workload(
        "depth 6", Shape(500_000, 54, 26), {"objective": "multi:softprob", "num_class": 26}
    ),
    "vectors": Workload(
        "depth 6, vector leaves",
        Shape(500_000, 54, 26),
        {"objective": "multi:softprob", "num_class": 26, "multi_strategy": "multi_output_tree"},
    ),
    "categories": Workload(
        "depth 6, AUC, early stopping",
        CATEGORIES,
        BINARY | {"eval_metric": "auc"},
        evaluation="early stopping",
    ),
    "small": Workload("depth 6, evaluation set", Shape(50_000, 30), BINARY, evaluation="scored"),
    "absolute": Workload(
        "depth 6, absolute error", Shape(1_000_000, 50), {"objective": "reg:absoluteerror"}
    ),
    "best-first": Workload("255 leaves", Shape(10_000_000, 28), BINARY | BEST_FIRST),
    "one-hot": Workload("depth 10", ONE_HOT, BINARY | {"max_depth": 10}),
}


class Measured(NamedTuple):
    set_up: Costs  # From the DMatrix to the end of the rounds that record and capture the graph
    later_rounds: Costs  # All the others, with bringing their trees to the host
    peak_bytes: int
    first_syncs: int  # Those of the set-up that come before its rounds


def make_fit(workload: Workload) -> Callable[..., Any]:
    """A function that trains the workload on "cuda" for so many rounds, from host arrays.

    It uses the matrices in the list that it is given, and makes them first if there are none.
    """
    data = synthetic(workload.shape)

    def fit(n_rounds: int, matrices: list[Any] | None = None) -> Any:
        matrices = [] if matrices is None else matrices
        for rows in (data.train, data.test)[len(matrices) : 2 if workload.evaluation else 1]:
            matrices.append(gb.DMatrix(*rows[:2], feature_types=data.feature_types))
        return gb.train(
            {"device": "cuda", "verbosity": 0} | workload.params,
            matrices[0],
            n_rounds,
            evals=[(matrix, "test") for matrix in matrices[1:]],
            evals_result={},
            # Made-up scores never improve, so the patience must outlast the fit.
            early_stopping_rounds=n_rounds if workload.evaluation == "early stopping" else None,
            verbose_eval=False,
        )

    return fit


def measure(fit: Callable[[int], Any], n_rounds: int) -> Measured:
    """The costs of a fit that follows a short one, which has written the kernels' sources."""
    add_round, before = loop.add_round, {}

    def add_round_and_mark(state: Any) -> bool:
        if state.n_rounds <= SET_UP_ROUNDS:
            before[state.n_rounds] = recorder.costs()
        return add_round(state)

    with recording_device() as recorder:
        fit(SET_UP_ROUNDS)
        start = recorder.costs()
        with mock.patch.object(loop, "add_round", add_round_and_mark):
            booster = fit(n_rounds)
        end = recorder.costs()
    if booster.num_boosted_rounds() != n_rounds:
        raise RuntimeError("the fit ended early; bench/made_up_results.py lacks a result")
    middle, first_syncs = before[SET_UP_ROUNDS], (before[0] - start).syncs
    return Measured(middle - start, end - middle, recorder.peak_bytes, first_syncs)


def measure_repeats(fit: Callable[..., Any], n_rounds: int) -> dict[str, int]:
    """The bytes uploaded by two fits on one DMatrix, and by two predictions besides their rows."""
    matrices: list[Any] = []
    uploaded = {}
    with recording_device() as recorder:

        def count(name: str, work: Callable[..., Any], *arguments: Any) -> Any:
            start, result = recorder.costs(), work(*arguments)
            uploaded[name] = (recorder.costs() - start).uploaded_bytes
            return result

        count("First fit", fit, n_rounds, matrices)
        booster = count("Second fit", fit, n_rounds, matrices)
        rows = np.zeros((PREDICTED_ROWS, booster.num_features()), np.float32)
        for name in ("First prediction", "Second prediction"):
            count(name, booster.predict, rows)
            uploaded[name] -= rows.nbytes
    return uploaded


def _cells(runs: list[Costs], per: int) -> dict[str, str]:
    def each(count: int) -> str:
        return f"{count / per:,.2f}".rstrip("0").rstrip(".")

    costs = runs[0]  # Only the time differs between runs.
    return {
        "Submissions": each(costs.submissions),
        "Direct launches": each(costs.launches),
        "Graphs": each(costs.graph_launches),
        "Kernels in graphs": each(costs.graph_kernels),
        "Allocations": each(costs.allocations),
        "Syncs": each(costs.syncs),
        "Uploads (bytes)": f"{each(costs.uploads)} ({costs.uploaded_bytes // per:,})",
        "Downloads (bytes)": f"{each(costs.downloads)} ({costs.downloaded_bytes // per:,})",
        "Host CPU time": duration(statistics.median(run.host_seconds for run in runs) / per),
    }


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.host_costs", description=__doc__)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORK", help=f"default: all of {', '.join(WORKLOADS)}")
    add("--rounds", type=int, default=200, metavar="N", help="after the second; default: 200")
    add("--repeats", type=int, default=3, metavar="N", help="default: 3")
    add("--scale", type=float, default=1, help="multiplies the rows")
    add("--json", type=Path, metavar="FILE", help="also save every run's figures")
    args = parser.parse_args(argv)
    if unknown := [name for name in args.workloads if name not in WORKLOADS]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(WORKLOADS)}")
    if args.rounds < 1 or args.repeats < 1 or not args.scale > 0:
        parser.error("--rounds, --repeats and --scale must be positive")

    report, found, repeats = Report(args.json), {}, {}
    report.heading("A round on the recording device", f"The mean of {args.rounds} rounds.")
    for name in args.workloads or WORKLOADS:
        shape = WORKLOADS[name].shape
        shape = shape._replace(n_rows=max(200, round(shape.n_rows * args.scale)))
        fit = make_fit(WORKLOADS[name]._replace(shape=shape))
        work = f"{shape}, {WORKLOADS[name].title}"
        found[work] = [measure(fit, SET_UP_ROUNDS + args.rounds) for _ in range(args.repeats)]
        repeats[work] = measure_repeats(fit, args.rounds)
        del fit  # Its data may be gigabytes.
        runs = [run.later_rounds for run in found[work]]
        figures = [dataclasses.asdict(run) for run in runs]
        report.row({"Work": work} | _cells(runs, args.rounds), rounds=args.rounds, runs=figures)
    report.heading(
        "Set-up",
        "From host arrays to the end of the second round. The target is at most 4 syncs before the "
        "first. Buffer waits leave the card busy, and are counted as if copies were slow.",
    )
    for work, measured in found.items():
        runs, (set_up, _, peak, first_syncs) = [run.set_up for run in measured], measured[0]
        cells = {"Work": work} | _cells(runs, 1)
        cells["Syncs before the first round"] = str(first_syncs)
        cells["Buffer waits"] = f"{set_up.buffer_waits:,}"
        cells["Pageable bytes"] = f"{set_up.pageable_bytes:,}"
        cells["Device memory"] = megabytes([peak])
        figures = [dataclasses.asdict(run) for run in runs]
        report.row(cells, runs=figures, peak_bytes=peak, first_syncs=first_syncs)
    report.heading("Bytes uploaded again", "The target is no features, and no trees.")
    for work, uploaded in repeats.items():
        report.row({"Work": work} | {name: f"{n:,}" for name, n in uploaded.items()}, **uploaded)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
