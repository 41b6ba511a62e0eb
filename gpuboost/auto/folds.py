"""Which rows each fold's model learns from, and which it predicts. Dealt once, on the host."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data import times
from gpuboost.data.inputs.columns import Coded, Column
from gpuboost.data.rows import number_queries

MOST_LATER_SHARE = 0.5  # Of the rows, that folds in time predict.


class Folds(NamedTuple):
    """Rows of weight 0 change no other row's fold."""

    held: NDArray[np.int32]  # The fold that predicts each row, or -1 for none.
    learns: list[NDArray[np.bool_]]  # For each fold, the rows that its model learns from.
    groups: NDArray[np.int64] | None = None
    begins: NDArray[Any] | None = None  # With time: each row's moment, or its group's first.

    @property
    def by_time(self) -> bool:
        return self.begins is not None

    def related(self, rows: NDArray[np.int64], n_periods: int) -> NDArray[np.int64] | None:
        """Groups for dealing these rows again: their own, or with time, periods of equal size.

        Rows that are close in time share their luck, as a group's do. None if there is only one.
        """
        groups = None if self.groups is None else self.groups[rows]
        if self.begins is not None:
            begins = self.begins[rows]
            groups = np.searchsorted(np.sort(begins), begins) * n_periods // len(rows)
        return None if groups is None or groups.min() == groups.max() else groups


def deal(
    n_parts: int,
    n_folds: int,
    seed: int,
    labels: NDArray[np.float64],
    counted: NDArray[np.bool_],
    groups: NDArray[np.int64] | None,
) -> Folds:
    """Deal the rows, or whole groups, into parts. Each of the first `n_folds` is held out once.

    They are dealt in order of size and then of label, so that the parts are alike in both.
    """
    units = np.arange(counted.sum()) if groups is None else number_queries(groups[counted])
    sizes = np.bincount(units)
    if len(sizes) < 2:
        raise ValueError(
            "The automatic fit holds some rows out, so it needs at least 2 "
            + ("rows, but got 1 sample." if groups is None else "groups, but groups has 1.")
        )
    n_parts = min(n_parts, len(sizes))
    luck = np.random.RandomState(seed % 2**32).permutation(len(sizes))
    order = np.lexsort((luck, np.bincount(units, labels[counted]) / sizes, -sizes))
    parts = np.empty(len(sizes), np.int32)
    parts[order] = np.arange(len(sizes)) % n_parts
    # The last part is the first to be held out, since it is the one that lacks the largest group.
    held = np.zeros(len(counted), np.int32)
    held[counted] = n_parts - 1 - parts[units]
    held[held >= n_folds] = -1
    return Folds(held, [held != fold for fold in range(min(n_folds, n_parts))], groups)


def deal_in_time(
    n_parts: int,
    n_folds: int,
    moments: NDArray[Any],
    counted: NDArray[np.bool_],
    groups: NDArray[np.int64] | None,
) -> Folds:
    """Cut the latest rows into periods. Each is predicted from the rows before it.

    Rows of one moment stay together. A group is predicted in the period in which it begins.
    """
    begins = moments
    if groups is not None:
        firsts = np.full(groups.max() + 1, moments.max())
        np.minimum.at(firsts, groups[counted], moments[counted])
        begins = firsts[groups]
    ordered = np.sort(begins[counted])
    later = ordered[ordered > ordered[0]]
    if not len(later):
        raise ValueError(
            "time is the same in every row, so no row is later than another."
            if groups is None
            else "Every group begins at the same time, so none can be predicted from earlier "
            "groups. Pass only time for later rows of these groups, or only groups for new ones."
        )
    share = min(n_folds / n_parts, MOST_LATER_SHARE)
    places = (len(ordered) * (1 - share + share * np.arange(n_folds) / n_folds)).astype(np.int64)
    starts = np.unique(np.maximum(ordered[places], later[0]))
    held = np.searchsorted(starts, begins, "right").astype(np.int32) - 1
    return Folds(held, [moments < start for start in starts], groups, begins)


def read_groups(column: Column) -> NDArray[np.int64]:
    """Each row's group, numbered from 0."""
    ids = column.codes if isinstance(column, Coded) else column
    _require_all("groups", ids < 0 if isinstance(column, Coded) else ids != ids)
    return number_queries(ids)


def read_moments(column: Column) -> NDArray[Any]:
    """Numbers in the order of time: from numbers, dates, ISO text or ordered categories."""
    if not isinstance(column, Coded):
        _require_all("time", column != column)
        return times.seconds(column) if column.dtype.kind in times.KINDS else column
    _require_all("time", column.codes < 0)
    if column.is_ordered:
        return column.codes
    moments = np.array([times.seconds_of_level(level) for level in column.levels])[column.codes]
    for row in np.flatnonzero(moments != moments)[:1]:
        raise ValueError(
            f"time is {column.levels[column.codes[row]]!r} in row {row}, which is neither a number "
            "nor an ISO date such as 2024-01-05. Convert it, with pandas.to_datetime for instance."
        )
    return moments


def _require_all(argument: str, absent: NDArray[np.bool_]) -> None:
    if absent.any():
        raise ValueError(f"{argument} is missing in row {absent.argmax()}; fill or drop that row.")
