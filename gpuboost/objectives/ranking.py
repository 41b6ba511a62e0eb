"""LambdaMART, with XGBoost's options. `stages/pairs.py` holds the formulas for one pair."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages import pairs
from gpuboost.backends.stages.pairs import Pairing, Ranked
from gpuboost.layout import Array, Targets
from gpuboost.objectives import labels, sampled_pairs
from gpuboost.objectives.problem import ObjectiveLike, Problem
from gpuboost.objectives.queries import Queries
from gpuboost.portable import portable
from gpuboost.portable.elementary import LN2, exp, log, log1p, power
from gpuboost.portable.exact import total
from gpuboost.portable.random import mix

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

BIAS_ITERATIONS = 3
BIASED_POSITIONS = 32  # With sampled pairs. Otherwise they are the top k.
_PAIR_STREAM = 0x70616972


@portable
def discount(rank: int) -> float:
    return LN2 / log(float(rank + 2))


@portable
def write_gain(row: int, labels: Array, exponential: bool, gains: Array) -> None:
    gains[row] = power(2.0, labels[row]) - 1.0 if exponential else labels[row]


@portable
def _write_discount(place: int, ranked: Ranked) -> None:
    rank = place - ranked.starts[ranked.queries[place]]
    ranked.discounts[place] = discount(rank)


@portable
def _write_ideal(
    query: int, ranked: Ranked, gains: Array, best_order: Array, discounted: bool, top: int
) -> None:
    """The metric's numerator if the query were in its best order."""
    start = ranked.starts[query]
    ideal = 0.0
    for place in range(start, min(ranked.starts[query + 1], start + top)):
        ideal += gains[best_order[place]] * (ranked.discounts[place] if discounted else 1.0)
    ranked.inverse_ideals[query] = 1.0 / ideal if ideal > 0.0 else 0.0


@portable
def _write_ranked(place: int, gains: Array, margins: Array, ranked: Ranked) -> None:
    row = ranked.rows[place]
    best = margins[ranked.rows[ranked.starts[ranked.queries[place]]]]
    ranked.margins[place] = margins[row]
    ranked.strengths[place] = exp(max(margins[row] - best, -700.0))
    ranked.gains[place] = gains[row]


@portable
def _write_precisions(query: int, ranked: Ranked) -> None:
    start = ranked.starts[query]
    hits = 0.0
    precision = 0.0
    for place in range(start, ranked.starts[query + 1]):
        hits += ranked.gains[place]
        precision += ranked.gains[place] / float(place - start + 1)
        ranked.hits[place] = hits
        ranked.precisions[place] = precision


@portable
def _query_weight(query: int, starts: Array, weights: Array) -> tuple[float, float]:
    weight = weights[starts[query]]
    return weight, (1.0 if weight > 0.0 else 0.0)


@portable
def _position_costs(
    place: int, ranked: Ranked, n_positions: int, weights: Array, weighted: bool, sums: Array
) -> tuple[int, float, float]:
    row = ranked.rows[place]
    position = row - ranked.starts[ranked.queries[place]]
    weight = weights[row] if weighted else 1.0
    better = weight * sums[pairs.BETTER_COST * ranked.n_rows + place]
    worse = weight * sums[pairs.WORSE_COST * ranked.n_rows + place]
    return (position if position < n_positions and weight > 0.0 else -1), better, worse


@portable
def _write_bias(index: int, costs: Array, exponent: float, biases: Array) -> None:
    first = total(costs, index & 1)
    biases[index] = power(total(costs, index) / first, exponent) if first > 0.0 else 1.0


@portable
def _write_damping(query: int, ranked: Ranked, sums: Array, dampings: Array) -> None:
    """Shrink a query's total pull p to log2(1 + p), so that long queries do not dominate."""
    pull = 0.0
    for place in range(ranked.starts[query], ranked.starts[query + 1]):
        pull += sums[pairs.DOWN * ranked.n_rows + place] + sums[pairs.UP * ranked.n_rows + place]
    dampings[query] = log1p(pull) / (LN2 * pull) if pull > 0.0 else 1.0


@portable
def _write_gradients(
    place: int,
    ranked: Ranked,
    sums: Array,
    scale: float,
    dampings: Array,
    damped: bool,
    weights: Array,
    weighted: bool,
    gradients: Array,
    hessians: Array,
) -> None:
    row = ranked.rows[place]
    factor = scale * (weights[row] if weighted else 1.0)
    factor = factor * (dampings[ranked.queries[place]] if damped else 1.0)
    gradient = sums[pairs.DOWN * ranked.n_rows + place] - sums[pairs.UP * ranked.n_rows + place]
    gradients[row] = factor * gradient if factor > 0.0 else 0.0
    hessians[row] = factor * sums[pairs.HESSIAN * ranked.n_rows + place] if factor > 0.0 else 0.0


