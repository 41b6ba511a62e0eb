"""XGBoost's feature maps: text files with a line "number name type" for each feature."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from gpuboost.data.schema import CATEGORICAL, FEATURE_TYPES
from gpuboost.model.model import Model

FeatureMap: TypeAlias = str | os.PathLike[str] | None


def mapped(model: Model, fmap: FeatureMap) -> tuple[Model, dict[int, str]]:
    """The model under the map's names, and the map's type for each numeric feature."""
    if not fmap:
        return model, {}
    if not isinstance(fmap, str | os.PathLike):
        raise TypeError(f"fmap must be the path of a feature map, not {type(fmap).__name__}.")
    schema, title = model.schema, f"The feature map {os.fspath(fmap)!r}"
    try:
        lines = Path(fmap).expanduser().read_text("utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"{title} cannot be read: {error}") from None
    names: list[str] = []
    types = {}
    for number, line in enumerate(lines, 1):
        if not (words := line.split()):
            continue
        feature, kind, place = len(names), words[-1], f"{title} has {line[:80]!r} in line {number}"
        if len(words) < 3 or words[0] != str(feature) or kind not in FEATURE_TYPES:
            raise ValueError(
                f"{place}, where it needs the number {feature}, a name, and one of the types "
                f"{', '.join(FEATURE_TYPES)}."
            )
        names.append(" ".join(words[1:-1]))
        if feature not in schema.categorical:
            if kind == CATEGORICAL:
                raise ValueError(f"{place}, but that feature is not categorical. Use the type q.")
            types[feature] = kind
    if len(names) != schema.n_columns:
        raise ValueError(f"{title} has {len(names)} features, but the model {schema.n_columns}.")
    try:
        return replace(model, schema=replace(schema, feature_names=names)), types
    except ValueError as error:
        raise ValueError(f"{title} cannot be used: {error}") from None
