"""A user's batches: read once for all but their features, and checked on every later pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64

from gpuboost.backends import select_backend
from gpuboost.backends.host_arrays import as_matrix
from gpuboost.data.census import Census
from gpuboost.data.dmatrix import Part
from gpuboost.data.inputs.table import match_columns
from gpuboost.data.rows import RowInfo, host_numbers
from gpuboost.data.schema import Schema
from gpuboost.data.transfer import filled_in, take_rows
from gpuboost.layout import DenseValues, SparseValues, Values

DENSE_CELLS = 2**23  # Of a sparse batch that are filled in at once.
SAMPLE_CELLS = 2**23
SAMPLE_ROWS = 2**12  # Kept however wide they are.


class _Sample:
    """Evenly spaced rows of a stream of unknown length."""

    def __init__(self) -> None:
        self.step, self._seen = 1, 0
        self._parts: list[NDArray[Any]] = []

    def add(self, values: DenseValues) -> None:
        room = max(SAMPLE_CELLS // values.n_features, SAMPLE_ROWS)
        while self._seen + values.n_rows > room * self.step:
            self._parts, self.step = [self.rows()[::2].copy()] if self._parts else [], 2 * self.step
        rows = as_matrix(values)[-self._seen % self.step :: self.step]
        self._parts.append(np.where(rows == np.float64(values.missing), np.nan, rows))
        self._seen += values.n_rows

    def rows(self) -> NDArray[Any]:
        if len(self._parts) > 1:
            self._parts = [np.concatenate(self._parts)]
        return self._parts[0]


class Batches:
    """`shared` holds the DMatrix arguments that are the same for every batch.

    `amend(part, first_row)` changes each batch as it is read, for what was set afterwards.
    """

    def __init__(
        self,
        batches: Callable[[], Iterable[Any]],
        shared: dict[str, Any],
        amend: Callable[[Part, int], None] | None = None,
    ) -> None:
        if not callable(batches):
            raise TypeError(
                "batches must be a function that returns the batches afresh on each call, not a "
                f"{type(batches).__name__}; for a list, pass lambda: the_list"
            )
        self._batches, self._shared, self._host = batches, shared, select_backend("cpu")
        self._amend = amend
        self._digests: list[int] = []
        self._sample: _Sample | None = _Sample()  # Sparse batches are sampled only when needed.
        self.n_entries: int | None = 0  # That are stored, if every batch is sparse.
        self.census, self.rows = self._survey()

    def amended(self, amend: Callable[[Part, int], None]) -> Batches:
        """The same batches with another `amend`, from another pass."""
        result = Batches(self._batches, self._shared, amend)
        self._check_length(result.rows.n_rows)
        return result

    def scan(self, schema: Schema) -> Iterator[tuple[int, Values]]:
        """(first row, features on the host) for each batch that has rows."""
        first_row, digests = 0, iter(self._digests)
        for number, part, _ in self._parts():
            if self._digest(part) != next(digests, None):
                _changed(f"batch {number} is not what it was on the first pass")
            yield first_row, part.features(self._host, schema)
            first_row += part.num_row()
        self._check_length(first_row)

    def scan_densely(self, schema: Schema) -> Iterator[tuple[int, DenseValues]]:
        """The same, with the zeros of a sparse batch filled in, a run of its rows at a time."""
        for first_row, values in self.scan(schema):
            if isinstance(values, DenseValues):
                yield first_row, values
                continue
            step = max(DENSE_CELLS // values.n_features, 1)
            for start in range(0, values.n_rows, step):
                run: Any = take_rows(values, start, min(start + step, values.n_rows))
                yield first_row + start, filled_in(run)

    def entries(self, schema: Schema) -> SparseValues | None:
        """All rows as one sparse matrix. None if a batch is dense, or the schema makes it so."""
        parts = []
        for _, values in self.scan(schema):
            if not isinstance(values, SparseValues):
                return None
            data = np.where(values.data == np.float64(values.missing), np.nan, values.data)
            parts.append((data, values.indices.copy(), np.diff(values.indptr)))
        data, indices, sizes = map(np.concatenate, zip(*parts, strict=True))
        indptr, missing = np.append(0, np.cumsum(sizes)), 0.0 if self.missing == 0 else np.nan
        return SparseValues(data, indices, indptr, len(sizes), schema.n_features, missing)

    def sample(self, schema: Schema, step: int) -> DenseValues:
        """About one row in `step`, or fewer. Only the numeric features are meaningful."""
        sample = self._sample
        columns = match_columns(self.census.names, self.census.n_columns, schema, schema.empty)
        # The first pass saw no calendar parts, and took ISO text for categories.
        if sample is None or schema.calendar:
            sample, columns = _Sample(), range(schema.n_features)
            for _, values in self.scan_densely(schema):
                sample.add(values)
        rows = sample.rows()[:: max(step // sample.step, 1), list(columns)]
        return DenseValues(rows.ravel(), len(rows), len(columns), len(columns), 1, np.nan)

    def recount(self, also: frozenset[int]) -> Census:
        """The census with the levels of more columns, from another pass."""
        censuses: list[Census] = []
        for _, part, _ in self._parts():
            _add_census(censuses, part.census(also))
        return Census.merge(censuses)

    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        """Those of each batch, from another pass."""
        return np.concatenate([part.calendar_extremes(zones) for _, part, _ in self._parts()])

    def _survey(self) -> tuple[Census, RowInfo]:
        censuses: list[Census] = []
        infos: list[RowInfo] = []
        ids: list[NDArray[Any]] = []
        for number, part, qid in self._parts():
            if not censuses:
                self.unseen_categories = part.unseen_categories
                self.missing, self.feature_weights = part.missing, part.feature_weights
            elif not np.array_equal(part.missing, self.missing, equal_nan=True):
                raise ValueError(f"batch {number} has another value for missing; use one for all")
            _add_census(censuses, part.census())
            infos.append(_on_host(part._rows))
            ids += [] if qid is None else [_query_ids(qid)]
            if _contents(infos[-1]) != _contents(infos[0]) or 0 < len(ids) < len(infos):
                raise ValueError(
                    f"batch {number} has {_contents(infos[-1])}, but the first has "
                    f"{_contents(infos[0])}; give every batch the same arguments"
                )
            self._digests.append(self._digest(part))
            self._note_features(part.features(self._host, part.schema))
        if not censuses:
            raise ValueError(
                "batches() gave no rows; it must start afresh on every call, with at least 1 batch"
            )
        return Census.merge(censuses), _join(infos, ids)

    def _note_features(self, values: Values) -> None:
        if isinstance(values, DenseValues):
            self.n_entries = None
            if self._sample is not None:
                self._sample.add(values)
        else:
            self._sample = None
            if self.n_entries is not None:
                self.n_entries += values.data.size

    def _check_length(self, n_rows: int) -> None:
        if n_rows != self.rows.n_rows:
            _changed(f"they held {self.rows.n_rows:,} rows on the first pass and now {n_rows:,}")

    def _parts(self) -> Iterator[tuple[int, Part, Any]]:
        """The number, the rows and the query ids of each batch that has rows."""
        first_row = 0
        for number, batch in enumerate(self._batches()):
            if isinstance(batch, tuple | list) and len(batch) == 2:
                batch = {"data": batch[0], "label": batch[1]}
            if not isinstance(batch, Mapping) or "data" not in batch:
                raise TypeError(
                    f"batch {number} must be a pair (X, y), or a dict of DMatrix arguments with "
                    f'the features under "data", but it is a {type(batch).__name__}'
                )
            try:
                part = Part(**{**self._shared, **batch})
                part._rows.check_weights(False)
            except ValueError as error:
                raise ValueError(f"in batch {number}, {error}") from error
            if not part.num_row():
                continue
            if self._amend is not None:
                self._amend(part, first_row)
            first_row += part.num_row()
            yield number, part, None if part._rows.query_starts is None else batch.get("qid")

    def _digest(self, part: Part) -> int:
        values, rows = part.features(self._host, part.schema), part._rows
        arrays = [item for item in values if isinstance(item, np.ndarray)]
        digest = xxh3_64(repr((values[len(arrays) :], part.schema, sorted(rows.fields))).encode())
        for array in (*arrays, rows.query_starts, *map(host_numbers, rows.fields.values())):
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.intdigest()


def _add_census(censuses: list[Census], census: Census) -> None:
    """Merge the last two while they are of like size, so that an id column costs n log n."""
    censuses.append(census)
    while len(censuses) > 1 and censuses[-2].n_levels <= 2 * censuses[-1].n_levels:
        censuses[-2:] = [Census.merge(censuses[-2:])]


def _changed(how: str) -> NoReturn:
    raise ValueError(
        f"the batches changed between passes: {how}. batches() must give the same rows in the "
        "same order on every call, so seed any shuffling and open files afresh inside it"
    )


def _on_host(rows: RowInfo) -> RowInfo:
    """A batch's fields, with a weight for each row."""
    fields = rows.fields | ({"weight": rows.weights()} if "weight" in rows.fields else {})
    fields = {name: host_numbers(numbers) for name, numbers in fields.items()}
    return RowInfo(rows.n_rows, fields, rows.query_starts)


