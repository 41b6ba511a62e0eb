"""The features that a fit learns from: a new model's, or an earlier model's with what is new."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.boosting import dates
from gpuboost.data.census import Census, Levels, record_rare, sort_levels
from gpuboost.data.inputs import recoding
from gpuboost.data.inputs.table import listed, match_columns
from gpuboost.data.schema import MAX_CATEGORIES, Category, Schema, as_text
from gpuboost.layout import Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.model import Model
    from gpuboost.params import Params

NEARLY_ALL = 0.8  # The share of a column's values in rare levels at which a fit warns.
MOST_SPARE_CODES = 2**16  # A small file may claim millions, and their bins would take gigabytes.


def new_schema(backend: Backend, params: Params, dtrain: Dataset) -> Schema:
    """The schema of a new model, from the rows of every worker."""
    census = Census.merge(backend.comm.allgather(dtrain.census()))
    _report(census, range(census.n_columns))
    if params.calendar_parts:
        census = dates.with_text_dates(census)
    lists_all = dtrain.unseen_categories != "other"
    schema = census.schema(params.min_cat_rows, _needing_order(params, census), lists_all)
    for feature in schema.rare:
        _warn_if_distinct(census.name(feature), census.levels[feature], params)
    if params.calendar_parts:
        schema = schema.with_calendar(dates.choose_parts(backend, params, dtrain, census))
    return schema


def extend_features(backend: Backend, params: Params, dtrain: Dataset, model: Model) -> None:
    """Give a model that is being continued the categories of the new rows.

    Its trees are rewritten so that they predict each new category as they did while it was unseen.
    """
    old, names = model.schema, dtrain.feature_names
    columns = match_columns(names, dtrain.num_col(), old, old.empty)
    if names is not None and old.feature_names is not None:
        trained = set(old.feature_names)
        if added := [name for name in names if name not in trained]:
            warn(
                f"xgb_model was not trained on the columns {listed(added)}, so this fit ignores "
                "them. Train a new model to use them."
            )
        column_of = {f: c for f, c in enumerate(columns) if names[c] == old.feature_names[f]}
    elif not (old.categorical or old.empty):
        return
    else:
        column_of = dict(enumerate(columns))
    also = frozenset(column_of[f] for f in old.categorical if f in column_of and f not in old.empty)
    census = Census.merge(backend.comm.allgather(dtrain.census(also)))
    _report(census, list(column_of.values()))

    categories, rare, times = dict(old.categorical), dict(old.rare), dict(old.times)
    types = None if old.feature_types is None else list(old.feature_types)
    filled = {f for f in old.empty if f in column_of and column_of[f] not in census.empty}
    for feature in filled:  # No tree reads it, so it may become anything.
        column = column_of[feature]
        categories.pop(feature, None)
        if column in census.levels:
            categories[feature] = ()
        if column in census.times:
            times[feature] = census.times[column]
        if types is not None:
            types[feature] = "float" if census.types is None else census.types[column]
    schema = replace(
        Schema.of(old.n_columns, old.feature_names, types, categories, old.coding),
        rare=old.rare,
        ordered={f: code for f, code in old.ordered.items() if f not in filled},
        times=times,
        empty=old.empty - filled,
        knows_columns=old.knows_columns,
    )
    pooled, lists_all = set(), dtrain.unseen_categories != "other"
    for feature in sorted(set(categories) - schema.empty):
        levels = census.levels[column_of[feature]]
        time = census.times.get(column_of[feature])
        categories[feature], scarce = _with_new_levels(schema, feature, levels, time, params)
        if scarce.is_pool_of(levels):
            pooled.add(feature)
        if not schema.is_open(feature):
            values = {*schema.listed_rare(feature), *scarce.values}
            values.difference_update(categories[feature] if values else ())
            share = scarce.share_of(levels)
            rare[feature] = record_rare(list(values), share, categories[feature], lists_all)
    model.schema = replace(
        schema,
        categories=[categories.get(f) for f in range(old.n_columns)] if categories else (),
        has_other=bool(categories),
        pooled=frozenset(pooled),
        rare={feature: values for feature, values in rare.items() if values},
    ).with_calendar(old.calendar)
    if isinstance(model.learner, Forest) and old.coding != "codes":
        trees = [_with_new_codes(tree, old, model.schema) for tree in model.learner.trees]
        model.learner = replace(model.learner, trees=trees)


def _report(census: Census, columns: Sequence[int]) -> None:
    for column in sorted(set(census.errors).intersection(columns)):
        raise census.errors[column]
    for column in sorted(set(census.doubts).intersection(columns)):
        warn(census.doubts[column])


def _needing_order(params: Params, census: Census) -> Sequence[int]:
    """The columns that these parameters use as numbers, if they have an order."""
    if params.use_category_order or params.tree_method == "exact" or params.booster == "gblinear":
        return list(census.levels)
    return np.flatnonzero(params.monotone(census.names, census.n_columns)).tolist()


def is_nearly_distinct(levels: Levels, min_rows: int | None) -> bool:
    """Whether nearly all of a column's values are of levels too rare to learn, as in an id."""
    in_rare_levels = levels.counts[levels.counts < levels.least_rows(min_rows)].sum()
    return bool(in_rare_levels >= NEARLY_ALL * levels.counts.sum())


