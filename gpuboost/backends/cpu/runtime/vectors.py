"""Pieces of IR for primitives that work on vectors. LLVM cuts those to each processor's width."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from gpuboost.backends.cpu.runtime.primitives import PERMUTES, address, primitive


@primitive(lambda: (bool,))
def has_wide_vectors(context: Any, builder: Any, signature: Any) -> Any:
    """Whether they hold 32 bytes and can be permuted. A constant, once the processor is known."""
    module, byte = builder.module, ir.IntType(8)
    flag = module.globals.get(PERMUTES) or ir.GlobalVariable(module, byte, PERMUTES)
    return builder.icmp_unsigned("!=", builder.load(flag), byte(0))


def repeated(builder: Any, value: Any, count: int) -> Any:
    lane, blank = ir.IntType(32), ir.VectorType(value.type, count)(None)
    first = builder.insert_element(blank, value, lane(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(lane, count)(None))


def vector_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Any:
    """Where `count` elements of an array are, as one vector."""
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    return builder.bitcast(address(context, builder, kind, array, index), vector.as_pointer())


def counted_loop(
    builder: Any, span: tuple[Any, Any, Any], body: Callable[..., Sequence[Any]], *state: Any
) -> Sequence[Any]:
    """`for index in range(*span): state = body(index, *state)`, for a span that is not empty.

    Gives the last state, which stays in registers meanwhile.
    """
    (start, stop, step), before = span, builder.block
    loop, after = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    variables = [builder.phi(value.type) for value in (start, *state)]
    results, following = body(*variables), builder.add(variables[0], step)
    for variable, first, later in zip(
        variables, (start, *state), (following, *results), strict=True
    ):
        variable.add_incoming(first, before)
        variable.add_incoming(later, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, stop), loop, after)
    builder.position_at_end(after)
    return results
