"""From margins to predictions, and from a `base_score` to its margin.

A link is a portable `program(index, tiles, margins, out)` that converts one tile of rows. A tile is
one row on a GPU. On the CPU it is a run of rows that fits the cache, and loops over it vectorise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import specialise
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log, sigmoid, softplus

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

INVERTIBLE = ("log", "logit", "half_logit")

LINK: Any = None  # Bound by `specialise`.


class Tiles(NamedTuple):
    n_outputs: int
    n_rows: int
    size: int
    scratch: Array  # float64 (2, n_rows), for softmax. For "sorted": the outputs by rising level.

    @property
    def n_tiles(self) -> int:
        return -(-self.n_rows // self.size)

    @property
    def cost(self) -> int:
        return 2 * self.size * self.n_outputs


def make_tiles(backend: Backend, n_outputs: int, n_rows: int, scratch: Array = None) -> Tiles:
    scratch = backend.empty((2, n_rows), np.float64) if scratch is None else scratch
    return Tiles(n_outputs, n_rows, backend.tile_rows, scratch)


@portable
def _span(index: int, tiles: Tiles) -> tuple[int, int]:
    return index * tiles.size, min((index + 1) * tiles.size, tiles.n_rows)


def _on_each_value(function: Callable[[float], float]) -> Callable[..., None]:
    @portable
    def link(index: int, tiles: Tiles, margins: Array, out: Array) -> None:
        start, stop = _span(index, tiles)
        for output in range(tiles.n_outputs):
            first = output * tiles.n_rows
            for place in range(first + start, first + stop):
                out[place] = function(margins[place])

    return link


@portable
def _double_sigmoid(margin: float) -> float:
    return sigmoid(2.0 * margin)


@portable
def _step(margin: float) -> float:
    return 1.0 if margin > 0.0 else 0.0


@portable
def normalise(index: int, tiles: Tiles, margins: Array, keep: bool, out: Array) -> tuple[int, int]:
    """Write 1 / the sum of exp(margin - the row's largest) to `scratch`, then that largest margin.

    If `keep`, the terms go to `out`. Gives the tile's rows.
    """
    start, stop = _span(index, tiles)
    n_rows, scratch = tiles.n_rows, tiles.scratch
    for row in range(start, stop):
        scratch[row] = 0.0
        scratch[n_rows + row] = margins[row]
    for output in range(1, tiles.n_outputs):
        for row in range(start, stop):
            scratch[n_rows + row] = max(scratch[n_rows + row], margins[output * n_rows + row])
    for output in range(tiles.n_outputs):
        for row in range(start, stop):
            value = exp(margins[output * n_rows + row] - scratch[n_rows + row])
            scratch[row] += value
            if keep:
                out[output * n_rows + row] = value
    for row in range(start, stop):
        scratch[row] = 1.0 / scratch[row]
    return start, stop


@portable
def _softmax(index: int, tiles: Tiles, margins: Array, out: Array) -> None:
    start, stop = normalise(index, tiles, margins, True, out)
    for output in range(tiles.n_outputs):
        for row in range(start, stop):
            out[output * tiles.n_rows + row] *= tiles.scratch[row]


@portable
def _argmax(index: int, tiles: Tiles, margins: Array, out: Array) -> None:
    start, stop = _span(index, tiles)
    for row in range(start, stop):
        best = 0
        largest = margins[row]
        for output in range(1, tiles.n_outputs):
            margin = margins[output * tiles.n_rows + row]
            best = output if margin > largest else best
            largest = max(largest, margin)
        out[row] = float(best)


@portable
def _place(tiles: Tiles, rank: int, row: int) -> int:
    return int(tiles.scratch[rank]) * tiles.n_rows + row


@portable
def _sort(index: int, tiles: Tiles, margins: Array, out: Array) -> None:
    """An insertion sort that gives the least margin to the lowest level, so that none cross."""
    start, stop = _span(index, tiles)
    for row in range(start, stop):
        for count in range(tiles.n_outputs):
            value = margins[_place(tiles, count, row)]
            rank = count
            while rank > 0 and out[_place(tiles, rank - 1, row)] > value:
                out[_place(tiles, rank, row)] = out[_place(tiles, rank - 1, row)]
                rank -= 1
            out[_place(tiles, rank, row)] = value


@portable
def _add_gaps(index: int, tiles: Tiles, margins: Array, out: Array) -> None:
    start, stop = _span(index, tiles)
    for row in range(start, stop):
        out[row] = margins[row]
        for output in range(1, tiles.n_outputs):
            place = output * tiles.n_rows + row
            out[place] = out[place - tiles.n_rows] + (1e-6 + softplus(margins[place]))


OF_ONE_MARGIN = {"log": exp, "logit": sigmoid, "half_logit": _double_sigmoid, "step": _step}
_LINKS = {
    **{name: _on_each_value(function) for name, function in OF_ONE_MARGIN.items()},
    "softmax": _softmax,
    "argmax": _argmax,
    "sorted": _sort,
    "gaps": _add_gaps,
}


def _changes_nothing(link: str, levels: tuple[float, ...]) -> bool:
    return link == "identity" or (link in ("sorted", "gaps") and len(levels) == 1)


@portable
def _count_up(index: int, out: Array) -> None:
    out[index] = float(index)


def _by_level(levels: tuple[float, ...]) -> NDArray[np.float64]:
    return np.array(levels).argsort(kind="stable").astype(np.float64)


def predict(
    backend: Backend, link: str, levels: tuple[float, ...], margins: Array, out: Array | None
) -> Array:
    if _changes_nothing(link, levels):
        return margins
    n_outputs, n_rows = margins.shape
    if out is None:
        out = backend.empty((1 if link == "argmax" else n_outputs, n_rows), np.float64)
    scratch = None if link == "softmax" else out  # The other links ignore it.
    if link == "sorted" and list(levels) == sorted(levels):  # No upload, so it can be replayed.
        scratch = backend.empty(len(levels), np.float64)
        backend.for_each(_count_up, len(levels), scratch)
    elif link == "sorted":
        scratch = backend.upload(_by_level(levels))
    tiles = make_tiles(backend, n_outputs, n_rows, scratch)
    backend.for_each(_LINKS[link], tiles.n_tiles, tiles, margins, out, cost=tiles.cost)
    return out


@kernel
def _convert_row(margins: Array, scratch: Array, out: Array) -> None:
    LINK(0, Tiles(len(margins), 1, 1, scratch), margins, out)


@functools.cache
def _row_converter(link: str) -> Any:
    return specialise(_convert_row, LINK=_LINKS[link]).unchecked((), (np.empty(0),) * 3)


def predict_row(
    link: str, levels: tuple[float, ...], margins: NDArray[np.float64]
) -> NDArray[np.float64]:
    if _changes_nothing(link, levels):
        return margins
    margins = np.ascontiguousarray(margins, np.float64)
    out = np.empty(1 if link == "argmax" else len(margins))
    scratch = np.empty(2) if link == "softmax" else _by_level(levels) if link == "sorted" else out
    _row_converter(link)(id(margins), len(margins), id(scratch), len(scratch), id(out), len(out))
    return out


def logit(probability: float) -> float:
    return log(probability / (1.0 - probability))


def margin_of(link: str, score: float, name: str) -> float:
    """A link that cannot be inverted takes its `base_score` as a margin."""
    if link not in INVERTIBLE:
        return score
    high, wanted = (math.inf, "above 0") if link == "log" else (1.0, "between 0 and 1")
    if not 0.0 < score < high:
        raise ValueError(
            f"base_score is {score}, but {name} needs one {wanted}, on the scale of its "
            "predictions. Leave it out to start from the best constant."
        )
    return log(score) if link == "log" else logit(score) * (1.0 if link == "logit" else 0.5)
