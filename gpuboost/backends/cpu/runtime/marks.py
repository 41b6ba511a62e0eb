"""Marks for functions that are compiled. They and portable functions call each other by name.

Compiled code allocates nothing and calls nothing of Python's or Numba's, so it runs without either.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any


class Compiled:
    """A function that compiled code can call. `bound` has the globals that `specialise` set."""

    def __init__(
        self,
        function: Callable[..., Any],
        is_inline: bool = False,
        bound: dict[str, Any] | None = None,
    ) -> None:
        self.function, self.is_inline, self.bound = function, is_inline, bound or {}
        self.__doc__ = function.__doc__


def inline(function: Callable[..., Any]) -> Any:
    """Mark a function whose body is copied into those that call it."""
    return Compiled(function, is_inline=True)


@functools.cache
def specialise(template: Any, **names: Any) -> Any:
    """A copy of a compiled function that sees other values for some globals."""
    function = with_globals(template.function, names)
    return type(template)(function, template.is_inline, template.bound | names)


def with_globals(function: Callable[..., Any], names: dict[str, Any]) -> Callable[..., Any]:
    outer = function.__globals__ | names
    return FunctionType(function.__code__, outer, None, function.__defaults__, function.__closure__)
