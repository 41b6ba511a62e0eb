"""What `calendar_parts` does to a new model's features: which are dates, and with which parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.data import calendar
from gpuboost.data.schema import DATE, PARTS, Category, DateParts
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.census import Census
    from gpuboost.data.dataset import Dataset
    from gpuboost.params import Params

LEVELS_SAMPLED = 20


def with_text_dates(census: Census) -> Census:
    """The census in which columns of ISO text are dates, and not categories."""
    found = {column: calendar.zone_of_text(own.values) for column, own in census.levels.items()}
    zones = {column: zone for column, zone in found.items() if zone}
    for column in sorted(found.keys() - zones.keys()):
        _warn_of_stray(census.name(column), census.levels[column].values)
    if not zones or census.types is None or not census.knows_times:
        return census
    return replace(
        census,
        types=["float" if column in zones else kind for column, kind in enumerate(census.types)],
        levels={column: own for column, own in census.levels.items() if column not in zones},
        times=census.times | dict.fromkeys(zones, DATE),
        zones=census.zones | zones,
    )


def _warn_of_stray(name: str, levels: Sequence[Category]) -> None:
    """If most of the first levels are dates, name one that is not."""
    first = levels[:LEVELS_SAMPLED]
    if 2 * sum(calendar.iso_date(level) is not None for level in first) > len(first):
        stray = next(level for level in levels if calendar.iso_date(level) is None)
        warn(
            f"Feature {name!r} looks like dates, but {stray!r} is not one, so it is used as "
            "categories. Correct such values, or make them missing."
        )


def choose_parts(
    backend: Backend, params: Params, dtrain: Dataset, census: Census
) -> tuple[DateParts, ...]:
    """The parts that vary among the rows of every worker."""
    signs = params.monotone(census.names, census.n_columns)
    zones = {
        column: zone if calendar.find_zone(zone) else calendar.UTC
        for column, zone in sorted(census.zones.items())
        if column not in census.levels and not signs[column]
    }
    if not zones or params.booster == "gblinear":
        return ()
    extremes = np.concatenate(backend.comm.allgather(dtrain.calendar_extremes(zones)))
    varies = extremes[:, :, 0].min(axis=0) < extremes[:, :, 1].max(axis=0)
    return tuple(
        DateParts(column, zone, tuple(itertools.compress(PARTS, chosen)))
        for (column, zone), chosen in zip(zones.items(), varies, strict=True)
        if chosen.any()
    )
