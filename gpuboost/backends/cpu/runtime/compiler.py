"""Turns a loop into LLVM's IR, with Numba.

Numba infers the types and writes each function's IR. It optimises none and makes no machine code:
`machine_code` does both, once for a loop with all that it calls, and for any processor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core.codegen import CodeLibrary
from numba.core.compiler import Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.imputils import lower_constant
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, typeof_impl

from gpuboost.backends.cpu.runtime import machine_code
from gpuboost.backends.cpu.runtime.intrinsics import INTRINSICS
from gpuboost.backends.cpu.runtime.lowering import lowered
from gpuboost.backends.cpu.runtime.marks import Compiled, with_globals
from gpuboost.backends.cpu.runtime.primitives import Primitive, widened
from gpuboost.portable import Portable

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean, None: types.none}


def to_ir(entry: Compiled, task: Any, arguments: Any) -> llvm.ModuleRef:
    """A module in which `entry(task, words)` is all that is public. Types are as from `kind_of`."""
    with global_compiler_lock:
        result = _compile(entry, (_numba_type(task), types.CPointer(_numba_type(arguments))))
        module = _linked(result.library).clone()
    if result.signature.return_type not in (types.none, types.int64, types.uint64):
        raise TypeError(f"a loop can only return an integer, not {result.signature.return_type}")
    for value in (*module.functions, *module.global_variables):
        if value.name == result.fndesc.llvm_func_name:
            value.name, value.linkage = machine_code.ENTRY, "external"
        elif not value.is_declaration:
            value.linkage = "internal"
    return module


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, np.dtype):
        return types.Array(numba.from_dtype(kind), 1, "C")
    if isinstance(kind, tuple):
        return types.BaseTuple.from_types([_numba_type(member) for member in kind], type(kind))
    return _SCALARS.get(kind, kind)


@functools.cache
def _compile(marked: Compiled | Portable, arguments: tuple[Any, ...]) -> Any:
    flags: Any = Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = False, "numpy"  # No reference counts, and no ZeroDivisionError
    flags.forceinline = isinstance(marked, Portable) or marked.is_inline
    function = _with_intrinsics(
        lowered(marked) if isinstance(marked, Portable) else marked.function
    )
    typing, target = cpu_target.typing_context, cpu_target.target_context
    library = _Library(target.codegen(), function.__name__)
    return compile_extra(typing, target, function, arguments, None, flags, {}, library)


def _with_intrinsics(function: Callable[..., Any]) -> Callable[..., Any]:
    used = ((name, function.__globals__.get(name)) for name in function.__code__.co_names)
    plain = {name: value for name, value in used if isinstance(value, FunctionType)}
    return with_globals(function, {name: INTRINSICS.get(f, f) for name, f in plain.items()})


class _Library(CodeLibrary):
    """Collects what Numba writes for one function, and the libraries of those that it calls."""

    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.text, self.callees = "", list[Any]()

    def add_ir_module(self, module: Any) -> None:
        self.text += str(module)

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def get_llvm_str(self) -> str:
        return self.text

    def finalize(self) -> None:
        """Nothing is left to do."""

    get_function: Any = None  # These two are abstract, and never called.
    get_asm_str: Any = None


@functools.cache
def _linked(library: Any) -> llvm.ModuleRef:
    """A function with all that it calls. Numba's own libraries, as for `min`, come that way."""
    module = llvm.parse_assembly(library.get_llvm_str())
    machine_code.simplify(module)
    for callee in dict.fromkeys(getattr(library, "callees", ())):
        module.link_in(_linked(callee), preserve=True)
    for function in module.functions:
        if function.linkage == llvm.Linkage.external and not function.is_declaration:
            function.linkage = "linkonce_odr"  # Several callers may each bring a copy.
    return module


class _Callee(types.Callable, types.Opaque):
    """Numba's type for our functions and primitives. It compiles no copy for each constant."""

    def __init__(self, marked: Compiled | Portable | Primitive) -> None:
        self.marked = marked
        super().__init__(f"callee {id(marked)}")

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        marked, arguments = self.marked, tuple(map(types.unliteral, arguments))
        if isinstance(marked, Primitive):
            result, *given = map(_numba_type, marked.typer(*arguments))
            signature = result(*given)
        else:
            if isinstance(marked, Portable):
                arguments = tuple(_numba_type(widened(kind)) for kind in arguments)
            signature = _compile(marked, arguments).signature
        return signature.replace(recvr=self)  # As a method's object, it reaches `_emit_call`.

    def get_call_signatures(self) -> tuple[tuple[()], bool]:
        return (), True

    def get_impl_key(self, signature: Any) -> type:
        return _Callee


@lower_builtin(_Callee, _Callee, types.VarArg(types.Any))
def _emit_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    marked, signature = signature.args[0].marked, signature.replace(args=signature.args[1:])
    if isinstance(marked, Primitive):
        result = marked.emit(context, builder, signature, *values[1:])
        return context.get_dummy_value() if result is None else result
    compiled = _compile(marked, signature.args)
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, signature, values[1:])


register_model(_Callee)(models.OpaqueModel)
lower_constant(_Callee)(lambda context, builder, kind, value: context.get_dummy_value())
for _mark in (Compiled, Portable, Primitive):
    typeof_impl.register(_mark)(lambda value, context: _Callee(value))
