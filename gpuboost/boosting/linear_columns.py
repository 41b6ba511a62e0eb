"""A copy of the features in blocks of columns, for coordinate descent.

Feature f is slot `f // n_blocks` of block `f % n_blocks`. A block is usually one feature. Wide,
sparse data has fewer, larger blocks, in each of which a row seldom has more than one entry.
Zeros, missing values and rows of weight 0 make no entries.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gpuboost.data import transfer
from gpuboost.layout import Array, DenseValues, SparseValues, Values
from gpuboost.model.linear import has_term
from gpuboost.objectives.labels import raise_together
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.intrinsics import atomic_min

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

FEWEST_BLOCKS = 256
BLOCKS_PER_ENTRY = 8  # For each entry of an average row.
_NONE = 2**62


class Block(NamedTuple):
    """Entries in order of row. A dense block has only `values`: one for each row, zeros too."""

    n_entries: int
    dense: bool
    values: Array
    rows: Array
    slots: Array
    overlaps: Array  # How many entries this entry's row has in the block.


class Counted(NamedTuple):
    weighted: bool
    weights: Array


@portable
def _dense_span(values: DenseValues, row: int) -> tuple[int, int]:
    return 0, values.n_features


@portable
def _dense_entry(values: DenseValues, row: int, place: int) -> tuple[int, float]:
    return place, values.data[row * values.row_stride + place * values.column_stride]


@portable
def _sparse_span(values: SparseValues, row: int) -> tuple[int, int]:
    return values.indptr[row], values.indptr[row + 1]


@portable
def _sparse_entry(values: SparseValues, row: int, place: int) -> tuple[int, float]:
    return values.indices[place], values.data[place]


@functools.cache
def _row_programs(is_sparse: bool) -> tuple[Callable[..., None], Callable[..., None]]:
    span: Callable[..., tuple[int, int]] = _sparse_span if is_sparse else _dense_span
    entry: Callable[..., tuple[int, float]] = _sparse_entry if is_sparse else _dense_entry

    @portable
    def count_entries(
        row: int, values: Values, rows: Counted, counts: Array, first_infinite: Array
    ) -> None:
        start, stop = span(values, row)
        count = 0
        if not rows.weighted or rows.weights[row] > 0.0:
            for place in range(start, stop):
                feature, value = entry(values, row, place)
                if has_term(value, values.missing):
                    count += 1
                    if abs(value) == INFINITE:
                        atomic_min(first_infinite, 0, row * values.n_features + feature)
        counts[row] = count

    @portable
    def list_entries(
        row: int, values: Values, ends: Array, n_blocks: int, out: Block, blocks: Array
    ) -> None:
        start, stop = span(values, row)
        index = ends[row - 1] if row > 0 else 0
        for place in range(start, stop):
            feature, value = entry(values, row, place)
            if index < ends[row] and has_term(value, values.missing):
                out.values[index] = value
                out.rows[index] = row
                out.slots[index] = feature // n_blocks
                blocks[index] = feature % n_blocks
                index += 1

    return count_entries, list_entries


@portable
def _row_size(row: int, counts: Array, rows: Counted) -> tuple[float, float]:
    return float(counts[row]), (1.0 if not rows.weighted or rows.weights[row] > 0.0 else 0.0)


@portable
def _transpose(row: int, values: DenseValues, counts: Array, columns: Array) -> None:
    for place in range(values.n_features):
        feature, value = _dense_entry(values, row, place)
        counted = counts[row] > 0 and has_term(value, values.missing)
        columns[feature * values.n_rows + row] = value if counted else 0.0


@portable
def _first_of_block(block: int, blocks: Array, order: Array, n_entries: int, starts: Array) -> None:
    low = 0
    high = n_entries
    while low < high:
        middle = (low + high) >> 1
        if blocks[order[middle]] < block:
            low = middle + 1
        else:
            high = middle
    starts[block] = low


@portable
def _gather_entry(index: int, listed: Block, blocks: Array, order: Array, out: Block) -> None:
    source = order[index]
    row = listed.rows[source]
    out.values[index] = listed.values[source]
    out.rows[index] = row
    out.slots[index] = listed.slots[source]
    if index > 0 and listed.rows[order[index - 1]] == row:  # noqa: SIM102
        if blocks[order[index - 1]] == blocks[source]:
            return
    stop = index + 1
    while (
        stop < listed.n_entries
        and listed.rows[order[stop]] == row
        and blocks[order[stop]] == blocks[source]
    ):
        stop += 1
    for other in range(index, stop):
        out.overlaps[other] = stop - index


def make_blocks(
    backend: Backend, values: Values, weights: Array | None, names: list[str], may_share: bool
) -> list[Block]:
    """The blocks. Unless features `may_share` one, each has its own."""
    n_rows, n_features = values.n_rows, values.n_features
    is_sparse = isinstance(values, SparseValues)
    advice = (
        "booster='gblinear' keeps every feature on the device. Use device='cpu' or more workers."
    )
    backend.require_memory(values.data.size * (56 if is_sparse else 16), advice)
    values = transfer.upload(backend, values)
    counts, first_infinite = backend.empty(n_rows, np.int64), backend.upload(np.array([_NONE]))
    rows = Counted(weights is not None, counts.view(np.float64) if weights is None else weights)
    count_entries, _ = _row_programs(is_sparse)
    backend.for_each(count_entries, n_rows, values, rows, counts, first_infinite, cost=50)
    found, message = int(backend.download(first_infinite)[0]), None
    if found != _NONE:
        message = (
            f"Feature {names[found % n_features]!r} is infinite in row {found // n_features}, "
            "which booster='gblinear' cannot use. Replace the value, or use trees."
        )
    raise_together(backend, message)

    n_blocks = n_features
    if may_share and n_features > FEWEST_BLOCKS:
        reduce = backend.reduce
        n_entries, n_counted = reduce.totals(reduce.sum(_row_size, n_rows, counts, rows, width=2))
        wanted = math.ceil(BLOCKS_PER_ENTRY * n_entries / max(n_counted, 1.0))
        n_blocks = min(n_features, max(FEWEST_BLOCKS, wanted))
    if is_sparse or n_blocks < n_features:
        return _sparse_blocks(backend, values, counts, n_blocks)
    columns = backend.empty((n_features, n_rows), np.float64)
    backend.for_each(_transpose, n_rows, values, counts, columns, cost=2 * n_features)
    unused = backend.zeros(1, np.int32)
    return [Block(n_rows, True, columns[f], unused, unused, unused) for f in range(n_features)]


def _sparse_blocks(backend: Backend, values: Values, counts: Array, n_blocks: int) -> list[Block]:
    ends = backend.reduce.cumsum(counts)
    n_entries = int(backend.download(ends[-1:]).sum())

    def new_entries() -> Block:
        arrays = (backend.empty(n_entries, kind) for kind in (np.float64, *[np.int32] * 3))
        return Block(n_entries, False, *arrays)

    listed, ordered = new_entries(), new_entries()
    blocks = backend.empty(n_entries, np.int16 if n_blocks < 2**15 else np.int32)  # Sorts faster.
    _, list_entries = _row_programs(isinstance(values, SparseValues))
    backend.for_each(list_entries, values.n_rows, values, ends, n_blocks, listed, blocks, cost=100)
    order, starts = backend.argsort(blocks), backend.empty(n_blocks + 1, np.int64)
    backend.for_each(_gather_entry, n_entries, listed, blocks, order, ordered, cost=20)
    backend.for_each(_first_of_block, n_blocks + 1, blocks, order, n_entries, starts, cost=200)
    return [
        Block(stop - start, False, *(array[start:stop] for array in ordered[2:]))
        for start, stop in itertools.pairwise(backend.download(starts).tolist())
    ]
