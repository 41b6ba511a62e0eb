"""Functions for writing a `gb.loss`. They give the same bits on the CPU and on a GPU.

They also take plain numbers and NumPy arrays, so that a loss can be called to check it.
"""

from __future__ import annotations

from math import e, inf, pi
from typing import Any

import numpy as np

from gpuboost.objectives.tracing import FUNCTIONS, Symbol, apply

__all__ = [
    "abs",
    "clip",
    "cosh",
    "e",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "inf",
    "lgamma",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "pi",
    "power",
    "sigmoid",
    "sign",
    "sinh",
    "softplus",
    "sqrt",
    "tanh",
    "where",
]

_PLAIN: dict[str, Any] = FUNCTIONS | {
    "abs": abs,
    "where": lambda condition, a, b: a if condition else b,
}


def _call(name: str, *arguments: Any) -> Any:
    if any(isinstance(argument, Symbol) for argument in arguments):
        return apply(name, *arguments)
    with np.errstate(all="ignore"):
        floats = [np.asarray(argument, np.float64) for argument in arguments]
        return np.vectorize(_PLAIN[name], otypes=[np.float64])(*floats)[()]


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` if the condition holds, and otherwise `b`. Combine conditions with &, | and ~."""
    return _call("where", condition, a, b)


def maximum(a: Any, b: Any) -> Any:
    return where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    return where(a > b, b, a)


def clip(x: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(x, low), high)


def sign(x: Any) -> Any:
    """-1, 0 or 1."""
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def abs(x: Any) -> Any:
    return _call("abs", x)


def floor(x: Any) -> Any:
    return _call("floor", x)


def sqrt(x: Any) -> Any:
    return _call("sqrt", x)


def power(x: Any, y: Any) -> Any:
    """x ** y"""
    return _call("power", x, y)


def exp(x: Any) -> Any:
    return _call("exp", x)


def expm1(x: Any) -> Any:
    """exp(x) - 1, accurate near 0."""
    return _call("expm1", x)


def log(x: Any) -> Any:
    return _call("log", x)


def log1p(x: Any) -> Any:
    """log(1 + x), accurate near 0."""
    return _call("log1p", x)


def sigmoid(x: Any) -> Any:
    """1 / (1 + exp(-x)), without overflow."""
    return _call("sigmoid", x)


def softplus(x: Any) -> Any:
    """log(1 + exp(x)), without overflow."""
    return _call("softplus", x)


def sinh(x: Any) -> Any:
    return 0.5 * (expm1(x) - expm1(-x))


def cosh(x: Any) -> Any:
    return 0.5 * (exp(x) + exp(-x))


def tanh(x: Any) -> Any:
    return _call("tanh", x)


def erf(x: Any) -> Any:
    return _call("erf", x)


def erfc(x: Any) -> Any:
    """1 - erf(x), accurate for large x."""
    return _call("erfc", x)


def lgamma(x: Any) -> Any:
    """log |gamma(x)|. In a loss, x may depend on the label but not on the margin."""
    return _call("lgamma", x)
