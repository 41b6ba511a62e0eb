"""What a GPU fit costs the host, at full size: launches, syncs, transfers and CPU time.

The real Python runs on a device that only records its calls, so no GPU is needed. The time leaves
out CuPy's and the driver's own, and says nothing of the card's.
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
from bench.cases import BEST_FIRST
from bench.data import Rows, Shape, synthetic
from bench.recording_device import Costs, recording_device
from bench.report import Report, duration, megabytes
from gpuboost.boosting import loop

SET_UP_ROUNDS = 2
CATEGORY_LEVELS = (3, 5, 10, 20, 50, 100, 200, 500, 1000, 5000)
ONE_HOT_LEVELS = (12, 31, 7, 24, 22, 300, 300, 4)  # As of a flight's date, carrier and airports


class Workload(NamedTuple):
    title: str  # After the shape
    shape: Shape
    params: dict[str, Any]
    form: str = "numbers"  # or "categories", or "one-hot"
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
        "10 categorical, depth 6, AUC, early stopping",
        Shape(500_000, 100),
        BINARY | {"eval_metric": "auc"},
        form="categories",
        evaluation="early stopping",
    ),
    "small": Workload("depth 6, evaluation set", Shape(50_000, 30), BINARY, evaluation="scored"),
    "absolute": Workload(
        "depth 6, absolute error", Shape(1_000_000, 50), {"objective": "reg:absoluteerror"}
    ),
    "best-first": Workload("255 leaves", Shape(10_000_000, 28), BINARY | BEST_FIRST),
    "one-hot": Workload(
        "one-hot, depth 10",
        Shape(10_000_000, sum(ONE_HOT_LEVELS), sparse=True),
        BINARY | {"max_depth": 10},
        form="one-hot",
    ),
}


class Measured(NamedTuple):
    set_up: Costs  # From the DMatrix to the end of the rounds that record and capture the graph
    later_rounds: Costs  # All the others, with bringing their trees to the host
    peak_bytes: int


def make_fit(workload: Workload) -> Callable[[int], Any]:
    """A function that trains the workload on "cuda" for so many rounds, from host arrays."""
    shape, types = workload.shape, None
    if workload.form == "one-hot":
        train = test = _one_hot(shape.n_rows)
    else:
        data = synthetic(shape)
        train, test = data.train, data.test
    if workload.form == "categories":
        types = ["c" if f < len(CATEGORY_LEVELS) else "q" for f in range(shape.n_features)]
        for features in (train.features, test.features):
            codes = np.arange(len(features))[:, np.newaxis] % CATEGORY_LEVELS
            features[:, : len(CATEGORY_LEVELS)] = codes

    def fit(n_rounds: int) -> Any:
        def matrix(rows: Rows) -> Any:
            return gb.DMatrix(rows.features, rows.labels, feature_types=types)

        return gb.train(
            {"device": "cuda", "verbosity": 0} | workload.params,
            matrix(train),
            n_rounds,
            evals=[(matrix(test), "test")] if workload.evaluation else [],
            evals_result={},
            # Made-up scores never improve, so the patience must outlast the fit.
            early_stopping_rounds=n_rounds if workload.evaluation == "early stopping" else None,
            verbose_eval=False,
        )

    return fit


def _one_hot(n_rows: int) -> Rows:
    from scipy.sparse import csr_matrix

    random, firsts = np.random.default_rng(0), np.cumsum([0, *ONE_HOT_LEVELS], dtype=np.int32)
    columns = random.integers(firsts[:-1], firsts[1:], (n_rows, len(ONE_HOT_LEVELS)), np.int32)
    starts = np.arange(0, columns.size + 1, len(ONE_HOT_LEVELS))
    parts = np.ones(columns.size, np.float32), columns.ravel(), starts
    return Rows(csr_matrix(parts, (n_rows, firsts[-1])), (columns[:, 0] % 2).astype(np.float32))


def measure(fit: Callable[[int], Any], n_rounds: int) -> Measured:
    """The costs of a fit that follows a short one, which has written the kernels' sources."""
    add_round, set_up = loop.add_round, []

    def add_round_and_mark(state: Any) -> bool:
        if state.n_rounds == SET_UP_ROUNDS:
            set_up.append(recorder.costs())
        return add_round(state)

    with recording_device() as recorder:
        fit(SET_UP_ROUNDS)
        start = recorder.costs()
        with mock.patch.object(loop, "add_round", add_round_and_mark):
            booster = fit(n_rounds)
        end = recorder.costs()
    if booster.num_boosted_rounds() != n_rounds:
        raise RuntimeError("the fit ended early; bench/made_up_results.py lacks a result")
    return Measured(set_up[0] - start, end - set_up[0], recorder.peak_bytes)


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

    report, found = Report(args.json), {}
    report.heading("A round on the recording device", f"The mean of {args.rounds} rounds.")
    for name in args.workloads or WORKLOADS:
        shape = WORKLOADS[name].shape
        shape = shape._replace(n_rows=max(200, round(shape.n_rows * args.scale)))
        fit = make_fit(WORKLOADS[name]._replace(shape=shape))
        work = f"{shape}, {WORKLOADS[name].title}"
        found[work] = [measure(fit, SET_UP_ROUNDS + args.rounds) for _ in range(args.repeats)]
        del fit  # Its data may be gigabytes.
        runs = [run.later_rounds for run in found[work]]
        figures = [dataclasses.asdict(run) for run in runs]
        report.row({"Work": work} | _cells(runs, args.rounds), rounds=args.rounds, runs=figures)
    report.heading("Set-up", "From host arrays to the end of the second round.")
    for work, measured in found.items():
        runs, peak = [run.set_up for run in measured], measured[0].peak_bytes
        cells = {"Work": work} | _cells(runs, 1) | {"Device memory": megabytes([peak])}
        report.row(cells, runs=[dataclasses.asdict(run) for run in runs], peak_bytes=peak)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
