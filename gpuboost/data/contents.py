"""A data set's cells and cuts, in the forms in which XGBoost shows them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.backends.host_arrays import as_matrix
from gpuboost.data.dataset import Dataset
from gpuboost.layout import DenseValues, SparseValues, Values
from gpuboost.params import Params


def present(values: Values) -> NDArray[np.bool_]:
    """Which cells of dense host features, or which entries of sparse ones, are not missing."""
    cells = as_matrix(values) if isinstance(values, DenseValues) else values.data
    return ~np.isnan(cells) & (cells != np.float64(values.missing))


def as_csr(values: Values) -> Any:
    """Those cells as a SciPy matrix."""
    from scipy.sparse import csr_matrix

    shape, kept = (values.n_rows, values.n_features), present(values)
    if isinstance(values, DenseValues):
        return csr_matrix((as_matrix(values)[kept], np.nonzero(kept)), shape)
    indptr = np.append(0, np.cumsum(kept))[values.indptr]
    return csr_matrix((values.data[kept], values.indices[kept], indptr), shape)


def bin_edges(data: Dataset, max_bin: int | None) -> tuple[NDArray[np.uint64], NDArray[np.float64]]:
    """The result of `get_quantile_cut`. The rows are cut where they lie."""
    from gpuboost.data.binning.cuts import sparse_cuts

    backend, schema = select_backend(data.device or "cpu"), data.schema
    max_bin = max_bin or Params().max_bin
    if data.is_sparse and isinstance(values := data.features(backend, schema), SparseValues):
        weights = data.targets(backend).weights
        cuts = sparse_cuts(backend, values, schema.n_categories, weights, max_bin)
    else:
        cuts = data.bins(backend, schema, max_bin).cuts
    # Each feature's lows start with NaN, for the missing values. Moved one place down, that entry
    # ends the feature before. A categorical one needs no end, nor the code for "other".
    edges, ends = np.roll(cuts.lows, -1), cuts.offsets[1:]
    edges[ends - 1] = np.inf
    unwanted = ends[cuts.is_categorical, None] - np.array([1, 2])
    sizes = np.diff(cuts.offsets) - 2 * cuts.is_categorical
    return np.append(0, np.cumsum(sizes)).astype(np.uint64), np.delete(edges, unwanted.ravel())
