"""Numba compilation: on first use, cached on disk, and without the GIL.

Kernels, inline functions and portable functions call each other by name. With a warm cache only
the outermost kernel is loaded, and nothing is parsed.
"""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable
from types import FunctionType
from typing import Any, overload

import numba
import numpy as np
from numba import types
from numba.core.caching import FunctionCache
from numba.core.imputils import lower_constant
from numba.core.runtime import rtsys
from numba.extending import models, register_model, typeof_impl

from gpuboost.backends.cpu.runtime.fingerprint import fingerprint
from gpuboost.backends.cpu.runtime.primitives import prefetch, widened
from gpuboost.lazy import cached_property
from gpuboost.portable import Portable

__all__ = ["Kernel", "flatten", "inline", "kernel", "prefetch", "specialise"]

_njit: Any = numba.njit  # Its annotations leave out the options used here.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _renamed(function: Callable[..., Any], label: str, names: dict[str, Any] | None = None) -> Any:
    outer = function.__globals__ if names is None else function.__globals__ | names
    copy = FunctionType(function.__code__, outer, None, function.__defaults__, function.__closure__)
    copy.__qualname__ = label
    return copy


class _Compiled:
    """Compiled code that only other compiled code calls."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function = function
        self.options = _OPTIONS | options
        self.__doc__ = function.__doc__

    def named(self) -> Any:
        return _renamed(self.function, f"{self.function.__name__}_{fingerprint(self.function)}")

    @cached_property
    def callee(self) -> _Callee:
        return _Callee(_njit(self.named(), no_cpython_wrapper=True, **self.options), False)


class _Cache(FunctionCache):
    """Numba's cache, less the import of its whole compiler and of SciPy before the first load.

    Cached code needs only the runtime, and the rest is a third of a small first fit.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            try:
                return self._load_overload(signature, context)
            except (ImportError, AttributeError):  # An earlier release's, whose types have moved.
                self.flush()
                return None


class Kernel(_Compiled):
    """A compiled loop that Python can call."""

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)

    def for_types_of(self, *examples: Any) -> Any:
        """The compiled function itself, which checks no types: the caller must keep to these.

        This spares the few microseconds that Numba takes to work out the types of a tuple.
        """
        return self.dispatcher.compile(tuple(map(numba.typeof, examples)))

    @cached_property
    def dispatcher(self) -> Any:
        dispatcher = _njit(self.named(), nogil=True, **self.options)
        with contextlib.suppress(RuntimeError):  # No folder can be written.
            dispatcher._cache = _Cache(dispatcher.py_func)
        compiler = dispatcher._compiler
        compile_ = compiler.compile

        def announce_and_compile(*arguments: Any) -> Any:
            _announce()
            return compile_(*arguments)

        compiler.compile = announce_and_compile
        return dispatcher


@functools.cache
def _announce() -> None:
    logging.getLogger("gpuboost").warning(
        "gpuboost: compiling CPU code, which is kept for next time"
    )


@overload
def kernel(function: Callable[..., Any], /) -> Kernel: ...
@overload
def kernel(*, allocates: bool) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, allocates: bool = False) -> Any:
    """Mark a loop. Unless it allocates, it is compiled without reference counting."""
    if function is None:
        return functools.partial(Kernel, _nrt=allocates)
    return Kernel(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """Mark a function whose body is copied into the kernels that call it."""
    return _Compiled(function, _nrt=False, forceinline=True)


@functools.cache
def specialise(template: Any, **names: Any) -> Any:
    """A copy of a kernel or an inline function that sees other values for some globals."""
    function = _renamed(template.function, template.function.__name__, names)
    return type(template)(function, **template.options)


def flatten(arguments: tuple[Any, ...]) -> Any:
    """The arguments with flat arrays and plain numbers, so that few signatures are compiled."""
    flat = []
    for value in arguments:
        if type(value) is np.ndarray:
            if not value.flags.c_contiguous:
                raise ValueError(f"a program needs contiguous arrays, got strides {value.strides}")
            value = value if value.ndim == 1 else value.ravel()
        elif isinstance(value, tuple):
            value = flatten(value)
        elif isinstance(value, np.generic):
            value = value.item()
        flat.append(value)
    return tuple.__new__(type(arguments), flat)


class _Callee(types.Dispatcher):
    """Numba's type for our functions. Unlike its own, it compiles no copy for each constant."""

    def __init__(self, dispatcher: Any, widens: bool) -> None:
        super().__init__(dispatcher)
        self._keep_alive = dispatcher
        self._convert = widened if widens else types.unliteral

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        return super().get_call_type(context, tuple(map(self._convert, arguments)), keywords)


register_model(_Callee)(models.OpaqueModel)
lower_constant(_Callee)(lambda context, builder, kind, value: context.get_dummy_value())
typeof_impl.register(_Compiled)(lambda value, context: value.callee)


@typeof_impl.register(Portable)
def _portable_type(program: Portable, context: Any) -> _Callee:
    if "cpu" not in program.derived:
        from gpuboost.backends.cpu.runtime.lowering import lowered

        label = f"{program.function.__name__}_{fingerprint(program.function)}"
        options = _OPTIONS | {"_nrt": False, "forceinline": True, "no_cpython_wrapper": True}
        dispatcher = _njit(_renamed(lowered(program), label), **options)
        program.derived["cpu"] = _Callee(dispatcher, True)
    return program.derived["cpu"]
