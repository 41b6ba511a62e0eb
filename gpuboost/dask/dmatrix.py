"""DaskDMatrix: the partitions of a data set, lined up by row and left on their workers."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import dask
import distributed
import numpy as np
from distributed import Client, Future

from gpuboost.dask.partitions import count_rows, cut_rows, no_rows, query_runs
from gpuboost.data.feature_types import Columns, FeatureTypes
from gpuboost.params import parse_params


def get_client(client: Client | None) -> Client:
    """The client, or the current one for None."""
    if client is None:
        return get_client(distributed.get_client())
    if not isinstance(client, Client):
        raise TypeError(
            f"client must be a dask.distributed.Client or None, not {type(client).__name__}. "
            "It is the first argument."
        )
    if client.asynchronous:
        raise ValueError("client is asynchronous, which is not supported. Use a plain Client.")
    return client


def check_collection(name: str, data: Any) -> Any:
    """A Dask array, frame or series whose partitions hold whole rows."""
    if not (dask.is_dask_collection(data) and hasattr(data, "ndim")):
        raise TypeError(
            f"{name} must be a Dask array, DataFrame or Series, not {type(data).__name__}. "
            "Use dask.array.from_array or dask.dataframe.from_pandas."
        )
    if data.ndim not in ((2,) if name == "data" else (1, 2)):
        raise ValueError(f"{name} has {data.ndim} dimension(s). Give it a row for each example.")
    return data.rechunk({1: -1}) if len(getattr(data, "numblocks", ())) == 2 else data


def partitions_of(collection: Any) -> list[Any]:
    """A `dask.delayed` for each run of rows."""
    if hasattr(collection, "divisions"):
        return collection.to_delayed()
    # An optimised graph would no longer keep a persisted array's partitions alive.
    return collection.to_delayed(optimize_graph=False).ravel().tolist()


class DaskDMatrix:
    """A `DMatrix` of Dask arrays or frames. Making one computes them and keeps them in memory.

    Partitions need not line up: the rest are cut to match `data`. Rows of `data` move only to
    join a query that begins in an earlier partition.

    Parameters
    ----------
    client : Client or None
        The cluster to use, or None for the current one.
    data : Dask array or DataFrame (rows, features)
        The features.
    label : Dask collection, optional
        The targets, with a row for each row of `data`.
    weight : Dask collection, optional
        Each row's weight. With `qid`, it must be the same throughout a query.
    base_margin : Dask collection, optional
        The margins that the rows start from, in place of `base_score`.
    missing : float, optional
        A value that stands for a missing one, as NaN and nulls always do.
    silent, enable_categorical : bool
        They change nothing.
    feature_names : list of str, optional
        The columns' names. A DataFrame has its own.
    feature_types : list or dict, optional
        A type for each column, or for some by name: "c" for categories, "q" for numbers.
    group : None
        Sizes of queries are refused. Pass `qid`.
    qid : Dask collection, optional
        Each row's query. A query's rows must be adjacent, or lie in one partition.
    label_lower_bound, label_upper_bound : Dask collection, optional
        The range of each row's survival time, for "survival:aft".
    feature_weights : array (features,), optional
        How likely each feature is to be drawn by `colsample_bytree` and its like.
    unseen_categories : {"other", "missing", "error"}
        Whether a category that training never saw goes with the bulk of the rows, counts as
        missing, or is refused.
    categorical_features : list, optional
        The columns of numbers that are categories, by name or position.
    """

    _max_bin: int | None = None

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        weight: Any = None,
        base_margin: Any = None,
        missing: float | None = None,
        silent: bool = False,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        group: Any = None,
        qid: Any = None,
        label_lower_bound: Any = None,
        label_upper_bound: Any = None,
        feature_weights: Any = None,
        enable_categorical: bool = True,
        *,
        unseen_categories: str = "other",
        categorical_features: Columns = None,
    ) -> None:
        client = get_client(client)
        if group is not None:
            raise ValueError("group cannot be spread over workers. Pass qid, an id for each row.")
        given = {
            "label": label,
            "weight": weight,
            "base_margin": base_margin,
            "qid": qid,
            "label_lower_bound": label_lower_bound,
            "label_upper_bound": label_upper_bound,
        }
        given = {"data": data} | {name: item for name, item in given.items() if item is not None}
        self._options = {
            "missing": missing,
            "feature_names": feature_names,
            "feature_types": feature_types,
            "feature_weights": dask.compute(feature_weights)[0],
            "unseen_categories": unseen_categories,
            "categorical_features": categorical_features,
        }
        fields = _compute(client, {name: check_collection(name, c) for name, c in given.items()})
        lengths = client.gather({n: _map(client, count_rows, parts) for n, parts in fields.items()})
        for name, counts in lengths.items():
            if sum(counts) != sum(lengths["data"]):
                raise ValueError(
                    f"{name} has {sum(counts)} rows, but data has {sum(lengths['data'])}."
                )
        self._lengths: list[int] = lengths["data"]
        if qid is not None:
            ids = _recut(client, fields["qid"], lengths["qid"], self._lengths)
            self._lengths = _whole_queries(
                self._lengths, client.gather(_map(client, query_runs, ids))
            )
        self._fields = {
            name: _recut(client, parts, lengths[name], self._lengths)
            for name, parts in fields.items()
        }
        sample = int(np.argmax(self._lengths))
        self._empty = client.gather(
            {name: client.submit(no_rows, parts[sample]) for name, parts in self._fields.items()}
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.num_row()} rows, {self.num_col()} features>"

    def num_row(self) -> int:
        """The number of rows on all workers."""
        return sum(self._lengths)

    def num_col(self) -> int:
        """The number of features."""
        return int(self._empty["data"].shape[1])

    def _partition(self, index: int) -> dict[str, Future]:
        return {name: parts[index] for name, parts in self._fields.items()}

    def _optional(self, name: str) -> list[Any]:
        """A field's partitions, or a None for each if it was not given."""
        return self._fields[name] if name in self._fields else [None] * len(self._lengths)

    def _locate(self, client: Client) -> dict[str, list[int]]:
        """The partitions that each worker holds now. Dask recomputes those of a lost worker."""
        parts = self._fields["data"]
        holders = client.who_has(parts)
        while not all(holders.get(part.key) for part in parts):
            try:
                client.gather([client.submit(count_rows, part, pure=False) for part in parts])
            except distributed.CancelledError:
                raise RuntimeError(
                    "Part of this DaskDMatrix was lost with a worker, and Dask cannot compute it "
                    "again. Load the data again and make a new DaskDMatrix."
                ) from None
            holders = client.who_has(parts)
        held: dict[str, list[int]] = {}
        load: Counter[str] = Counter()
        for index, part in enumerate(parts):
            worker = min(sorted(holders[part.key]), key=load.__getitem__)
            held.setdefault(worker, []).append(index)
            load[worker] += self._lengths[index]
        return held


