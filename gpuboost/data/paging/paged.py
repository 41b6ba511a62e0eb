"""PagedDMatrix: training data that is larger than memory."""

from __future__ import annotations

import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data import transfer
from gpuboost.data.binning.bins import PAGE_BYTES, refined_cuts
from gpuboost.data.binning.cuts import whole_weights
from gpuboost.data.binning.pages import Bins, StreamedBins, fill_pages, ring_size, row_bytes
from gpuboost.data.census import Census
from gpuboost.data.dmatrix import Part
from gpuboost.data.feature_types import Columns, FeatureTypes
from gpuboost.data.matrix import Matrix
from gpuboost.data.paging.batches import Batches, check_adjacent
from gpuboost.data.paging.page_files import PageFiles
from gpuboost.data.rows import RowInfo, host_numbers, rows_on
from gpuboost.data.schema import Schema
from gpuboost.layout import Array, Cuts, Targets, Values
from gpuboost.notices import warn

Folder = str | os.PathLike[str]
LEAST_PAGE_ROWS = 64
AMPLE_PAGE_ROWS = 2**16  # Enough to repay the work on each histogram that every page brings.
ENTRY_BYTES = 12  # A sparse entry's value and column.
WASTEFUL = 64  # The cells for each stored entry at which paging sparse batches gets a warning.


class CacheInfo(NamedTuple):
    """The size of a PagedDMatrix's pages, and how much of them has been read."""

    n_pages: int
    page_bytes: int  # Before compression.
    stored_bytes: int
    bytes_read: int


class _Cache(NamedTuple):
    key: tuple[Schema, int]
    cuts: Cuts
    page_rows: int
    files: PageFiles


