"""Reads back what a data set hands to a model, as a plain matrix."""

import numpy as np
import pandas as pd

from gpuboost.backends import select_backend
from gpuboost.layout import DenseValues


def as_matrix(backend, values):
    """Float64 (rows, features), with NaN for missing values."""
    data = backend.download(values.data).astype(np.float64)
    rows, features = np.indices((values.n_rows, values.n_features))
    if isinstance(values, DenseValues):
        matrix = data[rows * values.row_stride + features * values.column_stride]
    else:
        matrix = np.zeros(rows.shape)
        sizes = np.diff(backend.download(values.indptr))
        matrix[np.repeat(np.arange(values.n_rows), sizes), backend.download(values.indices)] = data
    return np.where(matrix == values.missing, np.nan, matrix)


def cells(data, schema=None, backend=None):
    """The features of a DMatrix as a model with this schema, by default its own, sees them."""
    backend = backend or select_backend("cpu")
    [(_, values)] = data.batches(backend, schema or data.schema)
    return as_matrix(backend, values)


def write_data_folder(folder):
    """A folder for the benchmarks' --data, with one small set."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=200), "c": pd.Categorical([*"abcdefghij"] * 20)})
    frame = frame.assign(target=frame.x > 0, is_test=frame.index >= 150)
    frame.to_parquet(folder / "made_up.parquet")
    (folder / "datasets.json").write_text('{"made_up": {"task": "binary"}}')
    return folder
