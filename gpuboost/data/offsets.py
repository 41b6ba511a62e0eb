"""An offset or an exposure that is a column of the table, so that it cannot be left behind."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import select_backend
from gpuboost.data import named_columns
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.inputs.columns import Coded, Column
from gpuboost.data.inputs.table import listed, match_columns
from gpuboost.data.schema import Schema
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import log

# The attributes in which a model keeps that column's position.
ATTRIBUTES = {"offset": "offset_column", "exposure": "exposure_column"}


class Offset(NamedTuple):
    """An "offset" is added to the margin as it is, and an "exposure" as its logarithm."""

    kind: str
    column: int  # Among the model's.

    @classmethod
    def stored(cls, attributes: Mapping[str, str], schema: Schema) -> Offset | None:
        """No tree reads such a column, so an attribute that names any other is the user's own."""
        for kind, name in ATTRIBUTES.items():
            if name in attributes and attributes[name] in map(str, schema.empty):
                return cls(kind, int(attributes[name]))
        return None

    @property
    def attributes(self) -> dict[str, str]:
        return {ATTRIBUTES[self.kind]: str(self.column)}

    def applied(self, data: DMatrix, schema: Schema | None = None) -> DMatrix:
        """The rows with their `base_margin` from the column, which is matched to a model's."""
        place, names = self.column, data.feature_names
        if schema is not None:
            if names and schema.feature_names and schema.name(place) not in names:
                raise ValueError(
                    f"data lacks {schema.name(place)!r}, which is the model's {self.kind}. Its "
                    f"columns are {listed(names)}"
                )
            place = match_columns(names, data.num_col(), schema, schema.empty)[place]
        column = named_columns.read(self.kind, place, data._table)
        title = f"The {self.kind} {place if names is None else names[place]!r}"
        result = copy.copy(data)
        result.set_base_margin(margins(self.kind, column, title, data.missing))
        return result


def margins(
    kind: str,
    column: Column,
    title: str,
    missing: float = math.nan,
    name_row: Callable[[int], str] = "row {}".format,
) -> NDArray[np.float64]:
    """What a column of this kind adds to each row's margin. `title` names it in an error."""
    if not isinstance(column, Coded) and column.dtype.kind in "mM" and np.isnat(column).all():
        column = np.full(len(column), np.nan)  # pandas takes a lone NaT for a date.
    if isinstance(column, Coded) or column.dtype.kind not in "biuf":
        raise ValueError(f"{title} must hold numbers.")
    values, least = column.astype(np.float64), 0 if kind == "exposure" else -math.inf
    for row in np.flatnonzero(np.isnan(values) | (column == missing))[:1]:
        raise ValueError(f"{title} is missing in {name_row(row)}; fill or drop that row.")
    for row in np.flatnonzero(~((values > least) & (values < math.inf)))[:1]:
        wanted = "above 0" if kind == "exposure" else "finite"
        raise ValueError(f"{title} is {values[row]} in {name_row(row)}, but must be {wanted}.")
    if kind == "exposure":
        select_backend("cpu").for_each(_take_log, len(values), values, cost=10)
    return values


def check_objective(kind: str, objective: Any) -> None:
    """Refuse an `Objective` to whose margin a column of this kind cannot be added."""
    if objective.n_outputs > 1:
        raise ValueError(
            f"An {kind} needs a model of one output, but this has {objective.n_outputs}."
        )
    if kind == "exposure" and objective.kind.link != "log":
        raise ValueError(
            f"An exposure multiplies the prediction, so it needs the objective count:poisson, "
            f"reg:gamma or reg:tweedie, not {objective.name}. An offset is added to any margin."
        )


@portable
def _take_log(row: int, values: Array) -> None:
    values[row] = log(values[row])
