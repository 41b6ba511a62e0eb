"""Calls that were written for other libraries: arguments by position, and advice for the rest."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gpuboost.other_libraries import FIT_ARGUMENTS

Method = TypeVar("Method", bound=Callable[..., Any])


def with_advice(fit: Method) -> Method:
    """`fit` keeps its signature, from which scikit-learn learns what it takes."""

    @functools.wraps(fit)
    def checked(self: Any, *arguments: Any, **named: Any) -> Any:
        for name in named:
            if name in FIT_ARGUMENTS:
                raise TypeError(f"fit() has no argument {name!r}. {FIT_ARGUMENTS[name]}")
        return fit(self, *arguments, **named)

    return cast(Method, checked)


def also_by_position(method: Method) -> Method:
    """Take keyword-only arguments in their order too, with a FutureWarning, as XGBoost does."""
    parameters = inspect.signature(method).parameters.values()
    keywords = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    n_positional = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters)

    @functools.wraps(method)
    def lenient(*arguments: Any, **named: Any) -> Any:
        if not n_positional < len(arguments) <= n_positional + len(keywords):
            return method(*arguments, **named)
        moved = dict(zip(keywords, arguments[n_positional:], strict=False))
        message = f"Pass `{', '.join(moved)}` as keyword args, not by position."
        for name in sorted(moved.keys() & named.keys()):
            message += f" `{name}` was given both ways, and the keyword's value is not used."
        warnings.warn(message, FutureWarning, stacklevel=2)
        return method(*arguments[:n_positional], **named | moved)

    return cast(Method, lenient)
