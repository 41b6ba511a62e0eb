"""A model's categories as XGBoost reads them: codes, of which any that no set lists goes left."""

from __future__ import annotations

import itertools
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.schema import Category, Schema
from gpuboost.formats.node_table import starts_of
from gpuboost.layout import LEAF, Tree, VectorTree
from gpuboost.notices import warn

# Attributes that our own export may add.
CATEGORIES_ATTRIBUTE = "gpuboost_categories"  # JSON: each feature's values, by their codes.
OTHER_ATTRIBUTE = "gpuboost_other"  # Present if an unseen value goes left, and is not missing.

_INT64_ARRAY = 15  # XGBoost's tag for the type of integer categories.
_OWN_CODES = 2**16


def exported_names(schema: Schema) -> dict[int, Sequence[Category]]:
    """Each feature's values in the order of their codes in the file. Empty if none are known.

    They are sorted, as pandas sorts them, with the rare ones in their places. Small integers in
    unnamed, so plain, arrays serve as their own codes.
    """
    names: dict[int, Sequence[Category]] = {}
    for feature, learned in ({} if schema.coding == "codes" else schema.categorical).items():
        values: list[Any] = [*learned, *schema.listed_rare(feature)]
        if schema.coding == "values" and feature not in schema.ordered:
            values.sort()
            are_small = all(isinstance(value, int) and 0 <= value < _OWN_CODES for value in values)
            if values and are_small and schema.feature_names is None:
                values = list(range(values[-1] + 1))
        names[feature] = values
    return names


def exported_codes(
    schema: Schema, names: dict[int, Sequence[Category]]
) -> dict[int, NDArray[np.int32]]:
    """The file's code for each of the model's, but for "other"."""
    codes = {}
    for feature, values in names.items():
        position = {value: code for code, value in enumerate(values)}
        codes[feature] = np.array([position[v] for v in schema.categorical[feature]], np.int32)
    return codes


def recode_tree(
    tree: Tree | VectorTree, schema: Schema, codes: dict[int, NDArray[np.int32]]
) -> Tree | VectorTree:
    """The same tree with the file's codes, and with "other" on the left of every split.

    Where it was on the right, the children change places and the set is the remaining categories.
    """
    nodes, sets, start = tree.nodes.copy(), [np.empty(0, np.int32)], 0
    origins = np.arange(len(nodes))  # Each node's number in `tree`.
    for number in np.flatnonzero(nodes["category_count"])[::-1]:  # Children before their parents.
        split = nodes[number]
        feature, left = int(split["feature"]), int(split["left"])
        chosen = tree.categories[split["category_start"] :][: split["category_count"]]
        other = len(schema.categorical[feature])
        if schema.has_other and chosen[-1] == other:
            chosen = np.setdiff1d(np.arange(other, dtype=np.int32), chosen)
            if len(chosen) == 0:
                split["threshold"] = -1.0  # Every code is above it.
            else:
                nodes[[left, left + 1]] = nodes[[left + 1, left]]
                origins[[left, left + 1]] = left + 1, left
                split["default_left"] ^= 1
        sets.append(np.sort(codes[feature][chosen]) if feature in codes else chosen)
        split["category_start"], split["category_count"] = start, len(chosen)
        start += len(chosen)
    parents = np.flatnonzero(nodes["feature"] != LEAF)
    nodes["parent"][nodes["left"][parents]] = nodes["parent"][nodes["left"][parents] + 1] = parents
    if isinstance(tree, VectorTree):
        return VectorTree(nodes, np.concatenate(sets), tree.values[origins])
    return Tree(nodes, np.concatenate(sets))


def warn_about_codes(names: dict[int, Sequence[Category]], schema: Schema) -> None:
    coded = [schema.name(f) for f, v in names.items() if list(v) != list(range(len(v)))]
    if coded:
        warn(
            f"XGBoost and Treelite will read {reprlib.repr(coded)} as codes: positions in lists "
            f"of the file's attribute {CATEGORIES_ATTRIBUTE!r}. With category_names=True, XGBoost "
            "matches a data frame's categories by value, but Treelite refuses the file."
        )


def warn_about_unlisted(schema: Schema) -> None:
    if unlisted := [schema.name(feature) for feature in schema.rare if schema.is_open(feature)]:
        warn(
            f"The model does not list the rare categories of {reprlib.repr(unlisted)}, and XGBoost "
            "refuses a category that is not listed. Pass category_names=False, and give them any "
            f"code past the end of their list in the file's attribute {CATEGORIES_ATTRIBUTE!r}."
        )


def warn_about_non_ascii(schema: Schema) -> None:
    names = exported_names(schema)
    if cut := [schema.name(f) for f, v in names.items() if not "".join(map(str, v)).isascii()]:
        warn(
            "XGBoost before 3.4 cuts non-ASCII category names short, and may take one category of "
            f"{reprlib.repr(cut)} for another. Upgrade it, or pass category_names=False."
        )


def names_section(names: dict[int, Sequence[Category]], schema: Schema) -> dict[str, Any]:
    """The "cats" of the file, by which XGBoost matches a frame's categories by value."""
    columns: list[dict[str, Any]] = []
    counts, orders = [], []
    for feature in range(schema.n_features if names else 0):
        values = names.get(feature, ())
        keys: Sequence[Any] = values
        if values and not isinstance(values[0], str):
            if not all(isinstance(value, int) and abs(value) < 2**63 for value in values):
                raise ValueError(
                    f"XGBoost's format cannot hold the categories of feature "
                    f"{schema.name(feature)!r}, which are neither strings nor 64-bit integers. "
                    "Pass category_names=False."
                )
            columns.append({"type": _INT64_ARRAY, "values": np.array(values, np.int64)})
        else:
            keys = [str(value).encode() for value in values]
            offsets = [0, *itertools.accumulate(map(len, keys))] if keys else []
            text = np.frombuffer(b"".join(keys), np.int8)
            columns.append({"offsets": np.array(offsets, np.int32), "values": text})
        counts.append(len(values))
        orders += sorted(range(len(keys)), key=keys.__getitem__)
    return {
        "enc": columns,
        "feature_segments": np.array(starts_of(np.array(counts)) if names else [], np.int32),
        "sorted_idx": np.array(orders, np.int32),
    }