class PagedDMatrix(Matrix):
    """Rows that come in batches, and are trained on from compressed pages on disk.

    The model is the one that a `DMatrix` of all the rows would give. Labels, weights and queries
    stay in memory, and have a DMatrix's methods. New weights, names or types cost a pass over the
    batches. The files are removed by `close`, at the end of a `with` block, or when this object
    goes.

    Parameters
    ----------
    batches : callable
        Returns an iterable of `(X, y)` pairs, or of dicts of `DMatrix` arguments with the features
        under "data". It is called several times, and must give the same rows each time. A batch
        may be dense or sparse.
    cache_dirs : path or list of paths, optional
        Folders for the pages, best one on each disk. By default, the system's temporary folder.
    memory_budget : int
        The most bytes of pages in host memory at once. If all batches are sparse and their stored
        entries fit, those are kept in memory, and train as a sparse DMatrix does.
    page_rows : int, optional
        The rows in a page, in place of the number that follows from the budget.
    read_ahead : bool
        Whether a thread for each folder reads pages while trees grow.
    missing : float, optional
        A number that means no value in every batch, as NaN and nulls always do.
    feature_names : list of str, optional
        A distinct name for each column. By default, the batches' own.
    feature_types : list, dict, str or Categories, optional
        The types of the columns, as for `DMatrix`.
    categorical_features : list, optional
        Columns of numbers that are categories: names, positions or a boolean for each column.
    """

    _limits_entries = True  # Whether the budget also applies to sparse batches.

    def __init__(
        self,
        batches: Callable[[], Iterable[Any]],
        cache_dirs: Sequence[Folder] | Folder | None = None,
        *,
        memory_budget: int = 2**27,
        page_rows: int | None = None,
        read_ahead: bool = True,
        missing: float | None = None,
        feature_names: Sequence[str] | None = None,
        feature_types: FeatureTypes = None,
        categorical_features: Columns = None,
    ) -> None:
        self._folders = _read_folders(cache_dirs)
        self._budget = _positive("memory_budget", memory_budget, "bytes")
        self._page_rows = None if page_rows is None else _positive("page_rows", page_rows, "rows")
        self._read_ahead = bool(read_ahead)
        self._cache: _Cache | None = None
        self._lock = threading.Lock()
        shared = {
            "missing": missing,
            "feature_names": feature_names,
            "feature_types": feature_types,
            "categorical_features": categorical_features,
        }
        self._take_batches(Batches(batches, shared))
        self._rows, self._names, self._types = self._batches.rows, self._batches.census.names, None
        self._is_reweighted = False
        self._entries: tuple[Schema, Values | None] | None = None
        self.unseen_categories = self._batches.unseen_categories
        self.missing, self.feature_weights = self._batches.missing, self._batches.feature_weights

    def __repr__(self) -> str:
        return f"<PagedDMatrix: {self.num_row()} rows, {self.num_col()} features>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the cache files. Training on it again would write them again."""
        self._entries = None
        cache, self._cache = self._cache, None
        if cache is not None:
            cache.files.remove()

    def cache_info(self) -> CacheInfo:
        """The size of the pages, and how much has been read from them.

        Returns
        -------
        CacheInfo
            A named tuple of `n_pages`, `page_bytes` before compression, `stored_bytes` and
            `bytes_read`. All are 0 while there are no pages.
        """
        if self._cache is None:
            return CacheInfo(0, 0, 0, 0)
        files = self._cache.files
        return CacheInfo(len(files), files.page_bytes, files.stored_bytes, files.bytes_read)

    @property
    def _columns(self) -> Census:
        return self._batches.census

    def _take_batches(self, batches: Batches) -> None:
        self._batches, n_entries = batches, batches.n_entries
        self.is_sparse = n_entries is not None and (
            not self._limits_entries or ENTRY_BYTES * n_entries <= self._budget
        )

    def _replace(
        self, rows: RowInfo, names: Sequence[str] | None, types: Sequence[str] | None
    ) -> None:
        check_adjacent(rows)
        weights = _row_weights(rows)
        has_new_weights = not np.array_equal(weights, _row_weights(self._rows))  # type: ignore[arg-type]
        is_reweighted = self._is_reweighted or has_new_weights
        if has_new_weights or (names, types) != (self._names, self._types):

            def amend(part: Part, first_row: int) -> None:
                own, n_rows = part._rows, part.num_row()
                if is_reweighted:
                    run = np.s_[:, first_row : first_row + n_rows]
                    own = RowInfo(n_rows, {} if weights is None else {"weight": weights[run]})
                part._replace(own, names, types or part._types)

            # Which rows count decides the categories and the cuts.
            self._take_batches(self._batches.amended(amend))
            self.close()
        self._rows, self._names, self._types = rows, names, types
        self._is_reweighted = is_reweighted

    def census(self, also: frozenset[int] = frozenset()) -> Census:
        census = self._batches.census
        return census if also <= set(census.levels) else self._batches.recount(also)

    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        return self._batches.calendar_extremes(zones)

    def targets(self, backend: Backend) -> Targets:
        return self._rows.targets(backend)

    def features(self, backend: Backend, schema: Schema) -> Values:
        return self._kept_entries(schema) or super().features(backend, schema)

    def _kept_entries(self, schema: Schema) -> Values | None:
        if not self.is_sparse:
            return None
        kept = self._entries
        if kept is None or kept[0] != schema:
            kept = self._entries = schema, self._batches.entries(schema)
        return kept[1]

    def batches(self, backend: Backend, schema: Schema) -> Iterator[tuple[int, Values]]:
        whole = self._kept_entries(schema)
        return _uploaded(backend, self._batches.scan(schema) if whole is None else [(0, whole)])

    def bins(
        self, backend: Backend, schema: Schema, max_bin: int, weights: Array | None = None
    ) -> Bins:
        if weights is not None:
            raise ValueError(
                'tree_method="approx" cuts the data again for every tree, which a PagedDMatrix '
                'cannot do; use tree_method="hist", or a DMatrix'
            )
        with self._lock:
            cache, alone = self._cache, backend.comm.size == 1
            if cache is None or cache.key != (schema, max_bin) or not alone:
                cache = self._cache = None  # Its files go before the next ones take room.
                cache = self._write_pages(backend, schema, max_bin)
                self._cache = cache if alone else None
        _, cuts, page_rows, files = cache
        n_buffers = self._budget // (page_rows * row_bytes(cuts))
        return StreamedBins(
            backend, cuts, self.num_row(), page_rows, files, n_buffers, self._read_ahead
        )

    def _write_pages(self, backend: Backend, schema: Schema, max_bin: int) -> _Cache:
        self._warn_if_wasteful()
        weights = self._rows.weights()
        cuts = refined_cuts(
            backend,
            lambda: _uploaded(backend, self._batches.scan_densely(schema)),
            lambda step: self._batches.sample(schema, step),
            self.num_row(),
            schema.n_categories,
            whole_weights(
                backend,
                None if weights is None else rows_on(backend, weights).reshape(self.num_row()),
            ),
            max_bin,
        )
        page_rows = self._choose_page_rows(backend, row_bytes(cuts))
        batches = (values for _, values in self._batches.scan_densely(schema))
        pages = fill_pages(backend, batches, cuts, self.num_row(), page_rows)
        return _Cache((schema, max_bin), cuts, page_rows, PageFiles(self._folders, cuts, pages))

    def _warn_if_wasteful(self) -> None:
        n_entries, n_cells = self._batches.n_entries, self.num_row() * self.num_col()
        if n_entries is not None and not self.is_sparse and n_cells > WASTEFUL * n_entries:
            warn(
                f"The batches store {n_entries:,} entries, but pages hold all {n_cells:,} cells, "
                f"which is slow. With memory_budget={ENTRY_BYTES * n_entries} they stay sparse, in "
                "memory."
            )

    def _choose_page_rows(self, backend: Backend, width: int) -> int:
        n_rows, n_folders = self.num_row(), len(self._folders)
        fitting = min(self._budget // ring_size(backend, n_folders), PAGE_BYTES) // width
        if backend.shares_host_memory:  # Smaller pages suit the cache, and leave room to keep some.
            fitting = min(fitting, max(fitting // 3, AMPLE_PAGE_ROWS))
        n_pages = -(-n_rows // (max(fitting, LEAST_PAGE_ROWS) * n_folders)) * n_folders
        page_rows = min(self._page_rows or -(-n_rows // n_pages), n_rows)
        if page_rows * width > self._budget:
            raise ValueError(
                f"memory_budget is {self._budget:,} bytes, but a page of {page_rows:,} rows takes "
                f"{page_rows * width:,}; raise memory_budget, or lower page_rows"
            )
        return page_rows


def _uploaded(
    backend: Backend, batches: Iterable[tuple[int, Values]]
) -> Iterator[tuple[int, Values]]:
    for first_row, values in batches:
        for start, run in transfer.upload_in_runs(backend, values):
            yield first_row + start, run
            backend.queue.host_turn()  # The next batch may be read over this one.


def _row_weights(rows: RowInfo) -> NDArray[np.float64] | None:
    """(1, rows) on the host. None if there are none, or they are by queries yet to be set."""
    weights = None if rows.awaits_queries else rows.weights()
    return None if weights is None else host_numbers(weights)


def _positive(name: str, value: Any, unit: str) -> int:
    is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    if isinstance(value, bool) or not is_whole or value < 1:
        raise ValueError(f"{name} must be a positive whole number of {unit}, not {value!r}")
    return int(value)


def _read_folders(given: Any) -> list[Path]:
    given = tempfile.gettempdir() if given is None else given
    given = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not given or not all(isinstance(folder, str | os.PathLike) for folder in given):
        raise ValueError(f"cache_dirs must be a list of one or more folders, not {given!r}")
    folders = [Path(folder).expanduser().absolute() for folder in given]
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise ValueError(f"cache_dirs holds {folder}, which is a file; name a folder")
    return folders
