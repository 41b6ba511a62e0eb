"""Whether a model's out-of-fold margins beat a constant's by more than chance.

A score test asks how far the margins move against the constant's gradients, in standard errors.
It needs only gradients, so it suits any loss, and it is about 0 for a model of pure noise.
"""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.auto.validation import Validation
    from gpuboost.backends.protocol import Backend

# In standard errors: a model counts from the first, and in full from the second.
SOME_EVIDENCE, FULL_EVIDENCE = 3.0, 5.0


class _Sample(NamedTuple):
    """Rows or groups that count as independent. The first two have a row for each output."""

    gradients: Array  # At the constant, for a weight of 1.
    moves: Array  # The model's margins, less the constant's.
    weights: Array


def trust_in(validation: Validation, constant: Array, model: Array) -> float:
    """From 0 to 1, by the stronger of two tests.

    The first is of the loss as it is weighted, and counts a group as one row, since its rows may
    share their luck. That misses a plain signal among few groups, few heavy rows, or the few rows
    past a tail quantile. So the second gives each row one weight, and asks only how it moves apart
    from the rest of its group, or with no groups of its fold.
    """
    backend, folds = validation.backend, validation.folds
    rows = _rows(validation, constant, model)
    blocks = _Blocks(
        backend, (folds.held if folds.groups is None else folds.groups)[validation.rows]
    )
    evidence = _score_test(backend, rows if folds.groups is None else blocks.means(rows))
    if evidence < FULL_EVIDENCE:
        evidence = max(evidence, _score_test(backend, blocks.within(rows)))
    return min(max((evidence - SOME_EVIDENCE) / (FULL_EVIDENCE - SOME_EVIDENCE), 0.0), 1.0)


def _rows(validation: Validation, constant: Array, model: Array) -> _Sample:
    backend, n_rows = validation.backend, len(validation.rows)
    problem = validation.objective.bind(backend, validation.targets)
    rows = _empty(backend, len(constant), n_rows)
    problem.gradients(constant, rows.gradients, backend.empty(constant.shape, np.float64))
    given = problem.weighted, problem.weights, constant, model
    backend.for_each(_fill_row, n_rows, n_rows, len(constant), *given, rows, cost=len(constant))
    return rows


def _empty(backend: Backend, n_outputs: int, size: int) -> _Sample:
    shapes = (n_outputs, size), (n_outputs, size), (size,)
    return _Sample(*(backend.empty(shape, np.float64) for shape in shapes))


def _score_test(backend: Backend, sample: _Sample) -> float:
    agreement = variance = 0.0
    outputs = [
        sample._replace(gradients=sample.gradients[output], moves=sample.moves[output])
        for output in range(len(sample.moves))
    ]
    # A row's outputs are not independent, so every pair of them adds to the variance.
    for first, second in itertools.combinations_with_replacement(outputs, 2):
        sums = backend.reduce.sum(_test_terms, sample.weights.size, first, second, width=4)
        products, gradients, moves, weight = backend.reduce.totals(sums).tolist()
        agreement -= products if first is second else 0.0
        variance += (1 if first is second else 2) * gradients / weight * moves
    return agreement / math.sqrt(variance) if variance > 0 else 0.0


class _Blocks:
    """The rows that share a number, such as their group's."""

    def __init__(self, backend: Backend, numbers: NDArray[np.integer]) -> None:
        _, blocks, sizes = np.unique(numbers, return_inverse=True, return_counts=True)
        self._backend, self._count, self._blocks = backend, len(sizes), backend.upload(blocks)
        self._order = backend.upload(np.argsort(blocks, kind="stable"))
        self._starts = backend.upload(np.append(0, np.cumsum(sizes)))

    def means(self, rows: _Sample) -> _Sample:
        """A block has the sum of its rows' weights."""
        n_outputs, n_rows = rows.moves.shape
        means = _empty(self._backend, n_outputs, self._count)
        arguments = self._count, n_rows, self._order, self._starts, rows, means
        self._backend.for_each(_block_mean, means.moves.size, *arguments, cost=10)
        return means

    def within(self, rows: _Sample) -> _Sample:
        """The rows with weights of 0 or 1, and with their block's mean taken from their moves."""
        backend, n_rows = self._backend, rows.weights.size
        result = _empty(backend, len(rows.moves), n_rows)._replace(gradients=rows.gradients)
        backend.for_each(_count, n_rows, rows.weights, result.weights)
        means = self.means(rows._replace(weights=result.weights))
        arguments = self._count, n_rows, self._blocks, rows.moves, means.moves, result.moves
        backend.for_each(_centre, result.moves.size, *arguments)
        return result


@portable
def _fill_row(
    row: int,
    n_rows: int,
    n_outputs: int,
    weighted: bool,
    weights: Array,
    constant: Array,
    model: Array,
    out: _Sample,
) -> None:
    """The gradients come with the row's weight in them."""
    weight = weights[row] if weighted else 1.0
    out.weights[row] = weight
    for output in range(n_outputs):
        index = output * n_rows + row
        out.gradients[index] = out.gradients[index] / weight if weight > 0.0 else 0.0
        out.moves[index] = model[index] - constant[index] if weight > 0.0 else 0.0


@portable
def _test_terms(index: int, first: _Sample, second: _Sample) -> tuple[float, float, float, float]:
    weight = first.weights[index]
    gradient, move = weight * first.gradients[index], weight * first.moves[index]
    moves = move * weight * second.moves[index]
    return gradient * first.moves[index], gradient * second.gradients[index], moves, weight


@portable
def _block_mean(
    index: int, n_blocks: int, n_rows: int, order: Array, starts: Array, rows: _Sample, out: _Sample
) -> None:
    output, block = index // n_blocks, index % n_blocks
    gradient, move, weight = 0.0, 0.0, 0.0
    for place in range(starts[block], starts[block + 1]):
        row = order[place]
        gradient += rows.weights[row] * rows.gradients[output * n_rows + row]
        move += rows.weights[row] * rows.moves[output * n_rows + row]
        weight += rows.weights[row]
    out.gradients[index] = gradient / weight if weight > 0.0 else 0.0
    out.moves[index] = move / weight if weight > 0.0 else 0.0
    if output == 0:
        out.weights[block] = weight


@portable
def _count(row: int, weights: Array, out: Array) -> None:
    out[row] = 1.0 if weights[row] > 0.0 else 0.0


@portable
def _centre(
    index: int, n_blocks: int, n_rows: int, blocks: Array, moves: Array, means: Array, out: Array
) -> None:
    out[index] = moves[index] - means[index // n_rows * n_blocks + blocks[index % n_rows]]
