"""Prediction on the CPU.

A thread takes a block of rows at a time and writes their ranks to a tile (see `tiles`).
Each tree then stays in cache while it finds the block's leaves, by `leaf_codes` or by a walk. There
eight rows step together with no branch, so the processor overlaps their loads. Indices are
unsigned, which spares Numba's check for negative ones.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import uint64

from gpuboost.backends.cpu import leaf_codes
from gpuboost.backends.cpu.leaf_codes import WALKED, Coding, cut_strips, find_codes
from gpuboost.backends.cpu.runtime.launch import Kernel, kernel
from gpuboost.backends.cpu.runtime.marks import inline, specialise
from gpuboost.backends.cpu.runtime.primitives import load, store
from gpuboost.backends.cpu.tiles import BLOCK_ROWS, Scratch, fill_dense, fill_sparse, make_scratch
from gpuboost.backends.stages.predict import (
    SET_FLAG,
    RankedForest,
    in_set,
)
from gpuboost.layout import EVERY_OUTPUT, Array, SparseValues, Values

if TYPE_CHECKING:
    from gpuboost.backends.cpu.backend import CpuBackend

LANES = 8
SHALLOW = 8  # Below this depth, a group checks whether all its rows have found their leaves.
TREE_NANOSECONDS = 1  # For a row in a scalar tree, besides one for each level.
COLUMN_NANOSECONDS = 3  # To rank a value.
FEWEST_CODED_ROWS = 1024  # For each thread, to repay making the tables, which one thread does.


class CpuPrediction:
    def __init__(self, backend: CpuBackend) -> None:
        self._threads = backend.threads

    def accepts(self, n_columns: int) -> bool:
        return True

    def add_margins(
        self, forest: RankedForest, trees: range, values: Values, margins: Array, first_row: int
    ) -> None:
        n_outputs, n_rows = margins.shape
        if len(forest.vectors):
            outputs = (margins, n_outputs, n_rows, first_row)
            self._run(_predict_vector_rows, forest, trees, values, outputs, n_outputs)
        else:
            outputs = (margins, n_rows, np.empty(0, np.int32), first_row)
            self._run(_predict_rows, forest, trees, values, outputs)

    def find_leaves(
        self, forest: RankedForest, trees: range, values: Values, leaves: Array, first_row: int
    ) -> None:
        self._run(_predict_rows, forest, trees, values, (np.empty(0), 0, leaves, first_row))

    def _run(
        self,
        template: Kernel,
        forest: RankedForest,
        trees: range,
        values: Values,
        outputs: tuple[Any, ...],
        n_by_row: int = 0,
    ) -> None:
        """A loop for vector trees also gets room for `n_by_row` margins of each row in a block."""
        fill = fill_sparse if isinstance(values, SparseValues) else fill_dense
        loop = specialise(template, FILL=fill)
        roots = forest.trees["root"]
        forest = forest._replace(trees=forest.trees[trees.start : trees.stop])
        coding = leaf_codes.NO_CODING
        if trees and values.n_rows >= FEWEST_CODED_ROWS * self._threads.count:
            end = roots[trees.stop] if trees.stop < len(roots) else len(forest.nodes)
            coding = leaf_codes.make_coding(forest, int(end - roots[trees.start]))

        def predict_range(start: int, stop: int) -> None:
            scratch = make_scratch(len(forest.features), len(coding.strips) // 2)
            by_row = (np.empty(min(BLOCK_ROWS, stop - start) * n_by_row),) if n_by_row else ()
            loop(start, stop, forest, coding, values, scratch, *outputs, *by_row)

        cost = (TREE_NANOSECONDS + n_by_row // 4) * len(trees) + int(forest.trees["depth"].sum())
        cost += COLUMN_NANOSECONDS * len(forest.features) * (fill is fill_dense)
        self._threads.split(predict_range, values.n_rows, cost=cost)


FILL = fill_dense


@inline
def _step(nodes: Array, tile: Array, cell: Any, node: Any) -> Any:
    rank = tile[cell + uint64(nodes[node].slot) * uint64(BLOCK_ROWS)]
    return uint64(nodes[node].left) + uint64(rank > nodes[node].rank)


@kernel
def _walk_numeric(forest: RankedForest, tree: int, tile: Array, count: int, ends: Array) -> None:
    nodes = forest.nodes
    root, depth = uint64(forest.trees[tree].root), forest.trees[tree].depth
    for group in range((count + LANES - 1) // LANES):
        cell = uint64(group * LANES)
        a = b = c = d = e = f = g = h = root
        progress = uint64(0)
        for level in range(depth):
            a = _step(nodes, tile, cell, a)
            b = _step(nodes, tile, cell + uint64(1), b)
            c = _step(nodes, tile, cell + uint64(2), c)
            d = _step(nodes, tile, cell + uint64(3), d)
            e = _step(nodes, tile, cell + uint64(4), e)
            f = _step(nodes, tile, cell + uint64(5), f)
            g = _step(nodes, tile, cell + uint64(6), g)
            h = _step(nodes, tile, cell + uint64(7), h)
            if level >= SHALLOW:  # Children follow their parents, so any step raises the sum.
                before, progress = progress, a + b + c + d + e + f + g + h
                if progress == before:
                    break
        lanes = ends[group * LANES :]
        lanes[0], lanes[1], lanes[2], lanes[3] = a, b, c, d
        lanes[4], lanes[5], lanes[6], lanes[7] = e, f, g, h


@kernel
def _walk_sets(forest: RankedForest, tree: int, tile: Array, count: int, ends: Array) -> None:
    nodes = forest.nodes
    for row in range(count):
        ends[row] = forest.trees[tree].root
    for _ in range(forest.trees[tree].depth):
        moved = False
        for row in range(count):
            node = ends[row]
            slot = nodes[node].slot
            rank = tile[uint64((slot & ~SET_FLAG) * BLOCK_ROWS + row)]
            goes_right = rank > nodes[node].rank
            if slot & SET_FLAG:
                goes_right = in_set(forest, node, rank)
            ends[row] = nodes[node].left + goes_right
            moved |= ends[row] != node
        if not moved:
            break


@inline
def _is_coded(coding: Coding, tree: int) -> bool:
    return tree < len(coding.plans) and coding.plans[tree].way != WALKED


@inline
def _find_leaves(
    forest: RankedForest, coding: Coding, tree: int, scratch: Scratch, count: int
) -> None:
    """Write them to `scratch.ends`."""
    if _is_coded(coding, tree):
        find_codes(forest, coding, tree, scratch.tile, scratch.strips, scratch.codes)
        table = coding.leaves[coding.plans[tree].first_code :]
        for row in range(count):
            store(scratch.ends, row, load(table, load(scratch.codes, row)))
    elif forest.trees[tree].has_sets:
        _walk_sets(forest, tree, scratch.tile, count, scratch.ends)
    else:
        _walk_numeric(forest, tree, scratch.tile, count, scratch.ends)


@inline
def _add_leaves(values: Array, places: Array, margins: Array) -> None:
    for row in range(len(margins)):
        store(margins, row, load(margins, row) + load(values, load(places, row)))


@kernel
def _predict_rows(
    start: int,
    stop: int,
    forest: RankedForest,
    coding: Coding,
    values: Values,
    scratch: Scratch,
    margins: Array,
    n_rows: int,
    leaves: Array,
    first_row: int,
) -> None:
    """Write to `leaves`, or add to `margins` if that is empty."""
    ends = scratch.ends
    n_trees = len(forest.trees)
    for first in range(start, stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - first)
        FILL(forest, values, first, count, scratch, first == start)
        cut_strips(coding, scratch.tile, scratch.strips)
        for tree in range(n_trees):
            header = forest.trees[tree]
            cell = header.output * n_rows + first_row + first
            if _is_coded(coding, tree) and not len(leaves):
                find_codes(forest, coding, tree, scratch.tile, scratch.strips, scratch.codes)
                table = coding.values[coding.plans[tree].first_code :]
                _add_leaves(table, scratch.codes, margins[cell : cell + count])
                continue
            _find_leaves(forest, coding, tree, scratch, count)
            if len(leaves):
                for row in range(count):
                    leaves[(first_row + first + row) * n_trees + tree] = ends[row] - header.root
            else:
                _add_leaves(forest.values, ends, margins[cell : cell + count])


@inline
def add_vector(forest: RankedForest, leaf: Any, margins: Array, first: Any, size: int) -> None:
    """Add a leaf's vector to the `size` margins from `first` on."""
    start = uint64(forest.vector_starts[leaf])
    for output in range(uint64(size)):
        margins[first + output] += forest.vectors[start + output]


