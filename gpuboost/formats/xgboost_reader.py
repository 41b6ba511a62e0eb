"""Reads the models that XGBoost 1.0 and later save as JSON or UBJSON."""

from __future__ import annotations

import dataclasses
import itertools
import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import CATEGORICAL, Category, Schema
from gpuboost.formats.fields import MAX_FEATURES, Fields, ModelFileError
from gpuboost.formats.node_table import NodeTable, attach_vectors, split_trees
from gpuboost.formats.xgboost_categories import CATEGORIES_ATTRIBUTE, OTHER_ATTRIBUTE
from gpuboost.formats.xgboost_objectives import read_base_margin, read_objective
from gpuboost.formats.xgboost_trees import read_trees, single
from gpuboost.layout import EVERY_OUTPUT
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model

NEWEST_MAJOR_VERSION = 3
# UBJSON has no wide unsigned arrays, so XGBoost writes these types of category as signed ones.
_UNSIGNED_BITS = {12: 16, 14: 32, 16: 64}


def read(document: Fields) -> Model:
    """The model in a parsed file, checked in full."""
    version = tuple(document.integers("version", 3).tolist())
    if version[0] > NEWEST_MAJOR_VERSION:
        raise ModelFileError(
            f"it comes from XGBoost {version[0]}, and this gpuboost knows the format up to "
            f"XGBoost {NEWEST_MAJOR_VERSION}. Upgrade gpuboost"
        )
    learner = document.object("learner")
    settings = learner.object("learner_model_param")
    n_features = settings.integer_in_text("num_feature", high=MAX_FEATURES)
    n_outputs = max(settings.integer_in_text("num_class"), 1)
    if settings.has("num_target"):
        n_outputs = max(n_outputs, settings.integer_in_text("num_target"))
    objective = read_objective(learner.object("objective"), n_outputs, version)
    base_margin = read_base_margin(settings, objective, version)

    booster = learner.object("gradient_booster")
    name = booster.choice("name", ("gbtree", "dart", "gblinear"))
    stored = (booster.object("gbtree") if name == "dart" else booster).object("model")
    learned: Forest | Linear
    if name == "gblinear":
        schema = _read_schema(learner, stored, n_features, {}, version)
        base_margin[:] = base_margin[0]  # XGBoost's linear models ignore the other base margins.
        learned = _read_linear(stored, n_features, n_outputs)
    else:
        table, is_vector, vectors = read_trees(stored.objects("trees"), n_outputs)
        schema = _read_schema(learner, stored, n_features, _codes_in_use(table), version)
        dropout = booster if booster.has("weight_drop") else stored  # It moved in XGBoost 3.4.
        outputs, weights, round_starts = _read_rounds(stored, dropout, is_vector, n_outputs)
        trees = attach_vectors(split_trees(table, schema.n_categories), outputs, vectors)
        learned = Forest(trees, outputs, weights, round_starts)
    model = Model(schema, objective, base_margin, name, learned, xgboost_rules=True)
    _read_attributes(learner, model)
    return model


def _read_linear(stored: Fields, n_features: int, n_outputs: int) -> Linear:
    weights = single(stored.numbers("weights", (n_features + 1) * n_outputs)).reshape(-1, n_outputs)
    n_rounds = stored.integer("boosted_rounds") if stored.has("boosted_rounds") else 0
    return Linear(weights[:-1], weights[-1], n_rounds)


def _read_rounds(
    stored: Fields, dropout: Fields, is_vector: NDArray[np.bool_], n_outputs: int
) -> tuple[list[int], list[float], list[int]]:
    """Each tree's output and weight, and where each round starts."""
    n_trees = len(is_vector)
    settings = stored.object("gbtree_model_param")
    if settings.integer_in_text("num_trees") != n_trees:
        raise settings.error("num_trees", f"disagrees with the {n_trees:,} trees in the file")
    outputs = stored.integers("tree_info", n_trees, high=n_outputs - 1)
    outputs[is_vector] = EVERY_OUTPUT
    weights = np.ones(n_trees)
    if dropout.has("weight_drop") and len(dropout.numbers("weight_drop")):
        weights = single(dropout.numbers("weight_drop", n_trees))
    if stored.has("iteration_indptr"):
        starts = stored.run_starts("iteration_indptr", n_trees).tolist()
    else:
        per_round = 1 if is_vector.all() else n_outputs
        if settings.has("num_parallel_tree"):
            per_round *= settings.integer_in_text("num_parallel_tree", low=1)
        starts = [*range(0, n_trees, per_round), n_trees]
    return outputs.tolist(), weights.tolist(), starts


