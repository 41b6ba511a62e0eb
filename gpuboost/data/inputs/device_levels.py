"""Counts and recodes the categories of a column in GPU memory. Only the levels reach the host."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import find_sorted
from gpuboost.data.census import Levels
from gpuboost.data.device_rows import find_key_runs
from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.table import Request, stored_missing
from gpuboost.data.rows import rows_on
from gpuboost.data.schema import Category
from gpuboost.layout import Array, DenseValues
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_min
from gpuboost.portable.keys import key_value, ordered_key

NAN = math.nan


@portable
def float_key(row: int, source: DenseValues, column: int, keys: Array) -> None:
    keys[row] = ordered_key(source.data[row * source.row_stride + column * source.column_stride])


@portable
def integer_key(row: int, source: DenseValues, column: int, keys: Array) -> None:
    keys[row] = source.data[row * source.row_stride + column * source.column_stride]


@portable
def drop_weightless(row: int, weights: Array, keys: Array, kept: Array) -> None:
    """A row of weight 0 repeats the first key, whose count is then corrected."""
    kept[row] = keys[row] if weights[row] > 0.0 else keys[0]


@portable
def flag_weightless(row: int, weights: Array, flags: Array) -> None:
    flags[row] = 0 if weights[row] > 0.0 else 1


@portable
def look_up(
    row: int, keys: Array, known: Array, codes: Array, count: int, first_unseen: Array, out: Array
) -> None:
    """Write the code of a row's key. `codes[count]` is for a key that is not among `known`."""
    place = find_sorted(known, 0, count, keys[row])
    if place < 0:
        place = count
        atomic_min(first_unseen, 0, row)
    out[row] = codes[place]


class DeviceColumn:
    """A column as int64 keys: 64-bit integers as they are, and other numbers by `ordered_key`."""

    def __init__(
        self, backend: Backend, source: DenseValues, column: int, dtype: np.dtype[Any]
    ) -> None:
        self._backend, self._dtype, self._n_rows = backend, dtype, source.n_rows
        self._is_float = source.data.dtype.kind == "f"
        self._keys = backend.empty(source.n_rows, np.int64)
        program = float_key if self._is_float else integer_key
        backend.for_each(program, source.n_rows, source, column, self._keys)

    def _value(self, key: int) -> Any:
        if self._is_float:
            return key_value(key)
        return key % 2**64 if self._dtype.kind == "u" else key

    def _key(self, value: Category) -> int | None:
        """None for a value that the column cannot hold."""
        if isinstance(value, str):
            return None
        if self._is_float:
            return ordered_key(float(value)) if float(value) == value or value != value else None
        limits = np.iinfo(self._dtype)
        if not (limits.min <= value <= limits.max and value % 1 == 0):
            return None
        return (int(value) + 2**63) % 2**64 - 2**63

    def levels(self, weights: Any) -> Levels:
        backend, n_rows, keys = self._backend, self._n_rows, self._keys
        if n_rows == 0:
            return Levels([], np.empty(0, np.int64), 0)
        if weights is not None:
            on_card, keys = rows_on(backend, weights), backend.empty(n_rows, np.int64)
            backend.for_each(flag_weightless, n_rows, on_card, keys)
            n_dropped = int(backend.download(backend.reduce.cumsum(keys)[-1:])[0])
            backend.for_each(drop_weightless, n_rows, on_card, self._keys, keys)
        starts, distinct = find_key_runs(backend, backend.sort(keys))
        counts = np.diff(starts, append=n_rows)
        if weights is not None:
            counts[distinct == backend.download(self._keys[:1])[0]] -= n_dropped
        values = [self._value(key) for key in distinct.tolist()]
        is_present = (counts > 0) & np.array([value == value for value in values])
        return Levels(values, counts, int(counts.sum())).where(is_present)

    def recode(self, feature: int, request: Request, out: Array) -> None:
        """Write each row's code for the model. Levels that it lacks are matched on the host."""
        schema, missing = request.schema, stored_missing(request.missing, self._dtype)
        if schema.holds_text(feature) and not recoding.takes_numbers(schema, feature):
            recoding.wrong_kind(schema, feature, "numbers")
        learned = schema.categorical[feature]
        recoding.check_exact_ids(schema.name(feature), learned, self._dtype)
        code_of: dict[Category, float] = {**schema.codes[feature], missing: NAN, NAN: NAN}
        unseen_code = recoding.unseen_code(request, feature)
        refuses = request.unseen_categories == "error"
        row = self._look_up(code_of, unseen_code, out)
        if row is None or not (learned or refuses):
            return
        levels = [level for level in self.levels(None).values if level != missing]
        codes = recoding.model_numbers(schema, feature, levels, None).tolist()
        matched = {
            v: code for v, code in zip(levels, codes, strict=True) if code != recoding.UNSEEN
        }
        if matched.keys() - code_of.keys():  # Known under another spelling or precision.
            row = self._look_up(code_of | matched, unseen_code, out)
        if row is None:
            return
        if refuses:
            value = self._value(int(self._backend.download(self._keys[row : row + 1])[0]))
            recoding.refuse_unseen(schema, feature, row, value)
        recoding.check_unseen(schema, feature, levels, codes.count(recoding.UNSEEN), is_plain=True)

    def _look_up(
        self, code_of: dict[Category, float], unseen_code: float, out: Array
    ) -> int | None:
        """Write the rows' codes, and give the first row whose value has none."""
        backend = self._backend
        by_key = {key: code for v, code in code_of.items() if (key := self._key(v)) is not None}
        known = sorted(by_key)
        codes = [*map(by_key.__getitem__, known), unseen_code]
        tables = np.array([*known, 0], np.int64), np.array(codes, np.float64)
        first_unseen = backend.empty(1, np.int64)
        backend.upload_into(first_unseen, np.array([self._n_rows]))
        arguments = self._keys, *map(backend.upload, tables), len(known), first_unseen, out
        backend.for_each(look_up, self._n_rows, *arguments)
        row = int(backend.download(first_unseen)[0])
        return None if row == self._n_rows else row
