"""Tables on the host that are read a column at a time: frames, and arrays with categories."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data import calendar, times
from gpuboost.data.census import Levels
from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.table import Request, Table, stored_missing
from gpuboost.data.rows import host_numbers
from gpuboost.data.schema import CATEGORICAL, Category
from gpuboost.layout import DenseValues
from gpuboost.lazy import cached_property

FLOAT32_INTEGERS = 2**24
TRANSPOSED_ROWS = 256  # At a time, so that a cache line stays until all its cells have been read.


class Coded(NamedTuple):
    """Row i holds `levels[codes[i]]`. Code -1 is missing. Some levels may be unused."""

    codes: NDArray[Any]
    levels: Sequence[Category]
    has_own_codes: bool = False  # The user's table fixed the codes, as a pandas categorical does.
    is_ordered: bool = False  # The order of those codes has a meaning.
    feature_type: str = CATEGORICAL  # Another for numbers that floats could not hold.
    time: str | None = None  # Whether the levels are dates or durations, as in Schema.times.
    mixture: str | None = None  # If the column mixed text with numbers, an example.

    @property
    def holds_text(self) -> bool:
        return bool(self.levels) and isinstance(self.levels[0], str)


Column = NDArray[Any] | Coded  # An array holds numbers or NumPy's times.
Readout = Column | Exception  # Why a column cannot be read is raised only if it is needed.


class LazyColumns(Sequence[Readout]):
    """Reads each column when it is first asked for, so one that no model uses costs nothing."""

    def __init__(self, readers: Sequence[Callable[[], Readout]]) -> None:
        self._readers, self._read = readers, dict[int, Readout]()

    def __len__(self) -> int:
        return len(self._readers)

    def __getitem__(self, column: Any) -> Readout:  # type: ignore[override]
        if column not in self._read:
            try:
                self._read[column] = self._readers[column]()
            except TypeError as error:
                self._read[column] = error.with_traceback(None)
        return self._read[column]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ColumnTable(Table):
    """Each column is an array of numbers or times, or codes with their levels."""

    has_own_columns = True

    def __init__(
        self,
        columns: Sequence[Readout],
        n_rows: int,
        names: Sequence[str] | None = None,
        types: Sequence[str] | None = None,
    ) -> None:
        self._columns = columns
        self.n_rows, self.n_columns, self.names = n_rows, len(columns), names
        if types is not None:
            self.types = types

    @cached_property
    def types(self) -> Sequence[str] | None:  # type: ignore[override]
        return tuple(map(type_of, self._columns))

    def column(self, column: int) -> Readout:
        return self._columns[column]

    def levels(self, column: int, weights: Any) -> Levels:
        return column_levels(self._columns[column], weights)

    def values(self, backend: Backend, request: Request) -> DenseValues:
        return assemble(self._columns.__getitem__, self.n_rows, request)

    def take(self, rows: NDArray[np.int64]) -> Table:
        columns = [_take(column, rows) for column in self._columns]
        return ColumnTable(columns, len(rows), self.names, self.types)

    def is_converted_on_host(self, request: Request) -> bool:
        return True

    def select(self, columns: Sequence[int]) -> Table:
        readers = [functools.partial(self.column, column) for column in columns]
        return ColumnTable(LazyColumns(readers), self.n_rows)


def _take(column: Readout, rows: NDArray[np.int64]) -> Readout:
    if isinstance(column, Coded):
        return column._replace(codes=column.codes[rows])
    return column if isinstance(column, Exception) else column[rows]


def type_of(column: Readout | np.dtype[Any]) -> str:
    """XGBoost's name for the type of a feature that is read from this column or dtype."""
    if isinstance(column, Coded):
        return column.feature_type
    if isinstance(column, Exception):
        return "float"
    dtype = column if isinstance(column, np.dtype) else column.dtype
    if dtype.kind == "f" and dtype.metadata:
        return dtype.metadata.get("feature_type", "float")
    return {"b": "i", "i": "int", "u": "int"}.get(dtype.kind, "float")