def _warn_if_distinct(name: str, levels: Levels, params: Params) -> None:
    if is_nearly_distinct(levels, params.min_cat_rows):
        least = levels.least_rows(params.min_cat_rows)
        warn(
            f"Nearly all values of feature {name!r} are distinct, as in an id or a name. A "
            f"category needs min_cat_rows={least} rows to be learned, so the column adds little or "
            "nothing. Drop it, or convert it if it holds numbers or dates."
        )


def _with_new_levels(
    schema: Schema, feature: int, levels: Levels, time: str | None, params: Params
) -> tuple[Sequence[Category], Levels]:
    """A feature's categories, new ones last so that no code changes, and these rows' rare ones."""
    known, name = schema.categorical[feature], schema.name(feature)
    none = levels.where(levels.counts < 0)
    is_numeric = not levels.values or not isinstance(levels.values[0], str)
    if schema.coding == "codes" or (
        schema.coding == "array_codes" and is_numeric and levels.declared is None
    ):
        return _with_new_codes_alone(schema, feature, levels), none
    codes = recoding.model_numbers(schema, feature, levels.values, time)
    new = levels.where((codes == recoding.UNSEEN) | (codes == len(known)))
    if feature in schema.ordered:
        if new.values:
            warn(
                f"xgb_model has no place for {new.values[0]!r} in the order of feature {name!r}, "
                "so that level counts as the middle one. Train a new model to learn it."
            )
        return known, none
    if time and schema.holds_text(feature) is not None:
        new = new._replace(values=[recoding.respell_date(schema, feature, v) for v in new.values])
    elif schema.holds_text(feature):
        new = new._replace(values=[as_text(value) for value in new.values])
    if new.values and not known:
        _warn_if_distinct(name, levels, params)
    learned, scarce = new.split(params.min_cat_rows)
    return (*known, *sort_levels(learned.values)), scarce


def _with_new_codes_alone(schema: Schema, feature: int, levels: Levels) -> Sequence[Category]:
    """The categories of an imported model that is given codes and not values."""
    known = schema.categorical[feature]
    if levels.declared is not None:
        count = len(levels.declared)
    else:
        codes = [code for code in levels.values if not isinstance(code, str) and code < math.inf]
        count = int(max(codes, default=-1)) + 1
    if len(known) > max(MOST_SPARE_CODES, 2 * count):
        raise ValueError(
            f"xgb_model has {len(known):,} codes for feature {schema.name(feature)!r}, each of "
            f"which would need a bin, but dtrain's stay below {count:,}; train a new model"
        )
    if count <= len(known):
        return known
    if schema.coding != "codes" or count >= MAX_CATEGORIES:
        raise ValueError(
            f"feature {schema.name(feature)!r} holds the code {count - 1}, but xgb_model has "
            f"{len(known)} categories for it; pass a data frame with a categorical column, so that "
            "the new ones have names"
        )
    return range(count)


def _with_new_codes(tree: Tree | VectorTree, old: Schema, new: Schema) -> Tree | VectorTree:
    """Codes from a feature's old number of categories up stand for what was unseen before."""
    nodes, sets, start = tree.nodes.copy(), [], 0
    for node in np.flatnonzero(nodes["category_count"]):
        split = nodes[node]
        codes = tree.categories[split["category_start"] :][: split["category_count"]]
        first, feature = len(old.categorical[split["feature"]]), split["feature"]
        if codes[-1] == first if old.has_other else not split["default_left"]:
            unseen = np.arange(first, new.n_categories[feature], dtype=np.int32)
            codes = np.append(codes[codes < first], unseen)
        split["category_start"], split["category_count"] = start, len(codes)
        sets.append(codes)
        start += len(codes)
    return tree._replace(nodes=nodes, categories=np.concatenate(sets)) if sets else tree
