"""A vector tree's derivatives as whole numbers: their scales, their sketch, and their sums by leaf.

They take 64 bits each, under the largest scale at which the sum of them all still fits. That leaves
a million values 41 bits, so one scale serves outputs of very different sizes, and outliers too.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.channels import amount_at
from gpuboost.backends.stages.quantize import (
    EXPONENTS,
    exponent_of,
    note_failure,
    ranks_wanted,
    set_scale,
)
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, atomic_max, bits_float, rint
from gpuboost.portable.random import mix
from gpuboost.tree.feature_sampling import shuffled
from gpuboost.tree.finders.channels.search import NodeSums
from gpuboost.tree.row_sampling import Draw, factor_of
from gpuboost.tree.state import GrowingTree

SKETCH_STREAM = 4
MEAN_SQUARE = 2.16  # Of numbers from 1 to 2 whose logarithms are spread evenly.


class VectorSums(NamedTuple):
    nodes: NodeSums
    n_outputs: int
    n_columns: int  # Of g that splits are scored on: the outputs, or those of a sketch.
    is_sketch: bool
    exponents: Array  # As in Gradients.
    spans: Array  # int64 (2, 2): for g and h, EXPONENTS less the lowest exponent, and the highest
    factors: Array  # float64 (n_rows,): see `factor_of`
    dealt: Array  # int32 (n_outputs,): twice the column of the sketch, and 1 for a minus sign
    leaf_sums: Array  # int64 (capacity, 2 * n_outputs), with a sketch
    bounds: Array  # float64 (capacity, n_outputs, 2): on the weights, with monotone constraints


@portable
def _widen_span(cell: int, exponents: Array, spans: Array) -> None:
    side, exponent = cell // EXPONENTS, cell % EXPONENTS
    if exponents[cell] > 0 and 0 < exponent < EXPONENTS - 1:
        atomic_max(spans, 2 * side, EXPONENTS - exponent)
        atomic_max(spans, 2 * side + 1, exponent)


@portable
def _set_scales(_: int, draw: Draw, state: Array, exponents: Array, spans: Array) -> None:
    """From the counts of the exponents. It clears those and their spans."""
    for side in range(2):
        first, count = side * EXPONENTS, 0
        low, top = EXPONENTS - spans[2 * side], spans[2 * side + 1]
        for exponent in range(low, top + 1):
            count += exponents[first + exponent]
        note_failure(state, exponents[first + EXPONENTS - 1])
        if draw.by_gradient:  # A row is scaled up to this size, and its h to three times that.
            top = max(top, min(exponent_of(4.0 * draw.certain_size[0]), EXPONENTS - 2))
        set_scale(state, side == 1, count, 0, 0, top)
        if side == 0:
            state[0].noise = _sum_squares(exponents, low, count, state[0].g_scale)
            state[0].noise *= 1.0 if draw.by_gradient else draw.rate
        for exponent in range(low, spans[2 * side + 1] + 1):
            exponents[first + exponent] = 0
        exponents[first], exponents[first + EXPONENTS - 1] = 0, 0
        spans[2 * side], spans[2 * side + 1] = 0, 0


@portable
def _sum_squares(exponents: Array, low: int, count: int, scale: float) -> float:
    """About the sum of g squared, with the largest thousandth clipped."""
    _median_rank, high_rank = ranks_wanted(count, 0)
    exponent, seen, size, squares = low - 1, 0, 0.0, 0.0
    while seen < count:
        exponent += 1
        size = bits_float(exponent << 52) * scale if seen < high_rank else size
        seen += exponents[exponent]
        squares += float(exponents[exponent]) * size * size
    return MEAN_SQUARE * squares


@portable
def _deal(output: int, state: Array, statistics: VectorSums) -> None:
    key = mix(state[0].key, SKETCH_STREAM)
    column = shuffled(key, output, statistics.n_outputs) % statistics.n_columns
    statistics.dealt[output] = 2 * column + int(mix(~key, output) < 0)


@portable
def _whole(value: float) -> int:
    return int(rint(value if abs(value) < 2.0**62 else 0.0))


@portable
def _whole_pair(
    draw: Draw, scales: tuple[float, float], factors: Array, output: int, row: int
) -> tuple[int, int]:
    g_scale, h_scale = scales
    at, factor = output * draw.n_rows + row, factors[row]
    return _whole(factor * draw.g[at] * g_scale), _whole(factor * draw.h[at] * h_scale)


@portable
def _round_run(run: int, draw: Draw, state: Array, statistics: VectorSums, run_rows: int) -> None:
    rows, factors, amounts = (
        statistics.nodes.rows,
        statistics.factors,
        statistics.nodes.rows.amounts,
    )
    start, stop = run * run_rows, min((run + 1) * run_rows, rows.n_rows)
    tile, scales = rows.tile, (state[0].g_scale, state[0].h_scale)
    for row in range(start, stop):
        factors[row] = factor_of(draw, state, row)
        rows.classes[row] = 0 if factors[row] > 0.0 else -1
    for channel in range(rows.width if statistics.is_sketch else 1):
        first = amount_at(rows, 0, channel)
        for row in range(start, stop):
            amounts[first + row * tile] = 0
    for output in range(statistics.n_outputs):
        if statistics.is_sketch:
            dealt = statistics.dealt[output]
            first_g, sign = amount_at(rows, 0, 1 + (dealt >> 1)), 1 - 2 * (dealt & 1)
            for row in range(start, stop):
                g, h = _whole_pair(draw, scales, factors, output, row)
                amounts[first_g + row * tile] += sign * g
                amounts[row * tile] += h
        else:
            first_g = amount_at(rows, 0, 1 + output)
            first_h = amount_at(rows, 0, 1 + statistics.n_outputs + output)
            for row in range(start, stop):
                g, h = _whole_pair(draw, scales, factors, output, row)
                amounts[first_g + row * tile], amounts[first_h + row * tile] = g, h
                amounts[row * tile] += h


def round_rows(backend: Backend, draw: Draw, state: Array, statistics: VectorSums) -> None:
    """Fill the rows' amounts, once `exponents` has counted all the derivatives."""
    exponents, spans = statistics.exponents, statistics.spans
    backend.for_each(_widen_span, 2 * EXPONENTS, exponents, spans)
    backend.for_each(_set_scales, 1, draw, state, exponents, spans)
    if statistics.is_sketch:
        backend.for_each(_deal, statistics.n_outputs, state, statistics, cost=100)
    run_rows = min(backend.tile_rows, 128)  # So that a run's amounts stay in the first-level cache.
    n_runs, cost = -(-draw.n_rows // run_rows), 2 * run_rows * statistics.n_outputs
    backend.for_each(_round_run, n_runs, draw, state, statistics, run_rows, cost=cost)


@portable
def _add_to_leaves(
    index: int, draw: Draw, state: Array, statistics: VectorSums, leaves: Array, run_rows: int
) -> None:
    """An index is an output and a run of rows. A run of all the rows shares no sum."""
    n_runs, n_outputs = (draw.n_rows + run_rows - 1) // run_rows, statistics.n_outputs
    output, run, sums = index // n_runs, index % n_runs, statistics.leaf_sums
    scales = state[0].g_scale, state[0].h_scale
    for row in range(run * run_rows, min((run + 1) * run_rows, draw.n_rows)):
        g, h = _whole_pair(draw, scales, statistics.factors, output, row)
        at = 2 * n_outputs * leaves[row] + output
        if n_runs == 1:
            sums[at] += g
            sums[at + n_outputs] += h
        else:
            atomic_add(sums, at, g)
            atomic_add(sums, at + n_outputs, h)


def sum_leaves(backend: Backend, draw: Draw, tree: GrowingTree) -> None:
    statistics, run_rows = tree.statistics, max(draw.n_rows, 1) if backend.shares_host_memory else 1
    count, state = statistics.n_outputs * -(-draw.n_rows // run_rows), tree.growth.state
    backend.clear(statistics.leaf_sums)
    backend.for_each(
        _add_to_leaves, count, draw, state, statistics, tree.leaves, run_rows, cost=3 * run_rows
    )
    backend.comm.allreduce(statistics.leaf_sums)
