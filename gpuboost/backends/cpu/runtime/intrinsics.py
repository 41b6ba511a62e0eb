"""The CPU's code for each operation in `portable/intrinsics.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from gpuboost.backends.cpu.runtime.primitives import WORD, Primitive, address, call_llvm
from gpuboost.portable import intrinsics


def _simple(kinds: tuple[type, ...], emit: Callable[..., Any]) -> Primitive:
    return Primitive(lambda *_: kinds, lambda _, builder, __, *values: emit(builder, *values))


def _of_a_float(name: str) -> Primitive:
    return _simple((float, float), lambda builder, x: call_llvm(builder, name, x.type, x))


def _atomic(operation: str) -> Primitive:
    def emit(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> Any:
        kind = signature.args[0]
        place = address(context, builder, kind, array, index)
        old = builder.atomic_rmw(operation, place, value, "seq_cst")
        return context.cast(builder, old, kind.dtype, signature.return_type)

    return Primitive(lambda array, index, value: (int, array, int, array.dtype), emit)


def _leading_zeros(builder: Any, value: Any) -> Any:
    return builder.ctlz(value, ir.IntType(1)(0))


def _only_if(builder: Any, condition: Any, amount: Any) -> Any:
    chosen = builder.select(condition, amount, amount.type(0))
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


INTRINSICS: dict[Any, Primitive] = {
    intrinsics.sqrt: _of_a_float("llvm.sqrt.f64"),
    intrinsics.floor: _of_a_float("llvm.floor.f64"),
    intrinsics.rint: _of_a_float("llvm.rint.f64"),
    intrinsics.float_bits: _simple((int, float), lambda to, x: to.bitcast(x, WORD)),
    intrinsics.bits_float: _simple((float, int), lambda to, x: to.bitcast(x, ir.DoubleType())),
    intrinsics.multiply_wrapping: _simple((int, int, int), ir.IRBuilder.mul),
    intrinsics.add_wrapping: _simple((int, int, int), ir.IRBuilder.add),
    intrinsics.shift_right_logical: _simple((int, int, int), ir.IRBuilder.lshr),
    intrinsics.leading_zeros: _simple((int, int), _leading_zeros),
    intrinsics.only_if: _simple((int, bool, int), _only_if),
    intrinsics.atomic_add: _atomic("add"),
    intrinsics.atomic_or: _atomic("or"),
    intrinsics.atomic_min: _atomic("min"),
    intrinsics.atomic_max: _atomic("max"),
}
