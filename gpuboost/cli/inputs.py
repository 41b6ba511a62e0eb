"""A file's columns in their roles: features, target, weights and queries."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.cli.cells import Cells, Reading
from gpuboost.cli.header import warn_of_twins
from gpuboost.cli.libsvm import read_libsvm
from gpuboost.cli.output import listed, note, quoted
from gpuboost.cli.sheet import FileOptions, Sheet, file_format
from gpuboost.cli.task import Target, stored_dict, stored_list
from gpuboost.data.columns import Coded, ColumnTable
from gpuboost.data.schema import CATEGORICAL, Schema
from gpuboost.data.table import Table

# The model's attributes that say how its training files were read, as JSON.
MISSING_WORDS = "missing_words"
DECIMAL_MARKS = "decimal_marks"
BATCH_CELLS = 2**23


def file_options(args: Namespace, attributes: Mapping[str, str] | None) -> FileOptions:
    """The flags, with what a model's `attributes` remember of its training files."""
    names = [field.name for field in dataclasses.fields(FileOptions)]
    given: Any = {name: value for name in names if (value := getattr(args, name, None))}
    attributes = attributes or {}
    given["missing"] = sorted({*map(str, stored_list(attributes, MISSING_WORDS)), *args.missing})
    return FileOptions(**given, decimal_marks=stored_dict(attributes, DECIMAL_MARKS))


def open_input(
    path: str,
    args: Namespace,
    options: FileOptions,
    schema: Schema | None,
    stack: contextlib.ExitStack,
) -> TableInput | LibsvmInput:
    """The features are those of `schema`, or else every column with no other role."""
    if file_format(path, options) == "libsvm":
        return LibsvmInput(path, args, options, schema)
    expected = [*filter(None, [args.target]), *((schema and schema.feature_names) or ())]
    wanted = None
    if schema and schema.feature_names:
        wanted = [*expected, *filter(None, [args.weight, args.qid]), *getattr(args, "keep", ())]
    return TableInput(Sheet(path, options, expected, stack, wanted), args, schema)


def batch_bounds(n_rows: int, cells_per_row: int) -> Iterator[tuple[int, int]]:
    return itertools.pairwise([*range(0, n_rows, max(1, BATCH_CELLS // cells_per_row)), n_rows])


def _holds_text(schema: Schema, feature: int) -> bool:
    known = schema.categories[feature]
    return known is not None and (not known or isinstance(known[0], str))


class TableInput:
    def __init__(self, sheet: Sheet, args: Namespace, schema: Schema | None) -> None:
        self._sheet, self._args = sheet, args
        self.path, self.n_rows = sheet.path, sheet.n_rows
        self._roles = {
            flag: self._sheet.find(name, f"--{flag}")
            for flag in ("target", "weight", "qid")
            if (name := getattr(args, flag))
        }
        self.has_queries = "qid" in self._roles
        columns = self._find_features(schema) if schema else self._free_columns()
        numeric = [c for f, c in enumerate(columns) if not (schema and _holds_text(schema, f))]
        self._cells = Cells(sheet, [*numeric, *self._roles.values()])
        self._readings, self.schema = (
            self._match(columns, schema) if schema else self._infer(columns)
        )
        self.cells_per_row = len(self._readings)

    def remembered(self) -> dict[str, Any]:
        """What a model needs in order to read another file as this one was read."""
        options = self._sheet.options
        return {
            MISSING_WORDS: options.missing,
            DECIMAL_MARKS: {**options.decimal_marks, **self._cells.marks_to_remember()},
        }

    def _free_columns(self) -> list[int]:
        dropped = [self._sheet.find(name, "--drop") for name in self._args.drop]
        taken = {*self._roles.values(), *dropped}
        return [i for i, name in enumerate(self._sheet.names) if name and i not in taken]

    def _infer(self, columns: list[int]) -> tuple[list[Reading], Schema]:
        sheet, cells = self._sheet, self._cells
        if not columns:
            raise ValueError(f"{self.path} has no column left to learn from")
        if unnamed := [index + 1 for index, name in enumerate(sheet.names) if not name]:
            note(f"Columns with no name are left out: number {listed(unnamed)}.")
        forced = {sheet.find(name, "--categorical") for name in self._args.categorical}
        names = [sheet.names[column] for column in columns]
        sheet.check_distinct(names)
        readings = [
            cells.categories(column)
            if column in forced
            else cells.infer(column, f"; or pass --categorical={quoted(name)}, or --drop it")
            for column, name in zip(columns, names, strict=True)
        ]
        levels = {f: read.levels for f, read in enumerate(readings) if read.levels is not None}
        kinds = f" Categorical: {listed([names[f] for f in levels])}." if levels else ""
        note(f"{self.path}: {self.n_rows:,} rows, {len(names):,} features.{kinds}")
        for feature, values in levels.items():
            warn_of_twins(names[feature], values)
        return readings, Schema.of(len(names), names, None, levels)

    def _find_features(self, schema: Schema) -> list[int]:
        if schema.feature_names is not None:
            return [self._sheet.find(n, "a feature of the model") for n in schema.feature_names]
        if len(columns := self._free_columns()) != schema.n_features:
            raise ValueError(
                f"the model has {schema.n_features} features with no names, but {self.path} has "
                f"{len(columns)} columns; name those that are not features in --drop"
            )
        return columns

    def _match(self, columns: list[int], schema: Schema) -> tuple[list[Reading], Schema]:
        readings = []
        for feature, column in enumerate(columns):
            known: Any = schema.categories[feature]
            if not _holds_text(schema, feature):
                readings.append(self._cells.numbers(column))
                continue
            readings.append(self._cells.categories(column, known))
            if unseen := sorted(set(readings[-1].levels or ()) - set(known)):
                name, shown = schema.name(feature), listed(unseen, 3)
                note(f"Categories of {name!r} that training lacked count as missing: {shown}.")
        return readings, schema

    def features(self, start: int, stop: int) -> Table:
        columns = self._cells.fetch(self._readings, start, stop)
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
    def __init__(
        self, path: str, args: Namespace, options: FileOptions, schema: Schema | None
    ) -> None:
        for flag in ("target", "weight", "qid", "drop", "categorical", "keep", "missing", "paged"):
            if getattr(args, flag, None):
                raise ValueError(f"--{flag} is for CSV, TSV and Parquet, but {path} is LibSVM")
        self._file = read_libsvm(path, options.encoding, schema.n_features if schema else None)
        entries = self._file.entries
        self.path, self.n_rows = path, entries.n_rows
        self.schema = schema or Schema(entries.n_columns)
        self.has_queries = self._file.queries is not None
        self.cells_per_row = 1
        if schema is None:
            note(f"{path}: {self.n_rows:,} rows, {entries.n_columns:,} features.")

    def remembered(self) -> dict[str, Any]:
        return {}

    def features(self, start: int, stop: int) -> Table:
        entries = self._file.entries
        return entries if stop - start == self.n_rows else entries.take(np.arange(start, stop))

    def target(self, task: str | None) -> Target:
        return Target("label", self._file.labels)

    def weights(self) -> None:
        return None

    def queries(self) -> NDArray[Any] | None:
        return self._file.queries

    def kept(self, names: Sequence[str], start: int, stop: int) -> list[list[Any]]:
        return []
