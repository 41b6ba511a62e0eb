"""DMatrix: features held in memory, with their labels, weights and queries."""

from __future__ import annotations

import copy
import math
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.protocol import Backend
from gpuboost.data import survey, transfer
from gpuboost.data.census import Census
from gpuboost.data.dataset import Dataset
from gpuboost.data.feature_types import Columns, FeatureTypes, read_types
from gpuboost.data.inputs.adapters import read_table
from gpuboost.data.inputs.table import Request, match_columns
from gpuboost.data.rows import RowInfo, host_numbers, read_numbers
from gpuboost.data.schema import CATEGORICAL, Schema, check_names
from gpuboost.layout import Array, DenseValues, Targets, Values

if TYPE_CHECKING:
    from gpuboost.data.binning.bins import Bins

FLOAT_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")


@dataclass
class _Derived:
    """Results that are kept until the DMatrix changes: the latest of each kind, with its key."""

    on_host: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    by_backend: WeakKeyDictionary[Any, dict[str, tuple[Any, Any]]] | None = None

    def place(self, backend: Backend | None) -> dict[str, tuple[Any, Any]]:
        """Device memory goes when its back end does, so a DMatrix holds none between fits."""
        if backend is None or backend.shares_host_memory:
            return self.on_host
        if self.by_backend is None:
            self.by_backend = WeakKeyDictionary()
        return self.by_backend.setdefault(backend, {})

    def get(self, backend: Backend | None, kind: str, key: Any, make: Any) -> Any:
        place = self.place(backend)
        entry = place.get(kind)
        if entry is None or entry[0] != key:
            entry = place[kind] = key, make()
            if backend is not None:
                backend.queue.host_turn()  # Another lane may ask for it next.
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return _Derived, ()


