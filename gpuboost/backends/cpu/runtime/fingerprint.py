"""A hash of a function and of all that it uses.

Numba's cache notices a change only in a function's own file. With this hash in the function's
name, it also notices one in a callee or a constant.
"""

from __future__ import annotations

import dis
import hashlib
import numbers
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpuboost.portable import outer_names

_PLAIN = (numbers.Number, np.generic, np.dtype, str, type(None))


def fingerprint(function: Callable[..., Any]) -> str:
    known = vars(function)
    if "fingerprint" not in known:  # Set only when complete, since other threads may be asking.
        code, outer = function.__code__, outer_names(function)
        used = [outer.get(name) for name in (*_globals_read(code), *code.co_freevars)]
        text = "\0".join(_describe((code, *used), code.co_names))
        known["fingerprint"] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return known["fingerprint"]


def _globals_read(code: CodeType) -> list[str]:
    """Without the attributes in `co_names`: one may share the name of the function itself."""
    names = (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    return list(dict.fromkeys(names))


def _describe(value: Any, attributes: tuple[str, ...]) -> Iterator[str]:
    """Of a module or another object, only the `attributes` can matter."""
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, CodeType):
        yield value.co_code.hex()
        yield from _describe((value.co_names, value.co_consts), ())
    elif isinstance(value, tuple | list):
        for member in value:
            yield from _describe(member, attributes)
    elif isinstance(value, dict):
        yield from _describe(list(value.items()), attributes)
    elif isinstance(value, np.ndarray):
        yield value.tobytes().hex()
    elif isinstance(getattr(value, "function", None), FunctionType):
        yield fingerprint(value.function)
    elif isinstance(value, FunctionType) and value.__module__.startswith("gpuboost"):
        yield fingerprint(value)
    elif callable(value):
        yield getattr(value, "__name__", "")
    else:
        members = vars(value) if isinstance(value, ModuleType) else None
        for name in attributes:
            member = getattr(value, name, None) if members is None else members.get(name)
            yield from _describe(member, ())
