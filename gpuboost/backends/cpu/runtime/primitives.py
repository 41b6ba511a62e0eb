"""The operations that compiled CPU code gets straight from LLVM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

WORD = ir.IntType(64)
BYTES = ir.IntType(8).as_pointer()
PERMUTES = "permutes"  # The name of a flag that code may read: `machine_code.can_permute`.
_I32 = ir.IntType(32)


@dataclass(frozen=True)
class Primitive:
    """`typer(*types)` gives the result's type and then the arguments', which are cast to them.

    Types are Numba's, but `int`, `float`, `bool` and None stand for int64, float64, bool and none.
    `emit(context, builder, signature, *values)` writes the code, and gives the result if any.
    """

    typer: Callable[..., tuple[Any, ...]]
    emit: Callable[..., Any]


def primitive(typer: Callable[..., tuple[Any, ...]]) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for an `emit` function, whose name then stands for the operation."""
    return lambda emit: Primitive(typer, emit)


def widened(kind: Any) -> Any:
    """The type that a portable function sees."""
    if kind.name.startswith(("int", "uint")):
        return int
    return float if kind.name.startswith("float") else kind


def parts_of(context: Any, builder: Any, kind: Any, array: Any = None) -> Any:
    """An array's `data`, `nitems` and so on, or with no `array` a blank one."""
    return context.make_array(kind)(context, builder, array)


def address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    """Where an element of a contiguous array is. Indices are flat and never negative."""
    return builder.gep(parts_of(context, builder, kind, array).data, [index], True)


def array_at(context: Any, builder: Any, kind: Any, data: Any, shape: list[Any]) -> Any:
    """A contiguous array whose first element is at `data`."""
    array = parts_of(context, builder, kind)
    itemsize = WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
    count, lengths, strides = WORD(1), array.shape, array.strides
    for axis, length in reversed(list(enumerate(shape))):
        lengths = builder.insert_value(lengths, length, axis)
        strides = builder.insert_value(strides, builder.mul(count, itemsize), axis)
        count = builder.mul(count, length)
    array.data, array.nitems, array.itemsize = (
        builder.bitcast(data, array.data.type),
        count,
        itemsize,
    )
    array.shape, array.strides = lengths, strides
    return array._getvalue()


def call_llvm(builder: Any, name: str, result: Any, *values: Any) -> Any:
    module, kind = builder.module, ir.FunctionType(result, [value.type for value in values])
    return builder.call(module.globals.get(name) or ir.Function(module, kind, name), values)


@primitive(lambda array, number, n_parts: (array, array, int, int))
def part_of(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """One of so many equal parts. Numba would not let a function return such a view."""
    (array, number, n_parts), kind = values, signature.return_type
    whole = parts_of(context, builder, kind, array)
    length = builder.udiv(whole.nitems, n_parts)
    data = builder.gep(whole.data, [builder.mul(number, length)])
    return array_at(context, builder, kind, data, [length])


@primitive(lambda array, *shape: (array.copy(ndim=len(shape)), array, *[int] * len(shape)))
def shaped(context: Any, builder: Any, signature: Any, array: Any, *shape: Any) -> Any:
    """The start of a flat array, seen with a shape."""
    data = parts_of(context, builder, signature.args[0], array).data
    return array_at(context, builder, signature.return_type, data, list(shape))


@primitive(lambda value: (widened(value), widened(value)))
def widen(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda value: (int, int))
def to_int(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda value: (float, float))
def to_float(context: Any, builder: Any, signature: Any, value: Any) -> Any:
    return value


@primitive(lambda array, index: (widened(array.dtype), array, int))
def load(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    kind = signature.args[0]
    value = context.unpack_value(builder, kind.dtype, address(context, builder, kind, array, index))
    return context.cast(builder, value, kind.dtype, signature.return_type)


@primitive(lambda array, index, value: (None, array, int, array.dtype))
def store(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> None:
    kind = signature.args[0]
    context.pack_value(builder, kind.dtype, value, address(context, builder, kind, array, index))


@primitive(lambda array, index: (None, array, int))
def prefetch(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> None:
    """Start loading an element's cache line. The index may be out of bounds."""
    data = parts_of(context, builder, signature.args[0], array).data
    place = builder.bitcast(builder.gep(data, [index]), BYTES)
    call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), place, _I32(0), _I32(3), _I32(1))


def _pair(first: Any, second: Any) -> tuple[Any, ...]:
    return (float if float in (widened(first), widened(second)) else int,) * 3


def _choose(builder: Any, test: str, first: Any, second: Any) -> Any:
    compare = builder.icmp_signed if first.type == WORD else builder.fcmp_ordered
    return builder.select(compare(test, second, first), second, first)


@primitive(_pair)
def smaller(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    return _choose(builder, "<", first, second)


@primitive(_pair)
def larger(context: Any, builder: Any, signature: Any, first: Any, second: Any) -> Any:
    return _choose(builder, ">", first, second)
