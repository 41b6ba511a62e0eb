"""The graph's inputs, and the features that trees see: float64, with NaN for a missing value."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.inputs.table import stored_missing
from gpuboost.data.offsets import Offset
from gpuboost.data.schema import DATE, DURATION
from gpuboost.formats.onnx import categories
from gpuboost.formats.onnx.calendar import Date
from gpuboost.formats.onnx.graph import Graph, cannot_hold, check_text
from gpuboost.model.model import Model

_TIME_MEANINGS = {DATE: "Seconds since 1970 began in UTC", DURATION: "Seconds"}


class Inputs:
    """Declares an input for each column, or one matrix if they are numbers with no names."""

    def __init__(self, graph: Graph, model: Model, unseen_categories: str) -> None:
        schema = model.schema
        self._graph, self._model, self._unseen_categories = graph, model, unseen_categories
        self._dates: dict[int, Date] = {}
        self._names = model.feature_names
        _check_names(self._names)
        is_by_value = schema.coding == "values" or (
            schema.coding == "array_codes" and schema.feature_names is not None
        )
        self._recoded = set(schema.categorical if is_by_value else ()) - schema.empty
        self._offset = Offset.stored(model.attributes, schema)
        types = {column: categories.input_type(schema, column) for column in self._recoded}
        self._matrix = None
        if schema.feature_names is None and set(types.values()) <= {np.float64}:
            name = graph.free_name("input")
            self._matrix = graph.input(name, np.float64, schema.n_columns, "The columns in order")
            return
        for column, name in enumerate(self._names):
            dtype = types.get(column, np.float64)
            if column in schema.empty and not (self._offset and self._offset.column == column):
                # Its type is unknown, as that of `groups` is, and anything can be passed as text.
                graph.input(name, np.object_, 1, "Not read")
            else:
                graph.input(
                    name, dtype, 1, "Text" if dtype is np.object_ else self._meaning(column)
                )

    def features(self, features: Sequence[int]) -> str:
        """These features as a matrix. A category is its code."""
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
        n_rows = apply("Shape", self._matrix or self._names[0], end=1)
        return apply("Expand", start, apply("Concat", n_rows, [model.n_outputs], axis=0))

    def _meaning(self, column: int) -> str:
        schema = self._model.schema
        if column in schema.times:
            return _TIME_MEANINGS[schema.times[column]]
        is_code = column in schema.categorical and column not in self._recoded
        return "A category's code" if is_code else "A number"

    def _is_plain(self, feature: int) -> bool:
        return feature < self._model.schema.n_columns and feature not in self._recoded

    def _columns(self, columns: list[int]) -> str:
        if self._matrix is None:
            return self._graph.side_by_side([self._names[column] for column in columns])
        if columns == list(range(len(self._names))):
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
        model = self._model
        is_float = categories.input_type(model.schema, column) == np.float64
        values = self._numbers([column]) if is_float else self._names[column]
        return categories.encode(self._graph, model, column, values, self._unseen_categories)

    def _part(self, feature: int) -> str:
        schema = self._model.schema
        column, part = schema.parts[feature - schema.n_columns]
        if column not in self._dates:
            zone = next(date.zone for date in schema.calendar if date.column == column)
            self._dates[column] = Date(self._graph, self._numbers([column]), zone)
        return self._dates[column].part(part)


def _check_names(names: Sequence[str]) -> None:
    if not names:
        raise cannot_hold("a model with no columns", "Train on at least one.")
    if "" in names:
        raise cannot_hold(
            f"the empty name of column {names.index('')}",
            "Give it a name, in the table or in booster.feature_names.",
        )
    check_text(names, "the name of a column")
