"""Prediction intervals, by normalised conformal prediction on out-of-fold errors.

A second, small model learns how large the errors are in each row: its spread. An interval is the
prediction plus the spread times two quantiles of error / spread, both of which are out of fold.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import formats, param_values
from gpuboost.data.dmatrix import DMatrix
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.model.model import Model

ATTRIBUTE = "intervals"
N_QUANTILES = 1001
LEAST_SPREAD = 0.05  # Of the mean error. It is added to each, since a spread cannot be 0.

_COVERAGE = param_values.number(0, 1, low_excluded=True, high_excluded=True)

Floats = NDArray[np.float64]


class Intervals(NamedTuple):
    spread: Model
    quantiles: list[float]  # Of error / spread, at evenly spaced levels from 0 to 1.
    n_rows: int  # That they were taken from.
    is_signed: bool  # Whether any of those rows' labels was negative. If not, no bound is.

    def store(self, model: Model) -> None:
        spread = json.loads(formats.dumps(self.spread))
        model.attributes[ATTRIBUTE] = json.dumps(self._replace(spread=spread)._asdict())

    @classmethod
    def stored(cls, model: Model) -> Intervals:
        if ATTRIBUTE not in model.attributes:
            raise ValueError(
                "This model has no intervals. They come from an automatic fit of one target, and a "
                "refit drops them."
            )
        return _parse(model.attributes[ATTRIBUTE])

    def bounds(self, model: Model, predictions: Any, spreads: Any, coverage: float) -> list[Any]:
        """The lower and upper ends. Each leaves out half of the rows that are not covered."""
        tail = (1 - _COVERAGE("coverage", coverage)) / 2
        if tail < 1 / (self.n_rows + 1):
            warn(
                f"The intervals come from {self.n_rows:,} rows, so they can promise a coverage of "
                f"{(self.n_rows - 1) / (self.n_rows + 1):.4g} at most."
            )
        factors = np.interp([tail, 1 - tail], np.linspace(0, 1, N_QUANTILES), self.quantiles)
        widths = spreads * _natural_scale(model, predictions)
        least = -math.inf if self.is_signed else 0.0
        most = 1.0 if model.objective.kind.link == "logit" else math.inf
        return [(predictions + factor * widths).clip(least, most) for factor in factors.tolist()]


@functools.lru_cache(4)
def _parse(text: str) -> Intervals:
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        fields = json.loads(text)
        quantiles = [float(value) for value in fields["quantiles"]]
        spread, n_rows = formats.load(json.dumps(fields["spread"]).encode()), fields["n_rows"]
        if len(quantiles) == N_QUANTILES and spread.n_outputs == 1 and n_rows > 0:
            return Intervals(spread, quantiles, n_rows, bool(fields["is_signed"]))
    raise ValueError(f"The model's attribute {ATTRIBUTE!r} is damaged.")


def calibrate(
    model: Model,
    held: DMatrix,
    predictions: Floats,
    learn: Callable[[DMatrix], tuple[Model, Floats]],
) -> Intervals:
    """From held-out rows of positive weight, and the model's out-of-fold predictions for them.

    `learn(data)` fits positive labels, and gives that model and its own out-of-fold predictions.
    """
    errors = (held.get_label() - predictions) / _natural_scale(model, predictions)
    weights = held.get_weight() if held.get_weight().size else np.ones(len(errors))
    mean_error = math.fsum(weights * np.abs(errors)) / math.fsum(weights)
    sizes = np.abs(errors) + (LEAST_SPREAD * mean_error or 1.0)
    spread, spreads = learn(
        DMatrix(held._table, sizes, weight=weights, missing=held.missing, feature_names=held._names)
    )

    ratios = errors / spreads
    order = np.argsort(ratios, kind="stable")
    running = np.cumsum(weights[order])
    # A new row is as likely to fall in each of the n + 1 gaps between these.
    middles = (running - weights[order] / 2) / running[-1]
    levels = (middles * len(order) + 0.5) / (len(order) + 1)
    places = np.interp(np.linspace(0, 1, N_QUANTILES), levels, np.arange(len(order)))
    outwards = np.where(np.arange(N_QUANTILES) < N_QUANTILES // 2, places, np.ceil(places))
    quantiles = ratios[order][outwards.astype(np.int64)].tolist()
    return Intervals(spread, quantiles, len(order), is_signed=bool(held.get_label().min() < 0))


def _natural_scale(model: Model, predictions: Any) -> Any:
    """Counts vary as the root of their mean, which follows an exposure that no tree reads."""
    return np.sqrt(predictions) if model.objective.kind.link == "log" else 1.0
