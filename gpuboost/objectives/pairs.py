"""The pairs of a query's rows that LambdaMART compares, and the sums that each row gets from them.

A place is an index into the rows once each query is sorted by falling margin; its rank counts from
the query's start. A pair's loss is log(1 + exp(worse margin - better margin)), times the change in
the metric if the two swapped ranks.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.layout import Array
from gpuboost.objectives.losses import LEAST_HESSIAN
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log
from gpuboost.portable.intrinsics import atomic_add, float_bits, rint
from gpuboost.portable.random import mix, uniform

PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)

# Rows of `sums`. PULL adds up the sizes of the gradient's terms. The costs are the losses of the
# pairs in which a row is the better one, and the worse one.
GRADIENT, HESSIAN, PULL, BETTER_COST, WORSE_COST = range(5)
N_SUMS = 5

_LARGEST_TERM = 1024.0  # Of a sampled pair, so that its fixed-point sums cannot overflow.


class Ranked(NamedTuple):
    """The rows by place. `starts` and `inverse_ideals` are by query."""

    n_rows: int
    starts: Array
    queries: Array
    rows: Array
    margins: Array
    strengths: Array  # exp(margin - the query's best), so that a pair needs no exponential.
    gains: Array
    discounts: Array
    hits: Array  # For rank:map: the relevant rows up to here,
    precisions: Array  # and the sum of their 1 / (rank + 1).
    inverse_ideals: Array


class Pairing(NamedTuple):
    metric: int
    n_pairs: int  # The top ranks to pair with all others, or the partners to draw for each row.
    divides_by_gap: bool
    n_positions: int  # The leading rows of a query whose position bias is estimated, or 0.
    biases: Array  # (n_positions, 2): as the better row of a pair, and as the worse.


@portable
def write_ranked(place: int, gains: Array, margins: Array, ranked: Ranked) -> None:
    row = ranked.rows[place]
    best = margins[ranked.rows[ranked.starts[ranked.queries[place]]]]
    ranked.margins[place] = margins[row]
    ranked.strengths[place] = exp(max(margins[row] - best, -700.0))
    ranked.gains[place] = gains[row]


@portable
def write_precisions(query: int, ranked: Ranked) -> None:
    start = ranked.starts[query]
    hits = 0.0
    precision = 0.0
    for place in range(start, ranked.starts[query + 1]):
        hits += ranked.gains[place]
        precision += ranked.gains[place] / float(place - start + 1)
        ranked.hits[place] = hits
        ranked.precisions[place] = precision


@portable
def _swap_change(ranked: Ranked, metric: int, query: int, upper: int, lower: int) -> float:
    """How far the metric moves if two places, whose gains differ, swap their rows."""
    if metric == PAIRWISE:
        return 1.0
    if metric == NDCG:
        discount = ranked.discounts[upper] - ranked.discounts[lower]
        gain = abs(ranked.gains[upper] - ranked.gains[lower])
        return gain * discount * ranked.inverse_ideals[query]
    start = ranked.starts[query]
    at_upper = (ranked.hits[upper] + ranked.gains[lower]) / float(upper - start + 1)
    at_lower = ranked.hits[lower] / float(lower - start + 1)
    between = ranked.precisions[lower - 1] - ranked.precisions[upper]
    return abs(at_upper - at_lower + between) * ranked.inverse_ideals[query]


@portable
def _pair(
    ranked: Ranked, pairing: Pairing, query: int, better: int, worse: int
) -> tuple[float, float, float, float]:
    """The size of the gradient, the hessian, and the costs for the better and the worse row."""
    start = ranked.starts[query]
    change = _swap_change(ranked, pairing.metric, query, min(better, worse), max(better, worse))
    all_tied = ranked.margins[start] == ranked.margins[ranked.starts[query + 1] - 1]
    if pairing.divides_by_gap and not all_tied:
        change = change / (abs(ranked.margins[better] - ranked.margins[worse]) + 0.01)
    wrong = ranked.strengths[worse] / (ranked.strengths[better] + ranked.strengths[worse])
    better_cost = 0.0
    worse_cost = 0.0
    if pairing.n_positions > 0:
        better_position = ranked.rows[better] - start
        worse_position = ranked.rows[worse] - start
        if max(better_position, worse_position) < pairing.n_positions:
            better_bias = pairing.biases[2 * better_position]
            worse_bias = pairing.biases[2 * worse_position + 1]
            if better_bias > 0.0 and worse_bias > 0.0:
                cost = -log(max(1.0 - wrong, LEAST_HESSIAN)) * change
                better_cost = cost / worse_bias
                worse_cost = cost / better_bias
                change = change / (better_bias * worse_bias)
    hessian = 2.0 * max(wrong * (1.0 - wrong), LEAST_HESSIAN) * change
    return wrong * change, hessian, better_cost, worse_cost


@portable
def sum_top_pairs(place: int, ranked: Ranked, pairing: Pairing, sums: Array) -> None:
    """Every pair with a row in the top ranks. Each row adds up its own terms, in order of rank."""
    query = ranked.queries[place]
    start = ranked.starts[query]
    stop = ranked.starts[query + 1]
    if place - start >= pairing.n_pairs:
        stop = start + pairing.n_pairs
    gain = ranked.gains[place]
    up = 0.0
    down = 0.0
    hessian = 0.0
    better_costs = 0.0
    worse_costs = 0.0
    for other in range(start, stop):
        if ranked.gains[other] != gain:
            is_better = gain > ranked.gains[other]
            pull, curvature, better_cost, worse_cost = _pair(
                ranked, pairing, query, place if is_better else other, other if is_better else place
            )
            hessian += curvature
            up += pull if is_better else 0.0
            down += 0.0 if is_better else pull
            better_costs += better_cost if is_better else 0.0
            worse_costs += 0.0 if is_better else worse_cost
    n_rows = ranked.n_rows
    sums[GRADIENT * n_rows + place] = down - up
    sums[HESSIAN * n_rows + place] = hessian
    sums[PULL * n_rows + place] = down + up
    sums[BETTER_COST * n_rows + place] = better_costs
    sums[WORSE_COST * n_rows + place] = worse_costs


@portable
def _count_above(ranked: Ranked, by_gain: Array, query: int, gain: float, or_equal: bool) -> int:
    low = ranked.starts[query]
    high = ranked.starts[query + 1]
    while low < high:
        middle = (low + high) >> 1
        found = ranked.gains[by_gain[middle]]
        if found > gain or (or_equal and found == gain):
            low = middle + 1
        else:
            high = middle
    return low - ranked.starts[query]


@portable
def _units(ranked: Ranked, pairing: Pairing, query: int) -> float:
    """The fixed-point units in 1. A row is in at most `length * n_pairs` sampled pairs."""
    length = ranked.starts[query + 1] - ranked.starts[query]
    return 4.0e18 / (_LARGEST_TERM * float(length) * float(pairing.n_pairs))


@portable
def _fixed(term: float, units: float) -> int:
    return int(rint((term if term < _LARGEST_TERM else _LARGEST_TERM) * units))


@portable
def add_sampled_pairs(
    place: int, ranked: Ranked, pairing: Pairing, by_gain: Array, key: int, counts: Array
) -> None:
    """Each row draws partners among those of another gain. `by_gain` lists places by falling gain.

    The draws depend on the row's rank and margin, not on where its query is kept.
    """
    query = ranked.queries[place]
    start = ranked.starts[query]
    n_above = _count_above(ranked, by_gain, query, ranked.gains[place], False)
    n_equal = _count_above(ranked, by_gain, query, ranked.gains[place], True) - n_above
    n_others = ranked.starts[query + 1] - start - n_equal
    stream = mix(mix(key, place - start), float_bits(ranked.margins[place]) >> 1)
    units = _units(ranked, pairing, query)
    n_rows = ranked.n_rows
    for draw in range(pairing.n_pairs if n_others > 0 else 0):
        choice = int(uniform(stream, draw) * float(n_others))
        better = by_gain[start + choice] if choice < n_above else place
        worse = place if choice < n_above else by_gain[start + choice + n_equal]
        pull, hessian, better_cost, worse_cost = _pair(ranked, pairing, query, better, worse)
        atomic_add(counts, GRADIENT * n_rows + better, -_fixed(pull, units))
        atomic_add(counts, GRADIENT * n_rows + worse, _fixed(pull, units))
        atomic_add(counts, HESSIAN * n_rows + better, _fixed(hessian, units))
        atomic_add(counts, HESSIAN * n_rows + worse, _fixed(hessian, units))
        if pairing.n_positions > 0:
            atomic_add(counts, BETTER_COST * n_rows + better, _fixed(better_cost, units))
            atomic_add(counts, WORSE_COST * n_rows + worse, _fixed(worse_cost, units))


@portable
def read_counts(place: int, ranked: Ranked, pairing: Pairing, counts: Array, sums: Array) -> None:
    units = _units(ranked, pairing, ranked.queries[place])
    for index in range(N_SUMS):
        sums[index * ranked.n_rows + place] = float(counts[index * ranked.n_rows + place]) / units
