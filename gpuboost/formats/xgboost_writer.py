"""Writes a model in XGBoost's format, which holds every number in float32."""

from __future__ import annotations

import itertools
import json
import math
import re
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.inputs.table import listed
from gpuboost.data.offsets import Offset
from gpuboost.data.schema import CATEGORICAL, Schema
from gpuboost.formats import ubjson
from gpuboost.formats import xgboost_categories as categories
from gpuboost.formats.node_table import join_trees, join_vectors, starts_of
from gpuboost.formats.xgboost_objectives import write_objective
from gpuboost.layout import LEAF, NODE, Tree
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model
from gpuboost.notices import warn

VERSION = [3, 4, 0]  # Earlier versions read the file too.
_NO_PARENT = 2**31 - 1
_LARGEST = np.finfo(np.float32).max
_FAR_BIAS = 2**14  # Float32 then keeps three digits of a margin.
_UNREAD_ESCAPES = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")  # By XGBoost's JSON parser.
_NOT_IN_NAMES = re.compile(rf"[][<\ud800-\udfff]|{_UNREAD_ESCAPES.pattern}")


def dumps(model: Model, binary: bool, category_names: bool) -> bytes:
    """The rounds that prediction uses, as UBJSON or as JSON.

    Treelite refuses a file in which XGBoost can find `category_names`, so by default they go into
    an attribute.
    """
    objective = write_objective(model)
    _refuse_calendar_parts(model)
    schema = model.schema.with_calendar(())
    names = categories.exported_names(schema)
    attributes = dict(model.attributes)
    if schema.has_other:
        attributes[categories.OTHER_ATTRIBUTE] = "left"
    if category_names:
        categories.warn_about_unlisted(schema)
    elif names:
        attributes[categories.CATEGORIES_ATTRIBUTE] = json.dumps(names)
        categories.warn_about_codes(names, schema)
    if isinstance(model.learner, Linear):
        booster = _linear(model.learner, objective.scale, objective.remainder)
        if (np.abs(model.learner.bias) > _FAR_BIAS * np.maximum(abs(model.base_margin), 1)).any():
            warn(
                "The bias is so large that it may be cancelling a feature far from 0. XGBoost adds "
                "in float32, and would lose the difference. Centre such features and train again."
            )
    else:
        forest = model.learner[slice(*model.resolve_rounds(None))]
        if schema.categorical:
            codes = categories.exported_codes(schema, names)
            forest.trees = [categories.recode_tree(tree, schema, codes) for tree in forest.trees]
        if forest.n_vector_trees and not _keeps_vectors(forest, model.n_outputs):
            forest = forest.as_scalar_trees()
        booster = _forest(forest, schema, objective.scale, objective.remainder)
        booster["model"]["cats"] = categories.names_section(names if category_names else {}, schema)
    if offset := Offset.stored(attributes, schema):
        attributes = {k: text for k, text in attributes.items() if k not in offset.attributes}
        warn(
            f"XGBoost's format has no place for the {offset.kind} {schema.name(offset.column)!r}. "
            f"Pass {'it' if offset.kind == 'offset' else 'its logarithm'} as base_margin to "
            "whatever reads this file."
        )
    elif model.has_offset:
        warn("This model was trained with a base_margin. Pass the rows' offsets to XGBoost too.")
    if not math.isnan(model.missing):
        warn(f"XGBoost's format has no place for missing={model.missing:g}. Pass it to XGBoost.")

    types = schema.feature_types
    if types is None and schema.categorical:
        types = ["float" if values is None else CATEGORICAL for values in schema.categories]
    is_multiclass = objective.section["name"].startswith("multi:")
    learner = {
        "attributes": dict(sorted(attributes.items())),
        "feature_names": _feature_names(schema),
        "feature_types": list(types or ()),
        "gradient_booster": booster,
        "learner_model_param": {
            "base_score": objective.base_score,
            "boost_from_average": "0",
            "num_class": str(model.n_outputs if is_multiclass else 0),
            "num_feature": str(schema.n_features),
            "num_target": str(1 if is_multiclass else model.n_outputs),
        },
        "objective": objective.section,
    }
    document = {"learner": learner, "version": VERSION}
    if binary:
        return ubjson.dumps(document)
    for key, value in attributes.items():
        if _UNREAD_ESCAPES.search(key + value):
            raise _cannot_hold(
                f"the control characters of attribute {key!r} as JSON", "Save it as .ubj."
            )
    # XGBoost's parser does not expand \u escapes.
    return json.dumps(document, separators=(",", ":"), ensure_ascii=False, default=_listed).encode()


def _refuse_calendar_parts(model: Model) -> None:
    schema = model.schema
    if not schema.calendar:
        return
    forest = model.forest("Calendar parts")[slice(*model.resolve_rounds(None))]
    features = np.unique(join_trees(forest.trees).nodes["feature"])
    if (parts := features[features >= schema.n_columns]).size:
        columns = [schema.name(column) for column in np.unique(schema.columns_of(parts))]
        raise _cannot_hold(
            f"the calendar parts of {listed(columns)}: trees split on {schema.name(parts[0])}, "
            "which XGBoost cannot work out from a date",
            "Keep gpuboost's format, or add such parts as columns of your own and train again "
            "with calendar_parts=False.",
        )


