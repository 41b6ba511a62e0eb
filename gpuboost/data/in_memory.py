"""A table in memory as training reads it: its census, features and bins, each made once."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data import survey, transfer
from gpuboost.data.census import Census
from gpuboost.data.inputs.sparse import SparseTable
from gpuboost.data.inputs.table import Request, Table, match_columns
from gpuboost.data.matrix import Matrix
from gpuboost.data.rows import RowInfo
from gpuboost.data.schema import CATEGORICAL, Schema
from gpuboost.layout import Array, Cuts, DenseValues, Page, Targets, Values
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.data.binning.bins import Bins


@dataclass(eq=False)
class Derived:
    """Results that are kept until the DMatrix changes: the latest of each kind, with its key.

    It also owns what a GPU keeps of the DMatrix between fits.
    """

    on_host: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    by_backend: WeakKeyDictionary[Any, dict[str, tuple[Any, Any]]] | None = None
    training: WeakSet[Any] = field(default_factory=WeakSet)  # The back ends of fits

    def place(self, backend: Backend | None) -> dict[str, tuple[Any, Any]]:
        """What a back end has in use goes when the back end does."""
        if backend is None or backend.shares_host_memory:
            return self.on_host
        if self.by_backend is None:
            self.by_backend = WeakKeyDictionary()
        return self.by_backend.setdefault(backend, {})

    def get(self, backend: Backend | None, kind: str, key: Any, make: Any) -> Any:
        place = self.place(backend)
        entry = place.get(kind)
        if entry is None or entry[0] != key:
            entry = place[kind] = key, make()
            if backend is not None:
                backend.queue.host_turn()  # Another lane may ask for it next.
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Derived, ()


class InMemory(Matrix):
    """The side of a DMatrix that training and prediction use."""

    _table: Table
    _knows_times = True
    _has_open_width = False  # LibSVM's width is only that of the highest index that a file uses.
    _skipped: frozenset[int] = frozenset()
    _keeps_bins = False  # Even those that a GPU would give up, or streams from the host.

    @property
    def _columns(self) -> Table:
        return self._table

    def _replace(
        self, rows: RowInfo, names: Sequence[str] | None, types: Sequence[str] | None
    ) -> None:
        self._rows, self._names, self._types = rows, names, types
        self._derived = Derived()
        self.is_sparse = self._table.is_sparse and CATEGORICAL not in (types or ())

    def _take(self, rows: NDArray[np.int64]) -> Self:
        part = copy.copy(self)
        part._table = self._table.take(rows)
        part._replace(self._rows.take(rows), self._names, self._types)
        part._rows.check_weights(self._is_whole)
        return part

    def grouped_by_query(self) -> Self:
        order = self._rows.query_order
        if order is None:
            return self
        return self._derived.get(None, "grouped", None, lambda: self._take(order))

    @property
    def schema(self) -> Schema:
        return self._derived.get(None, "schema", None, lambda: self.census().schema())

    def census(self, also: frozenset[int] = frozenset()) -> Census:
        def take() -> Census:
            weights = None if self._rows.awaits_queries else self._rows.weights()
            census = survey.take_census(
                self._table, self._names, self._types, weights, self.missing, also
            )
            return replace(census, knows_times=self._knows_times)

        return self._derived.get(None, "census", also, take)

    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        return survey.calendar_extremes(self._table, zones, self._rows.weights(), self.missing)[
            None
        ]

    def needing(self, used: Callable[[], Collection[int]], schema: Schema) -> Self:
        if self._has_open_width:
            return self._as_wide_as(schema)
        is_converted = self._derived.on_host.get("features", [None])[0] == schema
        if is_converted or not self._table.has_own_columns:
            return self
        # First, since a small file may claim millions of features, which the set would list.
        match_columns(self._names, self.num_col(), schema, schema.empty)
        checked = schema.categorical if self.unseen_categories == "error" else ()
        skipped = frozenset(range(schema.n_columns)).difference(used(), checked)
        if not skipped:
            return self

        def narrow() -> InMemory:
            narrowed = copy.copy(self)
            narrowed._skipped, narrowed._derived = skipped, Derived()
            return narrowed

        return self._derived.get(None, "narrowed", skipped, narrow)

    def _as_wide_as(self, schema: Schema) -> Self:
        table, width = self._table, schema.n_columns
        if not self._has_open_width or self._names or self._types or table.n_columns == width:
            return self
        assert isinstance(table, SparseTable)
        if table.n_columns > width:
            warn(
                f"The file has indices up to {table.n_columns - 1}, but the model's end at "
                f"{width - 1}, so the higher ones are left out."
            )

        def resize() -> InMemory:
            resized = copy.copy(self)
            resized._table, resized._derived = table.with_width(width), Derived()
            return resized

        return self._derived.get(None, "resized", width, resize)

    def sharing_bins(self) -> Self:
        """These rows, for many growers: their bins stay on the back end while the result lives.

        :meta private:
        """
        shared = copy.copy(self)
        shared._keeps_bins, shared._derived = True, Derived()
        return shared

    def targets(self, backend: Backend) -> Targets:
        return self._derived.get(backend, "targets", None, lambda: self._rows.targets(backend))

    def _request(self, schema: Schema) -> Request:
        optional = schema.empty if self._table.names else ()
        columns = match_columns(self._names, self.num_col(), schema, optional)
        skipped = self._skipped | schema.empty
        request = Request(schema, columns, self.missing, self.unseen_categories, skipped)
        if self._knows_times:
            survey.check_times(self._table, request)
        return request

    def features(self, backend: Backend, schema: Schema) -> Values:
        def convert() -> Values:
            fitted = self._as_wide_as(schema)
            return fitted._table.values(backend, fitted._request(schema))

        return self._derived.get(backend if self.on_device else None, "features", schema, convert)

    def batches(self, backend: Backend, schema: Schema) -> Iterator[tuple[int, Values]]:
        values, whole = self.features(backend, schema), self._uploaded(backend, schema)
        return transfer.upload_in_batches(backend, values) if whole is None else iter([(0, whole)])

    def _uploaded(self, backend: Backend, schema: Schema) -> Values | None:
        """The features, kept on the back end, if they fit there."""
        values = self.features(backend, schema)

        def upload() -> Values | None:
            if not transfer.fits(backend, values):
                return None
            if backend in self._derived.training:
                return self.features_for_fit(backend, schema)
            # As on the CPU, a prediction sees the user's array as it is now.
            return transfer.upload(backend, values)

        return self._derived.get(backend, "uploaded", schema, upload)

    def expect_fit(self, backend: Backend) -> None:
        self._derived.training.add(backend)

    def features_for_fit(self, backend: Backend, schema: Schema) -> Values:
        values = self.features(backend, schema)
        if self.on_device or backend.shares_host_memory:  # They are read where they lie.
            return values
        key = schema, transfer.fingerprint(values)  # The array may be the user's own.
        upload = functools.partial(transfer.upload, backend, values)
        return backend.kept(self._derived, "features", key, upload)

    def bins(
        self, backend: Backend, schema: Schema, max_bin: int, weights: Array | None = None
    ) -> Bins:
        from gpuboost.data.binning import table_bins
        from gpuboost.data.binning.bins import ResidentBins, bin_columns, bins_fit, make_bins
        from gpuboost.data.inputs.device_sparse import as_dense

        def dense() -> DenseValues:
            values = self.features(backend, schema)
            if weights is not None:  # They change with each tree, so this will be asked again.
                values = self._uploaded(backend, schema) or values
            return values if isinstance(values, DenseValues) else as_dense(backend, values)

        def make() -> Bins:
            counted = self.targets(backend).weights if weights is None else weights
            request = self._request(schema)
            if weights is None and table_bins.saves_memory(backend, self._table, request):
                return table_bins.bin_by_groups(backend, self._table, request, counted, max_bin)
            return make_bins(backend, dense(), schema.n_categories, counted, max_bin)

        def make_page() -> tuple[Cuts, Page]:
            counted = self.targets(backend).weights
            return bin_columns(backend, dense(), schema.n_categories, counted, max_bin)

        def make_or_find() -> Bins:
            # Bins from an earlier fit are no use on a card that has since become too full to train.
            if self.on_device or bins_fit(backend, self.num_row(), schema.n_categories, max_bin):
                return ResidentBins(*backend.kept(self._derived, "bins", key, make_page))
            return make()

        key = schema, max_bin
        if weights is not None or backend.comm.size > 1:
            return make()
        if backend.shares_host_memory:
            return self._derived.get(backend, "bins", key, make)
        if self._keeps_bins:
            return self._derived.get(backend, "bins", key, make_or_find)
        return make_or_find()
