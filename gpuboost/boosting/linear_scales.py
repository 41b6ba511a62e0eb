"""Each column's offset and size, which coordinate descent needs on columns that are not scaled.

A column far from 0 for its spread, such as a year, is almost the bias's column of ones. Moved in
turn, the two would take millions of rounds to part. So its block holds the values less their mean,
and the bias moves with its coefficient. The minimum is the same, as the bias has no penalty.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.stages.predict import round_to_float32
from gpuboost.boosting.linear_columns import Block
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

FAR_SHARE = 0.8  # Of the mean square, that the mean makes up when it is 2 deviations from 0.
LEAST_SPREAD = 2.0**-44  # Of the mean. A column with less is constant but for rounding.
LEAST_FLOAT32_SPREAD = 2.0**-21  # The same, if all its values are float32 numbers.


class Scales(NamedTuple):
    """For each feature, on the host."""

    centres: NDArray[np.float64]  # What its block has had subtracted: its mean, or 0.
    sizes: NDArray[np.float64]  # Σ x² / Σ |x| over its block, which zeros do not dilute.


@portable
def _moment_terms(entry: int, block: Block, weights: Array) -> tuple[int, float, float, float]:
    slot, row = 0, entry
    if not block.dense:
        slot, row = block.slots[entry], block.rows[entry]
    term = weights[row] * block.values[entry]
    return slot, term, abs(term), term * block.values[entry]


@portable
def _beyond_float32(entry: int, block: Block, weights: Array) -> float:
    value = block.values[entry]
    weight = weights[entry if block.dense else block.rows[entry]]
    return weight if round_to_float32(value) != value else 0.0


def _least_spread(backend: Backend, block: Block, weights: Array) -> float:
    """The values decide and their dtype does not, so that both precisions give one model."""
    sums = backend.reduce.sum(_beyond_float32, block.n_entries, block, weights)
    return LEAST_SPREAD if backend.reduce.totals(sums)[0] > 0 else LEAST_FLOAT32_SPREAD


@portable
def _add_entry(entry: int, block: Block, column: Array) -> None:
    column[entry if block.dense else block.rows[entry]] += block.values[entry]


def _moments(
    backend: Backend, blocks: list[Block], n_features: int, weights: Array
) -> NDArray[np.float64]:
    """(3, n_features): the weighted sums of x, |x| and x²."""
    moments = np.empty((n_features, 3))
    for index, block in enumerate(blocks):
        own = moments[index :: len(blocks)]
        sums = backend.reduce.sum_groups(
            _moment_terms, block.n_entries, len(own), block, weights, width=3
        )
        own[:] = backend.reduce.totals(sums).reshape(-1, 3)
    return moments.T


def centre_and_measure(
    backend: Backend, blocks: list[Block], n_features: int, weights: Array, total_weight: float
) -> Scales:
    """Replace the blocks that hold one far column each with centred ones."""
    sums, magnitudes, squares = _moments(backend, blocks, n_features, weights)
    centres, unused = np.zeros(n_features), backend.zeros(1, np.int32)
    with np.errstate(all="ignore"):  # An empty or overflowing column compares as false.
        means = sums / total_weight
        is_far = sums * means > FAR_SHARE * squares
        for feature in np.flatnonzero(is_far[: len(blocks)]).tolist():
            if feature + len(blocks) < n_features:
                continue
            block, column = blocks[feature], backend.empty(weights.size, np.float64)
            backend.for_each(fill, column.size, column, -float(means[feature]))
            backend.for_each(_add_entry, block.n_entries, block, column)
            centred = Block(column.size, True, column, unused, unused, unused)
            _, magnitude, square = _moments(backend, [centred], 1, weights)[:, 0]
            if square / magnitude > _least_spread(backend, block, weights) * abs(means[feature]):
                blocks[feature], centres[feature] = centred, means[feature]
                magnitudes[feature], squares[feature] = magnitude, square
        return Scales(centres, np.where(magnitudes > 0, squares / magnitudes, 0.0))
