"""The ways in which a user may say which columns are categorical."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from gpuboost.data.categories import Categories
from gpuboost.data.census import Census
from gpuboost.data.inputs.table import Table, match_columns
from gpuboost.data.schema import CATEGORICAL, FEATURE_TYPES, check_types
from gpuboost.param_values import suggest

FeatureTypes: TypeAlias = Sequence[str] | Mapping[Any, str] | Categories | str | None
Columns: TypeAlias = Iterable[str | int | bool] | str | None


def read_types(
    table: Table | Census,
    names: Sequence[str] | None,
    feature_types: FeatureTypes,
    categorical: Columns = None,
    earlier: Sequence[str] | None = None,
) -> tuple[str, ...] | None:
    """A type for each column, or None if neither argument is given.

    The columns that the arguments do not name keep their `earlier` types, or else the table's.
    """
    n_columns, chosen = table.n_columns, {}
    if isinstance(feature_types, Categories):
        schema, feature_types = feature_types._schema, None
        places = list(match_columns(names, n_columns, schema, schema.empty))
        chosen = {places[f]: CATEGORICAL for f in schema.categorical if f not in schema.empty}
    elif isinstance(feature_types, Mapping):
        places = find_columns("feature_types", list(feature_types), names, n_columns)
        chosen, feature_types = dict(zip(places, feature_types.values(), strict=True)), None
    elif isinstance(feature_types, Iterable) and not isinstance(feature_types, str):
        feature_types = list(feature_types)
        are_types = len(feature_types) == n_columns and set(feature_types) <= set(FEATURE_TYPES)
        if feature_types and not are_types and set(feature_types) <= set(names or ()):
            places = find_columns("feature_types", feature_types, names, n_columns)
            chosen, feature_types = dict.fromkeys(places, CATEGORICAL), None
    if categorical is not None:
        is_one = isinstance(categorical, str) or not isinstance(categorical, Iterable)
        items: list[Any] = [categorical] if is_one else list(categorical)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            if len(items) != n_columns:
                raise ValueError(
                    f"categorical_features has {len(items)} booleans for {n_columns} features"
                )
            chosen |= dict.fromkeys(np.flatnonzero(items).tolist(), CATEGORICAL)
        else:
            places = find_columns("categorical_features", items, names, n_columns)
            chosen |= dict.fromkeys(places, CATEGORICAL)
    types = check_types(feature_types, n_columns)
    if not chosen:
        return types
    rest = types or earlier or table.types or ("float",) * n_columns
    return check_types([chosen.get(column, kind) for column, kind in enumerate(rest)], n_columns)


def find_columns(
    argument: str, items: Sequence[Any], names: Sequence[str] | None, n_columns: int
) -> list[int]:
    """The position of each column, given by its name or its position."""
    position = {name: column for column, name in enumerate(names or ())}
    places = []
    for item in items:
        if isinstance(item, str) and item in position:
            places.append(position[item])
        elif isinstance(item, str):
            hint = suggest(item, position) if position else " The data has no feature names."
            raise ValueError(f"{argument} names the column {item!r}, which the data lacks.{hint}")
        elif isinstance(item, Integral) and 0 <= int(item) < n_columns:
            places.append(int(item))
        else:
            raise ValueError(
                f"{argument} must name columns, or give their positions from 0 to "
                f"{n_columns - 1}, but it holds {item!r}"
            )
    return places
