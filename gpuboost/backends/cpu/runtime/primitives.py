"""The operations that compiled CPU code gets straight from LLVM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin
from numba.np.arrayobj import load_item, store_item

from gpuboost.portable import intrinsics

INT, FLOAT = types.int64, types.float64
_I32 = ir.IntType(32)


def widened(kind: Any) -> Any:
    """The type that a portable function sees."""
    kind = types.unliteral(kind)
    if isinstance(kind, types.Integer):
        return INT
    return FLOAT if isinstance(kind, types.Float) else kind


def define(function: Any, typer: Callable[..., Any], emit: Callable[..., Any]) -> Any:
    """Make `function` callable in compiled code.

    `typer(*types)` gives its signature, and `emit(context, builder, signature, *values)` its code.
    """

    class Template(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return typer(*map(types.unliteral, arguments))

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(
        lambda context, builder, signature, values: emit(context, builder, signature, *values)
    )
    return function


def primitive(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for an `emit` function, whose name then stands for the operation."""
    return lambda emit: define(emit, typer, emit)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Where an element of a contiguous array is. Indices are flat and never negative."""
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index], True)


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


@primitive(lambda value: widened(value)(widened(value)))
def widen(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda value: INT(INT))
def to_int(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda value: FLOAT(FLOAT))
def to_float(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda array, index: widened(array.dtype)(array, INT))
def load(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    kind = signature.args[0]
    value = load_item(context, builder, kind, address(context, builder, kind, array, index))
    return context.cast(builder, value, kind.dtype, signature.return_type)


@primitive(lambda array, index, value: types.none(array, INT, array.dtype))
def store(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> Any:
    kind = signature.args[0]
    store_item(context, builder, kind, value, address(context, builder, kind, array, index))
    return context.get_dummy_value()


@primitive(lambda array, index: types.none(array, INT))
def prefetch(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Start loading an element's cache line. The index may be out of bounds."""
    data = context.make_array(signature.args[0])(context, builder, array).data
    place = builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, _I32(0), _I32(3), _I32(1))
    return context.get_dummy_value()


def _pair(first: Any, second: Any) -> Any:
    kind = FLOAT if FLOAT in (widened(first), widened(second)) else INT
    return kind(kind, kind)


def _choose(builder: Any, signature: Any, test: str, first: Any, second: Any) -> Any:
    compare = builder.fcmp_ordered if signature.return_type == FLOAT else builder.icmp_signed
    return builder.select(compare(test, second, first), second, first)


@primitive(_pair)
def smaller(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    return _choose(builder, signature, "<", first, second)


@primitive(_pair)
def larger(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    return _choose(builder, signature, ">", first, second)


def _simple(function: Any, signature: Any, emit: Callable[..., Any]) -> None:
    define(function, lambda *_: signature, lambda _, builder, __, *values: emit(builder, *values))


def _rounding(function: Any, name: str) -> None:
    _simple(function, FLOAT(FLOAT), lambda builder, x: call_llvm(builder, name, x.type, x))


def _atomic(function: Any, operation: str) -> None:
    def emit(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> Any:
        kind = signature.args[0]
        place = address(context, builder, kind, array, index)
        old = builder.atomic_rmw(operation, place, value, "seq_cst")
        return context.cast(builder, old, kind.dtype, INT)

    define(function, lambda array, index, value: INT(array, INT, array.dtype), emit)


def _only_if(builder: Any, condition: Any, amount: Any) -> Any:
    chosen = builder.select(condition, amount, amount.type(0))
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


_rounding(intrinsics.sqrt, "llvm.sqrt.f64")
_rounding(intrinsics.floor, "llvm.floor.f64")
_rounding(intrinsics.rint, "llvm.rint.f64")
_simple(intrinsics.float_bits, INT(FLOAT), lambda builder, x: builder.bitcast(x, ir.IntType(64)))
_simple(intrinsics.bits_float, FLOAT(INT), lambda builder, x: builder.bitcast(x, ir.DoubleType()))
_simple(intrinsics.multiply_wrapping, INT(INT, INT), lambda builder, a, b: builder.mul(a, b))
_simple(intrinsics.add_wrapping, INT(INT, INT), lambda builder, a, b: builder.add(a, b))
_simple(intrinsics.shift_right_logical, INT(INT, INT), lambda builder, a, b: builder.lshr(a, b))
_simple(intrinsics.leading_zeros, INT(INT), lambda builder, x: builder.ctlz(x, cgutils.false_bit))
_simple(intrinsics.only_if, INT(types.boolean, INT), _only_if)
_atomic(intrinsics.atomic_add, "add")
_atomic(intrinsics.atomic_or, "or")
_atomic(intrinsics.atomic_min, "min")
_atomic(intrinsics.atomic_max, "max")
