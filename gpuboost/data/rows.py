"""What is known about each row besides its features: labels, weights, margins, queries, bounds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.backends.protocol import Backend
from gpuboost.data.fields import RANGES, WIDE_FIELDS, matrix_shape
from gpuboost.layout import Array, Targets

Numbers: TypeAlias = Any
"""Float64 (width, length): a NumPy array, or `device_rows.DeviceNumbers`."""

Range: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class RowInfo:
    """`fields` are under XGBoost's names. Weights are kept as given: by row or by query.

    Queries are numbered as they first appear. If some query's rows are not adjacent, `query_order`
    lists the rows query by query, and `query_starts` points into that list. For qid b, a, b, a, a
    the order is 0, 2, 1, 3, 4 and the starts are 0, 2, 5.
    """

    n_rows: int
    fields: dict[str, Numbers] = field(default_factory=dict)
    query_starts: NDArray[np.int64] | None = None
    query_order: NDArray[np.int64] | None = None
    label_range: Range | None = None  # If reading them showed it.

    def updated(self, group: Any = None, qid: Any = None, **given: Any) -> RowInfo:
        """A copy with the arguments that are not None read, checked and put in."""
        fields, ranges = dict(self.fields), {"label": self.label_range}
        for name, data in given.items():
            if data is not None:
                fields[name], ranges[name] = self._read_field(name, data)
        if group is not None and qid is not None:
            raise ValueError("group and qid say the same thing in two ways; pass only one")
        starts, order = self.query_starts, self.query_order
        if group is not None:
            starts, order = _starts_of_groups(group, self.n_rows), None
        if qid is not None:
            starts, order = _group_ids(qid, self.n_rows)
        return RowInfo(self.n_rows, fields, starts, order, ranges["label"])

    def queries(self) -> NDArray[np.int64] | None:
        """The number of each row's query, or None."""
        if self.query_starts is None:
            return None
        sizes = np.diff(self.query_starts)
        numbers = np.repeat(np.arange(len(sizes)), sizes)
        if self.query_order is not None:
            numbers[self.query_order] = numbers.copy()
        return numbers

    def _first_rows(self) -> NDArray[np.int64]:
        """The first row of each query."""
        assert self.query_starts is not None
        starts = self.query_starts[:-1]
        return starts if self.query_order is None else self.query_order[starts]

    def in_query_order(self, values: Any) -> Any:
        """A user's values for each row, in the order in which training takes the rows."""
        if self.query_order is None:
            return values
        if not is_device_array(values):
            array = np.asarray(values, np.float64)
            if array.size % self.n_rows or (array.ndim > 1 and len(array) != self.n_rows):
                return array  # Whoever reads them says what is wrong with the shape.
            return array.reshape(self.n_rows, -1)[self.query_order]
        from gpuboost.data.device_rows import DeviceNumbers, backend_of

        numbers, backend = (
            DeviceNumbers.read("base_margin", values, self.n_rows),
            backend_of(values),
        )
        if numbers.shape[1] != self.n_rows:
            return values
        return backend.export(numbers.take(self.query_order).on(backend)).T

    def _read_field(self, name: str, data: Any) -> tuple[Numbers, Range | None]:
        numbers, extremes = _read_with_range(
            name, data, self.n_rows if name in WIDE_FIELDS else None
        )
        if name not in WIDE_FIELDS and numbers.shape[0] != 1:
            raise ValueError(f"{name} must have one column, but it has {numbers.shape[0]}")
        if name != "weight" and numbers.shape[1] != self.n_rows:
            raise ValueError(f"{name} has {numbers.shape[1]} rows, but data has {self.n_rows}")
        return numbers, extremes

    @property
    def awaits_queries(self) -> bool:
        """Whether the weights can only be by query, and there are no queries yet."""
        weights = self.fields.get("weight")
        is_short = weights is not None and 0 < weights.shape[1] < self.n_rows
        return is_short and self.query_starts is None

    def weights(self) -> Numbers | None:
        """One weight for each row, or None."""
        weights = self.fields.get("weight")
        if weights is None:
            return None
        length, queries = weights.shape[1], self.queries()
        if queries is None and length != self.n_rows:
            raise ValueError(
                f"weight has {length} rows, but data has {self.n_rows}; "
                "for a weight per query, pass qid or group, or call set_group"
            )
        if queries is None:
            return weights
        firsts = self._first_rows()
        if length == len(firsts):
            return _take(weights, queries)
        if length != self.n_rows:
            raise ValueError(f"weight has {length} entries, but there are {len(firsts)} queries")
        row = _first_difference(weights, _take(weights, firsts[queries]))
        if row is not None:
            raise ValueError(
                f"weight changes within a query at row {row}; give one weight for each query"
            )
        return weights

    def check_weights(self, need_positive: bool) -> None:
        """Check that the weights suit the rows and queries and, if asked, that some row counts."""
        weights = self.weights()
        if weights is None or not (need_positive and self.n_rows):
            return
        if _first_outside(weights, 0.0, 0.0) is None:
            raise ValueError(
                "weight is zero in every row, from row 0 on; at least one must be positive"
            )

    def targets(self, backend: Backend) -> Targets:
        """The fields on the back end, with the queries if each one's rows are adjacent."""
        starts = self.query_starts if self.query_order is None else None

        def place(numbers: Numbers | None, flat: bool = True) -> Array | None:
            if numbers is None:
                return None
            array = rows_on(backend, numbers)
            return array.reshape(self.n_rows) if flat else array

        return Targets(
            self.n_rows,
            labels=place(self.fields.get("label"), flat=False),
            weights=place(self.weights()),
            base_margin=place(self.fields.get("base_margin"), flat=False),
            query_starts=None if starts is None else backend.upload(starts),
            lower_bounds=place(self.fields.get("label_lower_bound")),
            upper_bounds=place(self.fields.get("label_upper_bound")),
            label_range=self.label_range,
        )

    def take(self, rows: NDArray[np.int64]) -> RowInfo:
        """These rows. Those that were in one query stay in one."""
        fields = {
            name: _take(self.weights() if name == "weight" else numbers, rows)
            for name, numbers in self.fields.items()
        }
        queries = self.queries()
        if queries is None:
            return RowInfo(len(rows), fields)
        part = RowInfo(len(rows), fields, *_group_ids(queries[rows], len(rows)))
        if "weight" in fields:
            fields["weight"] = _take(fields["weight"], part._first_rows())
        return part


