"""What a model knows about its features: their names, types and categories."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from gpuboost.lazy import cached_property

Category: TypeAlias = str | int | float
Coding: TypeAlias = Literal["values", "array_codes", "codes"]

CATEGORICAL = "c"
FEATURE_TYPES = ("float", "int", "i", "q", CATEGORICAL)
MAX_FEATURES = 2**31 - 1
MAX_CATEGORIES = 2**24  # Every code is exact in float32.


@dataclass(frozen=True, eq=False)
class Schema:
    """The features of a data set or a model.

    `categories[f]` is None for a numeric feature, and otherwise the values of codes 0..n-1: all
    strings or all numbers. Leave `categories` out if every feature is numeric.

    `coding` says how input for a categorical feature is read. "values": matched by value. The other
    two are for imported models. "array_codes": a frame's categories are matched by value, and plain
    numbers are codes. "codes": no values are known, `categories[f]` is a `range`, and a frame's own
    codes are used. Codes are passed on as they are, so they may lie outside 0..n-1.
    """

    n_features: int
    feature_names: Sequence[str] | None = None
    feature_types: Sequence[str] | None = None
    categories: Sequence[Sequence[Category] | None] = ()
    coding: Coding = "values"

    def __post_init__(self) -> None:
        if type(self.n_features) is not int or not 0 <= self.n_features <= MAX_FEATURES:
            raise ValueError(f"the number of features must be between 0 and {MAX_FEATURES}")
        if self.coding not in get_args(Coding):
            raise ValueError(f"a schema's coding must be one of {get_args(Coding)}")
        fields = {
            "feature_names": check_names(self.feature_names, self.n_features),
            "feature_types": check_types(self.feature_types, self.n_features),
            "categories": _Categories(self.categories, self.n_features),
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)
        if self.feature_types is not None:
            declared = [f for f, kind in enumerate(self.feature_types) if kind == CATEGORICAL]
            if declared != list(self.categorical):
                raise ValueError("exactly the features of type 'c' must have categories")

    @cached_property
    def categorical(self) -> dict[int, Sequence[Category]]:
        """The categories of the categorical features alone, by ascending feature."""
        return _Categories(self.categories, self.n_features).by_feature

    @cached_property
    def n_categories(self) -> NDArray[np.int64]:
        """0 for a numeric feature. At least 1 otherwise, even if no category was ever seen."""
        counts = np.zeros(self.n_features, np.int64)
        for feature, values in self.categorical.items():
            counts[feature] = max(len(values), 1)
        return counts

    @cached_property
    def codes(self) -> dict[int, dict[Category, int]]:
        """Each categorical feature's code for each of its categories."""
        return {
            feature: {value: code for code, value in enumerate(values)}
            for feature, values in self.categorical.items()
        }

    def name(self, feature: int) -> str:
        """A feature's name, or f0, f1, ... if the features have none."""
        return f"f{feature}" if self.feature_names is None else self.feature_names[feature]

    def _key(self) -> tuple[object, ...]:
        names, types = self.feature_names, self.feature_types
        return self.n_features, names, types, self.categorical, self.coding

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Schema) and self._key() == other._key())

    def __hash__(self) -> int:
        return hash((self.n_features, len(self.categorical)))

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dicts, which `from_json` reads."""
        return {
            "n_features": self.n_features,
            "feature_names": None if self.feature_names is None else list(self.feature_names),
            "feature_types": None if self.feature_types is None else list(self.feature_types),
            "coding": self.coding,
            "categories": [
                {"feature": feature, "count": len(values)}
                if isinstance(values, range)
                else {"feature": feature, "values": list(values)}
                for feature, values in self.categorical.items()
            ],
        }

    @classmethod
    def from_json(cls, document: Any) -> Schema:
        """The schema that `to_json` wrote. Anything else is a ValueError."""
        keys = {"n_features", "feature_names", "feature_types", "coding", "categories"}
        if not isinstance(document, dict) or set(document) != keys:
            raise ValueError(f"the schema must be an object with the keys {sorted(keys)}")
        for key in ("feature_names", "feature_types"):
            if not isinstance(document[key], list | None):
                raise ValueError(f"the schema's {key} must be a list or null")
        if not isinstance(document["categories"], list):
            raise ValueError("the schema's categories must be a list")
        n_features = cls(document["n_features"]).n_features
        by_feature = dict(_read_categories(entry) for entry in document["categories"])
        if len(by_feature) != len(document["categories"]):
            raise ValueError("the schema lists the categories of a feature twice")
        return cls(
            n_features,
            document["feature_names"],
            document["feature_types"],
            _Categories(by_feature, n_features),
            document["coding"],
        )

    @classmethod
    def merge(cls, schemas: Iterable[Schema]) -> Schema:
        """The schema that one table holding the rows of all these parts would have."""
        first, *others = schemas
        types = first.feature_types
        seen = {feature: set(values) for feature, values in first.categorical.items()}
        for other in others:
            _check_same_columns(first, other)
            for feature, values in other.categorical.items():
                seen[feature].update(values)
            if types is None or other.feature_types is None:
                types = types or other.feature_types
            else:  # An integer column becomes a float one in the parts where it has gaps.
                pairs = zip(types, other.feature_types, strict=True)
                types = [ours if ours == theirs else "float" for ours, theirs in pairs]
        merged = {f: sort_categories(values, first.name(f)) for f, values in seen.items()}
        return cls.of(first.n_features, first.feature_names, types, merged)

    @classmethod
    def of(
        cls,
        n_features: int,
        feature_names: Sequence[str] | None,
        feature_types: Sequence[str] | None,
        categorical: dict[int, Any],
        coding: Coding = "values",
    ) -> Schema:
        """A schema from the categories of the categorical features alone."""
        categories = _Categories(categorical, n_features)
        return cls(n_features, feature_names, feature_types, categories, coding)


class _Categories(Sequence[Any]):
    """One entry per feature, in memory that follows the categorical ones."""

    def __init__(self, source: Sequence[Any] | dict[int, Any], n_features: int) -> None:
        self._length = n_features
        if isinstance(source, _Categories) and len(source) == n_features:
            self.by_feature: dict[int, Sequence[Category]] = source.by_feature
            return
        if not isinstance(source, dict):
            if len(source) not in (0, n_features):
                raise ValueError(f"categories has {len(source)} entries for {n_features} features")
            source = {f: values for f, values in enumerate(source) if values is not None}
        if not all(0 <= feature < n_features for feature in source):
            raise ValueError(f"categories belong to a feature outside 0..{n_features - 1}")
        self.by_feature = {int(f): _check_categories(source[f], f) for f in sorted(source)}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, feature: Any) -> Any:
        if isinstance(feature, slice):
            return tuple(map(self.by_feature.get, range(self._length)[feature]))
        return self.by_feature.get(range(self._length)[feature])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self.by_feature)


def sort_categories(values: Iterable[Category], name: str) -> tuple[Category, ...]:
    """Distinct values in the order of their codes. 2.0 and 2 are one category, written 2."""
    distinct = {int(v) if not isinstance(v, str) and v % 1 == 0 else v for v in values}
    try:
        return tuple(sorted(distinct))
    except TypeError:
        raise ValueError(
            f"feature {name!r} has both strings and numbers as categories; convert it to one type"
        ) from None


def check_names(names: Any, n_features: int) -> tuple[str, ...] | None:
    """Feature names as a tuple, if there is one distinct string for each feature."""
    if names is None:
        return None
    names = _strings("feature_names", names, n_features)
    if len(set(names)) < n_features:
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"feature_names must be distinct, but {repeated!r} is repeated")
    return names


def check_types(types: Any, n_features: int) -> tuple[str, ...] | None:
    """Feature types as a tuple. One string stands for every feature."""
    if types is None:
        return None
    types = [types] * n_features if isinstance(types, str) else types
    types = _strings("feature_types", types, n_features)
    unknown = sorted(set(types) - set(FEATURE_TYPES))
    if unknown:
        raise ValueError(f"feature_types holds {unknown[0]!r}; use one of {FEATURE_TYPES}")
    return types


def _strings(argument: str, items: Any, n_features: int) -> tuple[str, ...]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ValueError(f"{argument} must be a list of strings, not {type(items).__name__}")
    items = tuple(items)
    if len(items) != n_features:
        raise ValueError(f"{argument} has {len(items)} entries for {n_features} features")
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"{argument} must hold only strings")
    return tuple(map(str, items))


def _check_categories(values: Any, feature: int) -> Sequence[Category]:
    if len(values) > MAX_CATEGORIES:
        raise ValueError(f"feature {feature} has more than {MAX_CATEGORIES} categories")
    if isinstance(values, range):
        return range(len(values))
    values = tuple(values.tolist() if isinstance(values, np.ndarray) else values)
    kinds = set(map(type, values))
    if kinds != {str} and not (
        kinds <= {int, float} and all(type(v) is int or math.isfinite(v) for v in values)
    ):
        raise ValueError(
            f"the categories of feature {feature} must be all strings or all finite numbers"
        )
    if len(set(values)) < len(values):
        raise ValueError(f"feature {feature} lists a category twice")
    return values


def _read_categories(entry: Any) -> tuple[int, Sequence[Any]]:
    match entry:
        case {"feature": int(feature), "values": list(values)}:
            return feature, values
        case {"feature": int(feature), "count": int(count)} if 0 <= count <= MAX_CATEGORIES:
            return feature, range(count)
    raise ValueError(
        "each entry of the schema's categories needs a feature, and values or a count "
        f"of at most {MAX_CATEGORIES}"
    )


def _check_same_columns(first: Schema, other: Schema) -> None:
    if other.n_features != first.n_features:
        raise ValueError(
            f"one part of the data has {first.n_features} features and another has "
            f"{other.n_features}; give every part the same columns"
        )
    if other.feature_names != first.feature_names:
        feature = next((f for f in range(first.n_features) if first.name(f) != other.name(f)), 0)
        raise ValueError(
            f"feature {feature} is {first.name(feature)!r} in one part of the data and "
            f"{other.name(feature)!r} in another; give every part the same columns in one order"
        )
    differing = sorted(set(first.categorical) ^ set(other.categorical))
    if differing:
        raise ValueError(
            f"feature {first.name(differing[0])!r} is categorical in one part of the data and "
            "numeric in another; give it one type, or pass feature_types"
        )
