"""Operations on the partitions of Dask collections, which run on the workers."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import is_device_array


def count_rows(partition: Any) -> int:
    return int(partition.shape[0])


def take_rows(partition: Any, start: int, stop: int, step: int = 1) -> Any:
    if hasattr(partition, "iloc"):
        return partition.iloc[start:stop:step]
    return (partition.tocsr() if hasattr(partition, "tocsr") else partition)[start:stop:step]


def no_rows(partition: Any) -> Any:
    """The columns and types alone."""
    return take_rows(partition, 0, 0).copy()


def join_rows(partitions: Sequence[Any]) -> Any:
    """Dask's own concatenation, which keeps categories, sparse matrices and CuPy arrays so."""
    partitions = [part for part in partitions if count_rows(part)] or partitions[:1]
    first = partitions[0]
    if len(partitions) == 1:
        return first
    if hasattr(first, "iloc"):
        concat = importlib.import_module("dask.dataframe.dispatch").concat
        types = [list(np.atleast_1d(part.dtypes)) for part in partitions]
        return concat(list(partitions), ignore_order=any(own != types[0] for own in types))
    return importlib.import_module("dask.array.core").concatenate_lookup.dispatch(type(first))(
        partitions, axis=0
    )


def cut_rows(partitions: Sequence[Any], spans: Sequence[tuple[int, int]]) -> Any:
    return join_rows([take_rows(part, *span) for part, span in zip(partitions, spans, strict=True)])


def on_host(partition: Any) -> NDArray[Any]:
    if hasattr(partition, "to_numpy"):
        return partition.to_numpy()
    return partition.get() if is_device_array(partition) else np.asarray(partition)


def query_runs(qid: Any) -> tuple[NDArray[Any], int]:
    """The id of each run of equal ids, and the length of the first run."""
    ids = on_host(qid).reshape(-1)
    starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1]])[: len(ids)])
    return ids[starts], int(starts[1]) if len(starts) > 1 else len(ids)
