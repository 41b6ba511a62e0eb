"""DMatrix: features held in memory, with their labels, weights and queries."""

from __future__ import annotations

import inspect
import math
import os
import sys
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.dataset import Dataset
from gpuboost.data.feature_types import Columns, FeatureTypes, read_types
from gpuboost.data.in_memory import Derived, InMemory
from gpuboost.data.inputs.adapters import read_table
from gpuboost.data.inputs.sparse import SparseTable
from gpuboost.data.matrix import FLOAT_FIELDS, check_split_mode
from gpuboost.data.rows import RowInfo
from gpuboost.data.schema import check_names

if TYPE_CHECKING:
    from gpuboost.data.binary_file import Stored

_Class = TypeVar("_Class", bound=type)
_Derived = Derived  # Released pickles ask for it under this name.


def _signed_by_init(cls: _Class) -> _Class:
    """Make `help` and the manual show the arguments of `__init__`, and not those of `__new__`."""
    described: Any = cls
    arguments = list(inspect.signature(described.__init__).parameters.values())[1:]
    described.__signature__ = inspect.Signature(arguments)
    return cls


@_signed_by_init
class DMatrix(InMemory):
    """Features with their labels, for training, evaluation or prediction.

    The features are not copied where that can be avoided, so do not change them while the DMatrix
    is in use. Given a `DataIter`, the result is an `ExtMemQuantileDMatrix`.

    Parameters
    ----------
    data : array, table, sparse matrix, records, path or DataIter
        A NumPy, CuPy or DLPack array, or a list of rows. A pandas, polars or Arrow table, which
        may hold text, categories and dates. A SciPy or CuPy sparse matrix, whose absent entries
        are 0. A dict that is one row, or a list of them. Or the name of a local file:
        `"train.txt?format=libsvm"`, `"train.csv?format=csv&label_column=0"`, Parquet, or what
        `save_binary` wrote. The other arguments override what a file holds.
    label : array-like of shape (rows,) or (rows, targets), optional
        What is to be learned, as finite numbers.
    weight : array-like of shape (rows,) or (queries,), optional
        Weights by row, or for ranking by query. The queries may be set afterwards.
    base_margin : array-like of shape (rows,) or (rows, outputs), optional
        Each row's starting margin, in place of `base_score`: an offset.
    missing : float, optional
        A number that means no value, as NaN and nulls always do. With 0, the absent entries of a
        sparse matrix or a LibSVM file are missing, as they are in XGBoost.
    silent : bool
        Accepted for XGBoost's sake, with no effect.
    feature_names : list of str, optional
        A distinct name for each column. By default, the table's.
    feature_types : list, dict, str or Categories, optional
        "c" is categorical, and "q", "float", "int" and "i" are numeric. Give a type for each
        column, one for all, a dict of some columns' types, the names of the categorical columns,
        or the result of `get_categories`. By default, text and categorical columns are "c".
    nthread : int, optional
        Accepted with no effect. The parameter of that name sets the threads.
    group : array-like of shape (queries,), optional
        The number of rows in each query, for ranking.
    qid : array-like of shape (rows,), optional
        Each row's query as a number or a string, in any order, in place of `group`.
    label_lower_bound, label_upper_bound : array-like of shape (rows,), optional
        The interval that holds each row's time, for `survival:aft`. An unknown lower bound is 0
        or -inf, and an unknown upper bound is inf.
    feature_weights : array-like of shape (features,), optional
        Each feature's chance in column sampling, relative to the others'.
    enable_categorical : bool
        Accepted with no effect: categories need no switch.
    data_split_mode : int
        Must be 0. Workers may hold different rows, but not different columns.
    unseen_categories : {"other", "missing", "error"}
        What a category that training never saw is. "other" is predicted like an ordinary row.
    categorical_features : list, optional
        Columns of numbers that are categories: names, positions or a boolean for each column.

    Examples
    --------
    >>> data = DMatrix([[1.0, 7.0], [2.0, None]], label=[0, 1], feature_names=["a", "b"])
    >>> data.num_row(), data.num_nonmissing()
    (2, 3)
    """

    def __new__(cls, data: Any = None, *others: Any, **arguments: Any) -> Any:
        # Whoever has a DataIter has loaded its module.
        iterators = sys.modules.get("gpuboost.data.paging.iterators")
        if iterators is not None and isinstance(data, iterators.DataIter):
            names = list(inspect.signature(cls.__init__).parameters)[2:]
            by_position = dict(zip(names, others, strict=False))
            return iterators.ExtMemQuantileDMatrix(data, **by_position, **arguments)
        return super().__new__(cls)

    def __init__(
        self,
        data: Any,
        label: Any = None,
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
        data_split_mode: int = 0,
        *,
        unseen_categories: str = "other",
        categorical_features: Columns = None,
    ) -> None:
        if missing is not None and not isinstance(missing, float | Real):
            raise ValueError(f"missing must be a number, not {missing!r}")
        check_split_mode(data_split_mode)
        fields = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "group": group,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
            "feature_weights": feature_weights,
        }
        self._types = None
        if isinstance(data, str | os.PathLike):
            stored = self._open(data, feature_names)
            for name, values in stored.fields.items():
                if fields[name] is None and (name != "qid" or group is None):
                    fields[name] = values
            missing = stored.missing if missing is None else missing
            if unseen_categories == "other":
                unseen_categories = stored.unseen_categories
        else:
            self._table = read_table(data)
        if unseen_categories not in ("other", "missing", "error"):
            raise ValueError(
                'unseen_categories must be "other", "missing" or "error", not '
                f"{unseen_categories!r}"
            )
        self.missing = math.nan if missing is None else float(missing)
        self.unseen_categories = unseen_categories
        self._names = check_names(feature_names, self.num_col()) or self._table.names
        # None leaves the types to the table, which then need not read every column to find them.
        self._types = (
            read_types(self._table, self._names, feature_types, categorical_features, self._types)
            or self._types
        )
        self._rows = RowInfo(self._table.n_rows)
        self.device = self._table.device
        self.on_device = self.device is not None
        self.set_info(**fields)

    def _open(self, uri: str | os.PathLike[str], names: Sequence[str] | None) -> Stored:
        """Take a file's table, and those of its settings that no argument stands for."""
        from gpuboost.data.reading.uri import read_uri

        stored = read_uri(uri)
        self._table, self._types, self._max_bin = stored.table, stored.types, stored.max_bin
        self._knows_times, self._has_open_width = stored.knows_times, stored.has_open_width
        may_widen = stored.has_open_width and stored.types is None
        if may_widen and isinstance(names, list | tuple) and isinstance(stored.table, SparseTable):
            self._table = stored.table.with_width(max(len(names), stored.table.n_columns))
        return stored

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_refuse_unseen" in state:  # Pickled by version 0.1.0, which kept dates as seconds.
            self.unseen_categories = "error" if vars(self).pop("_refuse_unseen") else "other"
            self._knows_times = not self._table.has_own_columns

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row()} rows, {self.num_col()} features>"

    def slice(self, rindex: Any, allow_groups: bool = False) -> Self:
        """A DMatrix of some of the rows, with their labels, weights and queries.

        Parameters
        ----------
        rindex : array-like
            Row numbers in the order that is wanted, or a boolean for each row.
        allow_groups : bool
            Accepted with no effect: rows always keep their queries.

        Returns
        -------
        DMatrix
            A copy of those rows.
        """
        return self._take(_row_numbers(rindex, self.num_row()))

    def save_binary(self, fname: str | os.PathLike[str], silent: bool = True) -> None:
        """Write everything that the matrix holds to one file, atomically.

        `DMatrix(fname)` reads it back into host memory, and trains the same model. The file is
        gpuboost's own, and holds no pickle. XGBoost cannot read it.

        Parameters
        ----------
        fname : str or os.PathLike
            The file to write or replace. Any suffix will do.
        silent : bool
            Accepted with no effect: nothing is printed.
        """
        from gpuboost.data import binary_file

        fields = {
            name: self.get_float_info(name) for name in FLOAT_FIELDS if name in self._rows.fields
        }
        others = {"qid": self._rows.queries(), "feature_weights": self.feature_weights}
        stored = binary_file.Stored(
            self._table,
            fields | {name: values for name, values in others.items() if values is not None},
            self._types,
            self.missing,
            self.unseen_categories,
            self._max_bin,
            self._knows_times,
            self._has_open_width,
        )
        binary_file.write(fname, stored, self._names)


