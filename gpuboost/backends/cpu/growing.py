"""Choosing the nodes to split, on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cpu.runtime.launch import Loop, Task, entry
from gpuboost.backends.cpu.runtime.marks import inline, specialise
from gpuboost.backends.cpu.runtime.words import unpack
from gpuboost.backends.stages import best_first, nodes
from gpuboost.backends.stages.best_first import Ranking
from gpuboost.backends.stages.growing import Growth

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

MOST_SPARE_BYTES = 2**27  # Trees that need more are large enough for every thread to share one.

SPLIT_NODE: Any = None  # Bound by `specialise`.


@inline
def _rank_children(growth: Growth, ranking: Ranking) -> tuple[int, int]:
    """Gives the place of the ranking's first leaf, or else its length, and that length."""
    head, n_children = growth.state[0].head, 2 * growth.state[0].n_pairs
    for child in range(n_children):
        best_first.find_gap(growth, ranking, child)
    for index in range(head, ranking.length[0] + n_children):
        best_first.merge(growth, ranking, index)
    first_leaf = length = best_first.merged_length(growth, ranking)
    for place in range(head, length):
        best_first.settle(ranking, place)
        if best_first.is_leaf_at(ranking, place):
            first_leaf = min(first_leaf, place)
    return first_leaf, length


@entry
def _choose(task: Task, words: Any) -> None:
    growth, ranking, arguments = unpack(words)
    state = growth.state[0]
    first, stop = state.head, min(state.head + state.step_width, state.n_nodes)
    n_pairs, room, is_ranked = 0, nodes.room_for_pairs(growth), state.best_first != 0
    if state.symmetric:
        first, stop = 0, state.n_nodes
    if is_ranked:
        first, stop = _rank_children(growth, ranking)
        room = best_first.room_for_leaves(growth, first)
    for at in range(first, stop):
        if n_pairs == room:
            break
        if best_first.is_leaf_at(ranking, at) if is_ranked else nodes.priority(growth, at) > 0.0:
            node = best_first.take_leaf(growth, ranking, at, n_pairs) if is_ranked else at
            SPLIT_NODE(growth, node, n_pairs, *arguments)
            n_pairs += 1
    if is_ranked:
        best_first.end_ranked_step(growth, ranking, n_pairs, first, stop)
    else:
        nodes.end_step(growth, n_pairs, stop)


@functools.cache
def _chooser(split: Callable[..., None]) -> Loop:
    return Loop(specialise(_choose, SPLIT_NODE=split))


class CpuGrowing:
    routes_every_row = False

    def __init__(self, backend: CpuBackend) -> None:
        self._backend, self.most_trees = backend, backend.threads.count

    def spare_bytes(self, reserved: int = 0) -> int:
        return min((self._backend.free_bytes() - reserved) // 4, MOST_SPARE_BYTES)

    def choose(
        self, growth: Growth, ranking: Ranking, split: Callable[..., None], *arguments: Any
    ) -> None:
        self._backend.queue.submit(_chooser(split).bind(1, growth, ranking, arguments))
