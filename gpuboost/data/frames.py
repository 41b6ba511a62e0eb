"""Data frames: pandas through its own arrays, and polars, Arrow and others through narwhals."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from gpuboost.data.arrays import ArrayTable
from gpuboost.data.cells import as_categories, read_array_column, table_of, type_of, unsupported
from gpuboost.data.columns import Coded, Column
from gpuboost.data.schema import check_names
from gpuboost.data.table import Table


def read_pandas(frame: Any) -> Table:
    """narwhals is not used here: it cannot read object columns or names that are not strings."""
    names = [
        " ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns
    ]
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and isinstance(dtype := dtypes.pop(), np.dtype) and dtype.kind in "biuf":
        types = (type_of(dtype),) * len(names)
        return ArrayTable(frame.to_numpy(), check_names(names, len(names)), types)
    pairs = zip(frame.items(), names, strict=True)
    return table_of(
        [_pandas_column(series, name) for (_, series), name in pairs], len(frame), names
    )


def _pandas_column(series: Any, name: str) -> Column:
    import pandas

    dtype = series.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return Coded(series.array.codes, as_categories(dtype.categories.tolist()), True)
    if isinstance(dtype, np.dtype | pandas.SparseDtype):
        return read_array_column(series.to_numpy(), name)
    if isinstance(dtype, pandas.ArrowDtype):
        import narwhals
        import pyarrow

        column = pyarrow.table({name: series.array.__arrow_array__()})
        return _narwhals_column(narwhals.from_native(column, eager_only=True).get_column(name))
    if isinstance(dtype, pandas.StringDtype | pandas.IntervalDtype):
        codes, levels = series.factorize()
        return Coded(codes.astype(np.int32), as_categories(levels.tolist()))
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return read_array_column(series.dt.tz_convert(None).to_numpy(), name)
    if isinstance(dtype, pandas.PeriodDtype):
        return read_array_column(series.dt.to_timestamp().to_numpy(), name)
    if dtype.kind not in "biuf":
        raise unsupported(name, dtype)
    if not series.hasnans:
        return series.to_numpy(dtype.numpy_dtype)
    return series.to_numpy(np.result_type(dtype.numpy_dtype, np.float32), na_value=np.nan)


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
    columns = [_narwhals_column(series) for series in frame.iter_columns()]
    return table_of(columns, len(frame), frame.columns)


def _narwhals_column(series: Any) -> Column:
    import narwhals

    dtype = series.dtype
    if dtype.is_nested():
        raise unsupported(series.name, dtype)
    if dtype in (narwhals.String, narwhals.Categorical, narwhals.Enum):
        return _narwhals_codes(series)
    if dtype == narwhals.Boolean and series.null_count():
        series = series.cast(narwhals.Float32)
    elif dtype == narwhals.Int128:
        series = series.cast(narwhals.Float64)
    return read_array_column(series.to_numpy(), series.name)


def _narwhals_codes(series: Any) -> Coded:
    """Where a column has codes of its own they are kept, since an imported model may read them."""
    import narwhals

    if series.implementation.is_pyarrow():
        encoded = series.to_native().dictionary_encode(null_encoding="mask").combine_chunks()
        codes, levels = encoded.indices.cast("int32").fill_null(-1), encoded.dictionary
        # A dictionary may itself hold a null or a NaN.
        present = np.append(~levels.is_null(nan_is_null=True).to_numpy(False), False)
        renumbered = np.where(present, np.cumsum(present) - 1, -1).astype(np.int32)
        kept = as_categories(itertools.compress(levels.to_pylist(), present))
        return Coded(renumbered[codes.to_numpy()], kept, series.dtype != narwhals.String)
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
    return Coded(codes.fill_null(-1).to_numpy(), levels, series.dtype == narwhals.Enum)
