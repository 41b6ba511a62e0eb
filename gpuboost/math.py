"""Functions for writing a `gb.loss`. They give the same bits on the CPU and on a GPU.

Within a loss they take and give traced values: the label, the margin and what is made of them. They
also take plain numbers and NumPy arrays, so that a loss can be called to check it.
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
    """`a` if the condition holds, and otherwise `b`. It stands in for `if`.

    Parameters
    ----------
    condition : number, array or traced value
        A comparison. Combine several with `&`, `|` and `~`.
    a, b : number, array or traced value
        The values to choose between.
    """
    return _call("where", condition, a, b)


def maximum(a: Any, b: Any) -> Any:
    """The larger of two values.

    Parameters
    ----------
    a, b : number, array or traced value
        The values to compare.
    """
    return where(a < b, b, a)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of two values.

    Parameters
    ----------
    a, b : number, array or traced value
        The values to compare.
    """
    return where(a > b, b, a)


def clip(x: Any, low: Any, high: Any) -> Any:
    """The nearest value to `x` from `low` to `high`. Outside those its slope is 0.

    Parameters
    ----------
    x : number, array or traced value
        The value to limit.
    low, high : number, array or traced value
        The least and the greatest result.
    """
    return minimum(maximum(x, low), high)


def sign(x: Any) -> Any:
    """-1, 0 or 1, as `x` is negative, zero or positive.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return where(x > 0, 1.0, where(x < 0, -1.0, 0.0))


def abs(x: Any) -> Any:
    """The absolute value. Python's own `abs` also works in a loss.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("abs", x)


def floor(x: Any) -> Any:
    """The largest whole number that is at most `x`. Its slope counts as 0.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("floor", x)


def sqrt(x: Any) -> Any:
    """The square root.

    Parameters
    ----------
    x : number, array or traced value
        0 or more.
    """
    return _call("sqrt", x)


def power(x: Any, y: Any) -> Any:
    """`x ** y`.

    Parameters
    ----------
    x : number, array or traced value
        The base. It may be negative only if `y` is a whole number.
    y : number, array or traced value
        The exponent.
    """
    return _call("power", x, y)


def exp(x: Any) -> Any:
    """The exponential, `e ** x`.

    Parameters
    ----------
    x : number, array or traced value
        The exponent. The result is infinite from about 710.
    """
    return _call("exp", x)


def expm1(x: Any) -> Any:
    """`exp(x) - 1`, accurate near 0.

    Parameters
    ----------
    x : number, array or traced value
        The exponent.
    """
    return _call("expm1", x)


def log(x: Any) -> Any:
    """The natural logarithm.

    Parameters
    ----------
    x : number, array or traced value
        Above 0.
    """
    return _call("log", x)


def log1p(x: Any) -> Any:
    """`log(1 + x)`, accurate near 0.

    Parameters
    ----------
    x : number, array or traced value
        Above -1.
    """
    return _call("log1p", x)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`, without overflow.

    Parameters
    ----------
    x : number, array or traced value
        The log odds of the result.
    """
    return _call("sigmoid", x)


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`, without overflow. Log loss is `softplus(margin) - y * margin`.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("softplus", x)


def sinh(x: Any) -> Any:
    """The hyperbolic sine.

    Parameters
    ----------
    x : number, array or traced value
        The result is infinite past about 710 either way.
    """
    return 0.5 * (expm1(x) - expm1(-x))


def cosh(x: Any) -> Any:
    """The hyperbolic cosine.

    Parameters
    ----------
    x : number, array or traced value
        The result is infinite past about 710 either way.
    """
    return 0.5 * (exp(x) + exp(-x))


def tanh(x: Any) -> Any:
    """The hyperbolic tangent, from -1 to 1.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("tanh", x)


def erf(x: Any) -> Any:
    """The error function. The normal distribution function is `(1 + erf(x / sqrt(2))) / 2`.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("erf", x)


def erfc(x: Any) -> Any:
    """`1 - erf(x)`, accurate for large `x`.

    Parameters
    ----------
    x : number, array or traced value
        Any value.
    """
    return _call("erfc", x)


def lgamma(x: Any) -> Any:
    """`log(abs(gamma(x)))`, so that `lgamma(n + 1)` is the logarithm of n factorial.

    Parameters
    ----------
    x : number, array or traced value
        In a loss, it may depend on the label but not on the margin.
    """
    return _call("lgamma", x)