class DMatrix(Dataset):
    """Features with their labels, for training, evaluation or prediction.

    `data` is a NumPy, CuPy or DLPack array, a list of rows, a SciPy or CuPy sparse matrix, or a
    pandas, polars or Arrow table. It is not copied where that can be avoided, so do not change it
    while the DMatrix is in use. NaN, nulls and `missing` are missing values.

    `categorical_features` names columns of numbers that are categories, by name or position.
    `feature_types` has a type for each column, or is a dict of some columns' types.

    `unseen_categories` says what a category that training never saw is: "other", which is
    predicted like an ordinary row, "missing" or an "error".
    `silent`, `nthread` and `enable_categorical` are XGBoost's, and change nothing.
    """

    _is_whole = True
    _knows_times = True
    _skipped: frozenset[int] = frozenset()
    _keeps_bins = False  # On a GPU too, where they would otherwise go with their grower.

    def __new__(cls, data: Any = None, *others: Any, **arguments: Any) -> Any:
        # Whoever has a DataIter has loaded its module.
        iterators = sys.modules.get("gpuboost.data.paging.iterators")
        if iterators is not None and isinstance(data, iterators.DataIter):
            return iterators.ExtMemQuantileDMatrix(data, *others, **arguments)
        return super().__new__(cls)

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        nthread: int | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        unseen_categories: str = "other",
        categorical_features: Columns = None,
    ) -> None:
        if missing is not None and not isinstance(missing, float | Real):
            raise ValueError(f"missing must be a number, not {missing!r}")
        if unseen_categories not in ("other", "missing", "error"):
            raise ValueError(
                'unseen_categories must be "other", "missing" or "error", not '
                f"{unseen_categories!r}"
            )
        self.missing = math.nan if missing is None else float(missing)
        self.unseen_categories = unseen_categories
        self._table = read_table(data)
        self._names = check_names(feature_names, self.num_col()) or self._table.names
        # None leaves the types to the table, which then need not read every column to find them.
        self._types: Sequence[str] | None = read_types(
            self._table, self._names, feature_types, categorical_features
        )
        self._rows = RowInfo(self._table.n_rows)
        self.device = self._table.device
        self.on_device = self.device is not None
        self.set_info(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_refuse_unseen" in state:  # Pickled by version 0.1.0, which kept dates as seconds.
            self.unseen_categories = "error" if vars(self).pop("_refuse_unseen") else "other"
            self._knows_times = not self._table.has_own_columns

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row()} rows, {self.num_col()} features>"

    def num_row(self) -> int:
        return self._table.n_rows

    def num_col(self) -> int:
        return self._table.n_columns

    def num_nonmissing(self) -> int:
        """The number of cells that are not missing. In a sparse matrix, stored ones alone count."""
        return int(np.count_nonzero(self._host_cells()[1]))

    def get_data(self) -> Any:
        """A SciPy CSR copy of the cells that are not missing, with categories as their codes."""
        from scipy.sparse import csr_matrix

        values, present = self._host_cells()
        shape = values.n_rows, values.n_features
        if isinstance(values, DenseValues):
            rows, columns = np.nonzero(present)
            data = values.data[rows * values.row_stride + columns * values.column_stride]
            return csr_matrix((data, (rows, columns)), shape)
        indptr = np.append(0, np.cumsum(present))[values.indptr]
        return csr_matrix((values.data[present], values.indices[present], indptr), shape)

    def _host_cells(self) -> tuple[Values, NDArray[np.bool_]]:
        """The features on the host, and which cells or stored entries are present."""
        values = self.features(select_backend("cpu"), self.schema)
        present = ~np.isnan(values.data) & (values.data != np.float64(values.missing))
        if isinstance(values, DenseValues):
            order: Any = "C" if values.column_stride == 1 else "F"
            present = present.reshape((values.n_rows, values.n_features), order=order)
        return values, present

    def set_info(
        self,
        *,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        feature_weights: Any = None,
    ) -> None:
        """Replace whatever is given. After an error the DMatrix is as it was."""
        rows = self._rows.updated(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
        )
        if weight is not None or group is not None or qid is not None:
            rows.check_weights(self._is_whole)
        names = check_names(feature_names, self.num_col()) or self._names
        types = read_types(self._table, names, feature_types, earlier=self._types) or self._types
        if feature_weights is not None:
            self.feature_weights = _read_feature_weights(feature_weights, self.num_col())
        self._replace(rows, names, types)

    def _replace(
        self, rows: RowInfo, names: Sequence[str] | None, types: Sequence[str] | None
    ) -> None:
        self._rows, self._names, self._types = rows, names, types
        self._derived = _Derived()
        self.is_sparse = self._table.is_sparse and CATEGORICAL not in (types or ())

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each column."""
        return None if self._names is None else list(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._replace(self._rows, check_names(names, self.num_col()), self._types)

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each column: "c" is categorical; "float", "int", "i" and "q" are numeric."""
        types = self._types or self._table.types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: FeatureTypes) -> None:
        self._replace(self._rows, self._names, read_types(self._table, self._names, types))

    def set_label(self, label: Any) -> None:
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Weights by row or by query. The queries may be set afterwards."""
        rows = self._rows.updated(weight=weight)
        if rows.query_starts is not None or rows.fields["weight"].shape[1] >= rows.n_rows:
            rows.check_weights(self._is_whole)
        self._replace(rows, self._names, self._types)

    def set_base_margin(self, margin: Any) -> None:
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """The number of rows in each query."""
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        self.set_info(**{_field(field, (*FLOAT_FIELDS, "feature_weights")): data})

    def set_uint_info(self, field: str, data: Any) -> None:
        self.set_info(**{_field(field, ("group", "qid")): data})

    def get_float_info(self, field: str) -> NDArray[np.float64]:
        """A NumPy copy of a field, (rows,) or (rows, columns). It is empty if never set."""
        if _field(field, (*FLOAT_FIELDS, "feature_weights")) == "feature_weights":
            return np.empty(0) if self.feature_weights is None else self.feature_weights.copy()
        if field not in self._rows.fields:
            return np.empty(0)
        numbers = host_numbers(self._rows.fields[field])
        return (numbers[0] if len(numbers) == 1 else numbers.T).copy()

    def get_uint_info(self, field: str) -> NDArray[np.int64]:
        """For "group_ptr", the first row of each query and then the number of rows."""
        _field(field, ("group_ptr",))
        starts = self._rows.query_starts
        return np.empty(0, np.int64) if starts is None else starts.copy()

    def get_label(self) -> NDArray[np.float64]:
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float64]:
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float64]:
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.int64]:
        """The number of rows in each query."""
        return np.diff(self.get_uint_info("group_ptr"))

    def slice(self, rindex: Any, allow_groups: bool = False) -> DMatrix:
        """A DMatrix of the given rows, in that order. Rows keep their queries."""
        rows = _row_numbers(rindex, self.num_row())
        part = copy.copy(self)
        part._table = self._table.take(rows)
        part._replace(self._rows.take(rows), self._names, self._types)
        part._rows.check_weights(self._is_whole)
        return part

    def grouped_by_query(self) -> DMatrix:
        order = self._rows.query_order
        if order is None:
            return self
        return self._derived.get(None, "grouped", None, lambda: self.slice(order))

    @property
    def schema(self) -> Schema:
        return self._derived.get(None, "schema", None, lambda: self.census().schema())

    def census(self, also: frozenset[int] = frozenset()) -> Census:
        def take() -> Census:
            weights = self._rows.weights()
            census = survey.take_census(
                self._table, self._names, self._types, weights, self.missing, also
            )
            return replace(census, knows_times=self._knows_times)

        return self._derived.get(None, "census", also, take)

    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        return survey.calendar_extremes(self._table, zones, self._rows.weights(), self.missing)[
            None
        ]

    def needing(self, used: Callable[[], Collection[int]], schema: Schema) -> DMatrix:
        is_converted = self._derived.on_host.get("features", [None])[0] == schema
        if is_converted or not self._table.has_own_columns:
            return self
        # First, since a small file may claim millions of features, which the set would list.
        match_columns(self._names, self.num_col(), schema, schema.empty)
        checked = schema.categorical if self.unseen_categories == "error" else ()
        skipped = frozenset(range(schema.n_columns)).difference(used(), checked)
        if not skipped:
            return self

        def narrow() -> DMatrix:
            narrowed = copy.copy(self)
            narrowed._skipped, narrowed._derived = skipped, _Derived()
            return narrowed

        return self._derived.get(None, "narrowed", skipped, narrow)

    def sharing_bins(self) -> DMatrix:
        """These rows, for many growers: their bins stay on the back end while the result lives."""
        shared = copy.copy(self)
        shared._keeps_bins, shared._derived = True, _Derived()
        return shared

    def targets(self, backend: Backend) -> Targets:
        return self._derived.get(backend, "targets", None, lambda: self._rows.targets(backend))

    def _request(self, schema: Schema) -> Request:
        optional = schema.empty if self._table.names else ()
        columns = match_columns(self._names, self.num_col(), schema, optional)
        skipped = self._skipped | schema.empty
        request = Request(schema, columns, self.missing, self.unseen_categories, skipped)
        if self._knows_times:
            survey.check_times(self._table, request)
        return request

    def features(self, backend: Backend, schema: Schema) -> Values:
        def convert() -> Values:
            return self._table.values(backend, self._request(schema))

        return self._derived.get(backend if self.on_device else None, "features", schema, convert)

    def batches(self, backend: Backend, schema: Schema) -> Iterator[tuple[int, Values]]:
        values, whole = self.features(backend, schema), self._uploaded(backend, schema)
        return transfer.upload_in_batches(backend, values) if whole is None else iter([(0, whole)])

    def _uploaded(self, backend: Backend, schema: Schema) -> Values | None:
        """The features, kept on the back end, if they fit there."""
        values = self.features(backend, schema)

        def upload() -> Values | None:
            return transfer.upload(backend, values) if transfer.fits(backend, values) else None

        return self._derived.get(backend, "uploaded", schema, upload)

    def bins(
        self, backend: Backend, schema: Schema, max_bin: int, weights: Array | None = None
    ) -> Bins:
        from gpuboost.data.binning import table_bins
        from gpuboost.data.binning.bins import make_bins
        from gpuboost.data.inputs.device_sparse import as_dense

        def make() -> Bins:
            counted = self.targets(backend).weights if weights is None else weights
            request = self._request(schema)
            if weights is None and table_bins.saves_memory(backend, self._table, request):
                return table_bins.bin_by_groups(backend, self._table, request, counted, max_bin)
            values = self.features(backend, schema)
            if weights is not None:  # They change with each tree, so this will be asked again.
                values = self._uploaded(backend, schema) or values
            if not isinstance(values, DenseValues):
                values = as_dense(backend, values)
            return make_bins(backend, values, schema.n_categories, counted, max_bin)

        is_kept = backend.shares_host_memory or self._keeps_bins
        if weights is not None or backend.comm.size > 1 or not is_kept:
            return make()
        return self._derived.get(backend, "bins", (schema, max_bin), make)


class QuantileDMatrix(DMatrix):
    """A DMatrix under XGBoost's other name.

    `max_bin`, `ref` and `max_quantile_batches` change nothing: cuts are exact, their number comes
    from the training parameters, and evaluation sets are scored on their raw values.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__(data, label, **arguments)


