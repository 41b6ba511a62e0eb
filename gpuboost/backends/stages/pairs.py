"""The pairs of a query's rows that LambdaMART compares, and the sums that each row gets from them.

A place is an index into the rows once each query is sorted by falling margin; its rank counts from
the query's start. A pair's loss is log(1 + exp(worse margin - better margin)), times the change in
the metric if the two swapped ranks.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import log

PAIRWISE, NDCG, AVERAGE_PRECISION = range(3)

# Rows of `sums`. A row is pulled UP in the pairs in which it is the better one, and DOWN in the
# others. The costs are the losses of the same two kinds of pair.
UP, DOWN, HESSIAN, BETTER_COST, WORSE_COST = range(5)
N_SUMS = 5

_LEAST_CHANCE = 1e-16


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


class Pairs(Protocol):
    def sum_top(self, ranked: Ranked, pairing: Pairing, sums: Array) -> None:
        """Fill float64 `sums` (N_SUMS, n_rows) from every pair with a row in the top ranks.

        A pair's terms are computed once. Each of its rows adds them in order of the other's rank.
        """


@portable
def describe_query(ranked: Ranked, pairing: Pairing, query: int) -> tuple[int, float, bool]:
    """Its start, its inverse ideal, and whether its pairs are divided by their gap in margin."""
    start = ranked.starts[query]
    all_tied = ranked.margins[start] == ranked.margins[ranked.starts[query + 1] - 1]
    return start, ranked.inverse_ideals[query], pairing.divides_by_gap and not all_tied


@portable
def _swap_change(
    ranked: Ranked, metric: int, start: int, inverse_ideal: float, upper: int, lower: int
) -> float:
    """How far the metric moves if two places, whose gains differ, swap their rows."""
    if metric == PAIRWISE:
        return 1.0
    if metric == NDCG:
        discount = ranked.discounts[upper] - ranked.discounts[lower]
        gain = abs(ranked.gains[upper] - ranked.gains[lower])
        return gain * discount * inverse_ideal
    at_upper = (ranked.hits[upper] + ranked.gains[lower]) / float(upper - start + 1)
    at_lower = ranked.hits[lower] / float(lower - start + 1)
    between = ranked.precisions[lower - 1] - ranked.precisions[upper]
    return abs(at_upper - at_lower + between) * inverse_ideal


@portable
def pair_terms(
    ranked: Ranked, pairing: Pairing, query: tuple[int, float, bool], better: int, worse: int
) -> tuple[float, float, float, float]:
    """The size of the gradient, the hessian, and the costs for the better and the worse row."""
    start, inverse_ideal, divides_by_gap = query
    upper, lower = min(better, worse), max(better, worse)
    change = _swap_change(ranked, pairing.metric, start, inverse_ideal, upper, lower)
    if divides_by_gap:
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
                cost = -log(max(1.0 - wrong, _LEAST_CHANCE)) * change
                better_cost = cost / worse_bias
                worse_cost = cost / better_bias
                change = change / (better_bias * worse_bias)
    hessian = 2.0 * max(wrong * (1.0 - wrong), _LEAST_CHANCE) * change
    return wrong * change, hessian, better_cost, worse_cost