def _contents(rows: RowInfo) -> str:
    names = [
        name if len(numbers) == 1 else f"{name} of {len(numbers)} columns"
        for name, numbers in sorted(rows.fields.items())
    ]
    return " and ".join(names + ["queries"] * (rows.query_starts is not None)) or "features alone"


def _query_ids(qid: Any) -> NDArray[Any]:
    flat, shape, strides = select_backend("cpu").borrow(qid)
    return flat[:: strides[0] or 1][: shape[0]].copy()


def check_adjacent(rows: RowInfo, qid: NDArray[Any] | None = None) -> None:
    """Refuse queries whose rows are scattered."""
    if (order := rows.query_order) is not None:
        row = order[np.argmax(order != np.arange(len(order)))]
        query = "an earlier query" if qid is None else f"query {qid[row : row + 1].tolist()[0]!r}"
        raise ValueError(
            f"qid returns to {query} in row {row}. Paged rows are read in order and cannot be "
            "regrouped; sort the rows by qid, or hold them in memory, where any order will do"
        )


def _join(infos: list[RowInfo], ids: list[NDArray[Any]]) -> RowInfo:
    """All the rows. A query that is given by `qid` may run on into the next batch."""
    fields = {
        name: np.concatenate([info.fields.pop(name) for info in infos], axis=1)
        for name in list(infos[0].fields)
    }
    rows = RowInfo(sum(info.n_rows for info in infos), fields)
    sizes = [np.diff(info.query_starts) for info in infos if info.query_starts is not None]
    if ids:
        qid = np.concatenate(ids)
        rows = rows.updated(qid=qid)
        check_adjacent(rows, qid)
    elif sizes:
        rows = rows.updated(group=np.concatenate(sizes))
    rows.check_weights(True)
    return rows
