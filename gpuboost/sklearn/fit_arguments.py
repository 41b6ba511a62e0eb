"""Advice for the arguments that other libraries' `fit` takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuboost.other_libraries import FIT_ARGUMENTS

Fit = TypeVar("Fit", bound=Callable[..., Any])


def with_advice(fit: Fit) -> Fit:
    """`fit` keeps its signature, from which scikit-learn learns what it takes."""

    @functools.wraps(fit)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        for name in named:
            if name in FIT_ARGUMENTS:
                raise TypeError(f"fit() has no argument {name!r}. {FIT_ARGUMENTS[name]}")
        return fit(self, *arguments, **named)

    return cast(Fit, checked)
