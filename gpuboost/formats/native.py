"""gpuboost's own model file. docs/model-format.md describes it."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuboost.data.offsets import Offset
from gpuboost.data.schema import Schema
from gpuboost.formats.fields import Fields, ModelFileError
from gpuboost.formats.node_table import (
    NodeCheck,
    NodeTable,
    attach_vectors,
    join_trees,
    join_vectors,
    split_trees,
    starts_of,
)
from gpuboost.formats.schema_fields import (
    read_calendar,
    read_schema,
    write_calendar,
    write_columns,
    write_schema,
)
from gpuboost.layout import EVERY_OUTPUT, LEAF, NODE
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model
from gpuboost.objectives import from_config
from gpuboost.params import BOOSTERS

FORMAT = "gpuboost"
# A model is written in the lowest version that can hold it.
OTHER_VERSION = 2  # It added the "other" category.
VECTOR_VERSION = 3  # It added vector trees.
COLUMN_RULES_VERSION = 4  # It added the calendar parts of dates, and offsets from a column.
VERSION = COLUMN_RULES_VERSION

_FLOAT_COLUMNS = ("threshold", "value", "gain", "cover")


def dumps(model: Model) -> bytes:
    """The model as JSON. Equal models give equal bytes."""
    learner = model.learner
    version = OTHER_VERSION if model.schema.has_other else 1
    if isinstance(learner, Forest) and learner.n_vector_trees:
        version = VECTOR_VERSION
    if model.schema.calendar or Offset.stored(model.attributes, model.schema):
        version = COLUMN_RULES_VERSION
    document = {
        "format": FORMAT,
        "version": version,
        "booster": model.booster,
        "objective": model.objective.config,
        "schema": write_schema(model.schema),
        "base_margin": _numbers(model.base_margin),
        "missing": _number(model.missing),
        "xgboost_rules": model.xgboost_rules,
        "best_iteration": None if model.best_iteration is None else int(model.best_iteration),
        "best_score": None if model.best_score is None else _number(model.best_score),
        "attributes": dict(sorted(model.attributes.items())),
        "history": {name: _numbers(values) for name, values in sorted(model.history.items())},
    }
    if version >= VECTOR_VERSION:
        document["has_other"] = model.schema.has_other
    if model.schema.knows_columns:
        document["columns"] = write_columns(model.schema)
    if version >= COLUMN_RULES_VERSION:
        document["calendar"] = write_calendar(model.schema)
    if model.has_offset:
        document["has_offset"] = True
    if isinstance(learner, Linear):
        document["linear"] = {
            "n_rounds": learner.n_rounds,
            "bias": _numbers(learner.bias),
            "weights": _numbers(learner.weights),
        }
    else:
        document["forest"] = _write_forest(learner, version)
    return json.dumps(document, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _number(value: float) -> float | str:
    return float(value) if math.isfinite(value) else str(float(value))


def _numbers(values: ArrayLike) -> list[Any]:
    array = np.asarray(values, np.float64).ravel()
    items: list[Any] = array.tolist()
    for index in np.flatnonzero(~np.isfinite(array)).tolist():
        items[index] = _number(items[index])
    return items


def _write_forest(forest: Forest, version: int) -> dict[str, Any]:
    nodes, sizes, categories = join_trees(forest.trees)
    nodes["value"][np.repeat(np.equal(forest.outputs, EVERY_OUTPUT), sizes)] = 0.0
    section = {
        "round_starts": forest.round_starts,
        "outputs": forest.outputs,
        "weights": _numbers(forest.weights),
        "tree_sizes": sizes.tolist(),
        "feature": nodes["feature"].tolist(),
        "left": nodes["left"].tolist(),
        "default_left": nodes["default_left"].tolist(),
        **{name: _numbers(nodes[name]) for name in _FLOAT_COLUMNS},
        "category_count": nodes["category_count"].tolist(),
        "categories": categories.tolist(),
    }
    if version >= VECTOR_VERSION:
        section["vectors"] = _numbers(join_vectors(forest.trees))
    return section


def read(document: Fields) -> Model:
    """The model in a parsed file, checked in full."""
    document.choice("format", [FORMAT])
    version = document.integer("version", low=1)
    if version > VERSION:
        raise ModelFileError(
            f"it has format version {version}, from a newer gpuboost, and this one reads up to "
            f"version {VERSION}. Upgrade gpuboost"
        )
    booster = document.choice("booster", BOOSTERS)
    has_other = version >= OTHER_VERSION
    if version >= VECTOR_VERSION:
        has_other = document.typed("has_other", bool)
    schema = read_schema(document, has_other)
    if version >= COLUMN_RULES_VERSION:
        schema = schema.with_calendar(read_calendar(document, schema))
        if booster == "gblinear" and schema.calendar:
            raise document.error("calendar", "must be empty in a linear model")
    objective = from_config(document.typed("objective", dict))
    n_outputs = objective.n_outputs
    history = document.object("history")
    model = Model(
        schema,
        objective,
        document.numbers("base_margin", n_outputs),
        booster,
        _read_linear(document.object("linear"), schema, n_outputs)
        if booster == "gblinear"
        else _read_forest(document.object("forest"), schema, n_outputs, version),
        missing=document.number("missing"),
        xgboost_rules=document.typed("xgboost_rules", bool),
        has_offset=document.has("has_offset") and document.typed("has_offset", bool),
        attributes=document.string_map("attributes"),
        history={name: history.numbers(name).tolist() for name in history.members},
    )
    if document.get("best_iteration") is not None:
        model.best_iteration = document.integer("best_iteration", high=model.n_rounds - 1)
    if document.get("best_score") is not None:
        model.best_score = document.number("best_score")
    return model


def _read_linear(linear: Fields, schema: Schema, n_outputs: int) -> Linear:
    weights = linear.numbers("weights", schema.n_features * n_outputs)
    bias = linear.numbers("bias", n_outputs)
    return Linear(weights.reshape(schema.n_features, n_outputs), bias, linear.integer("n_rounds"))


def _read_forest(forest: Fields, schema: Schema, n_outputs: int, version: int) -> Forest:
    sizes = forest.integers("tree_sizes", low=1)
    n_trees, n_nodes = len(sizes), int(sizes.sum())
    features = forest.integers("feature", n_nodes, low=LEAF)  # The file does hold that many.
    nodes = np.zeros(n_nodes, NODE)
    nodes["feature"] = features
    nodes["left"] = forest.integers("left", n_nodes)
    nodes["default_left"] = forest.integers("default_left", n_nodes, high=1)
    nodes["category_count"] = forest.integers("category_count", n_nodes)
    for name in _FLOAT_COLUMNS:
        nodes[name] = forest.numbers(name, n_nodes)
    categories = forest.integers("categories", int(nodes["category_count"].sum(dtype=np.int64)))
    trees = split_trees(NodeTable(nodes, sizes, categories), schema.n_categories)
    lowest = EVERY_OUTPUT if version >= VECTOR_VERSION else 0
    outputs = forest.integers("outputs", n_trees, low=lowest, high=n_outputs - 1)
    vectors = np.empty(0)
    if version >= VECTOR_VERSION:
        in_vector_tree = np.repeat(outputs == EVERY_OUTPUT, sizes)
        has_value = in_vector_tree & (nodes["value"] != 0)
        NodeCheck(starts_of(sizes)).refuse(has_value, "is in a vector tree, but its value is not 0")
        n_leaves = int(np.count_nonzero(in_vector_tree & (features == LEAF)))
        vectors = forest.numbers("vectors", n_leaves * n_outputs)
    return Forest(
        attach_vectors(trees, outputs.tolist(), vectors.reshape(-1, n_outputs)),
        outputs.tolist(),
        forest.numbers("weights", n_trees).tolist(),
        forest.run_starts("round_starts", n_trees).tolist(),
    )
