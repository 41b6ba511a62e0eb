"""How threads in compiled code wait for each other: words that they watch, and spin locks."""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir

from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import address, call_llvm, primitive
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_max

_PATIENCE = 1000  # Looks before each further one yields the core.
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@primitive(lambda array, index: (int, array, int))
def look(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    """Read a word, and with it all that was written before it was published."""
    place = address(context, builder, signature.args[0], array, index)
    return builder.load_atomic(place, "acquire", 8, typ=ir.IntType(64))


@primitive(lambda array, index, value: (None, array, int, int))
def publish(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> None:
    builder.atomic_rmw(
        "xchg", address(context, builder, signature.args[0], array, index), value, "seq_cst"
    )


@primitive(lambda place: (int, int))
def word_at(context: Any, builder: Any, signature: Any, place: Any) -> Any:
    """The int64 at an address."""
    return builder.load(builder.inttoptr(place, place.type.as_pointer()))


@primitive(lambda looks: (int, int))
def idle(context: Any, builder: Any, signature: Any, looks: Any) -> Any:
    """Count one more fruitless look."""
    if builder.module.triple.startswith("x86_64"):  # Lets the core's other thread have it.
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
    with builder.if_then(builder.icmp_signed(">", looks, looks.type(_PATIENCE))):
        call_llvm(builder, _YIELD, ir.IntType(32))
    return builder.add(looks, looks.type(1))


@inline
def lock(locks: Array, number: int) -> None:
    """`locks` is int64 and starts as zeros. Numbers past its length share its locks."""
    looks = 0
    while atomic_max(locks, number % len(locks), 1):
        looks = idle(looks + 50)


@inline
def unlock(locks: Array, number: int) -> None:
    publish(locks, number % len(locks), 0)