@kernel
def _predict_vector_rows(
    start: int,
    stop: int,
    forest: RankedForest,
    coding: Coding,
    values: Values,
    scratch: Scratch,
    margins: Array,
    n_outputs: int,
    n_rows: int,
    first_row: int,
    by_row: Array,
) -> None:
    """Add a forest that has vector trees to `margins`.

    A block's margins are copied to `by_row` meanwhile, so that a leaf adds to neighbouring cells.
    """
    ends = scratch.ends
    for first in range(start, stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - first)
        FILL(forest, values, first, count, scratch, first == start)
        cut_strips(coding, scratch.tile, scratch.strips)
        for output in range(n_outputs):
            cell = output * n_rows + first_row + first
            for row in range(count):
                by_row[uint64(row * n_outputs + output)] = margins[uint64(cell + row)]
        for tree in range(len(forest.trees)):
            header = forest.trees[tree]
            _find_leaves(forest, coding, tree, scratch, count)
            if header.output == EVERY_OUTPUT:
                for row in range(count):
                    add_vector(forest, ends[row], by_row, uint64(row * n_outputs), n_outputs)
            else:
                for row in range(count):
                    by_row[uint64(row * n_outputs + header.output)] += forest.values[ends[row]]
        for output in range(n_outputs):
            cell = output * n_rows + first_row + first
            for row in range(count):
                margins[uint64(cell + row)] = by_row[uint64(row * n_outputs + output)]
