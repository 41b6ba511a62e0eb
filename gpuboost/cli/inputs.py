"""A file's columns in their roles: features, target, weights and queries."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.output import note, warn_of_twins
from gpuboost.cli.task import Target, stored_dict, stored_list
from gpuboost.data.inputs.cells import FLOAT64_INTEGERS
from gpuboost.data.inputs.columns import Coded, ColumnTable
from gpuboost.data.inputs.table import Table
from gpuboost.data.offsets import Offset, check_objective, margins
from gpuboost.data.reading.cells import NOTHING, Cells, Reading, with_times
from gpuboost.data.reading.header import fold
from gpuboost.data.reading.libsvm import read_libsvm
from gpuboost.data.reading.sheet import FileOptions, Sheet, file_format
from gpuboost.data.reading.survey import Survey
from gpuboost.data.reading.wording import listed, quoted
from gpuboost.data.schema import CATEGORICAL, DATE, Schema
from gpuboost.lazy import cached_property
from gpuboost.notices import warn
from gpuboost.objectives import Objective

# The model's attributes that say how its training files were read, as JSON.
MISSING_WORDS = "missing_words"
DECIMAL_MARKS = "decimal_marks"
DATE_FORMATS = "date_formats"
ROLES = "column_roles"  # The training file's column for each of --target, --weight and --qid.
BATCH_CELLS = 2**23
_FOR_TABLES = (
    "target",
    "weight",
    "qid",
    "offset",
    "exposure",
    "drop",
    "categorical",
    "keep",
    "missing",
    "paged",
)


def file_options(args: Namespace, attributes: Mapping[str, str] | None) -> FileOptions:
    """The flags, with what a model's `attributes` remember of its training files."""
    names = [field.name for field in dataclasses.fields(FileOptions)]
    given: Any = {name: value for name in names if (value := getattr(args, name, None))}
    attributes = attributes or {}
    given["missing"] = sorted({*map(str, stored_list(attributes, MISSING_WORDS)), *args.missing})
    return FileOptions(
        **given,
        note=note,
        decimal_marks=stored_dict(attributes, DECIMAL_MARKS),
        date_formats=stored_dict(attributes, DATE_FORMATS),
    )


def open_input(
    path: str,
    args: Namespace,
    options: FileOptions,
    schema: Schema | None,
    stack: contextlib.ExitStack,
    unused: Collection[int] = (),
    offset: Offset | None = None,
) -> TableInput | LibsvmInput:
    """The features are those of `schema`, or else every column with no other role.

    The `unused` ones are not read, and count as missing. `offset` is the one that the model names.
    """
    if file_format(path, options) == "libsvm":
        return LibsvmInput(path, args, options, schema, offset)
    names, wanted = (schema and schema.feature_names) or (), None
    if names:
        others = args.target, args.weight, args.qid, args.offset, args.exposure
        wanted = [*filter(None, others), *getattr(args, "keep", ())]
        is_needed = {offset.column} if offset else set()
        wanted += [name for f, name in enumerate(names) if f not in unused or f in is_needed]
    sheet = Sheet(path, options, [*filter(None, [args.target]), *names], stack, wanted)
    return TableInput(sheet, args, schema, unused, offset)


def offset_flag(args: Namespace) -> str | None:
    """Which of --offset and --exposure was given. The automatic fit reads its own."""
    if args.offset and args.exposure:
        raise ValueError(
            "--offset and --exposure exclude each other; add log(exposure) to the offset"
        )
    return None if args.auto else "offset" if args.offset else "exposure" if args.exposure else None