@_signed_by_init
class QuantileDMatrix(DMatrix):
    """A DMatrix that can bring its own `max_bin`.

    It keeps its raw values as a DMatrix does, so it suits every tree method, and evaluation sets
    are scored exactly. Given a `DataIter`, the result is an `ExtMemQuantileDMatrix`.

    Parameters
    ----------
    data : array, table, sparse matrix, records, path or DataIter
        The features, in any form that `DMatrix` takes.
    label, weight, base_margin : array-like, optional
        Each row's label, weight and starting margin, as for `DMatrix`.
    missing : float, optional
        A number that means no value, as NaN and nulls always do.
    silent, nthread : optional
        Accepted with no effect.
    feature_names, feature_types : optional
        The names and types of the columns, as for `DMatrix`.
    max_bin : int, optional
        The most bins for a numeric feature, counting one for missing values. It applies to a fit
        whose parameters name no `max_bin`. If they name another, theirs is used, with a warning.
    ref : DMatrix, optional
        The training matrix, whose `max_bin` is the default and whose cuts `get_quantile_cut`
        gives. No score depends on it, and a fit on this matrix makes cuts of its own.
    group, qid : array-like, optional
        The queries for ranking, as for `DMatrix`.
    label_lower_bound, label_upper_bound : array-like of shape (rows,), optional
        The interval that holds each row's time, for `survival:aft`.
    feature_weights : array-like of shape (features,), optional
        Each feature's chance in column sampling, relative to the others'.
    enable_categorical, max_quantile_batches : optional
        Accepted with no effect: categories need no switch, and cuts are exact.
    data_split_mode : int
        Must be 0.
    unseen_categories : {"other", "missing", "error"}
        What a category that training never saw is.
    categorical_features : list, optional
        Columns of numbers that are categories: names, positions or a boolean for each column.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: DMatrix | None = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        data_split_mode: int = 0,
        *,
        unseen_categories: str = "other",
        categorical_features: Columns = None,
    ) -> None:
        super().__init__(
            data,
            label,
            weight=weight,
            base_margin=base_margin,
            missing=missing,
            feature_names=feature_names,
            feature_types=feature_types,
            group=group,
            qid=qid,
            label_lower_bound=label_lower_bound,
            label_upper_bound=label_upper_bound,
            feature_weights=feature_weights,
            data_split_mode=data_split_mode,
            unseen_categories=unseen_categories,
            categorical_features=categorical_features,
        )
        self._set_binning(max_bin, ref)


class Part(DMatrix):
    """Some of a data set's rows, such as a batch or a worker's. All may have weight 0."""

    _is_whole = False


def as_dataset(data: Any, missing: float | None = math.nan, **arguments: Any) -> Dataset:
    """`data` if it is a data set already, and otherwise a DMatrix of it.

    A string is refused, so that no text that a service is asked to score opens a file.
    """
    if isinstance(data, Dataset):
        return data
    is_name = isinstance(data, str | os.PathLike)
    return DMatrix(read_table(data) if is_name else data, missing=missing, **arguments)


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
