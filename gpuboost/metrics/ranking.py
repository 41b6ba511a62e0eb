"""Metrics that are a weighted mean over queries.

Each place in a query's ranking earns a credit. The query scores the sum of its credits over the
most that any ranking could earn, so a round is one sum over rows, scaled by their queries' factors.
"""

from __future__ import annotations

import functools
import math
import warnings
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.reduce import Program
from gpuboost.layout import Array
from gpuboost.metrics.curves import precision_area
from gpuboost.metrics.metric import Metric, Scores, Scoring, Weights, ratio, weight_of
from gpuboost.metrics.names import Name
from gpuboost.objectives.labels import ANY, BINARY, NOT_NEGATIVE, LabelRange
from gpuboost.objectives.queries import Queries
from gpuboost.objectives.ranking import discount, write_gain
from gpuboost.param_values import LARGEST_INTEGER
from gpuboost.portable import portable


class Ranking(NamedTuple):
    """Each query's rows by falling score. `gains`, `scores` and `hits` are by place."""

    starts: Array
    queries: Array
    top: int  # The places of a query that earn credit.
    gains: Array
    scores: Array
    hits: Array  # int64: the running count of positive gains, across queries.


@portable
def _arrange(place: int, order: Array, gains: Array, scores: Array, ranking: Ranking) -> None:
    ranking.gains[place] = gains[order[place]]
    ranking.scores[place] = scores[order[place]]
    ranking.hits[place] = 1 if gains[order[place]] > 0.0 else 0


@portable
def _hits_between(ranking: Ranking, start: int, stop: int) -> float:
    before = ranking.hits[start - 1] if start > 0 else 0
    return float(ranking.hits[stop - 1] - before) if stop > start else 0.0


@portable
def _discounted_gain(place: int, start: int, stop: int, ranking: Ranking) -> float:
    gain = ranking.gains[place]
    return gain * discount(place - start) if gain > 0.0 else 0.0


@portable
def _precision_at_hit(place: int, start: int, stop: int, ranking: Ranking) -> float:
    precision = _hits_between(ranking, start, place + 1) / float(place + 1 - start)
    return ranking.gains[place] * precision


@portable
def _hit(place: int, start: int, stop: int, ranking: Ranking) -> float:
    return ranking.gains[place]


@portable
def _pairs_in_order(place: int, start: int, stop: int, ranking: Ranking) -> float:
    """Its pairs with later places whose labels differ: 1 if in order, and 1/2 if the scores tie."""
    gain = ranking.gains[place]
    halves = 0
    for later in range(place + 1, stop):
        if ranking.scores[later] == ranking.scores[place]:
            halves += 1 if ranking.gains[later] != gain else 0
        else:
            halves += 2 if ranking.gains[later] < gain else 0
    return 0.5 * float(halves)


@portable
def _precision_segment(place: int, start: int, stop: int, ranking: Ranking) -> float:
    """The area under the run of equal scores that ends here, if one does."""
    score = ranking.scores[place]
    if place + 1 < stop and ranking.scores[place + 1] == score:
        return 0.0
    first = place
    while first > start and ranking.scores[first - 1] == score:
        first -= 1
    hits = _hits_between(ranking, start, first)
    new_hits = _hits_between(ranking, first, place + 1)
    misses = float(first - start) - hits
    return precision_area(hits, misses, new_hits, float(place + 1 - first) - new_hits)


_CREDITS: dict[str, tuple[Program, LabelRange]] = {
    "ndcg": (_discounted_gain, NOT_NEGATIVE),
    "map": (_precision_at_hit, BINARY._replace(advice="ndcg takes graded relevance.")),
    "pre": (_hit, BINARY._replace(advice="ndcg takes graded relevance.")),
    "auc": (_pairs_in_order, ANY),
    "aucpr": (_precision_segment, BINARY),
}
_EXPONENTS = LabelRange(0.0, 31.0, "from 0 to 31", advice="Above 31, set ndcg_exp_gain=False.")


