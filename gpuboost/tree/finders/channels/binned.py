"""The binned rows that a finder with channels works on, and the room that their histograms need."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from gpuboost.data.binning.bins import Bins
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.layout import Array, Page, SparseValues
from gpuboost.tree.batch import Batch
from gpuboost.tree.finders.channels.rows import SparsePage, bin_sparse


class BinnedRows:
    """With `is_sparse` only the stored entries are binned, as numbers. `weights` are for the cuts.

    tree_method exact gives every distinct value a bin.
    """

    def __init__(self, batch: Batch, is_sparse: bool, weights: Array | None = None) -> None:
        backend, dataset, max_bin = batch.backend, batch.dataset, batch.params.max_bin
        if batch.params.tree_method == "exact":
            dataset.features(backend, batch.schema)  # Raises unless they are in memory.
            max_bin = sum(backend.comm.allgather(batch.n_rows)) + 2
        values = dataset.features_for_fit(backend, batch.schema) if is_sparse else None
        self.is_sparse = isinstance(values, SparseValues)  # Recoding may have made them dense.
        self.absent = backend.empty(0, np.int32)
        self.bins: Bins | None = None
        if isinstance(values, SparseValues):
            counted = batch.targets.weights if weights is None else weights
            no_categories = np.zeros(values.n_features, np.int64)
            self.cuts = sparse_cuts(backend, values, no_categories, counted, max_bin)
            self._sparse = bin_sparse(backend, values, self.cuts)
            self.n_entries, self.absent = self._sparse.bins.size, self._sparse.absent
        else:
            self.bins = dataset.bins(backend, batch.schema, max_bin, weights)
            self.cuts, self.n_entries = self.bins.cuts, batch.n_rows * batch.schema.n_features
        self.entries_per_row = -(-self.n_entries // max(batch.n_rows, 1))
        self.is_alone = backend.comm.size == 1 and (self.bins is None or self.bins.resident)

        offsets, sizes = self.cuts.offsets, np.diff(self.cuts.offsets)
        # Not a multiple of 16, or a bin's tiles would all compete for a few cache sets.
        self.n_bins = (int(offsets[-1]) + 7) // 16 * 16 + 9
        feature_of = np.full(self.n_bins, -1, np.int32)
        feature_of[: offsets[-1]] = np.arange(len(sizes)).repeat(sizes)
        always = np.zeros(self.n_bins // 64 * 64 + 64, np.bool_)
        always[: offsets[-1]] = self.cuts.is_categorical.repeat(sizes)
        always[offsets[:-1]] = True
        if self.is_sparse:
            always[offsets[:-1] + backend.download(self.absent)] = True
        self._n_always, self.feature_of = int(always.sum()), backend.upload(feature_of)
        self.always_marked = backend.upload(np.packbits(always, bitorder="little").view("<i8"))

    def pages(self) -> Iterable[Page | SparsePage]:
        return [self._sparse] if self.bins is None else self.bins.pages()

    def is_compact(self, n_slots: int) -> bool:
        """Whether that layout pays in steps of so many slots. It needs two passes over the rows."""
        dense = self.most_places(n_slots, False)
        return self.is_alone and 2 * (self.most_places(n_slots, True) + dense // 64) < dense

    def most_places(self, n_slots: int, is_compact: bool) -> int:
        dense = n_slots * self.n_bins
        return min(dense, self.n_entries + n_slots * self._n_always) if is_compact else dense
