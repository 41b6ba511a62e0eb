"""A schema as the JSON of gpuboost's model file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpuboost.data.calendar import find_zone
from gpuboost.data.schema import (
    DATE,
    DURATION,
    HOLDINGS,
    MAX_CATEGORIES,
    PARTS,
    Category,
    DateParts,
    Schema,
    Unlisted,
    check_categories,
)
from gpuboost.formats.fields import MAX_FEATURES, Fields

_KEYS = {"n_features", "feature_names", "feature_types", "coding", "categories"}


def write_schema(schema: Schema) -> dict[str, Any]:
    """The value of the key "schema"."""
    return {
        "n_features": schema.n_columns,
        "feature_names": None if schema.feature_names is None else list(schema.feature_names),
        "feature_types": None if schema.feature_types is None else list(schema.feature_types),
        "coding": schema.coding,
        "categories": [_write_categories(schema, feature) for feature in schema.categorical],
    }


def write_columns(schema: Schema) -> dict[str, list[int]]:
    """The value of the key "columns"."""
    return {
        "dates": sorted(f for f, time in schema.times.items() if time == DATE),
        "durations": sorted(f for f, time in schema.times.items() if time == DURATION),
        "empty": sorted(schema.empty),
    }


def write_calendar(schema: Schema) -> list[dict[str, Any]]:
    """The value of the key "calendar"."""
    return [
        {"feature": column, "zone": zone, "parts": list(parts)}
        for column, zone, parts in schema.calendar
    ]


def _write_categories(schema: Schema, feature: int) -> dict[str, Any]:
    values, rare = schema.categorical[feature], schema.rare.get(feature)
    if isinstance(values, range):
        return {"feature": feature, "count": len(values)}
    entry: dict[str, Any] = {"feature": feature, "values": list(values)}
    if isinstance(rare, Unlisted):
        entry["unlisted"] = {"holds": rare.holds, "share": rare.share}
    elif rare:
        entry["rare"] = list(rare)
    if feature in schema.ordered:
        entry["middle"] = schema.ordered[feature]
    return entry


def read_schema(document: Fields, has_other: bool) -> Schema:
    """The schema of a whole model file."""
    stored = document.object("schema")
    if set(stored.members) != _KEYS:
        raise document.error("schema", f"must be an object with the keys {sorted(_KEYS)}")
    n_features = stored.integer("n_features", high=MAX_FEATURES)
    names, types = (
        stored.strings(key) if stored.has(key) else None
        for key in ("feature_names", "feature_types")
    )
    categories: dict[int, Sequence[Category]] = {}
    rare: dict[int, Sequence[Category] | Unlisted] = {}
    ordered = {}
    for entry in stored.objects("categories"):
        feature = entry.integer("feature", high=n_features - 1)
        if feature in categories:
            raise stored.error("categories", "lists the categories of a feature twice")
        if entry.has("count"):
            categories[feature] = range(entry.integer("count", high=MAX_CATEGORIES))
            continue
        categories[feature] = values = entry.typed("values", list)
        if has_other and entry.has("unlisted"):
            unlisted = entry.object("unlisted")
            if not 0 <= (share := unlisted.number("share")) <= 1:
                raise unlisted.mismatch("share", "a number from 0 to 1", share)
            rare[feature] = Unlisted(unlisted.choice("holds", HOLDINGS), share)
        elif has_other and entry.has("rare"):
            known = check_categories(values + entry.typed("rare", list), feature)
            rare[feature] = known[len(values) :]
        if has_other and entry.has("middle"):
            ordered[feature] = entry.integer("middle", high=max(len(values) - 1, 0))
    coding: Any = stored.get("coding")
    schema = replace(
        Schema.of(n_features, names, types, categories, coding),
        has_other=has_other,
        rare=rare,
        ordered=ordered,
    )
    if not document.has("columns"):
        return schema
    dates, durations, empty = (
        document.object("columns").integers(key, high=n_features - 1).tolist()
        for key in ("dates", "durations", "empty")
    )
    times = dict.fromkeys(dates, DATE) | dict.fromkeys(durations, DURATION)
    return replace(schema, times=times, empty=frozenset(empty), knows_columns=True)


def read_calendar(document: Fields, schema: Schema) -> tuple[DateParts, ...]:
    """The calendar parts of the file's columns, which `schema` describes."""
    dates: list[DateParts] = []
    for entry in document.objects("calendar"):
        column, zone, parts = (
            entry.integer("feature"),
            entry.typed("zone", str),
            entry.strings("parts"),
        )
        if (
            schema.times.get(column) != DATE
            or column in schema.categorical
            or column in schema.empty
        ):
            raise entry.mismatch("feature", "a numeric feature that held dates", column)
        if dates and column <= dates[-1].column:
            raise document.error("calendar", "must list each feature once, in ascending order")
        if not parts or parts != [part for part in PARTS if part in parts]:
            raise entry.mismatch("parts", f"some of {', '.join(PARTS)}, in that order", parts)
        if find_zone(zone) is None:
            raise entry.mismatch(
                "zone",
                "a time zone that this machine knows (the package tzdata has them all)",
                zone,
            )
        dates.append(DateParts(column, zone, tuple(parts)))
    return tuple(dates)
