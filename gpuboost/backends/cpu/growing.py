"""Choosing the nodes to split, on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cpu.runtime.launch import Loop, Task, entry
from gpuboost.backends.cpu.runtime.marks import specialise
from gpuboost.backends.cpu.runtime.words import unpack
from gpuboost.backends.stages import nodes
from gpuboost.backends.stages.growing import Growth

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

MOST_SPARE_BYTES = 2**27  # Trees that need more are large enough for every thread to share one.

SPLIT_NODE: Any = None  # Bound by `specialise`.


@entry
def _choose(task: Task, words: Any) -> None:
    growth, arguments = unpack(words)
    state = growth.state[0]
    first, stop = state.head, min(state.head + state.step_width, state.n_nodes)
    if state.symmetric:
        first, stop = 0, state.n_nodes
    head = stop
    if state.best_first:
        highest, first, stop, head = 0.0, 0, 0, state.n_nodes
        for node in range(state.n_nodes):
            priority = nodes.priority(growth, node)
            if priority > highest:
                highest, first, stop, head = priority, node, node + 1, 0
    n_pairs, room = 0, nodes.room_for_pairs(growth)
    for node in range(first, stop):
        if n_pairs < room and nodes.priority(growth, node) > 0.0:
            SPLIT_NODE(growth, node, n_pairs, *arguments)
            n_pairs += 1
    nodes.end_step(growth, n_pairs, head)


@functools.cache
def _chooser(split: Callable[..., None]) -> Loop:
    return Loop(specialise(_choose, SPLIT_NODE=split))


class CpuGrowing:
    def __init__(self, backend: CpuBackend) -> None:
        self._backend, self.most_trees = backend, backend.threads.count

    def spare_bytes(self, reserved: int = 0) -> int:
        return min((self._backend.free_bytes() - reserved) // 4, MOST_SPARE_BYTES)

    def choose(self, growth: Growth, split: Callable[..., None], *arguments: Any) -> None:
        self._backend.queue.submit(_chooser(split).bind(1, growth, arguments))
