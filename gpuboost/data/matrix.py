"""XGBoost's methods for reading and changing a data set, wherever its features are kept."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import param_values
from gpuboost.backends import select_backend
from gpuboost.data import contents
from gpuboost.data.categories import Categories
from gpuboost.data.census import Census
from gpuboost.data.dataset import Dataset
from gpuboost.data.feature_types import FeatureTypes, read_types
from gpuboost.data.inputs.table import Table
from gpuboost.data.rows import RowInfo, host_numbers, read_numbers
from gpuboost.data.schema import check_names
from gpuboost.notices import warn

FLOAT_FIELDS = ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")


class _Reference:
    """Another matrix, which this does not keep alive and which a pickle leaves behind."""

    def __init__(self, matrix: Matrix | None = None) -> None:
        self._link = None if matrix is None else weakref.ref(matrix)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reference, ()

    def matrix(self) -> Matrix:
        if self._link is None or (matrix := self._link()) is None:
            raise ValueError("the matrix that was given as ref is gone; ask that one for the cuts")
        return matrix


class Matrix(Dataset):
    """What DMatrix and PagedDMatrix share. Labels, weights and the like are in memory in both."""

    _rows: RowInfo
    _names: Sequence[str] | None
    _types: Sequence[str] | None  # None leaves the types to the columns.
    _is_whole = True  # And not some of a data set's rows.
    _ref: _Reference | None = None

    @property
    @abstractmethod
    def _columns(self) -> Table | Census:
        """What knows the number of columns and their own types."""

    @abstractmethod
    def _replace(
        self, rows: RowInfo, names: Sequence[str] | None, types: Sequence[str] | None
    ) -> None:
        """Take these, which have been checked, and forget what followed from the old ones."""

    def _set_binning(self, max_bin: int | None, ref: Any) -> None:
        if isinstance(ref, Matrix):
            self._ref, self._max_bin = _Reference(ref), ref._max_bin
        elif ref is not None:
            warn(f"ref is ignored, since it is a {type(ref).__name__} and not a DMatrix.")
        if max_bin is not None:
            self._max_bin = param_values.integer(2)("max_bin", max_bin)

    def num_row(self) -> int:
        return self._rows.n_rows

    def num_col(self) -> int:
        return self._columns.n_columns

    # The features

    @property
    def feature_names(self) -> list[str] | None:
        """The name of each column, or None. It can be assigned."""
        return None if self._names is None else list(self._names)

    @feature_names.setter
    def feature_names(self, names: Sequence[str] | None) -> None:
        self._replace(self._rows, check_names(names, self.num_col()), self._types)

    @property
    def feature_types(self) -> list[str] | None:
        """The type of each column, or None. It can be assigned.

        "c" is categorical. "float", "int", "i" (boolean) and "q" are all used as numbers.
        """
        types = self._types or self._columns.types
        return None if types is None else list(types)

    @feature_types.setter
    def feature_types(self, types: FeatureTypes) -> None:
        self._replace(self._rows, self._names, read_types(self._columns, self._names, types))

    def num_nonmissing(self) -> int:
        """The number of cells that are not missing. In a sparse matrix, stored ones alone count."""
        runs = self.batches(select_backend("cpu"), self.schema)
        return sum(int(np.count_nonzero(contents.present(values))) for _, values in runs)

    def get_data(self) -> Any:
        """A copy of the cells that are not missing, all in host memory.

        Returns
        -------
        scipy.sparse.csr_matrix
            Categories are their codes, as `get_categories` lists them, and dates are seconds.
        """
        from scipy.sparse import vstack

        runs = self.batches(select_backend("cpu"), self.schema)
        return vstack([contents.as_csr(values) for _, values in runs], "csr")

    def get_categories(self, export_to_arrow: bool = False) -> Categories:
        """The values that each categorical feature holds in rows of positive weight, sorted.

        Parameters
        ----------
        export_to_arrow : bool
            Whether the result's `to_arrow` may be called.

        Returns
        -------
        Categories
            It has `to_dict`, `to_arrow` and `empty`, and can be passed as `feature_types`.
        """
        return Categories(self.schema, export_to_arrow)

    def get_quantile_cut(self) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
        """The edges of the bins that the histogram method gives these rows.

        `max_bin` is that of the latest fit on this matrix, or else the matrix's own, or else 256.
        A matrix with a `ref` gives that one's cuts.

        Returns
        -------
        indptr : ndarray of shape (features + 1,)
            Feature f has `values[indptr[f]:indptr[f + 1]]`.
        values : ndarray
            For a numeric feature -inf, the thresholds between its bins, and inf. A value equal to
            a threshold lies in the bin above it. For a categorical feature, its codes.
        """
        if self._ref is not None and self._trained_max_bin is None:
            return self._ref.matrix().get_quantile_cut()
        return contents.bin_edges(self, self._trained_max_bin or self._max_bin)

    # Labels, weights and queries

    def set_info(
        self,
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
        """Replace whatever is given. After an error the matrix is as it was.

        Parameters
        ----------
        label : array-like of shape (rows,) or (rows, targets), optional
            What is to be learned.
        weight : array-like of shape (rows,) or (queries,), optional
            Weights by row, or by query. The queries may be set afterwards.
        base_margin : array-like of shape (rows,) or (rows, outputs), optional
            Each row's starting margin, in place of `base_score`.
        group : array-like of shape (queries,), optional
            The number of rows in each query.
        qid : array-like of shape (rows,), optional
            Each row's query, in place of `group`.
        label_lower_bound, label_upper_bound : array-like of shape (rows,), optional
            The interval that holds each row's time, for `survival:aft`.
        feature_names : list of str, optional
            A distinct name for each column.
        feature_types : list, dict, str or Categories, optional
            As in the constructor. Columns that it does not name keep their types.
        feature_weights : array-like of shape (features,), optional
            Each feature's chance in column sampling, relative to the others'. An empty list
            removes them.
        """
        rows = self._rows.updated(
            label=label,
            weight=weight,
            base_margin=base_margin,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
        )
        is_reweighted = weight is not None or group is not None or qid is not None
        if is_reweighted and not (self._is_whole and rows.awaits_queries):
            rows.check_weights(self._is_whole)
        names = check_names(feature_names, self.num_col()) or self._names
        types = read_types(self._columns, names, feature_types, earlier=self._types) or self._types
        chances = self.feature_weights
        if feature_weights is not None:
            chances = _read_feature_weights(feature_weights, self.num_col())
        self._replace(rows, names, types)
        self.feature_weights = chances

    def set_label(self, label: Any) -> None:
        """Replace the labels.

        Parameters
        ----------
        label : array-like of shape (rows,) or (rows, targets)
            Finite numbers.
        """
        self.set_info(label=label)

    def set_weight(self, weight: Any) -> None:
        """Replace the weights.

        Parameters
        ----------
        weight : array-like of shape (rows,) or (queries,)
            At least 0, and not all 0. The queries may be set afterwards.
        """
        self.set_info(weight=weight)

    def set_base_margin(self, margin: Any) -> None:
        """Give each row a starting margin, in place of `base_score`.

        Parameters
        ----------
        margin : array-like of shape (rows,) or (rows, outputs)
            On the scale of the margin: a log-odds for `binary:logistic`.
        """
        self.set_info(base_margin=margin)

    def set_group(self, group: Any) -> None:
        """Divide the rows into queries, for ranking.

        Parameters
        ----------
        group : array-like of shape (queries,)
            The number of rows in each query, in the order of the rows.
        """
        self.set_info(group=group)

    def set_float_info(self, field: str, data: Any) -> None:
        """Replace one field of numbers.

        Parameters
        ----------
        field : str
            "label", "weight", "base_margin", "label_lower_bound", "label_upper_bound" or
            "feature_weights".
        data : array-like
            As `set_info` takes it.
        """
        self.set_info(**{_field(field, (*FLOAT_FIELDS, "feature_weights")): data})

    def set_uint_info(self, field: str, data: Any) -> None:
        """Replace the queries.

        Parameters
        ----------
        field : str
            "group" or "qid".
        data : array-like
            As `set_info` takes it.
        """
        self.set_info(**{_field(field, ("group", "qid")): data})

    def get_float_info(self, field: str) -> NDArray[np.float64]:
        """A copy of one field of numbers.

        Parameters
        ----------
        field : str
            One of those that `set_float_info` takes.

        Returns
        -------
        ndarray
            A vector, or (rows, columns) if it has several. It is empty if it was never set.
        """
        if _field(field, (*FLOAT_FIELDS, "feature_weights")) == "feature_weights":
            return np.empty(0) if self.feature_weights is None else self.feature_weights.copy()
        if field not in self._rows.fields:
            return np.empty(0)
        numbers = host_numbers(self._rows.fields[field])
        return (numbers[0] if len(numbers) == 1 else numbers.T).copy()

    def get_uint_info(self, field: str) -> NDArray[np.int64]:
        """Where the queries start.

        Parameters
        ----------
        field : str
            "group_ptr".

        Returns
        -------
        ndarray
            The first row of each query, and then the number of rows. Empty if there are none.
        """
        _field(field, ("group_ptr",))
        starts = self._rows.query_starts
        return np.empty(0, np.int64) if starts is None else starts.copy()

    def get_label(self) -> NDArray[np.float64]:
        """A copy of the labels, (rows,) or (rows, targets). Empty if there are none."""
        return self.get_float_info("label")

    def get_weight(self) -> NDArray[np.float64]:
        """A copy of the weights as they were set, or by row if they came in batches. Or empty."""
        return self.get_float_info("weight")

    def get_base_margin(self) -> NDArray[np.float64]:
        """A copy of the starting margins, (rows,) or (rows, outputs). Empty if there are none."""
        return self.get_float_info("base_margin")

    def get_group(self) -> NDArray[np.int64]:
        """The number of rows in each query. Empty if there are no queries."""
        return np.diff(self.get_uint_info("group_ptr"))


def check_split_mode(data_split_mode: int) -> None:
    if data_split_mode:
        raise ValueError("data_split_mode must be 0: data can be split by rows, not by columns")


def _field(field: str, known: Sequence[str]) -> str:
    if field not in known:
        raise ValueError(f"field must be one of {', '.join(known)}, not {field!r}")
    return field


def _read_feature_weights(data: Any, n_features: int) -> NDArray[np.float64] | None:
    weights = host_numbers(read_numbers("feature_weights", data))
    if not weights.size:
        return None
    if weights.shape != (1, n_features):
        raise ValueError(f"feature_weights has {weights.size} entries for {n_features} features")
    if not weights.any():
        raise ValueError("feature_weights are all zero; at least one must be positive")
    return weights[0]
