"""What a search over bins needs to know of the features, on the back end."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.stages.binning import page_places
from gpuboost.backends.stages.histogram import Features
from gpuboost.layout import Array, Cuts
from gpuboost.portable import portable
from gpuboost.portable.elementary import log
from gpuboost.tree.batch import Batch
from gpuboost.tree.feature_sampling import FeatureSampler


@portable
def _n_log_n(n: int, table: Array) -> None:
    table[n] = float(n) * log(float(max(n, 1)))


def describe_features(batch: Batch, cuts: Cuts, sampler: FeatureSampler) -> Features:
    """`allowed` is the first lane's."""
    backend, schema = batch.backend, batch.schema
    is_pooled, n_log_n = backend.empty(0, np.bool_), backend.empty(0, np.float64)
    if schema.categorical:
        is_pooled = backend.upload(np.isin(np.arange(schema.n_features), list(schema.pooled)))
        n_log_n = backend.empty(int(schema.n_categories.max()) + 1, np.float64)
        backend.for_each(_n_log_n, n_log_n.size, n_log_n, cost=10)
    return Features(
        backend.upload(cuts.offsets),
        backend.upload(cuts.lows),
        backend.upload(cuts.is_categorical),
        is_pooled,
        backend.upload(page_places(cuts).astype(np.int32)),
        sampler.allowed[0],
        sampler.stride,
        n_log_n,
    )
