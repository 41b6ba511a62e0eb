"""Warnings about a user's data, which point at the user's own line and are not repeated."""

from __future__ import annotations

import contextlib
import inspect
import os
import warnings
from collections.abc import Iterator
from contextvars import ContextVar

_PACKAGE = os.path.dirname(__file__) + os.sep
_given: ContextVar[tuple[list[str], bool] | None] = ContextVar("given", default=None)


def warn(message: str) -> None:
    """Issue a UserWarning, unless an enclosing `once` has had the same one or is silent."""
    messages, is_silent = _given.get() or ([], False)
    if message in messages:
        return
    messages.append(message)
    if not is_silent:
        level, frame = 1, inspect.currentframe()
        while frame and frame.f_code.co_filename.startswith((_PACKAGE, contextlib.__file__)):
            level, frame = level + 1, frame.f_back
        warnings.warn(message, stacklevel=level)


@contextlib.contextmanager
def once(silent: bool = False) -> Iterator[list[str]]:
    """Within the block no warning repeats. Gives the list that collects their messages."""
    messages, is_silent = _given.get() or ([], False)
    token = _given.set((messages, silent or is_silent))
    try:
        yield messages
    finally:
        _given.reset(token)
