"""One tree's arrays for histograms of many channels, and the launches of its steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.histogram import Features
from gpuboost.layout import Array
from gpuboost.tree.finders.channels import layout, search
from gpuboost.tree.finders.channels.binned import BinnedRows
from gpuboost.tree.finders.channels.cache import settle_run
from gpuboost.tree.finders.channels.categories import (
    Categorical,
    Ordering,
    add_up_parts,
    order_programs,
)
from gpuboost.tree.finders.channels.layout import Histograms
from gpuboost.tree.finders.channels.rows import Routed, row_programs
from gpuboost.tree.finders.channels.search import Search, search_programs
from gpuboost.tree.state import GrowingTree


class Scoring(NamedTuple):
    """A criterion's part: see `search` and `categories` for the portable functions."""

    n_channels: int
    weight_of: Any
    gain_of: Any
    pull_of: Any = None  # Without it, categories are tried one by one.
    n_columns: int = 0  # That `pull_of` knows.


class TreeSteps:
    """A method's `n_slots` is the most that the step can use."""

    def __init__(
        self,
        backend: Backend,
        binned: BinnedRows,
        scoring: Scoring,
        tree: GrowingTree,
        features: Features,
        categorical: Categorical,
    ) -> None:
        self._backend, self._binned, self._scoring = backend, binned, scoring
        self._programs, rows = row_programs(binned.is_sparse), tree.statistics.nodes.rows
        n_slots = 2 * tree.growth.pairs.size
        histograms = self._new_histograms(n_slots, rows.tile, tree.cache.bests.n_slots)
        n_places = binned.most_places(n_slots, histograms.is_compact)
        self._slot_size = histograms.n_tiles * binned.n_bins * rows.tile  # In the dense layout
        n_kept = 0 if histograms.is_compact else tree.cache.slots.n_slots
        self._kept = backend.channels.zeros(n_kept * self._slot_size)
        tree.cache = tree.cache._replace(slots=tree.cache.slots._replace(n_slots=n_kept))
        self._search = Search(
            tree.growth,
            features,
            binned.cuts.n_features,
            tree.statistics,
            histograms,
            binned.absent,
            binned.is_sparse,
            keys=backend.zeros(n_places, np.int64),
            bests=tree.cache.bests,
            has_sets=categorical.n_features > 0,
            listed=backend.empty(n_places if categorical.n_features else 0, np.int32),
            sizes=backend.empty(n_places if categorical.n_features else 0, np.int32),
        )
        n_spreads = n_slots * categorical.n_features * scoring.n_columns
        self._ordering = Ordering(
            categorical,
            scoring.n_columns,
            spreads=backend.empty(n_spreads, np.float64),
            parts=backend.empty(2 * n_spreads * categorical.n_parts, np.float64),
            keys=backend.empty(n_slots * categorical.n_bins, np.int64),
        )
        targets = backend.empty(rows.n_rows, np.int32)
        self._routed = Routed(tree.growth, features, rows, tree.leaves, targets)
        self._adder = None
        if binned.bins is not None and not histograms.is_compact:
            self._adder = backend.channels.adder(binned.cuts, binned.bins.page_rows, rows)
            if binned.bins.resident:
                self._adder.load(next(binned.bins.pages()))

    def _new_histograms(self, n_slots: int, tile: int, n_used: Array) -> Histograms:
        backend, binned, n_channels = self._backend, self._binned, self._scoring.n_channels
        is_compact, n_tiles = binned.is_compact(n_slots), -(-n_channels // tile)
        n_places, n_words = binned.most_places(n_slots, is_compact), binned.always_marked.size
        stride = n_places | 1 if is_compact else binned.n_bins
        return Histograms(
            cells=backend.channels.zeros(n_tiles * max(stride, n_places) * tile),
            n_channels=n_channels,
            n_tiles=n_tiles,
            tile_bits=tile.bit_length() - 1,
            stride=stride,
            n_bins=binned.n_bins,
            feature_of=binned.feature_of,
            n_slots=n_used,
            is_compact=is_compact,
            n_words=n_words,
            marks=backend.empty(n_slots * n_words * is_compact, np.int64),
            n_marks=backend.empty(0, np.int64),  # Each step makes its own.
            owners=backend.empty(n_places * is_compact, np.int64),
        )

    def route(self, page: Any) -> None:
        cost = 20 if self._binned.is_sparse else 8
        self._backend.for_each(self._programs.route, page.n_rows, self._routed, page, cost=cost)

    def accumulate(self, page: Any, n_slots: int) -> None:
        """Add the rows just routed to the histograms."""
        if self._search.histograms.is_compact:
            self._find_places(page, n_slots)
        if page.first_row == 0:
            self._clear(n_slots)
        if self._adder is None:
            self._add_entries(page)
            return
        rows, cells = self._routed.sums, self._search.histograms.cells
        if self._binned.bins is not None and not self._binned.bins.resident:
            self._adder.load(page)
        by_target = cells.reshape(-1, len(rows.amounts), self._binned.n_bins, rows.tile)
        self._adder.add(page, self._routed.targets, by_target[: n_slots * rows.n_classes])

    def _find_places(self, page: Any, n_slots: int) -> None:
        backend, binned, histograms = self._backend, self._binned, self._search.histograms
        n_words = n_slots * histograms.n_words
        backend.for_each(layout.start_marks, n_words, histograms, binned.always_marked, cost=2)
        backend.for_each(
            self._programs.mark,
            page.n_rows,
            self._routed,
            page,
            binned.cuts.n_features,
            histograms,
            cost=6 * binned.entries_per_row,
        )
        counts = backend.empty(n_words, np.int64)
        backend.for_each(layout.count_marks, n_words, histograms, counts)
        histograms = histograms._replace(n_marks=backend.reduce.cumsum(counts))
        backend.for_each(layout.note_owners, n_words, histograms, cost=5)
        self._search = self._search._replace(histograms=histograms)

    def _clear(self, n_slots: int) -> None:
        histograms, run_size = self._search.histograms, self._backend.tile_rows
        count, cost = n_slots * self._slot_size, run_size // 2
        if histograms.is_compact:
            count = self._binned.most_places(n_slots, True) << histograms.tile_bits
            cost *= histograms.n_tiles
        n_runs = -(-count // run_size)
        self._backend.for_each(
            layout.clear_cells, n_runs, self._search.growth, histograms, run_size, cost=cost
        )

    def _add_entries(self, page: Any) -> None:
        """Where a tile has several amounts, one thread takes all its rows and needs no atomics."""
        backend, binned, rows = self._backend, self._binned, self._routed.sums
        run_rows = max(page.n_rows, 1) if rows.tile > 1 else backend.tile_rows
        backend.for_each(
            self._programs.add,
            len(rows.amounts) * -(-page.n_rows // run_rows),
            self._routed,
            page,
            binned.cuts.n_features,
            self._search.histograms,
            run_rows,
            cost=8 * run_rows * binned.entries_per_row,
        )

    def add_up_workers(self) -> None:
        histograms = self._search.histograms
        if n_used := int(self._backend.download(histograms.n_slots)[0]):
            self._backend.comm.allreduce(histograms.cells[: n_used * self._slot_size])

    def search(self, n_slots: int) -> None:
        backend, scoring, own = self._backend, self._scoring, self._search
        programs = search_programs(scoring.weight_of, scoring.gain_of, self._routed.sums.tile)
        run_size = backend.tile_rows
        n_places = self._binned.most_places(n_slots, own.histograms.is_compact)
        n_segments, n_pairs = n_slots * own.n_features, -(-n_slots // 2)
        n_runs, bins_each = -(-n_places // run_size), n_places // max(n_segments, 1) + 5
        place_cost = 10 + 4 * scoring.n_channels
        if run_size > 1 and not (own.has_sets or own.histograms.is_compact):
            backend.for_each(
                programs.subtract_run_up_and_score,
                n_pairs * own.n_features,
                own,
                self._kept,
                self._slot_size,
                cost=2 * bins_each * place_cost,
            )
        else:
            if self._kept.size:
                self._subtract(n_slots)
            if own.has_sets:
                self._order_categories(n_slots)
            count, cost = n_segments * own.histograms.n_tiles, bins_each << own.histograms.tile_bits
            backend.for_each(search.run_up, count, own, cost=cost)
            backend.for_each(programs.score, n_runs, own, run_size, cost=run_size * place_cost)
        backend.for_each(search.choose_place, n_runs, own, run_size, cost=run_size)
        backend.for_each(programs.adopt, n_slots * scoring.n_channels, own, cost=20)

    def _subtract(self, n_slots: int) -> None:
        own, size, run_size = self._search, self._slot_size, self._backend.tile_rows
        self._backend.for_each(
            settle_run,
            n_slots * -(-size // run_size),
            own.growth,
            own.histograms.cells,
            self._kept,
            size,
            run_size,
            cost=run_size,
        )

    def _order_categories(self, n_slots: int) -> None:
        backend, own, ordering = self._backend, self._search, self._ordering
        programs = order_programs(self._scoring.weight_of, self._scoring.pull_of)
        n_segments = n_slots * ordering.categorical.n_features
        keys = ordering.keys[: n_slots * ordering.categorical.n_bins]
        count, n_parts = n_segments * ordering.n_columns, ordering.categorical.n_parts
        cost = 20 + 5 * keys.size // (n_segments * n_parts)
        backend.for_each(programs.measure, count * n_parts, own, ordering, cost=cost)
        backend.for_each(add_up_parts, count, own, ordering, cost=20 + n_parts)
        backend.for_each(programs.write_key, keys.size, own, ordering, cost=30 + ordering.n_columns)
        order = backend.reduce.argsort(keys)
        backend.for_each(programs.list, n_segments, own, ordering, order, cost=500)
