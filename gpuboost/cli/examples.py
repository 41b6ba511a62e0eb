"""A file's labelled rows as data sets: whole, split for validation, or paged."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gpuboost as gb
from gpuboost.cli.inputs import LibsvmInput, TableInput, batch_bounds
from gpuboost.cli.output import note
from gpuboost.cli.task import Target, Task
from gpuboost.data.holdout import hold_out
from gpuboost.data.reading.sheet import FileOptions
from gpuboost.objectives import Objective

Rows = NDArray[np.int64]


class Examples:
    """Labels, weights, offsets and queries are in memory. Features are fetched on demand."""

    def __init__(
        self, source: TableInput | LibsvmInput, target: Target, task: Task, objective: Objective
    ) -> None:
        self._source, self._task = source, task
        self._labels, self._weights = task.labels(target), source.weights()
        self._queries = source.queries()
        if task.name == "ranking" and self._queries is None:
            raise ValueError("ranking needs each row's query; name that column with --qid")
        present = target.present
        self.rows = np.flatnonzero(present)
        if not len(self.rows):
            raise ValueError(f"{target.name!r} is empty in every row of {source.path}")
        if absent := len(present) - len(self.rows):
            note(
                f"Warning: {absent:,} row(s) of {source.path} have no {target.name!r} and are left "
                f"out. The first is data row {present.argmin() + 1}."
            )
        self._base_margin = None
        if (margins := source.base_margin(objective, self.rows)) is not None:
            self._base_margin = np.zeros(len(present))
            self._base_margin[self.rows] = margins

    def split(self, fraction: float, seed: int) -> tuple[Rows, Rows]:
        """Rows to train on and rows to hold out: whole queries, or a share of each class."""
        classes = self._labels if self._task.classes else None
        fields = {"classes": classes, "queries": self._queries, "weights": self._weights}
        given = {name: values[self.rows] for name, values in fields.items() if values is not None}
        kept, held = hold_out("--validation-fraction", fraction, seed, len(self.rows), **given)
        return self.rows[kept], self.rows[held]

    def dataset(self, rows: Rows, options: FileOptions, missing: float | None = None) -> Any:
        if options.paged:
            folders = list(options.cache_dir) or None
            return gb.PagedDMatrix(lambda: self._batches(rows), cache_dirs=folders, missing=missing)
        if self._queries is not None:  # A query's rows may lie anywhere in the file.
            _, first, codes = np.unique(self._queries[rows], return_index=True, return_inverse=True)
            rows = rows[np.argsort(first[codes], kind="stable")]
        return gb.DMatrix(**self._arguments(rows), missing=missing)

    def _batches(self, rows: Rows) -> Iterator[dict[str, Any]]:
        cuts = [start for start, _ in batch_bounds(len(rows), self._source.cells_per_row)]
        if self._queries is not None:  # A query stays in one batch.
            starts = np.append(0, np.flatnonzero(np.diff(self._queries[rows])) + 1)
            cuts = np.unique(starts[np.searchsorted(starts, cuts, "right") - 1]).tolist()
        for start, stop in itertools.pairwise([*cuts, len(rows)]):
            yield self._arguments(rows[start:stop])

    def _arguments(self, rows: Rows) -> dict[str, Any]:
        start, stop = int(rows.min()), int(rows.max()) + 1
        table = self._source.features(start, stop)
        if len(rows) < stop - start or (np.diff(rows) != 1).any():
            table = table.take(rows - start)
        fields = {"label": self._labels, "weight": self._weights, "qid": self._queries}
        fields["base_margin"] = self._base_margin
        return {"data": table} | {k: v[rows] for k, v in fields.items() if v is not None}