class DaskQuantileDMatrix(DaskDMatrix):
    """A `DaskDMatrix` that knows the number of bins to train with.

    Parameters
    ----------
    client : Client or None
        The cluster to use, or None for the current one.
    data : Dask array or DataFrame (rows, features)
        The features.
    label : Dask collection, optional
        The targets, with a row for each row of `data`.
    max_bin : int, optional
        The bins for each numeric feature, unless the training parameters give a number.
    ref : DaskDMatrix, optional
        Changes nothing: evaluation sets are not binned.
    max_quantile_batches : int, optional
        Changes nothing: the cuts are exact.
    **arguments
        The others of `DaskDMatrix`.
    """

    def __init__(
        self,
        client: Client | None,
        data: Any,
        label: Any = None,
        *,
        max_bin: int | None = None,
        ref: DaskDMatrix | None = None,
        max_quantile_batches: int | None = None,
        **arguments: Any,
    ) -> None:
        if max_bin is not None:
            self._max_bin = parse_params({"max_bin": max_bin}).max_bin
        super().__init__(client, data, label, **arguments)


def _map(client: Client, function: Any, parts: list[Future]) -> list[Future]:
    return client.map(function, parts, pure=False)


def _compute(client: Client, collections: dict[str, Any]) -> dict[str, list[Future]]:
    """Each collection's partitions, computed together so that shared steps run once."""
    persisted: dict[str, Any] = {}
    for frames in (True, False):  # Given both kinds at once, Dask returns them in another order.
        group = {n: c for n, c in collections.items() if hasattr(c, "divisions") == frames}
        persisted.update(zip(group, dask.persist(*group.values(), scheduler=client), strict=True))
    return {name: client.compute(partitions_of(persisted[name])) for name in collections}


def _recut(
    client: Client, parts: list[Future], lengths: list[int], wanted: list[int]
) -> list[Future]:
    """The same rows in partitions of the wanted lengths."""
    if lengths == wanted:
        return parts
    starts = np.cumsum([0, *lengths])
    result = []
    for start, stop in itertools.pairwise([0, *itertools.accumulate(wanted)]):
        first = min(int(np.searchsorted(starts, start, "right")), len(parts)) - 1
        sources = range(first, max(int(np.searchsorted(starts, stop)), first + 1))
        spans = [(max(start - int(starts[i]), 0), stop - int(starts[i])) for i in sources]
        result.append(client.submit(cut_rows, [parts[i] for i in sources], spans))
    return result


def _whole_queries(lengths: list[int], runs: list[tuple[Any, int]]) -> list[int]:
    """Partition lengths under which a query lies wholly in the partition where it begins."""
    lengths, owner, last = list(lengths), 0, None
    seen: set[Any] = set()
    for index, (ids, leading) in enumerate(runs):
        queries = ids.tolist()
        if queries and queries[0] == last:
            lengths[owner] += leading
            lengths[index] -= leading
            del queries[0]
        for query in queries:
            if query in seen:
                raise ValueError(
                    f"qid returns to query {query!r} in partition {index}. A query is ranked on "
                    "one worker, so its rows must be adjacent or share a partition; bring them "
                    "together first, as frame.shuffle('qid') or frame.sort_values('qid') does"
                )
            owner, last = index, query
        seen.update(queries)
    return lengths
