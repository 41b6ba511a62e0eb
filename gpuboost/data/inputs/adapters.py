"""Recognises what the user passed as features. A reader is imported when its input arrives."""

from __future__ import annotations

import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.data.inputs.arrays import ArrayTable
from gpuboost.data.inputs.cells import FLOAT64_INTEGERS, fit_float64, read_array_column, table_of
from gpuboost.data.inputs.records import are_records, read_records
from gpuboost.data.inputs.table import Table, check_shape, listed
from gpuboost.data.schema import Schema

ACCEPTED = "an array, a list of rows, records, a sparse matrix, or a pandas, polars or Arrow table"


def read_table(data: Any) -> Table:
    """`data` as a table, with as little copying as its form allows."""
    table = data if isinstance(data, Table) else _read(data)
    if table.n_columns == 0:
        raise ValueError(
            f"data has 0 feature(s) (shape=({table.n_rows}, 0)) while a minimum of 1 is required."
        )
    return table


def _read(data: Any) -> Table:
    if are_records(data):
        return read_records(data)
    if isinstance(data, np.ndarray | list | tuple):
        return _read_array(data)
    if isinstance(data, str | bytes | os.PathLike):
        raise TypeError(
            f"data must be {ACCEPTED}, not a file name; gpuboost.DMatrix(name) reads a file"
        )
    if _is_sparse(data, "scipy.sparse"):
        from gpuboost.data.inputs.sparse import SparseTable

        return SparseTable.read(data)
    if _is_sparse(data, "cupyx.scipy.sparse"):
        from gpuboost.data.inputs.device_sparse import DeviceSparseTable

        return DeviceSparseTable.read(data)
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(data, pandas.DataFrame | pandas.Series):
        from gpuboost.data.inputs.frames import read_pandas

        return read_pandas(pandas.DataFrame(data))
    if is_device_array(data):
        from gpuboost.data.inputs.device_arrays import DeviceTable

        return DeviceTable.read(data)
    from gpuboost.data.inputs.frames import read_frame

    return read_frame(data) or _read_array(data)


def _is_sparse(data: Any, module: str) -> bool:
    return module in sys.modules and sys.modules[module].issparse(data)


def _read_array(data: Any) -> Table:
    array = _as_array(data)
    if array.dtype.names is not None and array.ndim == 1:
        names = array.dtype.names
        return table_of(read_array_column, [array[name] for name in names], len(array), names)
    if array.ndim == 0 and array.dtype.kind == "O":
        raise TypeError(f"data must be {ACCEPTED}, not {type(data).__name__}")
    check_shape(array.shape, array.dtype)
    if array.dtype.kind in "biuf":
        return ArrayTable(array)
    return table_of(read_array_column, array.T, len(array), None)


def _as_array(data: Any) -> NDArray[Any]:
    if isinstance(data, np.ma.MaskedArray):
        if data.dtype.kind in "bf" or (data.dtype.kind in "iu" and fit_float64(data.data)):
            return np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        return np.where(np.ma.getmaskarray(data), None, data.data.astype(object))  # type: ignore
    if hasattr(data, "__dlpack__") and not hasattr(data, "__array__"):
        return np.from_dlpack(data)
    if not isinstance(data, list | tuple):
        return np.asarray(data)
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError("data has rows of different lengths; fill the gaps with None") from None
    # Beside a string, NumPy would turn numbers into strings; beside a float, it would round ids.
    is_rounded = (
        array.dtype.kind == "f"
        and array.ndim == 2
        and any(
            isinstance(data[row][column], int | np.integer)
            for row, column in np.argwhere(np.abs(array) >= FLOAT64_INTEGERS).tolist()
        )
    )
    return np.array(data, object) if array.dtype.kind in "US" or is_rounded else array


def as_row(data: Any, schema: Schema) -> Any:
    """A pandas Series that holds one row of this model's features, as a table. Else `data`."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, pandas.Series):
        return data
    names = schema.feature_names or ()
    is_row = schema.n_columns > 1 or (len(names) == 1 and names[0] in map(str, data.index))
    if not is_row:
        return data
    if names and not set(names) & set(map(str, data.index)):
        if len(data) != schema.n_columns or not pandas.api.types.is_integer_dtype(data.index):
            raise ValueError(
                f"data is a Series, so it is read as one row, but its index lacks the model's "
                f"features: {listed(names)}. Pass a data frame with those columns"
            )
        return data.to_numpy()[None]
    return data.to_frame().T.infer_objects()  # Each cell gets the type that its column would have.