def _feature_names(schema: Schema) -> list[str]:
    """None, if XGBoost would refuse data with these names: it could then score nothing."""
    names = list(schema.feature_names or ())
    if refused := [name for name in names if _NOT_IN_NAMES.search(name)]:
        warn(
            f"XGBoost takes no feature name with [, ], < or a control character, as in "
            f"{reprlib.repr(refused)}, so the file has no names. Give XGBoost the columns in the "
            "order of training, or rename them and train again."
        )
    return [] if refused else names


def _listed(array: NDArray[Any]) -> list[Any]:
    """Float32 numbers get the fewest digits that identify them."""
    return (array.astype(str).astype(np.float64) if array.dtype.kind == "f" else array).tolist()


def _cannot_hold(what: str, advice: str) -> ValueError:
    return ValueError(f"XGBoost's format cannot hold {what}. {advice}")


def _single(values: NDArray[np.float64], what: str) -> NDArray[np.float32]:
    if not (np.abs(values) <= _LARGEST).all():
        raise _cannot_hold(f"this model's {what}, which overflow float32", "Rescale the labels.")
    return values.astype(np.float32)


def _linear(linear: Linear, scale: float, remainder: NDArray[np.float64]) -> dict[str, Any]:
    weights = np.append(scale * linear.weights, scale * linear.bias + remainder)
    stored = {"boosted_rounds": linear.n_rounds, "weights": _single(weights, "coefficients")}
    return {"model": stored, "name": "gblinear"}


def _keeps_vectors(forest: Forest, n_outputs: int) -> bool:
    """Whether every reader takes the vector trees as they are.

    XGBoost 3.2 reads their sets of categories, but drops them when it saves or pickles the model.
    """
    has_sets = any(tree.nodes["category_count"].any() for tree in forest.trees)
    return n_outputs > 1 and forest.n_vector_trees == len(forest.trees) and not has_sets