def of_type(floats: NDArray[Any], feature_type: str) -> NDArray[Any]:
    """Integers or booleans that are floats only for their gaps, with that noted in the dtype."""
    return floats.view(np.dtype(floats.dtype.str, metadata={"feature_type": feature_type}))


def time_of(column: Readout) -> str | None:
    """Whether a column holds dates or durations, as in Schema.times."""
    if isinstance(column, np.ndarray):
        return times.KINDS.get(column.dtype.kind)
    return column.time if isinstance(column, Coded) else None


def counted_rows(weights: Any) -> Any:
    """An index for the rows of positive weight."""
    return slice(None) if weights is None else host_numbers(weights)[0] > 0


def column_levels(column: Readout, weights: Any) -> Levels:
    """The distinct present values among the rows of positive weight."""
    if isinstance(column, Exception):
        raise column
    counted = counted_rows(weights)
    if not isinstance(column, Coded):
        numbers = _as_numbers(column)[counted]
        values, counts = np.unique(numbers, return_counts=True)
        present = values == values
        return Levels(_plain(values[present]), counts[present], len(numbers))
    codes = column.codes[counted]
    counts = np.bincount(codes.astype(np.int64) + 1, minlength=len(column.levels) + 1)[1:]
    declared = column.levels if column.has_own_codes else None
    levels = Levels(column.levels, counts, len(codes), declared, column.is_ordered)
    return levels.where(counts > 0)


def is_empty(column: Column, missing: float, counted: Any = slice(None)) -> bool:
    """Whether none of the counted rows has a value. The first few usually settle it."""
    cells = column.codes if isinstance(column, Coded) else column
    if isinstance(column, Coded) and not math.isnan(missing) and missing in column.levels:
        cells = np.where(cells == column.levels.index(missing), -1, cells)
    for stop in (64, len(cells)):
        some = cells[:stop][counted if isinstance(counted, slice) else counted[:stop]]
        if isinstance(column, Coded):
            present = some >= 0
        else:
            present = ~_is_absent(_as_numbers(some), missing)
        if present.any():
            return False
    return True


def assemble(
    read: Callable[[int], Readout],
    n_rows: int,
    request: Request,
    by_row: NDArray[Any] | None = None,
) -> DenseValues:
    """One column-major matrix with NaN for missing: float32 if that changes no value.

    `by_row` is a row-major array of the request's columns, which would be slow to read one by one.
    """
    columns: dict[int, Column] = {}
    for feature, place in enumerate(request.columns):
        if feature not in request.skipped:
            column = read(place)
            if isinstance(column, Exception):
                raise column
            columns[feature] = column
    schema, n_features = request.schema, request.schema.n_features
    narrow = not schema.calendar and all(
        f in schema.categorical or _fits_float32(column) for f, column in columns.items()
    )
    matrix = np.empty((n_features, n_rows), np.float32 if narrow else np.float64)
    if by_row is not None and by_row.dtype == matrix.dtype:
        for start in range(0, n_rows, TRANSPOSED_ROWS):
            rows = slice(start, start + TRANSPOSED_ROWS)
            matrix[: by_row.shape[1], rows] = by_row[rows].T
        columns = {feature: matrix[feature] for feature in columns}
    matrix[list(request.skipped)] = np.nan
    for feature, column in columns.items():
        out = matrix[feature]
        if isinstance(column, Coded):
            _write_coded(column, feature, request, out, is_plain=False)
        elif feature in request.recoded:
            coded = _encode(column, request.missing)
            recoding.check_exact_ids(schema.name(feature), coded.levels, column.dtype)
            _write_coded(coded, feature, request, out, is_plain=coded.time is None)
        else:
            numbers = _as_numbers(column)
            out[:] = numbers
            if not math.isnan(request.missing):
                out[out == np.float64(stored_missing(request.missing, numbers.dtype))] = np.nan
    stop = schema.n_columns
    for place, zone, parts in schema.calendar:
        stop += len(parts)
        matrix[stop - len(parts) : stop] = calendar.parts_of(matrix[place], zone, parts)
    return DenseValues(matrix.reshape(-1), n_rows, n_features, 1, n_rows, math.nan)


