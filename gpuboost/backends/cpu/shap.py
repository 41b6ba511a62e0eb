"""TreeSHAP on the CPU. A block of rows makes each pass together, a row to a vector lane."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import shaped
from gpuboost.backends.cpu.runtime.threads import LONGEST_TASK
from gpuboost.backends.stages.predict import child
from gpuboost.backends.stages.shap import (
    EDGE_CELLS,
    FOLLOWS,
    POINTS,
    STATE_CELLS,
    STRAYED,
    STRAYS,
    Pass,
)
from gpuboost.layout import LEAF, Array

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

LANES = 128
BLOCKS_PER_TASK = 8
NODE_NANOSECONDS = 2  # For each row.


class CpuShap:
    def __init__(self, backend: CpuBackend) -> None:
        self._threads = backend.threads

    def add_credits(self, forest: Pass, values: Array, sums: Array, pairs: bool) -> None:
        n_rows, n_levels = sums.shape[2], forest.depth + 1

        def credit_range(start: int, stop: int, part: Pass) -> None:
            width = min(LANES, stop - start)
            products, totals = np.zeros((2, n_levels, POINTS, width))
            stacks = np.empty((n_levels, width), np.int64), products, totals
            _credit_rows(start, stop, part, values, sums, n_rows, pairs, stacks)

        # Few enough trees at a time that a task has room for many blocks of rows.
        tree_cost = NODE_NANOSECONDS * len(forest.nodes) // len(forest.trees)
        tree_cost *= n_levels // 2 if pairs else 1
        step = max(LONGEST_TASK // max(BLOCKS_PER_TASK * LANES * tree_cost, 1), 1)
        for first in range(0, len(forest.trees), step):
            part = forest._replace(trees=forest.trees[first : first + step])
            self._threads.split(credit_range, n_rows, part, cost=tree_cost * len(part.trees))


@inline
def _by_state(table: Array, cell: int) -> tuple[float, float, float]:
    return table[cell], table[cell + STRAYS * STATE_CELLS], table[cell + FOLLOWS * STATE_CELLS]


@inline
def _choose(state: int, options: tuple[float, float, float]) -> float:
    on_path = options[FOLLOWS] if state == FOLLOWS else options[STRAYS]
    return options[STRAYED] if state == STRAYED else on_path


@kernel
def _find_states(forest: Pass, node: int, values: Array, states: Array) -> None:
    edge, parent = forest.edges[node], forest.nodes[node].parent
    split, level, previous = forest.nodes[parent], edge.level, edge.previous
    if edge.is_right:  # The left sibling's states are still there.
        for lane in range(len(values)):
            state = states[level, lane]
            states[level, lane] = STRAYED if state == STRAYED else STRAYS + FOLLOWS - state
    elif split.category_count:
        for lane in range(len(values)):
            follows = child(forest.nodes, forest.categories, parent, values[lane]) == node
            states[level, lane] = (STRAYS + follows) * (states[previous, lane] == FOLLOWS)
    else:
        threshold, default_left = split.threshold, split.default_left != 0
        for lane in range(len(values)):
            follows = (values[lane] < threshold) | ((values[lane] != values[lane]) & default_left)
            states[level, lane] = (STRAYS + follows) * (states[previous, lane] == FOLLOWS)


@kernel
def _go_down(forest: Pass, node: int, count: int, stacks: Any) -> None:
    states, products, totals = stacks
    level, value = forest.edges[node].level, forest.edges[node].value
    for point in range(POINTS):
        factors = _by_state(forest.table, node * EDGE_CELLS + point)
        for lane in range(count):
            product = products[level - 1, point, lane] * _choose(states[level, lane], factors)
            products[level, point, lane] = product
            totals[level, point, lane] = value * product


@kernel
def _go_up(forest: Pass, node: int, count: int, stacks: Any) -> None:
    """Add the subtree's totals to its parent's, and leave them multiplied by the change in r."""
    states, _, totals = stacks
    level = forest.edges[node].level
    for point in range(POINTS):
        changes = _by_state(forest.table, node * EDGE_CELLS + POINTS + point)
        for lane in range(count):
            total = totals[level, point, lane]
            totals[level - 1, point, lane] += total
            totals[level, point, lane] = total * _choose(states[level, lane], changes)


@kernel
def _credit(terms: Array, sums: Array) -> None:
    for lane in range(len(sums)):
        sums[lane] += np.int64(terms[0, lane] + terms[1, lane] + terms[2, lane] + terms[3, lane])


@kernel
def _credit_pair(forest: Pass, ancestor: int, states: Array, terms: Array, sums: Array) -> None:
    table, cell = forest.table, ancestor * EDGE_CELLS + POINTS
    a, b = _by_state(table, cell), _by_state(table, cell + 1)
    c, d = _by_state(table, cell + 2), _by_state(table, cell + 3)
    for lane in range(len(sums)):
        state = states[lane]
        credit = terms[0, lane] * _choose(state, a) + terms[1, lane] * _choose(state, b)
        credit = credit + terms[2, lane] * _choose(state, c) + terms[3, lane] * _choose(state, d)
        sums[lane] += np.int64(credit)


@kernel
def _credit_rows(
    start: int,
    stop: int,
    forest: Pass,
    values: Array,
    sums: Array,
    n_rows: int,
    pairs: bool,
    room: Any,
) -> None:
    nodes, edges, n_columns = forest.nodes, forest.edges, forest.n_columns
    width = min(LANES, stop - start)
    states = shaped(room[0], forest.depth + 1, width)
    products = shaped(room[1], forest.depth + 1, POINTS, width)
    totals = shaped(room[2], forest.depth + 1, POINTS, width)
    stacks = (states, products, totals)
    for lane in range(width):
        states[0, lane] = FOLLOWS
        for point in range(POINTS):
            products[0, point, lane] = forest.weights[point]
    row_cells = n_columns if pairs else 1
    for first in range(start, stop, LANES):
        count = min(LANES, stop - first)
        for tree in forest.trees:
            node = np.int64(nodes[tree.root].left)
            while tree.depth > 0 and node != tree.root:
                offset = edges[node].column * n_rows + first
                _find_states(forest, node, values[offset : offset + count], states)
                _go_down(forest, node, count, stacks)
                if nodes[node].feature != LEAF:
                    node = np.int64(nodes[node].left)
                    continue
                while node != tree.root:
                    _go_up(forest, node, count, stacks)
                    column, terms = edges[node].column, totals[edges[node].level]
                    cell = (tree.output * n_columns + column) * row_cells
                    offset = (cell + column * pairs) * n_rows + first
                    _credit(terms, sums[offset : offset + count])
                    ancestor = np.int64(nodes[node].parent)
                    while pairs and ancestor != tree.root:
                        other = edges[ancestor]
                        if other.column != column:
                            offset = (cell + other.column) * n_rows + first
                            part = sums[offset : offset + count]
                            _credit_pair(forest, ancestor, states[other.level], terms, part)
                        ancestor = np.int64(nodes[ancestor].parent)
                    if not edges[node].is_right:
                        node += 1
                        break
                    node = np.int64(nodes[node].parent)