class _LambdaMart(Problem):
    metric: ClassVar[int]

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        if targets.query_starts is None and (self.weighted or backend.comm.size > 1):
            raise ValueError(
                f"{objective.name} needs qid or group to use weights or several workers."
            )
        params, n_rows = self.params, self.n_rows
        self._samples = params.lambdarank_pair_method == "mean"
        self._queries = queries = Queries(backend, targets)
        by_place = ("margins", "strengths", "gains", "discounts", "hits", "precisions")
        self._ranked = Ranked(
            n_rows,
            queries.starts,
            queries.of_row,
            queries.of_row,  # Replaced each round.
            inverse_ideals=backend.empty(queries.count, np.float64),
            **{name: backend.zeros(n_rows, np.float64) for name in by_place},
        )
        self._sums = backend.empty((pairs.N_SUMS, n_rows), np.float64)
        self._dampings = backend.zeros(queries.count, np.float64)

        is_ndcg = self.metric == pairs.NDCG
        self._gains = backend.empty(n_rows, np.float64)
        exponential = is_ndcg and params.ndcg_exp_gain
        backend.for_each(write_gain, n_rows, targets.labels, exponential, self._gains, cost=50)
        backend.for_each(_write_discount, n_rows, self._ranked, cost=10)
        top = params.lambdarank_num_pair_per_sample if is_ndcg and not self._samples else n_rows
        best = self._gains, queries.order(self._gains)
        backend.for_each(_write_ideal, queries.count, self._ranked, *best, is_ndcg, top, cost=50)

        self._scale = 1.0
        if self.weighted:  # Query weights are scaled to a mean of 1.
            arguments = queries.count, queries.starts, self.weights
            weight, count = backend.reduce.totals(
                backend.reduce.sum(_query_weight, *arguments, width=2)
            )
            self._scale = float(count / weight)
        if self._samples and params.lambdarank_normalization:
            self._scale /= params.lambdarank_num_pair_per_sample
        self._n_positions = 0
        if params.lambdarank_unbiased:
            wanted = BIASED_POSITIONS if self._samples else params.lambdarank_num_pair_per_sample
            self._n_positions = min(wanted, max(backend.comm.allgather(queries.longest)))
        self._no_biases = backend.upload(np.ones(2 * max(self._n_positions, 1)))

    def best_constant(self) -> NDArray[np.float64]:
        """Every constant is as good as any other."""
        return np.zeros(1)

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        backend, params, n_rows = self.backend, self.params, self.n_rows
        if self._samples:
            backend.queue.host_turn()  # The pairs depend on `round`.
        n_queries = self._queries.count
        ranked = self._ranked._replace(rows=self._queries.order(margins))
        backend.for_each(_write_ranked, n_rows, self._gains, margins, ranked, cost=10)
        if self.metric == pairs.AVERAGE_PRECISION:
            backend.for_each(_write_precisions, n_queries, ranked, cost=100)
        pairing = Pairing(
            self.metric,
            params.lambdarank_num_pair_per_sample,
            params.lambdarank_score_normalization,
            self._n_positions,
            self._no_biases,
        )
        self._sum_pairs(ranked, pairing, round)
        # The biases are estimated afresh from the margins, so a saved model resumes exactly.
        for _ in range(BIAS_ITERATIONS if self._n_positions else 0):
            self._sum_pairs(ranked, pairing._replace(biases=self._estimate_biases(ranked)), round)

        damped = params.lambdarank_normalization and not self._samples
        if damped:
            backend.for_each(_write_damping, n_queries, ranked, self._sums, self._dampings, cost=50)
        factors = self._scale, self._dampings, damped, self.weights, self.weighted
        backend.for_each(
            _write_gradients, n_rows, ranked, self._sums, *factors, gradients, hessians, cost=5
        )

    def _sum_pairs(self, ranked: Ranked, pairing: Pairing, round: int) -> None:
        for_each, n_rows = self.backend.for_each, self.n_rows
        if not self._samples:
            self.backend.pairs.sum_top(ranked, pairing, self._sums)
            return
        counts = self.backend.zeros((pairs.N_SUMS, n_rows), np.int64)
        draws = self._queries.order(ranked.gains), mix(mix(self.params.seed, _PAIR_STREAM), round)
        for_each(sampled_pairs.add_sampled_pairs, n_rows, ranked, pairing, *draws, counts, cost=100)
        for_each(sampled_pairs.read_counts, n_rows, ranked, pairing, counts, self._sums, cost=10)

    def _estimate_biases(self, ranked: Ranked) -> Array:
        """Each position's share of the pairs' loss, relative to the first (Unbiased LambdaMART)."""
        backend, n_positions = self.backend, self._n_positions
        arguments = ranked, n_positions, self.weights, self.weighted, self._sums
        costs = backend.reduce.sum_groups(
            _position_costs, self.n_rows, n_positions, *arguments, width=2
        )
        biases = backend.empty(2 * n_positions, np.float64)
        exponent = 1.0 / (1.0 + self.params.lambdarank_bias_norm)
        backend.for_each(_write_bias, biases.size, costs, exponent, biases, cost=500)
        return biases


class Pairwise(_LambdaMart):
    metric = pairs.PAIRWISE


class AveragePrecision(_LambdaMart):
    metric = pairs.AVERAGE_PRECISION
    label_range = labels.BINARY._replace(advice="rank:ndcg takes graded relevance.")


class Ndcg(_LambdaMart):
    metric = pairs.NDCG

    @classmethod
    def check(cls, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().check(objective, backend, targets)
        allowed = labels.LabelRange(0.0, math.inf, "0 or more")
        if objective.params.ndcg_exp_gain:
            advice = "Above 31, set ndcg_exp_gain=False to use the label itself as the gain."
            allowed = labels.LabelRange(0.0, 31.0, "from 0 to 31", advice=advice)
        labels.check_labels(backend, targets, objective.name, allowed, n_columns=1)
