"""From the SHAP values of pairs' margins to their mean on the scale of the predictions.

A pair is a row and a background row. With one margin, its values are multiplied by the slope of the
link between the two rows' margins, so that they sum to the difference of the two predictions. This
is the shap package's rule too.

For softmax, let L[c] be the logarithmic mean (p - q) / (log p - log q) of the pair's probabilities
of class c. Then p - q = L[c] * (d[c] - D), where d is the change in the margins and D that in the
logarithm of softmax's denominator. The changes in probability sum to 0, so D is the mean of d
weighted by L. That is linear in d, and so applies to each feature's part of it. With two classes
it is the rule above.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.layout import Array
from gpuboost.objectives import Objective
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, expm1, log, sigmoid

SCALES = ("margin", "probability", "prediction")


class Block(NamedTuple):
    """Some rows, each paired with some background rows. A game is one output of one pair.

    Games are numbered by row, then background row, then output.
    """

    first_row: int
    first_other: int
    n_rows: int
    n_others: int
    n_outputs: int
    n_players: int

    @property
    def n_games(self) -> int:
        return self.n_rows * self.n_others * self.n_outputs


class Mean(NamedTuple):
    """The result, and the margins of all rows."""

    cells: Array  # float64 (n_rows, n_outputs, width)
    width: int
    n_rows: int
    n_background: int
    columns: Array  # int32 for each player
    base: Array  # float64 (n_outputs, n_rows)
    own: Array  # float64 (n_outputs, n_rows): what the model adds to the base margin
    others: Array  # float64 (n_outputs, n_background): the same for the background


def link_for(objective: Objective, scale: str) -> str:
    """The link that takes a model's margins to a user's `scale`."""
    if scale not in SCALES:
        raise ValueError(f"scale must be one of {', '.join(map(repr, SCALES))}, not {scale!r}.")
    link = "softmax" if objective.kind.link == "argmax" else objective.kind.link
    if scale == "margin" or (link in ("sorted", "gaps") and objective.n_outputs == 1):
        link = "identity"
    if scale == "probability" and objective.name == "binary:logitraw":
        link = "logit"
    if link not in _SLOPES and link != "softmax":
        raise ValueError(
            f"scale={scale!r} is not available for this {objective.name!r} model, whose "
            "predictions are not a smooth function of one margin each. Use scale='margin'."
        )
    if scale == "probability" and link in ("identity", "log"):
        raise ValueError(
            f"scale='probability' needs a classifier, but the objective is {objective.name!r}. "
            "Use scale='prediction' for the scale of its predictions."
        )
    return link


def add_to_mean(backend: Backend, link: str, block: Block, credits: Array, mean: Mean) -> None:
    """Add a block's `credits` (games, players), and its background rows' predictions."""
    slopes, predictions = (backend.empty(block.n_games, np.float64) for _ in range(2))
    is_softmax = link == "softmax"
    program = _softmax_slopes if is_softmax else _slopes_of(link)
    arguments = block, mean, slopes, predictions
    backend.for_each(program, block.n_rows * block.n_others, *arguments, cost=60 * block.n_outputs)
    count, cost = block.n_rows * (block.n_players + 1), 5 * block.n_others * block.n_outputs
    backend.for_each(_add_pairs, count, *arguments, credits, is_softmax, cost=cost)


@portable
def rows_of(block: Block, pair: int) -> tuple[int, int]:
    return block.first_row + pair // block.n_others, block.first_other + pair % block.n_others


@portable
def _margins(block: Block, mean: Mean, pair: int, output: int) -> tuple[float, float]:
    """The row's and the background row's. Both start from the row's base margin."""
    row, other = rows_of(block, pair)
    base = mean.base[output * mean.n_rows + row]
    own = mean.own[output * mean.n_rows + row]
    return base + own, base + mean.others[output * mean.n_background + other]


# These give the slope between two margins, and the prediction of the second. They subtract no
# predictions, so they stay accurate where the margins are close or the probabilities extreme.


@portable
def _identity(own: float, other: float) -> tuple[float, float]:
    return 1.0, other


@portable
def _mean_decay(gap: float) -> float:
    """The mean of exp(-t) from 0 to `gap`."""
    return -expm1(-gap) / gap if gap > 0.0 else 1.0


@portable
def _log(own: float, other: float) -> tuple[float, float]:
    return exp(max(own, other)) * _mean_decay(abs(own - other)), exp(other)


@portable
def _logit(own: float, other: float) -> tuple[float, float]:
    slope = sigmoid(max(own, other)) * sigmoid(-min(own, other)) * _mean_decay(abs(own - other))
    return slope, sigmoid(other)


@portable
def _half_logit(own: float, other: float) -> tuple[float, float]:
    slope, prediction = _logit(2.0 * own, 2.0 * other)
    return 2.0 * slope, prediction


_SLOPES = {"identity": _identity, "log": _log, "logit": _logit, "half_logit": _half_logit}


@functools.cache
def _slopes_of(link: str) -> Callable[..., None]:
    between = _SLOPES[link]

    @portable
    def find_slopes(pair: int, block: Block, mean: Mean, slopes: Array, predictions: Array) -> None:
        for output in range(block.n_outputs):
            own, other = _margins(block, mean, pair, output)
            slope, prediction = between(own, other)
            slopes[pair * block.n_outputs + output] = slope
            predictions[pair * block.n_outputs + output] = prediction

    return find_slopes


@portable
def _softmax_slopes(pair: int, block: Block, mean: Mean, slopes: Array, predictions: Array) -> None:
    """Each class's logarithmic mean, which is exp's slope between the log-probabilities."""
    own_top, other_top = _margins(block, mean, pair, 0)
    for output in range(1, block.n_outputs):
        own, other = _margins(block, mean, pair, output)
        own_top, other_top = max(own_top, own), max(other_top, other)
    own_sum, other_sum = 0.0, 0.0
    for output in range(block.n_outputs):
        own, other = _margins(block, mean, pair, output)
        own_sum += exp(own - own_top)
        other_sum += exp(other - other_top)
    own_log, other_log = log(own_sum), log(other_sum)
    for output in range(block.n_outputs):
        own, other = _margins(block, mean, pair, output)
        slope, prediction = _log(own - own_top - own_log, other - other_top - other_log)
        slopes[pair * block.n_outputs + output] = slope
        predictions[pair * block.n_outputs + output] = prediction


@portable
def _add_pairs(
    index: int,
    block: Block,
    mean: Mean,
    slopes: Array,
    predictions: Array,
    credits: Array,
    is_softmax: bool,
) -> None:
    """Add one row's pairs for one player. The bias comes after the last player."""
    row, player = index // (block.n_players + 1), index % (block.n_players + 1)
    is_bias = player == block.n_players
    column = mean.width - 1 if is_bias else mean.columns[player]
    first_cell = (block.first_row + row) * block.n_outputs * mean.width + column
    for pair in range(row * block.n_others, (row + 1) * block.n_others):
        first_game, shared = pair * block.n_outputs, 0.0
        if is_softmax and not is_bias:
            total = 0.0
            for game in range(first_game, first_game + block.n_outputs):
                shared += slopes[game] * credits[game * block.n_players + player]
                total += slopes[game]
            shared /= total
        for output in range(block.n_outputs):
            game = first_game + output
            term = predictions[game]
            if not is_bias:
                term = slopes[game] * (credits[game * block.n_players + player] - shared)
            mean.cells[first_cell + output * mean.width] += term / float(mean.n_background)