class Part(DMatrix):
    """Some of a data set's rows, such as a batch or a worker's. All may have weight 0."""

    _is_whole = False


def as_dataset(data: Any, missing: float | None = math.nan, **arguments: Any) -> Dataset:
    """`data` if it is a data set already, and otherwise a DMatrix of it."""
    return data if isinstance(data, Dataset) else DMatrix(data, missing=missing, **arguments)


def _field(field: str, known: Sequence[str]) -> str:
    if field not in known:
        raise ValueError(f"field must be one of {', '.join(known)}, not {field!r}")
    return field


def _read_feature_weights(data: Any, n_features: int) -> NDArray[np.float64]:
    weights = host_numbers(read_numbers("feature_weights", data))
    if weights.shape != (1, n_features):
        raise ValueError(f"feature_weights has {weights.size} entries for {n_features} features")
    if not weights.any():
        raise ValueError("feature_weights are all zero; at least one must be positive")
    return weights[0]


def _row_numbers(rindex: Any, n_rows: int) -> NDArray[np.int64]:
    rows = np.asarray(rindex)
    if rows.dtype.kind == "b" and rows.shape == (n_rows,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError("rindex must be a vector of row numbers, or one boolean for each row")
    outside = rows[(rows < 0) | (rows >= n_rows)]
    if outside.size:
        raise ValueError(f"rindex holds {outside[0]}, but the rows are 0 to {n_rows - 1}")
    return rows.astype(np.int64)