def read_numbers(name: str, data: Any, n_rows: int | None = None) -> Numbers:
    """A checked copy of a vector or matrix. A vector of k * n_rows values is read as k columns."""
    return _read_with_range(name, data, n_rows)[0]


def _read_with_range(name: str, data: Any, n_rows: int | None) -> tuple[Numbers, Range | None]:
    """The check of host numbers finds their least and greatest, which spares later checks."""
    if is_device_array(data):
        from gpuboost.data.device_rows import DeviceNumbers

        numbers: Numbers = DeviceNumbers.read(name, data, n_rows)
    else:
        array = _host_floats(name, data)
        numbers = np.array(array.reshape(matrix_shape(name, array.shape, n_rows)).T, order="C")
    low, high, wanted = RANGES[name]
    if isinstance(numbers, np.ndarray) and numbers.size:
        least, greatest = float(numbers.min()), float(numbers.max())
        if low <= least <= greatest <= high:
            return numbers, (least, greatest)
    found = _first_outside(numbers, low, high)
    if found is not None:
        raise ValueError(
            f"{name} is {found[1]} in row {found[0]}, but it must be {wanted}; fix or drop that row"
        )
    return numbers, None


def rows_on(backend: Backend, numbers: Numbers) -> Array:
    return backend.upload(numbers) if isinstance(numbers, np.ndarray) else numbers.on(backend)


def host_numbers(numbers: Numbers) -> NDArray[np.float64]:
    return numbers if isinstance(numbers, np.ndarray) else numbers.download()


