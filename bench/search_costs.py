"""What the GPU's split search, ranking pairs and SHAP cost, counted on the emulator."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import gpuboost as gb
from bench.data import Shape, real, real_names, synthetic
from bench.kernel_costs import Target
from bench.report import Report
from emulator import emulated_cuda
from gpuboost.backends.cuda.runtime import Runtime

MOST_FLOAT64 = 0.1
MOST_SHAP_ATOMICS = 41  # A tenth of the edges in a tree.
OBJECTIVES = {
    "binary": "binary:logistic",
    "count": "count:poisson",
    "regression": "reg:squarederror",
}
# The emulator counts shared atomics by lane and by warp, so a call to this leaves a trace.
PROBE = """
__device__ void probe() {
    __shared__ int cell;
    *(volatile int*)&cell = 0;
    atomicAdd(&cell, 1);
}
"""


class Visits(NamedTuple):
    lanes: int
    warps: int  # A warp pays for a line if any of its lanes runs it.


def _atomics(line: str, probed: str, params: dict[str, Any], data: gb.DMatrix) -> Visits:
    """The shared atomics of one round, once `probed` has replaced a line of the kernels."""
    usual, found = Runtime.kernel, []

    def kernel(runtime: Runtime, source: str, name: str) -> Any:
        if line in source and name != "histogram":  # Its own vary with the order of the rows.
            found.append(name)
            source = PROBE + source.replace(line, probed)
        return usual(runtime, source, name)

    with mock.patch.object(Runtime, "kernel", kernel), emulated_cuda(count=True) as gpu:
        gb.train(params | {"device": "cuda"}, data, 1)
        counts = [counts for name, counts in gpu.kernels.items() if name in found]
    if not counts:
        raise ValueError(f"No kernel with the line {line!r} ran.")
    lanes = sum(each.shared_atomics for each in counts)
    return Visits(lanes, sum(each.shared_atomic_requests for each in counts))


def float64_shares(params: dict[str, Any], data: gb.DMatrix, round: int) -> tuple[float, float]:
    """Of the thresholds that min_child_weight allows, those scored in float64: by lane and warp."""
    earlier = gb.train(params | {"device": "cpu"}, data, round)
    data = data.slice(np.arange(data.num_row()))
    data.set_base_margin(earlier.predict(data, output_margin=True))
    line = "const Child left ="
    tried = _atomics(line, f"probe(); {line}", params, data)
    line = "constexpr int SEARCH_RUN"
    counting = f"#define split_score(...) (probe(), split_score(__VA_ARGS__))\n{line}"
    scored = _atomics(line, counting, params, data)
    return scored.lanes / tried.lanes, scored.warps / tried.warps


def category_sorts(n_levels: int) -> int:
    """The sorts that one node makes of one feature."""
    table = synthetic(Shape(4 * n_levels, 2, levels=(n_levels,)))
    data = gb.DMatrix(*table.train[:2], feature_types=table.feature_types)
    probed = "if (threadIdx.x == 0) probe(); list.sort();"
    return _atomics("list.sort();", probed, {"max_depth": 1, "min_cat_rows": 1}, data).lanes


def times_a_pair_is_computed() -> float:
    """In a first round, when the ranks follow the rows."""
    labels = np.random.default_rng(0).integers(0, 4, (10, 100))
    data = gb.DMatrix(labels.reshape(-1, 1), labels.ravel(), group=[100] * 10)
    params = {"objective": "rank:ndcg", "max_depth": 1, "lambdarank_num_pair_per_sample": 32}
    line = "    pair_terms(ranked, pairing, query, better, worse)"
    probed, plain = (_atomics(line, f"({call}{line})", params, data) for call in ("probe(),", ""))
    return (probed.lanes - plain.lanes) / np.triu(labels[:, :32, None] != labels[:, None]).sum()


def shap_atomics(n_rows: int, n_trees: int) -> float:
    """Global atomics for each row and tree, at depth 8 on 28 features. More rows explained at once
    would make longer stretches of trees, and so fewer."""
    table = synthetic(Shape(n_rows, 28))
    params = {"device": "cpu", "objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
    model = gb.train(params, gb.DMatrix(*table.train[:2]), n_trees)
    model.set_param({"device": "cuda"})
    with emulated_cuda() as gpu:
        model.predict(gb.DMatrix(table.test.features[:64]), pred_contribs=True)
        return gpu.kernels["shap"].global_atomics / (64 * n_trees)


def float64_targets(
    name: str, params: dict[str, Any], data: gb.DMatrix, round: int
) -> list[Target]:
    shares = zip(("lane", "warp"), float64_shares(params, data, round), strict=True)
    what = f"Share of thresholds in float64, {name}, after {round} rounds, by"
    return [Target(f"{what} {unit}", share, MOST_FLOAT64) for unit, share in shares]


def targets(n_rows: int, depth: int, n_trees: int) -> list[Target]:
    data = gb.DMatrix(*synthetic(Shape(n_rows, 28)).train[:2])
    plain = {"objective": "binary:logistic", "max_depth": depth}
    bounded = plain | {"monotone_constraints": [1, -1] * 4, "max_delta_step": 0.5, "alpha": 5}
    return [
        *float64_targets("28 features", plain, data, 0),
        *float64_targets("with constraints and alpha", bounded, data, n_trees),
        Target("Sorts of a feature with 500 levels", category_sorts(500), 1),
        Target("Sorts, with 5,000 levels in random order", category_sorts(5000), 3),
        Target("Times that a ranking pair is computed", times_a_pair_is_computed(), 1),
        Target(
            "SHAP: global atomics per row and tree, 28 features",
            shap_atomics(n_rows, n_trees),
            MOST_SHAP_ATOMICS,
        ),
    ]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.search_costs", description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", help="binary, count or regression ones in --data")
    add("--data", type=Path, default=Path(), metavar="DIR", help="the benchmarks' real tables")
    add("--json", type=Path, metavar="FILE")
    args = parser.parse_args(argv)
    found, report = targets(100_000, 8, 100), Report(args.json)
    for name in args.tables:
        table = real(args.data, name, real_names(args.data)[name])
        params = {"objective": OBJECTIVES[table.task], "max_depth": 8}
        found += float64_targets(name, params, gb.DMatrix(*table.train[:2]), 20)
    report.heading("Counts from the emulator, not timings", "Trees have depth 8.")
    for target in found:
        cells = {"What": target.what, "Count": f"{target.count:.3g}", "At most": target.limit}
        report.row(cells | {"Met": "yes" if target.met else "**no**"})
    return 0 if all(target.met for target in found) else 1


if __name__ == "__main__":
    raise SystemExit(main())
