"""Functions written once, in a subset of Python, that both back ends compile alike.

docs/architecture.md describes the subset.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Portable:
    """A function in the subset. Calling it runs the plain Python."""

    def __init__(self, function: Callable[..., Any], text: str | None = None) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.text = text
        self.derived: dict[Any, Any] = {}  # What the back ends have made of it.

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __repr__(self) -> str:
        return f"<portable {self.function.__module__}.{self.function.__qualname__}>"


def portable(function: _Function) -> _Function:
    """Mark a function as written in the subset."""
    return cast(_Function, Portable(function))


def portable_from_source(text: str, namespace: Mapping[str, Any]) -> Callable[..., Any]:
    """The one function that generated `text` defines, with `namespace` as its globals."""
    defined: dict[str, Any] = {}
    exec(compile(text, "<portable>", "exec"), {"__name__": __name__, **namespace}, defined)
    (function,) = defined.values()
    return Portable(function, text)


def outer_names(function: Callable[..., Any]) -> dict[str, Any]:
    """The globals and closure variables that a function can see."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return function.__globals__ | {name: cell.cell_contents for name, cell in cells}
