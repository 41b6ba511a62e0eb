"""The work of `labels` for arrays in GPU memory. Only the list of classes reaches the host."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.device_rows import backend_of, cast
from gpuboost.data.inputs.device_arrays import DeviceTable
from gpuboost.data.rows import read_numbers, rows_on
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_min


@portable
def find_code(
    row: int,
    labels: Array,
    classes: Array,
    n_classes: int,
    weighted: bool,
    weights: Array,
    codes: Array,
    unknown: Array,
) -> None:
    found = -1
    for code in range(n_classes):
        if classes[code] == labels[row]:
            found = code
    codes[row] = float(max(found, 0))
    if found < 0 and not (weighted and weights[row] == 0.0):
        atomic_min(unknown, 0, row)


@portable
def spread_score(row: int, scores: Array, n_classes: int, probabilities: Array) -> None:
    if n_classes == 1:
        probabilities[row] = 1.0
    else:
        probabilities[2 * row] = 1.0 - scores[row]
        probabilities[2 * row + 1] = scores[row]


@portable
def pick_class(row: int, probabilities: Array, n_classes: int, classes: Array, out: Array) -> None:
    best = 0
    for code in range(1, n_classes):
        if probabilities[row * n_classes + code] > probabilities[row * n_classes + best]:
            best = code
    out[row] = classes[best]


def find_classes(y: Any, weights: Any) -> NDArray[Any]:
    backend = backend_of(y)
    column = backend.export(read_numbers("label", y).on(backend)).T
    levels = DeviceTable.read(column).levels(0, weights).values
    return np.array(sorted(levels)).astype(backend.borrow(y)[0].dtype)


def encode(y: Any, classes: NDArray[Any], weights: Any) -> tuple[Any, tuple[int, Any] | None]:
    """The codes, and the first row whose label is no class, with that label."""
    backend = backend_of(y)
    labels = read_numbers("label", y).on(backend)[0]
    known = classes.astype(np.float64) if classes.dtype.kind in "biuf" else np.empty(0)
    codes, first = backend.empty(labels.size, np.float64), backend.upload(np.array([labels.size]))
    counted = weights is not None, labels if weights is None else rows_on(backend, weights)
    arguments = labels, backend.upload(known), len(known), *counted, codes, first
    backend.for_each(find_code, labels.size, *arguments)
    row = int(backend.download(first)[0])
    unknown = (row, backend.download(labels[row : row + 1]).item()) if row < labels.size else None
    return backend.export(codes), unknown


def class_probabilities(scores: Any, n_classes: int) -> Any:
    backend = backend_of(scores)
    out = backend.empty((len(scores), n_classes), np.float64)
    backend.for_each(spread_score, len(scores), backend.borrow(scores)[0], n_classes, out)
    return backend.export(out)


def decode(probabilities: Any, classes: NDArray[Any]) -> Any:
    """Labels that a device cannot hold, such as strings, come back in a NumPy array."""
    backend, numeric = backend_of(probabilities), classes.dtype.kind in "biuf"
    values = backend.upload((classes if numeric else np.arange(len(classes))).astype(np.int64))
    out = backend.empty(len(probabilities), np.int64)
    flat = backend.borrow(probabilities)[0]
    backend.for_each(pick_class, out.size, flat, len(classes), values, out)
    return cast(backend.export(out), classes.dtype) if numeric else classes[backend.download(out)]