def _host_floats(name: str, data: Any) -> NDArray[np.float64]:
    array = np.ma.filled(data.astype(np.float64), np.nan) if np.ma.isMA(data) else np.asarray(data)
    if array.dtype.kind in "biuf":
        return array.astype(np.float64, copy=False)
    if array.dtype.kind == "O" and not any(isinstance(item, str | bytes) for item in array.flat):
        return np.vectorize(_float_or_nan, otypes=[np.float64])(array)
    advice = "; GPUBoostClassifier takes class names" if name == "label" else ""
    raise ValueError(f"{name} must hold real numbers, but it holds {array.flat[:1]!r}{advice}")


def _float_or_nan(item: Any) -> float:
    try:
        return float(item)
    except TypeError:  # None and pandas.NA
        return math.nan


def _first_outside(numbers: Numbers, low: float, high: float) -> tuple[int, float] | None:
    """The first row with a value that is NaN or outside the range, and that value."""
    if not isinstance(numbers, np.ndarray):
        return numbers.first_outside(low, high)
    if numbers.size == 0 or low <= numbers.min() <= numbers.max() <= high:
        return None
    outside = ~((numbers >= low) & (numbers <= high))
    row = int(outside.any(axis=0).argmax())
    return row, float(numbers[outside[:, row].argmax(), row])


def _first_difference(numbers: Numbers, others: Numbers) -> int | None:
    if not isinstance(numbers, np.ndarray):
        return numbers.first_difference(others)
    rows = np.flatnonzero(numbers[0] != others[0])
    return int(rows[0]) if len(rows) else None


def _take(numbers: Numbers, rows: NDArray[np.int64]) -> Numbers:
    return numbers.take(rows, axis=1) if isinstance(numbers, np.ndarray) else numbers.take(rows)


def _starts_of_groups(group: Any, n_rows: int) -> NDArray[np.int64]:
    sizes = host_numbers(read_numbers("group", group))
    if sizes.shape[0] != 1 or (sizes % 1).any():
        raise ValueError("group must be a vector of whole numbers: the rows in each query")
    if sizes.sum() != n_rows:
        raise ValueError(f"group adds up to {sizes.sum():.0f} rows, but data has {n_rows}")
    if not sizes.all():
        raise ValueError(f"group gives query {sizes.argmin()} no rows; leave that entry out")
    return np.concatenate([[0], np.cumsum(sizes[0].astype(np.int64))])


def _group_ids(qid: Any, n_rows: int) -> tuple[NDArray[np.int64], NDArray[np.int64] | None]:
    """`RowInfo`'s query_starts and query_order."""
    on_device = is_device_array(qid)
    qid = qid if on_device else np.asarray(qid)
    if on_device:
        from gpuboost.data.device_rows import find_runs

        shape, starts, ids = find_runs(qid)
    else:
        shape = qid.shape
    if shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"qid has shape {shape}, but data has {n_rows} rows")
    if n_rows == 0:
        return np.zeros(1, np.int64), None
    if not on_device:
        qid = qid.reshape(n_rows)
        try:
            starts = np.flatnonzero(np.concatenate([[True], qid[1:] != qid[:-1]]))
        except TypeError:  # pandas.NA has no truth value.
            raise ValueError("qid has missing values; give every row a query") from None
        ids = qid[starts]
    absent = (ids != ids) | (np.equal(ids, np.array(None)) if ids.dtype.kind == "O" else False)
    if absent.any():
        raise ValueError(f"qid is missing in row {starts[absent][0]}; give every row a query")
    starts, numbers = np.append(starts, n_rows).astype(np.int64), number_queries(ids)
    if numbers[-1] == len(ids) - 1:  # Each run of equal ids is a new query.
        return starts, None
    queries = np.repeat(numbers, np.diff(starts))
    return np.append(0, np.cumsum(np.bincount(queries))), np.argsort(queries, kind="stable")


def number_queries(ids: NDArray[Any]) -> NDArray[np.int64]:
    """Each id's number, counting the distinct ids from 0 as they first appear."""
    if ids.dtype.kind == "O":  # These may not sort.
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(item, len(numbers)) for item in ids.tolist()], np.int64)
    _, firsts, ranks = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[ranks]
