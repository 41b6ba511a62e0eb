"""Checks of labels, made on the back end, that name the first bad row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.layout import Array, Targets
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_min, floor

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend


class LabelRange(NamedTuple):
    """Both ends are allowed."""

    low: float
    high: float
    words: str
    whole: bool = False
    advice: str = "Fix or drop that row, or choose another objective."


ANY = LabelRange(-math.inf, math.inf, "numbers")
NOT_NEGATIVE = LabelRange(0.0, math.inf, "0 or more")
POSITIVE = LabelRange(math.ulp(0.0), math.inf, "above 0")
PROBABILITY = LabelRange(0.0, 1.0, "from 0 to 1")
BINARY = LabelRange(0.0, 1.0, "0 or 1", whole=True)


@portable
def _flag_label(
    row: int,
    first: Array,
    labels: Array,
    weights: Array,
    weighted: bool,
    low: float,
    high: float,
    whole: bool,
) -> None:
    label = labels[row]
    if label < low or label > high or (whole and floor(label) != label):  # noqa: SIM102
        if not weighted or weights[row] > 0.0:
            atomic_min(first, 0, row)


def first_flagged(
    backend: Backend, program: Callable[..., None], n_rows: int, *arguments: Any
) -> int | None:
    """The least row for which `program(row, first, *arguments)` lowers `first[0]`."""
    first = backend.upload(np.array([n_rows], np.int64))
    backend.for_each(program, n_rows, first, *arguments)
    row = int(backend.download(first)[0])
    return row if row < n_rows else None


def value_at(backend: Backend, values: Array, row: int) -> float:
    return float(backend.download(values[row : row + 1])[0])


def raise_together(backend: Backend, message: str | None) -> None:
    """Raise ValueError in every process if any has a message, so that none is left waiting."""
    for rank, found in enumerate(backend.comm.allgather(message)):
        if found is not None:
            raise ValueError(f"On worker {rank}: {found}" if backend.comm.size > 1 else found)


def check_labels(
    backend: Backend, targets: Targets, name: str, allowed: LabelRange, n_columns: int
) -> None:
    """Rows of weight 0 may hold any label."""
    raise_together(backend, _complaint(backend, targets, name, allowed, n_columns))


def _complaint(
    backend: Backend, targets: Targets, name: str, allowed: LabelRange, n_columns: int
) -> str | None:
    labels = targets.labels
    if labels is None:
        return f"{name} needs labels. Pass label= to DMatrix."
    if len(labels) != n_columns:
        return (
            f"label has {len(labels)} column(s), but {name} with these parameters needs "
            f"{n_columns}. Check the label's shape, the objective and num_class."
        )
    low, high = targets.label_range or ANY[:2]
    if allowed.low <= low and high <= allowed.high and not allowed.whole:
        return None
    weighted = targets.weights is not None
    found = []
    for column in range(n_columns):
        row = first_flagged(
            backend,
            _flag_label,
            targets.n_rows,
            labels[column],
            targets.weights if weighted else labels[column],
            weighted,
            float(allowed.low),
            float(allowed.high),
            allowed.whole,
        )
        if row is not None:
            found.append((row, column))
    if not found:
        return None
    row, column = min(found)
    place = f"row {row}, column {column}" if n_columns > 1 else f"row {row}"
    return (
        f"label is {value_at(backend, labels[column], row)} in {place}, but {name} needs labels "
        f"that are {allowed.words}. {allowed.advice}"
    )
