"""What the GPU's split search and SHAP cost, counted on the emulator. See `kernel_costs`."""

from __future__ import annotations

from typing import Any, NamedTuple
from unittest import mock

import gpuboost as gb
from bench.data import Shape, synthetic
from emulator import emulated_cuda
from gpuboost.backends.cuda import histogram

SEARCHING = "search_numbers", "pick_splits", "search_categories"
# The emulator counts shared atomics by lane and by warp, and these kernels have none of their own.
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


def visits(line: str, probed: str, params: dict[str, Any], data: gb.DMatrix, rounds: int) -> Visits:
    """How often a fit's search calls `probe()`, once `probed` has replaced some of its source."""
    usual, found = histogram.histogram_source, []

    def source(module: str) -> str:
        found.append(line in usual(module))
        return PROBE + usual(module).replace(line, probed) if found[-1] else usual(module)

    with mock.patch.object(histogram, "histogram_source", source), emulated_cuda(count=True) as gpu:
        gb.train(params | {"device": "cuda"}, data, rounds)
        counts = [gpu.kernels[name] for name in SEARCHING if name in gpu.kernels]
    if not any(found):
        raise ValueError(f"No kernel has the line {line!r}.")
    lanes = sum(kernel.shared_atomics for kernel in counts)
    return Visits(lanes, sum(kernel.shared_atomic_requests for kernel in counts))


def float64_shares(params: dict[str, Any], data: gb.DMatrix, rounds: int) -> tuple[float, float]:
    """Of the thresholds that min_child_weight allows, those scored in float64: by lane and warp."""
    line = "const Child left ="
    tried = visits(line, f"probe(); {line}", params, data, rounds)
    line = "constexpr int SEARCH_RUN"
    counting = f"#define split_score(...) (probe(), split_score(__VA_ARGS__))\n{line}"
    scored = visits(line, counting, params, data, rounds)
    return scored.lanes / tried.lanes, scored.warps / tried.warps


def typical_float64_shares(n_rows: int, **params: Any) -> tuple[float, float]:
    data = gb.DMatrix(*synthetic(Shape(n_rows, 28)).train[:2])
    return float64_shares({"objective": "binary:logistic", "max_depth": 6} | params, data, 2)


def category_sorts(n_levels: int) -> int:
    """The sorts that one node makes of one feature."""
    table = synthetic(Shape(4 * n_levels, 2, levels=(n_levels,)))
    data = gb.DMatrix(*table.train[:2], feature_types=table.feature_types)
    probed = "if (threadIdx.x == 0) probe(); list.sort();"
    return visits("list.sort();", probed, {"max_depth": 1, "min_cat_rows": 1}, data, 1).lanes


def shap_atomics(model: gb.Booster, data: gb.DMatrix, interactions: bool = False) -> float:
    """The global atomics for each row and tree."""
    model = model.copy()
    model.set_param({"device": "cuda"})
    with emulated_cuda() as gpu:
        model.predict(data, pred_contribs=not interactions, pred_interactions=interactions)
        return gpu.kernels["shap"].global_atomics / (data.num_row() * len(model.get_dump()))


def typical_shap_atomics(n_trees: int) -> float:
    """At depth 8, on 28 features."""
    table = synthetic(Shape(50_000, 28))
    params = {"device": "cpu", "objective": "binary:logistic", "max_depth": 8, "eta": 0.1}
    model = gb.train(params, gb.DMatrix(*table.train[:2]), n_trees)
    return shap_atomics(model, gb.DMatrix(table.test.features[:64]))