def _forest(
    forest: Forest,
    schema: Schema,
    scale: float,
    remainder: NDArray[np.float64],
) -> dict[str, Any]:
    """`remainder`, the part of the base margin that base_score cannot hold, goes into leaves.

    The trees are all scalar trees, or all vector trees.
    """
    n_outputs, has_vectors = len(remainder), forest.n_vector_trees > 0
    if not has_vectors and not set(np.flatnonzero(remainder).tolist()) <= set(forest.outputs):
        leaf = np.zeros(1, NODE)
        leaf["feature"], leaf["parent"], leaf["cover"] = LEAF, -1, 1.0
        forest.add_round([Tree(leaf, np.empty(0, np.int32))] * n_outputs, range(n_outputs))
    nodes, sizes, codes = join_trees(forest.trees)
    is_leaf = nodes["feature"] == LEAF
    node_values = _vector_values if has_vectors else _scalar_values
    weights = _single(node_values(forest, nodes, sizes, scale, remainder), "leaf values")
    leaf_conditions = np.float32(0) if has_vectors else weights
    columns = {
        "base_weights": weights,
        "default_left": nodes["default_left"].astype(np.uint8),
        "left_children": np.where(is_leaf, -1, nodes["left"]).astype(np.int32),
        "loss_changes": np.clip(np.nan_to_num(nodes["gain"]), -_LARGEST, _LARGEST).astype("f4"),
        "parents": np.where(nodes["parent"] < 0, _NO_PARENT, nodes["parent"]).astype(np.int32),
        "right_children": np.where(is_leaf, -1, nodes["left"] + 1).astype(np.int32),
        "split_conditions": np.where(is_leaf, leaf_conditions, _thresholds(nodes, schema)),
        "split_indices": np.maximum(nodes["feature"], 0).astype(np.int32),
        "split_type": (nodes["category_count"] > 0).astype(np.uint8),
        "sum_hessian": _single(nodes["cover"], "sums of hessians"),
    }
    node_starts = starts_of(sizes)
    code_starts = starts_of(nodes["category_count"])[node_starts]
    trees = []
    for index, (start, stop) in enumerate(itertools.pairwise(node_starts.tolist())):
        counts = nodes["category_count"][start:stop].astype(np.int64)
        owners = np.flatnonzero(counts)
        tree = {
            **{key: column[start:stop] for key, column in columns.items()},
            "categories": codes[code_starts[index] : code_starts[index + 1]].astype(np.int32),
            "categories_nodes": owners.astype(np.int32),
            "categories_segments": starts_of(counts[owners])[:-1],
            "categories_sizes": counts[owners],
            "id": index,
            "tree_param": {
                "num_deleted": "0",
                "num_feature": str(schema.n_features),
                "num_nodes": str(stop - start),
                "size_leaf_vector": str(n_outputs if has_vectors else 1),
            },
        }
        if has_vectors:
            tree |= _vector_columns(tree, is_leaf[start:stop])
        trees.append(dict(sorted(tree.items())))
    n_parallel = max(len(trees) // max(forest.n_rounds * (1 if has_vectors else n_outputs), 1), 1)
    stored = {
        "gbtree_model_param": {"num_parallel_tree": str(n_parallel), "num_trees": str(len(trees))},
        "iteration_indptr": forest.round_starts,
        "tree_info": [0] * len(trees) if has_vectors else forest.outputs,
        "trees": trees,
    }
    return {"model": stored, "name": "gbtree"}


def _scalar_values(
    forest: Forest,
    nodes: NDArray[np.void],
    sizes: NDArray[np.int64],
    scale: float,
    remainder: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Each node's weighted value. The first tree of each output takes its remainder."""
    shifts = np.zeros(len(sizes))
    outputs, first_trees = np.unique(np.array(forest.outputs, np.int64), return_index=True)
    shifts[first_trees] = remainder[outputs]
    return scale * np.repeat(forest.weights, sizes) * nodes["value"] + np.repeat(shifts, sizes)


def _vector_values(
    forest: Forest,
    nodes: NDArray[np.void],
    sizes: NDArray[np.int64],
    scale: float,
    remainder: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Each node's weighted vector. The first tree takes the remainder."""
    values = np.zeros((len(nodes), len(remainder)))
    values[nodes["feature"] == LEAF] = join_vectors(forest.trees)
    values *= scale * np.repeat(forest.weights, sizes)[:, None]
    values[: sizes[0]] += remainder
    return values


def _vector_columns(tree: dict[str, Any], is_leaf: NDArray[np.bool_]) -> dict[str, Any]:
    """What a vector tree stores differently. A leaf's right child is its row of leaf_weights."""
    rows = np.cumsum(is_leaf, dtype=np.int32) - 1
    return {
        "base_weights": tree["base_weights"].ravel(),
        "leaf_weights": tree["base_weights"][is_leaf].ravel(),
        "parents": np.where(tree["parents"] == _NO_PARENT, -1, tree["parents"]),
        "right_children": np.where(is_leaf, rows, tree["right_children"]),
    }


def _thresholds(nodes: NDArray[np.void], schema: Schema) -> NDArray[np.float32]:
    """Float32 thresholds that split the rounded values as ours split the exact ones."""
    exact = nodes["threshold"]
    rounded = np.clip(exact, -_LARGEST, _LARGEST).astype(np.float32)
    # A threshold midway between neighbouring float32 values must keep the lower one on its left.
    above = np.nextafter(rounded, _LARGEST)
    rounded = np.where(exact - rounded == above - exact, above, rounded)

    # One at the point where rounding tips loses nothing, and needs none of the checks below.
    with np.errstate(over="ignore"):
        tips = np.nextafter(exact, -np.inf).astype(np.float32) != exact.astype(np.float32)
    # An odd one is still reported: it marks integers, such as 20240131, that float32 merges.
    is_safe = tips & (np.abs(exact) < _LARGEST) & (np.clip(exact, -_LARGEST, _LARGEST) % 2 != 1)
    is_numeric = (nodes["feature"] != LEAF) & (nodes["category_count"] == 0)
    order = np.flatnonzero(is_numeric & np.isfinite(exact) & ~is_safe)
    order = order[np.lexsort((exact[order], nodes["feature"][order]))]
    features, exact, single = nodes["feature"][order], exact[order], rounded[order]
    advice = "Shift or rescale the feature, or convert it to float32, and train again."
    lost = (np.abs(exact) > _LARGEST) | ((single == 0) & (exact != 0))
    for first in np.flatnonzero(lost)[:1]:
        raise _cannot_hold(
            f"feature {schema.name(features[first])!r}: its threshold {exact[first]} is outside "
            "the range of float32",
            advice,
        )
    merged = (features[1:] == features[:-1]) & (exact[1:] != exact[:-1])
    for first in np.flatnonzero(merged & (single[1:] == single[:-1]))[:1]:
        raise _cannot_hold(
            f"feature {schema.name(features[first])!r}: its thresholds {exact[first]} and "
            f"{exact[first + 1]} are the same number in float32",
            advice,
        )
    for feature in np.unique(features[(np.abs(exact) > 2**24) & (single != exact)]):
        warn(
            f"Feature {schema.name(feature)!r} has thresholds so large that float32 merges "
            "neighbouring integers. XGBoost may send values near them the other way."
        )
    if fine := np.unique(features[(np.abs(exact) <= 2**24) & (single != exact)]).tolist():
        warn(
            f"Features {reprlib.repr([schema.name(f) for f in fine])} have thresholds finer than "
            "float32, so XGBoost may send the values next to them the other way. To rule that "
            "out, train on float32."
        )
    return rounded
