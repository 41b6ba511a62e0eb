"""The graph's inputs, and the features that trees see: float64, with NaN for a missing value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.inputs.table import stored_missing
from gpuboost.data.offsets import Offset
from gpuboost.data.schema import DATE, Schema
from gpuboost.formats.onnx import categories, dates
from gpuboost.formats.onnx.calendar import Date
from gpuboost.formats.onnx.graph import Graph, cannot_hold, check_text
from gpuboost.model.model import Model

_DATE, _DURATION = (np.object_, "A date in ISO 8601"), (np.float64, "A duration in seconds")


class Inputs:
    """Declares an input for each column, or one matrix if they are numbers with no names."""

    def __init__(self, graph: Graph, model: Model, unseen_categories: str) -> None:
        schema = model.schema
        _check_names(schema)
        self._graph, self._model, self._unseen_categories = graph, model, unseen_categories
        self._offset = Offset.stored(model.attributes, schema)
        self._dates: dict[int, Date] = {}
        self._seconds: dict[int, str] = {}
        self._category_types = categories.input_types(schema)
        self._matrix = None
        are_numbers = set(self._category_types.values()) <= {np.float64}
        if schema.feature_names is None and are_numbers and DATE not in schema.times.values():
            self._matrix = graph.input("input", np.float64, schema.n_columns, "All the columns")
        else:
            for column in range(schema.n_columns):
                dtype, meaning = self._form(column)
                graph.input(schema.name(column), dtype, 1, meaning)
        durations = [column for column in sorted(schema.times) if self._form(column) == _DURATION]
        graph.note("durations", [schema.name(column) for column in durations])

    def features(self, features: Sequence[int]) -> str:
        """These features, in rising order, as a matrix. A category is its code."""
        schema, blocks = self._model.schema, []
        for is_plain, run in itertools.groupby(features, self._is_plain):
            if is_plain:
                blocks.append(self._numbers(list(run)))
            else:
                blocks += [self._codes(f) if f < schema.n_columns else self._part(f) for f in run]
        return self._graph.side_by_side(blocks)

    def start(self) -> str:
        """(rows, outputs): the margins before any tree. A bad offset or exposure gives NaN."""
        graph, model = self._graph, self._model
        apply = graph.apply
        start: str | NDArray[np.float64] = model.base_margin
        if offset := self._offset:
            start = self._numbers([offset.column])
            start = apply("Log", start) if offset.kind == "exposure" else start
            start = apply("Where", apply("IsInf", start), math.nan, start)
        elif model.has_offset:
            name = graph.free_name("base_margin")
            return graph.input(name, np.float64, model.n_outputs, "Each row's starting margins")
        n_rows = apply("Shape", self._matrix or model.schema.name(0), end=1)
        return apply("Expand", start, apply("Concat", n_rows, [model.n_outputs], axis=0))

    def _form(self, column: int) -> tuple[type[np.generic], str]:
        """The type of a column's input, and what it holds."""
        schema, dtype = self._model.schema, self._category_types.get(column, np.float64)
        if column in schema.empty and not (self._offset and self._offset.column == column):
            return np.object_, "Not read"  # Its type is unknown, and anything can pass as text.
        if column in schema.times and dtype is np.float64:
            return _DATE if schema.times[column] == DATE else _DURATION
        if column in schema.categorical:
            return dtype, "A category" if column in self._category_types else "A category's code"
        return dtype, "A number"

    def _is_plain(self, feature: int) -> bool:
        return feature < self._model.schema.n_columns and feature not in self._category_types

    def _column(self, column: int) -> str:
        """A column's own input, or the seconds of its dates."""
        name = self._model.schema.name(column)
        if column not in self._seconds and self._form(column) == _DATE:
            self._seconds[column] = dates.seconds_of(self._graph, name)
        return self._seconds.get(column, name)

    def _columns(self, columns: list[int]) -> str:
        """Some of the columns, in rising order."""
        schema = self._model.schema
        if self._matrix is None:
            return self._graph.side_by_side([self._column(column) for column in columns])
        if len(columns) == schema.n_columns:
            return self._matrix
        return self._graph.apply("Gather", self._matrix, columns, axis=1)

    def _numbers(self, columns: list[int]) -> str:
        """Nothing tells whether they were once float32, so `missing` counts in both precisions."""
        values, missing, apply = self._columns(columns), self._model.missing, self._graph.apply
        for number in dict.fromkeys([missing, stored_missing(missing, np.dtype(np.float32))]):
            if not math.isnan(number):
                values = apply("Where", apply("Equal", values, float(number)), math.nan, values)
        return values

    def _codes(self, column: int) -> str:
        model, is_float = self._model, self._category_types[column] is np.float64
        values = self._numbers([column]) if is_float else model.schema.name(column)
        return categories.encode(self._graph, model, column, values, self._unseen_categories)

    def _part(self, feature: int) -> str:
        schema = self._model.schema
        column, part = schema.parts[feature - schema.n_columns]
        if column not in self._dates:
            zone = next(date.zone for date in schema.calendar if date.column == column)
            self._dates[column] = Date(self._graph, self._numbers([column]), zone)
        return self._dates[column].part(part)


def _check_names(schema: Schema) -> None:
    if not schema.n_columns:
        raise cannot_hold("a model with no columns", "Train on at least one.")
    names = schema.feature_names or ()
    if "" in names:
        raise cannot_hold(
            f"the empty name of column {names.index('')}",
            "Give it a name, in the table or in booster.feature_names.",
        )
    check_text(names, "the name of a column")
