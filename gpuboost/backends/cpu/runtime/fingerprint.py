"""Two ways to tell compiled functions apart.

A name says which function is meant, within one version of the source, on any version of Python.
Built code is found by it. A fingerprint hashes the function with all that it uses. The user's cache
needs that, so that an edit to the source compiles again what it affects and no more.
"""

from __future__ import annotations

import dis
import hashlib
import numbers
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.marks import Compiled
from gpuboost.backends.cpu.runtime.primitives import Primitive
from gpuboost.portable import Portable, outer_names

_PLAIN = (numbers.Number, np.generic, np.dtype, str, type(None))


def name_of(value: Any) -> str:
    """Of a function with what it was made from, of a type from `kind_of`, or of a number."""
    if isinstance(value, Portable) and value.text is not None:
        outer = value.function.__globals__
        used = tuple(outer.get(name) for name in _globals_read(value.function.__code__))
        return f"{value.text!r}{name_of(used)}"
    if isinstance(value, Portable | Compiled):
        bound = tuple(sorted(getattr(value, "bound", {}).items()))
        return name_of(value.function) + name_of(bound)
    if isinstance(value, FunctionType):
        code, cells = value.__code__, (cell.cell_contents for cell in value.__closure__ or ())
        enclosed = tuple(sorted(zip(code.co_freevars, cells, strict=True)))
        return f"{value.__module__}.{code.co_name}:{code.co_firstlineno}{name_of(enclosed)}"
    if isinstance(value, tuple):
        members = list(map(name_of, value))
        if fields := getattr(value, "_fields", ()):
            members = [f"{field}={member}" for field, member in zip(fields, members, strict=True)]
        return f"({', '.join(members)})" if members else ""
    if isinstance(value, np.dtype):
        return f"{value.descr if value.names else value.str}[]"
    return value.__name__ if isinstance(value, type) else repr(value)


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
    names = [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
    for inner in code.co_consts:
        names += _globals_read(inner) if isinstance(inner, CodeType) else []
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
    elif isinstance(value, Primitive):
        yield from map(fingerprint, (value.typer, value.emit))
    elif isinstance(getattr(value, "function", None), FunctionType):
        yield fingerprint(value.function) + str(getattr(value, "is_inline", ""))
    elif isinstance(value, FunctionType) and value.__module__.startswith("gpuboost"):
        yield fingerprint(value)
    elif callable(value):
        yield getattr(value, "__name__", "") + str(getattr(value, "_fields", ""))
    else:
        members = vars(value) if isinstance(value, ModuleType) else None
        for name in attributes:
            member = getattr(value, name, None) if members is None else members.get(name)
            yield from _describe(member, ())
