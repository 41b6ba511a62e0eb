"""What `calendar_parts` does to a new model's features: which are dates, and with which parts."""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.data import calendar
from gpuboost.data.schema import DATE, PARTS, DateParts

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.census import Census
    from gpuboost.data.dataset import Dataset
    from gpuboost.params import Params


def with_text_dates(census: Census) -> Census:
    """The census in which columns of ISO text are dates, and not categories."""
    found = {column: calendar.zone_of_text(own.values) for column, own in census.levels.items()}
    zones = {column: zone for column, zone in found.items() if zone}
    if not zones or census.types is None or not census.knows_times:
        return census
    return replace(
        census,
        types=["float" if column in zones else kind for column, kind in enumerate(census.types)],
        levels={column: own for column, own in census.levels.items() if column not in zones},
        times=census.times | dict.fromkeys(zones, DATE),
        zones=census.zones | zones,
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
