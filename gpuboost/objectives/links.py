"""From margins to predictions, and from a `base_score` to its margin.

A link is a few passes `program(index, margins, out, n_rows, n_outputs, order)`, each over the rows
or over all the values. Exponentials get a pass over the values, which the CPU can vectorise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cpu.jit import kernel, specialise
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, log, sigmoid, softplus

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend

Program = Callable[..., None]

INVERTIBLE = ("log", "logit", "half_logit")

PASS: Any = None  # Bound by `specialise`.


def _on_each_value(function: Callable[[float], float]) -> Program:
    @portable
    def program(
        index: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
    ) -> None:
        out[index] = function(margins[index])

    return program


@portable
def _double_sigmoid(margin: float) -> float:
    return sigmoid(2.0 * margin)


@portable
def _step(margin: float) -> float:
    return 1.0 if margin > 0.0 else 0.0


@portable
def subtract_largest(
    row: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    largest = margins[row]
    for output in range(1, n_outputs):
        largest = max(largest, margins[output * n_rows + row])
    for output in range(n_outputs):
        out[output * n_rows + row] = margins[output * n_rows + row] - largest


@portable
def exponentiate(
    index: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    out[index] = exp(out[index])


@portable
def _normalise(
    row: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    total = 0.0
    for output in range(n_outputs):
        total += out[output * n_rows + row]
    for output in range(n_outputs):
        out[output * n_rows + row] = out[output * n_rows + row] / total


@portable
def _argmax(
    row: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    best = 0
    for output in range(1, n_outputs):
        if margins[output * n_rows + row] > margins[best * n_rows + row]:
            best = output
    out[row] = float(best)


@portable
def _rearrange(
    row: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    """An insertion sort that gives the least margin to output `order[0]`, and so on."""
    for count in range(n_outputs):
        value = margins[order[count] * n_rows + row]
        place = count
        while place > 0 and out[order[place - 1] * n_rows + row] > value:
            out[order[place] * n_rows + row] = out[order[place - 1] * n_rows + row]
            place -= 1
        out[order[place] * n_rows + row] = value


@portable
def _add_gaps(
    row: int, margins: Array, out: Array, n_rows: int, n_outputs: int, order: Array
) -> None:
    out[row] = margins[row]
    for output in range(1, n_outputs):
        place = output * n_rows + row
        out[place] = out[place - n_rows] + (1e-6 + softplus(margins[place]))


_ROWS, _VALUES = False, True
_PASSES: dict[str, tuple[tuple[Program, bool], ...]] = {
    "log": ((_on_each_value(exp), _VALUES),),
    "logit": ((_on_each_value(sigmoid), _VALUES),),
    "half_logit": ((_on_each_value(_double_sigmoid), _VALUES),),
    "step": ((_on_each_value(_step), _VALUES),),
    "softmax": ((subtract_largest, _ROWS), (exponentiate, _VALUES), (_normalise, _ROWS)),
    "argmax": ((_argmax, _ROWS),),
    "sorted": ((_rearrange, _ROWS),),
    "gaps": ((_add_gaps, _ROWS),),
}
_NO_ORDER = np.zeros(1, np.int64)


def predict(
    backend: Backend, link: str, levels: tuple[float, ...], margins: Array, out: Array | None
) -> Array:
    """Several levels' margins are sorted within each row, so that they never cross."""
    if link == "identity" or (link == "sorted" and len(levels) == 1):
        return margins
    n_outputs, n_rows = margins.shape
    if out is None:
        out = backend.empty((1 if link == "argmax" else n_outputs, n_rows), np.float64)
    order = backend.upload(_order(levels)) if link == "sorted" else margins.view(np.int64)
    for program, on_values in _PASSES[link]:
        count, cost = (n_rows * n_outputs, 3) if on_values else (n_rows, 2 * n_outputs)
        backend.for_each(program, count, margins, out, n_rows, n_outputs, order, cost=cost)
    return out


@kernel
def _run_on_row(count: int, margins: Array, out: Array, order: Array) -> None:
    for index in range(count):
        PASS(index, margins, out, 1, len(margins), order)


@functools.cache
def _row_passes(link: str) -> list[tuple[Any, bool]]:
    return [(specialise(_run_on_row, PASS=program), over) for program, over in _PASSES[link]]


def predict_row(
    link: str, levels: tuple[float, ...], margins: NDArray[np.float64]
) -> NDArray[np.float64]:
    if link == "identity" or (link == "sorted" and len(levels) == 1):
        return margins
    out = np.empty(1 if link == "argmax" else len(margins))
    order = _order(levels) if link == "sorted" else _NO_ORDER
    for run, on_values in _row_passes(link):
        run(len(margins) if on_values else 1, margins, out, order)
    return out


def _order(levels: tuple[float, ...]) -> NDArray[np.int64]:
    return np.array(levels).argsort(kind="stable").astype(np.int64)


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
