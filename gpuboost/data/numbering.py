"""The numbers of a worker's rows in the whole data set, from which their draws are hashed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.layout import Array, Targets
from gpuboost.portable import portable


@portable
def _flag_counted(row: int, weights: Array, flags: Array) -> None:
    flags[row] = 1 if weights[row] > 0.0 else 0


@portable
def _number_row(row: int, start: int, first: int, running: Array, numbers: Array) -> None:
    """`running` counts this worker's counted rows; `first` is the number of its row `start`."""
    before = running[start + row - 1] if start + row > 0 else 0
    numbers[start + row] = first + before - (running[start - 1] if start > 0 else 0)


@portable
def _count_up(row: int, first: int, numbers: Array) -> None:
    numbers[row] = first + row


def numbered(
    backend: Backend, targets: Targets, firsts: Sequence[int], lengths: Sequence[int]
) -> Targets:
    """The targets of some partitions, given each one's first number. Weight 0 is not counted."""
    numbers, start = backend.empty(targets.n_rows, np.int64), 0
    if targets.weights is not None:
        backend.for_each(_flag_counted, targets.n_rows, targets.weights, numbers)
        running = backend.reduce.cumsum(numbers)
    for first, length in zip(firsts, lengths, strict=True):
        if targets.weights is None:
            backend.for_each(_count_up, length, first, numbers[start:])
        else:
            backend.for_each(_number_row, length, start, first, running, numbers)
        start += length
    return dataclasses.replace(targets, row_numbers=numbers)
