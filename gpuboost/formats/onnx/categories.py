"""From a column's categories to their codes, by the rules of `data.inputs.recoding`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.cells import FLOAT64_INTEGERS
from gpuboost.data.inputs.table import Request, listed
from gpuboost.data.schema import DATE, Schema
from gpuboost.formats.onnx.graph import Graph, cannot_hold, check_text
from gpuboost.model.model import Model
from gpuboost.notices import warn

# A string tensor has no null. ONNX Runtime's Python API makes the last three of NaN, None and NA.
MISSING_TEXTS = ("", "nan", "None", "<NA>")
MISSING_INTEGER = -(2**63)


def input_types(schema: Schema) -> dict[int, type[np.generic]]:
    """The input's type for each column that is matched by value. Any other holds codes already."""
    columns = [column for column in schema.categorical if column not in schema.empty]
    has_names = schema.feature_names is not None
    if schema.coding == "values" or (schema.coding == "array_codes" and has_names):
        return {column: _input_type(schema, column) for column in columns}
    if columns and has_names:
        warn(
            f"The model knows the categories of {listed([schema.name(c) for c in columns])} by "
            "their codes alone, so the graph takes those: positions in the categories of training."
        )
    return {}


def _input_type(schema: Schema, column: int) -> type[np.generic]:
    """Numbers come as float64, which can be NaN, unless that would merge some of them."""
    if _codes_by_seconds(schema, column) is not None:
        return np.float64
    if schema.holds_text(column) is not False:
        return np.object_
    levels: Any = schema.codes[column]
    are_large = any(type(level) is int and abs(level) > FLOAT64_INTEGERS for level in levels)
    return np.int64 if are_large else np.float64


def encode(graph: Graph, model: Model, column: int, values: str, unseen_categories: str) -> str:
    """Each value's code as a float64, or NaN if it is missing."""
    schema, apply = model.schema, graph.apply
    request = Request(schema, range(schema.n_columns), model.missing, unseen_categories)
    unseen, dtype = recoding.unseen_code(request, column), _input_type(schema, column)
    if dtype == np.object_:
        return _look_up(graph, values, dtype, _codes_of_text(schema, column), unseen)
    if dtype == np.int64:
        return _look_up(graph, values, dtype, _codes_of_integers(model, column), unseen)
    by_seconds = _codes_by_seconds(schema, column)
    known: Mapping[Any, float] = by_seconds or schema.codes[column]
    codes = {math.nan: math.nan, **known}
    if by_seconds or not (by_float32 := recoding.codes_by_float32(schema, column)):
        return _look_up(graph, values, dtype, codes, unseen)
    # A fraction such as 0.1 also matches its copy in the other precision.
    by_float32 = {k: unseen if code == recoding.UNSEEN else code for k, code in by_float32.items()}
    rounded = graph.cast(graph.cast(values, np.float32), np.float64)
    near = _look_up(graph, rounded, dtype, by_float32, unseen)
    exact = _look_up(graph, values, dtype, codes, recoding.UNSEEN)
    return apply("Where", apply("Equal", exact, recoding.UNSEEN), near, exact)


def _look_up(
    graph: Graph, values: str, dtype: type[np.generic], codes: Mapping[Any, float], unseen: float
) -> str:
    return graph.apply(
        "LabelEncoder",
        values,
        keys_tensor=np.array(list(codes), dtype),
        values_tensor=np.array(list(codes.values()), np.float64),
        default_tensor=np.array([unseen], np.float64),
    )


def _codes_by_seconds(schema: Schema, column: int) -> dict[float, int] | None:
    """None unless the categories are dates."""
    return recoding.codes_by_date(schema, column) if schema.times.get(column) == DATE else None


def _codes_of_text(schema: Schema, column: int) -> dict[Any, float]:
    codes: dict[Any, Any] = schema.codes[column]
    name = schema.name(column)
    check_text(codes, f"a category of {name!r}")
    free = [text for text in MISSING_TEXTS if text not in codes]
    if not free:
        raise cannot_hold(
            f"the missing values of {name!r}, whose categories include every spelling of one: "
            f"{listed(MISSING_TEXTS)}",
            "Make those missing values in the table, and train again.",
        )
    if taken := [text for text in MISSING_TEXTS if text in codes]:
        warn(
            f"ONNX has no missing string, and the categories of {name!r} include {listed(taken)}, "
            f"which would otherwise stand for one. Pass its missing values as {free[0]!r}."
        )
    if recoding.takes_numbers(schema, column):  # Python's API spells the float 7.0 as "7.0".
        wholes = [text for text in codes if text.removeprefix("-").isdecimal()]
        codes = {f"{text}.0": codes[text] for text in wholes} | codes
    return dict.fromkeys(free, math.nan) | codes


def _codes_of_integers(model: Model, column: int) -> dict[Any, float]:
    codes: dict[Any, Any] = model.schema.codes[column]
    for level in codes:
        if level % 1 or not MISSING_INTEGER < level < 2**63:
            raise cannot_hold(
                f"the categories of {model.schema.name(column)!r}, which fit neither float64 nor, "
                f"with {level!r} among them, int64",
                "Convert the column to text and train again.",
            )
    missing = [int(model.missing)] if abs(model.missing) < 2**63 and model.missing % 1 == 0 else []
    return codes | dict.fromkeys([MISSING_INTEGER, *missing], math.nan)
