"""LambdaMART's top pairs on the CPU. A task takes whole queries."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Task, loop, share_of
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import load, store
from gpuboost.backends.stages import pairs
from gpuboost.backends.stages.pairs import (
    BETTER_COST,
    DOWN,
    HESSIAN,
    N_SUMS,
    UP,
    WORSE_COST,
    Pairing,
    Ranked,
)
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

ROW_NANOSECONDS = 50


@inline
def _add(sums: Array, cell: int, term: float) -> None:
    store(sums, cell, load(sums, cell) + term)


@inline
def _sum_query(ranked: Ranked, pairing: Pairing, query: int, partners: Array, sums: Array) -> None:
    """A row meets those above it before its own turn, so its terms come in order of rank."""
    start, stop, n_rows = ranked.starts[query], ranked.starts[query + 1], ranked.n_rows
    about, gains, end = pairs.describe_query(ranked, pairing, query), ranked.gains, start
    for upper in range(start, start + min(stop - start, pairing.n_pairs)):
        gain = load(gains, upper)
        if upper == start or gain != load(gains, upper - 1):  # Otherwise the list still holds.
            end = start
            for lower in range(upper + 1, stop):  # A branch on the gain would be mispredicted.
                store(partners, end, lower)
                end += load(gains, lower) != gain
            if end == start:  # The rest all have this gain.
                return
        up, down = load(sums, UP * n_rows + upper), load(sums, DOWN * n_rows + upper)
        hessian = load(sums, HESSIAN * n_rows + upper)
        for index in range(start, end):
            lower = load(partners, index)
            is_better = gain > load(gains, lower)
            better, worse = (upper, lower) if is_better else (lower, upper)
            pull, curve, better_cost, worse_cost = pairs.pair_terms(
                ranked, pairing, about, better, worse
            )
            up, down = (up + pull, down) if is_better else (up, down + pull)
            hessian += curve
            _add(sums, (DOWN if is_better else UP) * n_rows + lower, pull)
            _add(sums, HESSIAN * n_rows + lower, curve)
            if pairing.n_positions > 0:
                _add(sums, BETTER_COST * n_rows + better, better_cost)
                _add(sums, WORSE_COST * n_rows + worse, worse_cost)
        store(sums, UP * n_rows + upper, up)
        store(sums, DOWN * n_rows + upper, down)
        store(sums, HESSIAN * n_rows + upper, hessian)


@loop
def _sum_top(task: Task, ranked: Ranked, pairing: Pairing, partners: Array, sums: Array) -> None:
    """The queries that start in the task's share of the rows."""
    start, stop = share_of(task, ranked.n_rows)
    first, last = ranked.queries[start], ranked.queries[stop - 1]
    first += ranked.starts[first] < start
    for kind in range(N_SUMS):
        for place in range(ranked.starts[first], ranked.starts[last + 1]):
            store(sums, kind * ranked.n_rows + place, 0.0)
    for query in range(first, last + 1):
        if ranked.starts[query + 1] - ranked.starts[query] < 2:
            continue
        if pairing.metric == pairs.NDCG and pairing.n_positions == 0:  # Constants fold the rest.
            usual = Pairing(pairs.NDCG, pairing.n_pairs, pairing.divides_by_gap, 0, pairing.biases)
            _sum_query(ranked, usual, query, partners, sums)
        else:
            _sum_query(ranked, pairing, query, partners, sums)


class CpuPairs:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend = backend

    def sum_top(self, ranked: Ranked, pairing: Pairing, sums: Array) -> None:
        backend, n_rows = self._backend, ranked.n_rows
        n_tasks = backend.threads.tasks_for(n_rows, ROW_NANOSECONDS)
        arguments = ranked, pairing, backend.empty(n_rows, np.int64), sums.reshape(-1)
        backend.queue.submit(_sum_top.bind(n_tasks, *arguments, cost=n_rows * ROW_NANOSECONDS))