@functools.cache
def _programs(kind: str) -> tuple[Program, Program]:
    """The weight of each query, which also writes its factor, and the term of each place."""
    credit = _CREDITS[kind][0]
    per_place, needs_both_labels = kind == "pre", kind in ("auc", "aucpr")

    @portable
    def weigh(query: int, ideal: Ranking, weights: Weights, factors: Array) -> tuple[float, float]:
        """The query's weight, as the first result if it can earn credit and else the second."""
        start = ideal.starts[query]
        stop = ideal.starts[query + 1]
        weight = weight_of(start, weights)
        most = 0.0
        if not (needs_both_labels and ideal.gains[start] == ideal.gains[stop - 1]):
            for place in range(start, min(stop, start + ideal.top)):
                most += 1.0 if per_place else credit(place, start, stop, ideal)
        factors[query] = weight / most if most > 0.0 and weight > 0.0 else 0.0
        return (weight if most > 0.0 else 0.0), (0.0 if most > 0.0 else weight)

    @portable
    def term(place: int, ranking: Ranking, factors: Array) -> float:
        query = ranking.queries[place]
        start = ranking.starts[query]
        if place - start >= ranking.top or factors[query] == 0.0:
            return 0.0
        return factors[query] * credit(place, start, ranking.starts[query + 1], ranking)

    return weigh, term


class QueryMean(Metric):
    """ndcg, map and pre, and auc and aucpr where there are queries.

    A query with nothing relevant scores 1, or 0 if the name ends in "-". The areas leave it out.
    """

    def __init__(self, scoring: Scoring, text: str, name: Name) -> None:
        backend, targets = scoring.backend, scoring.targets
        scoring.require_one_output(text)
        if targets.query_starts is None:
            scoring.require_one_process(text, unless=" without qid")
            if targets.weights is not None:
                raise ValueError(f"eval_metric {text!r} weighs queries. Pass qid or group too.")
        exponential = name.kind == "ndcg" and scoring.setting("ndcg_exp_gain")
        labels = scoring.labels(text, _EXPONENTS if exponential else _CREDITS[name.kind][1])
        self._backend, self._queries = backend, Queries(backend, targets)
        self._top = int(name.argument or LARGEST_INTEGER)
        self._counts_hits = name.kind in ("map", "aucpr")
        self._gains = backend.empty(targets.n_rows, np.float64)
        backend.for_each(write_gain, targets.n_rows, labels, exponential, self._gains, cost=50)

        weigh, self._term = _programs(name.kind)
        self._factors = backend.empty(self._queries.count, np.float64)
        arguments = self._rank(self._gains), scoring.weights, self._factors
        sums = backend.reduce.sum(weigh, self._queries.count, *arguments, width=2)
        scored, barren = backend.reduce.totals(sums).tolist()
        left_out = name.kind in ("auc", "aucpr")
        self._weight = scored if left_out else scored + barren
        self._free = 0.0 if left_out or name.minus else barren
        if left_out and not scored:
            warnings.warn(f"eval_metric {text!r} is NaN: no query has two labels.", stacklevel=2)

    def _rank(self, scores: Array) -> Ranking:
        backend, queries, n_rows = self._backend, self._queries, scores.size
        by_place = (backend.empty(n_rows, dtype) for dtype in (np.float64, np.float64, np.int64))
        ranking = Ranking(queries.starts, queries.of_row, self._top, *by_place)
        order = queries.order(scores)
        backend.for_each(_arrange, n_rows, order, self._gains, scores, ranking, cost=3)
        if self._counts_hits:
            ranking = ranking._replace(hits=backend.reduce.cumsum(ranking.hits))
        return ranking

    def queue(self, scores: Scores, sums: Array) -> None:
        arguments = self._rank(scores.predictions[0]), self._factors
        self._backend.reduce.sum(self._term, self._gains.size, *arguments, out=sums, local=True)

    def value(self, totals: NDArray[np.float64]) -> float:
        mean = ratio(totals[0] + self._free, self._weight)
        return mean if math.isnan(mean) else min(mean, 1.0)
