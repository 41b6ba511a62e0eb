"""Data frames: pandas through its own arrays, and polars, Arrow and others through narwhals."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from gpuboost.data.calendar import in_zone, zone_name
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.cells import coded, read_array_column, table_of, unsupported, with_gaps
from gpuboost.data.inputs.columns import Coded, Column, of_type, type_of
from gpuboost.data.inputs.table import Table


def read_pandas(frame: Any) -> Table:
    """narwhals is not used here: it cannot read object columns or names that are not strings."""
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        types = (type_of(dtype),) * len(names)
        return ArrayTable(frame.to_numpy(), tuple(names), types)
    return table_of(_pandas_column, [series for _, series in frame.items()], len(frame), names)


def _pandas_column(series: Any, name: str) -> Column:
    import pandas

    dtype = series.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        codes, levels = series.array.codes, dtype.categories.tolist()
        return coded(codes, levels, has_own_codes=True, is_ordered=bool(dtype.ordered))
    if isinstance(dtype, np.dtype | pandas.SparseDtype):
        return read_array_column(series.to_numpy(), name)
    if isinstance(dtype, pandas.ArrowDtype):
        import narwhals
        import pyarrow

        column = pyarrow.table({name: series.array.__arrow_array__()})
        frame = narwhals.from_native(column, eager_only=True)
        return _narwhals_column(frame.get_column(name), name)
    if isinstance(dtype, pandas.StringDtype | pandas.IntervalDtype):
        codes, levels = series.factorize()
        return coded(codes, levels.to_numpy(object).tolist())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return in_zone(series.dt.tz_convert(None).to_numpy(), zone_name(dtype.tz))
    if isinstance(dtype, pandas.PeriodDtype):
        return read_array_column(series.dt.to_timestamp().to_numpy(), name)
    if dtype.kind not in "biuf":
        raise unsupported(name, dtype)
    if not series.hasnans:
        return series.to_numpy(dtype.numpy_dtype)
    return with_gaps(series.to_numpy(dtype.numpy_dtype, na_value=0), series.isna().to_numpy())


def read_frame(data: Any) -> Table | None:
    """The table of a frame or a series that narwhals knows, or None."""
    import narwhals

    frame: Any = narwhals.from_native(data, pass_through=True, allow_series=True)
    if isinstance(frame, narwhals.LazyFrame):
        raise TypeError(
            f"data is a lazy {type(data).__name__}; collect it into a table first, "
            "or use PagedDMatrix or gpuboost.dask"
        )
    if isinstance(frame, narwhals.Series):
        frame = frame.to_frame()
    elif not isinstance(frame, narwhals.DataFrame):
        if not hasattr(data, "__arrow_c_stream__"):
            return None
        frame = narwhals.from_arrow(data, backend="pyarrow")
    if frame.implementation.is_pandas_like():
        return read_pandas(frame.to_pandas())
    return table_of(_narwhals_column, frame.iter_columns(), len(frame), frame.columns)


def _narwhals_column(series: Any, name: str) -> Column:
    import narwhals

    dtype = series.dtype
    if dtype.is_nested():
        raise unsupported(name, dtype)
    if dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        return _narwhals_codes(series)
    if dtype == narwhals.Boolean and series.null_count():
        return of_type(series.cast(narwhals.Float32).to_numpy(), "i")
    if dtype == narwhals.Int128:
        return read_array_column(np.array(series.to_list(), object), name)
    if dtype.is_integer() and series.null_count():
        return with_gaps(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        return in_zone(series.to_numpy(), zone)
    return read_array_column(series.to_numpy(), name)


def _narwhals_codes(series: Any) -> Coded:
    """Where a column has codes of its own they are kept, since an imported model may read them."""
    import narwhals

    if series.implementation.is_pyarrow():
        encoded = series.to_native().dictionary_encode(null_encoding="mask").combine_chunks()
        codes, levels = encoded.indices.cast("int32").fill_null(-1), encoded.dictionary
        # A dictionary may itself hold a null or a NaN.
        present = np.append(~levels.is_null(nan_is_null=True).to_numpy(False), False)
        renumbered = np.where(present, np.cumsum(present) - 1, -1).astype(np.int32)
        return coded(
            renumbered[codes.to_numpy()],
            list(itertools.compress(levels.to_pylist(), present)),
            has_own_codes=series.dtype != narwhals.String,
            is_ordered=encoded.type.ordered,
        )
    if series.dtype == narwhals.Enum:
        levels = list(series.dtype.categories)
    else:
        levels = series.drop_nulls().unique(maintain_order=True).to_list()
    if not levels:
        return Coded(np.full(len(series), -1, np.int32), [])
    numbers = list(range(len(levels)))
    codes = series.cast(narwhals.String).replace_strict(
        levels, numbers, return_dtype=narwhals.Int32
    )
    is_enum = series.dtype == narwhals.Enum
    return Coded(codes.fill_null(-1).to_numpy(), levels, has_own_codes=is_enum, is_ordered=is_enum)
