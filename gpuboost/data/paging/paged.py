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
from gpuboost.data.dataset import Dataset
from gpuboost.data.feature_types import Columns, FeatureTypes
from gpuboost.data.paging.batches import Batches
from gpuboost.data.paging.page_files import PageFiles
from gpuboost.data.schema import Schema
from gpuboost.layout import Array, Cuts, Targets, Values

Folder = str | os.PathLike[str]
LEAST_PAGE_ROWS = 64


class CacheInfo(NamedTuple):
    n_pages: int
    page_bytes: int  # Before compression.
    stored_bytes: int
    bytes_read: int


class _Cache(NamedTuple):
    key: tuple[Schema, int]
    cuts: Cuts
    page_rows: int
    files: PageFiles


class PagedDMatrix(Dataset):
    """Rows that come in batches, and are trained on from compressed pages on disk.

    `batches()` returns an iterable of `(X, y)` pairs, or of dicts of `DMatrix` arguments. It is
    called several times and must give the same rows each time. The model is the one that a
    `DMatrix` of all the rows would give.

    Pages are spread over `cache_dirs` (by default, the system's temporary folder), and at most
    `memory_budget` bytes of them are in memory at once. `page_rows` replaces the page size that
    follows from the budget. With `read_ahead`, a thread for each folder reads while trees grow.
    The files are removed by `close()`, at the end of a `with` block, or when this object goes.
    """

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
        self._batches = Batches(batches, shared)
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
        cache, self._cache = self._cache, None
        if cache is not None:
            cache.files.remove()

    def cache_info(self) -> CacheInfo:
        """The size of the pages and the bytes read from them so far. All 0 before training."""
        if self._cache is None:
            return CacheInfo(0, 0, 0, 0)
        files = self._cache.files
        return CacheInfo(len(files), files.page_bytes, files.stored_bytes, files.bytes_read)

    def num_row(self) -> int:
        return self._batches.rows.n_rows

    def num_col(self) -> int:
        return self._batches.census.n_columns

    def census(self, also: frozenset[int] = frozenset()) -> Census:
        census = self._batches.census
        return census if also <= set(census.levels) else self._batches.recount(also)

    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        return self._batches.calendar_extremes(zones)

    @property
    def feature_names(self) -> list[str] | None:
        names = self._batches.census.names
        return None if names is None else list(names)

    def get_label(self) -> NDArray[np.float64]:
        return self._field("label")

    def get_weight(self) -> NDArray[np.float64]:
        """A weight for each row, also where they were given by query. Empty if there are none."""
        return self._field("weight")

    def get_base_margin(self) -> NDArray[np.float64]:
        return self._field("base_margin")

    def get_group(self) -> NDArray[np.int64]:
        starts = self._batches.rows.query_starts
        return np.empty(0, np.int64) if starts is None else np.diff(starts)

    def targets(self, backend: Backend) -> Targets:
        return self._batches.rows.targets(backend)

    def batches(self, backend: Backend, schema: Schema) -> Iterator[tuple[int, Values]]:
        for first_row, values in self._batches.scan(schema):
            for start, run in transfer.upload_in_runs(backend, values):
                yield first_row + start, run
                backend.queue.host_turn()  # The next batch may be read over this one.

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

    def _field(self, name: str) -> NDArray[np.float64]:
        numbers = self._batches.rows.fields.get(name, np.empty((1, 0)))
        return (numbers[0] if len(numbers) == 1 else numbers.T).copy()

    def _write_pages(self, backend: Backend, schema: Schema, max_bin: int) -> _Cache:
        weights = self._batches.rows.fields.get("weight")
        cuts = refined_cuts(
            backend,
            lambda: self.batches(backend, schema),
            lambda step: self._batches.sample(schema, step),
            self.num_row(),
            schema.n_categories,
            whole_weights(backend, None if weights is None else backend.upload(weights[0])),
            max_bin,
        )
        page_rows = self._choose_page_rows(row_bytes(cuts))
        batches = (values for _, values in self._batches.scan(schema))
        pages = fill_pages(backend, batches, cuts, self.num_row(), page_rows)
        return _Cache((schema, max_bin), cuts, page_rows, PageFiles(self._folders, cuts, pages))

    def _choose_page_rows(self, width: int) -> int:
        n_rows, n_folders = self.num_row(), len(self._folders)
        fitting = min(self._budget // ring_size(n_folders), PAGE_BYTES) // width
        n_pages = -(-n_rows // (max(fitting, LEAST_PAGE_ROWS) * n_folders)) * n_folders
        page_rows = min(self._page_rows or -(-n_rows // n_pages), n_rows)
        if page_rows * width > self._budget:
            raise ValueError(
                f"memory_budget is {self._budget:,} bytes, but a page of {page_rows:,} rows takes "
                f"{page_rows * width:,}; raise memory_budget, or lower page_rows"
            )
        return page_rows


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