def batch_bounds(n_rows: int, cells_per_row: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([*range(0, n_rows, max(1, BATCH_CELLS // cells_per_row)), n_rows])


def _holds_text(schema: Schema, feature: int) -> bool:
    return feature in schema.categorical and schema.holds_text(feature) is not False


class TableInput:
    def __init__(
        self,
        sheet: Sheet,
        args: Namespace,
        schema: Schema | None,
        unused: Collection[int],
        offset: Offset | None = None,
    ) -> None:
        self._sheet, self._args = sheet, args
        self.path, self.n_rows = sheet.path, sheet.n_rows
        self._roles = {
            flag: self._sheet.find(name, f"--{flag}")
            for flag in ("target", "weight", "qid")
            if (name := getattr(args, flag))
        }
        self.has_queries = "qid" in self._roles
        self._resumes = bool(getattr(args, "resume", None))
        self._offset = self._find_offset(schema, offset)
        self.offset = offset  # Among the model's features, where it is kept as an empty one.
        self._is_new = schema is None
        if schema is None:
            self._columns = self._all_features()
            names = [sheet.names[column] for column in self._columns.values()]
            if self._offset is not None:
                kind, column = self._offset
                self.offset = Offset(kind, names.index(sheet.names[column]))
                del self._columns[self.offset.column]
            empty = frozenset([self.offset.column] if self.offset else ())
            self.schema = Schema(len(names), names, empty=empty, knows_columns=True)
        else:
            unread = {*unused, offset.column} if offset else unused
            self._columns, self.schema = self._find_features(schema, unread), schema
        numeric = [c for f, c in self._columns.items() if not (schema and _holds_text(schema, f))]
        others = [*self._roles.values(), *(self._offset or ())[1:]]
        self._cells = Cells(sheet, [*numeric, *others])
        self._readings = [self._read(feature) for feature in range(self.schema.n_columns)]
        self.cells_per_row = len(self._readings)
        if self._is_new:
            self._describe()

    def learned_schema(self) -> Schema:
        """The features once these rows are trained on, for reading a validation file."""
        schema = self.schema
        fresh = {f: self._readings[f] for f in self._columns if self._is_new or f in schema.empty}
        levels = {f: values for f, values in schema.categorical.items() if f not in fresh}
        levels |= {f: read.levels for f, read in fresh.items() if read.levels is not None}
        empty = {f for f in fresh if Survey(self._sheet, self._columns[f]).is_empty()}
        return dataclasses.replace(
            Schema.of(schema.n_columns, schema.feature_names, None, levels, schema.coding),
            rare=schema.rare,
            times={**schema.times, **{f: read.time for f, read in fresh.items() if read.time}},
            empty=schema.empty.difference(fresh) | empty,
            knows_columns=schema.knows_columns,
        )

    def remembered(self) -> dict[str, Any]:
        """What a model needs in order to read another file as this one was read."""
        options, readings = self._sheet.options, enumerate(self._readings)
        formats = {self.schema.name(f): r.date_format for f, r in readings if r.date_format}
        return {
            MISSING_WORDS: options.missing,
            ROLES: {flag: self._sheet.names[column] for flag, column in self._roles.items()},
            DECIMAL_MARKS: {**options.decimal_marks, **self._cells.marks_to_remember()},
            DATE_FORMATS: {**options.date_formats, **formats},
        }

    def feature_name(self, name: str, purpose: str) -> str:
        """The header of a column that has a second role, as it is among the features."""
        column = self._sheet.find(name, purpose)
        if column not in self._columns.values():
            raise ValueError(f"{name!r} ({purpose}) cannot also be dropped or have another role")
        return self._sheet.names[column]

    def _free_columns(self) -> list[int]:
        dropped = [self._sheet.find(name, "--drop") for name in self._args.drop]
        taken = {*self._roles.values(), *dropped}
        return [i for i, name in enumerate(self._sheet.names) if name and i not in taken]

    def _find_offset(self, schema: Schema | None, stored: Offset | None) -> tuple[str, int] | None:
        """The kind and the column of the offset: the flag's, or else the model's."""
        if kind := offset_flag(self._args):
            column = self._sheet.find(name := getattr(self._args, kind), f"--{kind}")
            if column not in self._free_columns() and (
                schema is None or column in self._roles.values()
            ):
                raise ValueError(f"{name!r} (--{kind}) cannot also be dropped or have another role")
            is_stored = schema and stored and fold(name) == fold(schema.name(stored.column))
            if stored and is_stored and kind != stored.kind:
                raise ValueError(f"{name!r} is the model's {stored.kind}; leave --{kind} out")
            return kind, column
        if schema is None or stored is None:
            return None
        if schema.feature_names is None:
            return stored.kind, self._by_position(schema)[stored.column]
        purpose = f"the model's {stored.kind}"
        return stored.kind, self._sheet.find(schema.name(stored.column), purpose)

    def _by_position(self, schema: Schema) -> list[int]:
        """The columns for a model whose features have no names."""
        free = self._free_columns()
        if len(free) > schema.n_columns and offset_flag(self._args):
            free = [column for column in free if column not in (self._offset or ())[1:]]
        if len(free) != schema.n_columns:
            raise ValueError(
                f"the model has {schema.n_columns} features with no names, but {self.path} "
                f"has {len(free)} columns; name those that are not features in --drop"
            )
        return free

    def _all_features(self) -> dict[int, int]:
        columns = self._free_columns()
        if len(columns) <= (self._offset is not None):
            raise ValueError(f"{self.path} has no column left to learn from")
        if unnamed := [index + 1 for index, name in enumerate(self._sheet.names) if not name]:
            note(f"Columns with no name are left out: number {listed(unnamed)}.")
        self._sheet.check_distinct(self._sheet.names[column] for column in columns)
        return dict(enumerate(columns))

    def _find_features(self, schema: Schema, unused: Collection[int]) -> dict[int, int]:
        """The column of each feature that is to be read."""
        sheet, free = self._sheet, self._free_columns()
        if schema.feature_names is None:
            columns = dict(enumerate(self._by_position(schema)))
            return {f: column for f, column in columns.items() if f not in unused}
        present = {fold(sheet.names[column]) for column in free}
        columns = {
            feature: sheet.find(name, "a feature of the model")
            for feature, name in enumerate(schema.feature_names)
            if feature not in schema.empty or (feature not in unused and fold(name) in present)
        }
        known = set(map(fold, schema.feature_names))
        if self._offset is not None:
            known.add(fold(sheet.names[self._offset[1]]))
        if self._resumes and (
            new := [sheet.names[c] for c in free if fold(sheet.names[c]) not in known]
        ):
            warn(f"--resume ignores columns that the model lacks: {listed(new)}.")
        return {f: column for f, column in columns.items() if f not in unused}

    @cached_property
    def _forced(self) -> set[int]:
        return {self._sheet.find(name, "--categorical") for name in self._args.categorical}

    def _read(self, feature: int) -> Reading:
        schema, cells, name = self.schema, self._cells, self.schema.name(feature)
        if (column := self._columns.get(feature)) is None:
            return NOTHING
        if self._is_new or (self._resumes and feature in schema.empty):
            if column in self._forced:
                return cells.categories(column)
            return cells.infer(column, f"; or pass --categorical={quoted(name)}, or --drop it")
        known: Any = schema.codes.get(feature, ())
        if _holds_text(schema, feature):
            reading = cells.categories(column, known)
            lists_all = not (self._resumes or schema.is_open(feature) or feature in schema.times)
            if lists_all and (unseen := sorted(set(reading.levels or ()).difference(known))):
                note(f"Categories of {name!r} that training lacked: {listed(unseen, 3)}.")
            return reading
        usual_format = self._sheet.options.date_formats.get(name)
        if schema.times.get(feature) == DATE or (usual_format and not schema.knows_columns):
            return cells.dates(column, usual_format)
        reading = cells.numbers(column)
        has_long_ids = any(type(id_) is int and abs(id_) > FLOAT64_INTEGERS for id_ in known)
        return cells.integers(column) if has_long_ids else reading

    def _describe(self) -> None:
        pairs = zip(self.schema.feature_names or (), self._readings, strict=True)
        levels = {name: read.levels for name, read in pairs if read.levels is not None}
        kinds = f" Categorical: {listed(list(levels))}." if levels else ""
        note(f"{self.path}: {self.n_rows:,} rows, {len(self._readings):,} features.{kinds}")
        for name, values in levels.items():
            warn_of_twins(name, values)

    def features(self, start: int, stop: int) -> Table:
        columns = self._cells.fetch(self._readings, start, stop)
        if self.schema.knows_columns:  # An older model gets the very seconds that it always got.
            columns = with_times(columns, self._readings)
        types = [CATEGORICAL if isinstance(column, Coded) else "float" for column in columns]
        return ColumnTable(columns, stop - start, self.schema.feature_names, types)

    def _whole(self, reading: Reading) -> Any:
        return self._cells.fetch([reading], 0, self.n_rows)[0]

    def target(self, task: str | None) -> Target:
        if "target" not in self._roles:
            names = listed(list(filter(None, self._sheet.names)))
            raise ValueError(f"name the column to learn with --target. {self.path} has {names}")
        column, cells = self._roles["target"], self._cells
        if task is None:
            reading = cells.infer(column, "; or pass --task classification")
        elif task == "classification":
            try:
                reading = cells.numbers(column)
            except ValueError:
                reading = cells.categories(column)
        else:
            reading = cells.numbers(column)
        name = self._sheet.names[column]
        return Target(name, self._whole(reading), lambda: cells.spellings_of(column, reading))

    def weights(self) -> NDArray[Any] | None:
        if "weight" not in self._roles:
            return None
        weights = self._whole(self._cells.numbers(self._roles["weight"]))
        if (bad := np.flatnonzero(~((weights >= 0) & (weights < math.inf)))).size:
            raise ValueError(
                f"{self.path} has the weight {weights[bad[0]]} in data row {bad[0] + 1}; "
                "weights must be present, finite and not negative"
            )
        return weights

    def base_margin(self, objective: Objective, rows: NDArray[np.int64]) -> NDArray[Any] | None:
        """What the offset or the exposure adds to the margins of these rows."""
        if self._offset is None:
            return None
        kind, column = self._offset
        check_objective(kind, objective)
        title = f"The {kind} {self._sheet.names[column]!r} of {self.path}"
        values = self._whole(self._cells.numbers(column))[rows]
        return margins(kind, values, title, name_row=lambda row: f"data row {rows[row] + 1}")

    def queries(self) -> NDArray[Any] | None:
        if not self.has_queries:
            return None
        codes = self._whole(self._cells.categories(self._roles["qid"])).codes
        if codes.min() < 0:
            raise ValueError(f"{self.path} has no query in data row {codes.argmin() + 1}")
        return codes

    def kept(self, names: Sequence[str], start: int, stop: int) -> list[list[Any]]:
        columns = [self._sheet.find(name, "--keep") for name in names]
        return [self._cells.fetch_as_written(column, start, stop) for column in columns]


class LibsvmInput:
    offset = None

    def __init__(
        self,
        path: str,
        args: Namespace,
        options: FileOptions,
        schema: Schema | None,
        offset: Offset | None = None,
    ) -> None:
        for flag in _FOR_TABLES:
            if getattr(args, flag, None):
                raise ValueError(f"--{flag} is for CSV, TSV and Parquet, but {path} is LibSVM")
        if offset is not None:
            raise ValueError(
                f"the model reads its {offset.kind} from a table, but {path} is LibSVM"
            )
        self._file = read_libsvm(path, options.encoding, schema.n_columns if schema else None)
        entries = self._file.entries
        self.path, self.n_rows = path, entries.n_rows
        self.schema = schema or Schema(entries.n_columns)
        self.has_queries = self._file.queries is not None
        self.cells_per_row = 1
        if schema is None:
            note(f"{path}: {self.n_rows:,} rows, {entries.n_columns:,} features.")

    def learned_schema(self) -> Schema:
        return self.schema

    def remembered(self) -> dict[str, Any]:
        return {}

    def feature_name(self, name: str, purpose: str) -> str:
        raise ValueError(f"{purpose} is for CSV, TSV and Parquet, but {self.path} is LibSVM")

    def features(self, start: int, stop: int) -> Table:
        entries = self._file.entries
        return entries if stop - start == self.n_rows else entries.take(np.arange(start, stop))

    def target(self, task: str | None) -> Target:
        return Target("label", self._file.labels)

    def weights(self) -> None:
        return None

    def base_margin(self, objective: Objective, rows: NDArray[np.int64]) -> None:
        return None

    def queries(self) -> NDArray[Any] | None:
        return self._file.queries

    def kept(self, names: Sequence[str], start: int, stop: int) -> list[list[Any]]:
        return []