def _codes_in_use(table: NodeTable) -> dict[int, int]:
    """For each feature that is split by category, one more than its highest code."""
    features = np.repeat(table.nodes["feature"], table.nodes["category_count"])
    distinct, inverse = np.unique(features, return_inverse=True)
    counts = np.zeros(len(distinct), np.int64)
    np.maximum.at(counts, inverse, table.categories + 1)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _read_schema(
    learner: Fields,
    stored: Fields,
    n_features: int,
    n_codes: dict[int, int],
    version: tuple[int, ...],
) -> Schema:
    names, types = (
        (learner.strings(key) or None) if learner.has(key) else None
        for key in ("feature_names", "feature_types")
    )
    features = n_codes if types is None else [f for f, t in enumerate(types) if t == CATEGORICAL]
    known = _read_categories(stored, list(features), n_features, version)
    known = known or _read_exported_categories(learner, list(features))
    if known:
        return Schema.of(n_features, names, types, known, "array_codes")
    codes = {feature: range(n_codes.get(feature, 0)) for feature in features}
    return Schema.of(n_features, names, types, codes, "codes" if codes else "values")


def _read_categories(
    stored: Fields, features: list[int], n_features: int, version: tuple[int, ...]
) -> dict[int, Sequence[Category]]:
    """The values behind the codes, which XGBoost stores since 3.1 if it trained on a frame."""
    columns = stored.object("cats").objects("enc") if stored.has("cats") else []
    if not columns:
        return {}
    if len(columns) != n_features or any(feature >= n_features for feature in features):
        raise stored.error("cats.enc", f"must have an entry for each of {n_features:,} features")
    categories: dict[int, Sequence[Category]] = {}
    for feature in features:
        column = columns[feature]
        if column.has("type"):
            values = column.integers("values", low=-(2**63), high=2**63 - 1).tolist()
            bits = _UNSIGNED_BITS.get(column.integer("type"))
            categories[feature] = [value % 2**bits for value in values] if bits else values
            continue
        text = column.integers("values", low=-128, high=255).astype(np.uint8)
        if version < (3, 4) and (text > 127).any():
            warnings.warn(
                f"XGBoost {version[0]}.{version[1]} cut short the non-ASCII category names of "
                f"feature {feature}, so categories are matched by code. Give each categorical "
                "column the categories it had in training, in the same order.",
                stacklevel=7,
            )
            return {}
        categories[feature] = _read_names(column, text)
    return categories if any(categories.values()) else {}


def _read_exported_categories(learner: Fields, features: list[int]) -> dict[int, Any]:
    attributes = learner.object("attributes") if learner.has("attributes") else Fields({})
    if not attributes.has(CATEGORIES_ATTRIBUTE):
        return {}
    text = attributes.typed(CATEGORIES_ATTRIBUTE, str)
    try:
        lists = Fields(json.loads(text), attributes.name(CATEGORIES_ATTRIBUTE))
    except (ValueError, RecursionError):
        raise attributes.mismatch(CATEGORIES_ATTRIBUTE, "a JSON object", text) from None
    return {feature: lists.typed(str(feature), list) for feature in features}


def _read_names(column: Fields, text: NDArray[np.uint8]) -> list[str]:
    if len(text) == 0 and len(column.integers("offsets")) == 0:
        return []
    offsets, encoded = column.run_starts("offsets", len(text)).tolist(), text.tobytes()
    try:
        return [encoded[start:stop].decode() for start, stop in itertools.pairwise(offsets)]
    except UnicodeDecodeError:
        raise column.error("values", "holds a name that is not UTF-8") from None


def _read_attributes(learner: Fields, model: Model) -> None:
    """XGBoost's estimators stop at the best round and its Booster does not. Each is followed."""
    model.attributes = learner.string_map("attributes") if learner.has("attributes") else {}
    model.attributes.pop(CATEGORIES_ATTRIBUTE, None)
    if model.attributes.pop(OTHER_ATTRIBUTE, None) and model.schema.categorical:
        model.schema = dataclasses.replace(model.schema, has_other=True)
    if "scikit_learn" not in model.attributes or "best_iteration" not in model.attributes:
        return
    attributes = learner.object("attributes")
    model.best_iteration = attributes.integer_in_text("best_iteration", high=model.n_rounds - 1)
    del model.attributes["best_iteration"]
