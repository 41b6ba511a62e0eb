"""`class_weight`: a factor for each class, multiplied into the rows' weights where they live.

Codes number the classes from 0. Counts and factors are (label columns, classes) tables on the host,
and a row of several labels takes the product of its columns' factors, as in scikit-learn.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.backends.protocol import Backend
from gpuboost.data.device_rows import backend_of
from gpuboost.data.rows import read_numbers, rows_on
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.arrays import fill
from gpuboost.portable.intrinsics import atomic_add


@portable
def _cell(codes: Array, n_rows: int, n_classes: int, column: int, row: int) -> int:
    """A row's place in a table. The objective refuses labels that are out of range."""
    code = min(max(codes[column * n_rows + row] + 0.5, 0.0), n_classes - 1.0)
    return column * n_classes + int(code)


@portable
def _count_row(
    row: int, codes: Array, n_rows: int, width: int, n_classes: int, weights: Array, counts: Array
) -> None:
    if weights[row] > 0.0:
        for column in range(width):
            atomic_add(counts, _cell(codes, n_rows, n_classes, column, row), 1)


@portable
def _weigh_row(
    row: int,
    codes: Array,
    n_rows: int,
    width: int,
    n_classes: int,
    weights: Array,
    factors: Array,
    out: Array,
) -> None:
    factor = 1.0
    for column in range(width):
        factor *= factors[_cell(codes, n_rows, n_classes, column, row)]
    out[row] = weights[row] * factor


def count_classes(codes: Any, sample_weight: Any, n_classes: int) -> NDArray[np.int64]:
    """The rows of positive weight in each class."""
    backend, codes, weights = _place(codes, sample_weight)
    width, n_rows = codes.shape
    counts = backend.zeros((width, n_classes), np.int64)
    backend.for_each(_count_row, n_rows, codes, n_rows, width, n_classes, weights, counts)
    return backend.download(counts)


def class_factors(
    class_weight: Any, classes: NDArray[Any], counts: NDArray[np.int64]
) -> NDArray[np.float64]:
    """What `class_weight` asks for, given `count_classes` of all the rows."""
    width = len(counts)
    if isinstance(class_weight, str) and class_weight == "balanced":
        n_present = np.count_nonzero(counts, axis=1, keepdims=True)
        return counts.sum(axis=1, keepdims=True) / np.maximum(n_present * counts, 1)
    tables = class_weight if width > 1 and isinstance(class_weight, list) else [class_weight]
    if len(tables) != width or not all(isinstance(table, Mapping) for table in tables):
        wanted = "a dict of weights by label" if width == 1 else f"a list of {width} dicts"
        raise ValueError(f'class_weight must be "balanced" or {wanted}, not {class_weight!r}.')
    return np.array([_read_factors(table, classes.tolist()) for table in tables])


def weigh_rows(codes: Any, sample_weight: Any, factors: NDArray[np.float64]) -> Any:
    """Each row's weight times its factor: a CuPy array if the codes or the weights are one."""
    backend, codes, weights = _place(codes, sample_weight)
    n_rows = codes.shape[1]
    out = backend.empty(n_rows, np.float64)
    arguments = codes, n_rows, *factors.shape, weights, backend.upload(factors), out
    backend.for_each(_weigh_row, n_rows, *arguments)
    return backend.export(out)


def _read_factors(table: Mapping[Any, Any], labels: list[Any]) -> list[float]:
    """A fold may lack a class, so a spare key is a mistake only if some class has no key."""
    spare = [key for key in table if key not in labels]
    if spare and not all(label in table for label in labels):
        raise ValueError(
            f"class_weight has the key {spare[0]!r}, which is not one of the classes, "
            f"{labels[:20]}. Write the labels as they are in y."
        )
    read = param_values.number(0)
    return [read(f"class_weight[{label!r}]", table.get(label, 1.0)) for label in labels]


def _place(codes: Any, sample_weight: Any) -> tuple[Backend, Array, Array]:
    """The codes as (label columns, rows) and a weight for each row, on one back end."""
    held = next(filter(is_device_array, (codes, sample_weight)), None)
    backend = select_backend("cpu", 1) if held is None else backend_of(held)
    codes = rows_on(backend, read_numbers("label", codes))
    n_rows = codes.shape[1]
    if sample_weight is None:
        weights = backend.empty(n_rows, np.float64)
        backend.for_each(fill, n_rows, weights, 1.0)
        return backend, codes, weights
    given = read_numbers("weight", sample_weight)
    if given.shape != (1, n_rows):
        raise ValueError(f"sample_weight must hold one weight for each of y's {n_rows} rows")
    return backend, codes, rows_on(backend, given).reshape(n_rows)