def seconds_in(column: Column, missing: float) -> NDArray[np.float64]:
    """A column of dates, however they are spelled, with NaN for a cell that holds none."""
    if isinstance(column, Coded):
        seconds = np.array([*map(times.seconds_of_level, column.levels), np.nan])[column.codes]
    else:
        seconds = _as_numbers(column)
    return np.where(_is_absent(seconds, missing), np.nan, seconds).astype(np.float64, copy=False)


def as_floats(array: NDArray[Any]) -> NDArray[Any]:
    """The array itself if it holds native floats, or else a copy in the smaller float that fits."""
    return array.astype(np.float32 if _fits_float32(array) else np.float64, copy=False)


def largest_size(integers: NDArray[Any]) -> int:
    """The largest absolute value, which NumPy's abs would get wrong for the least integer."""
    return max(-int(integers.min(initial=0)), int(integers.max(initial=0)))


def _as_numbers(column: NDArray[Any]) -> NDArray[Any]:
    return times.seconds(column) if column.dtype.kind in times.KINDS else column


def _plain(numbers: NDArray[Any]) -> list[Category]:
    return (numbers.astype(np.int8) if numbers.dtype.kind == "b" else numbers).tolist()


def _is_absent(numbers: NDArray[Any], missing: float) -> NDArray[np.bool_]:
    return np.isnan(numbers) | (numbers == np.float64(stored_missing(missing, numbers.dtype)))


def _fits_float32(column: Column) -> bool:
    if isinstance(column, Coded) or column.dtype.kind in times.KINDS:
        return False
    if np.can_cast(column.dtype, np.float32):
        return True
    if column.dtype.kind == "f":
        return False
    return largest_size(column) <= FLOAT32_INTEGERS


def _encode(column: NDArray[Any], missing: float) -> Coded:
    levels, codes = np.unique(_as_numbers(column), return_inverse=True)
    absent = _is_absent(levels, missing)
    renumbered = np.where(absent, -1, np.cumsum(~absent) - 1)
    return Coded(renumbered[codes], _plain(levels[~absent]), time=time_of(column))


def _write_coded(
    column: Coded, feature: int, request: Request, out: NDArray[Any], is_plain: bool
) -> None:
    """Write each row's number for the model: its code there, or the value itself if numeric."""
    schema = request.schema
    lookup = np.full(len(column.levels) + 1, np.nan)  # Code -1 reads the last.
    used = np.zeros(len(lookup), np.bool_)
    used[column.codes] = True
    used[-1] = False
    if not math.isnan(request.missing):
        used[:-1] &= np.array([level != request.missing for level in column.levels], np.bool_)
    levels = column.levels
    if not used[:-1].all():
        levels = list(itertools.compress(levels, used.tolist()))
    is_categorical = feature in schema.categorical
    if column.mixture and not schema.holds_text(feature):
        raise ValueError(f"feature {column.mixture}, but it held no text in training; convert it")
    if is_categorical and schema.coding == "codes":
        if levels and not column.has_own_codes:
            raise ValueError(
                f"the model knows feature {schema.name(feature)!r} by its codes alone; "
                "pass those, or a categorical column with the levels of training in their order"
            )
        lookup[used] = np.flatnonzero(used)
    else:
        lookup[used] = recoding.model_numbers(schema, feature, levels, column.time)
    if is_categorical and (unseen := lookup == recoding.UNSEEN).any():
        if request.unseen_categories == "error":
            row = int(unseen[column.codes].argmax())
            recoding.refuse_unseen(schema, feature, row, column.levels[column.codes[row]])
        recoding.check_unseen(schema, feature, levels, int(unseen.sum()), is_plain)
        lookup[unseen] = recoding.unseen_code(request, feature)
    np.take(lookup.astype(out.dtype), column.codes, out=out, mode="wrap")
