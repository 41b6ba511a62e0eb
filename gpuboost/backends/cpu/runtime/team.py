"""Threads that share tasks from inside one compiled call, with no Python between the phases.

The leader posts a phase as one word: its kind, its number of tasks and the next task. Any thread
claims a task by adding 1 to that word, so a thread that wakes late holds nobody up.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from gpuboost.backends.cpu.runtime.jit import inline
from gpuboost.backends.cpu.runtime.primitives import INT, address, call_llvm, primitive
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add, atomic_max

DISMISSED = -1
DISMISSAL = -(2**62)  # Posted at the end. It stays negative whatever threads add to it.
POST, DONE, LOCKS, N_LOCKS = 0, 16, 32, 64  # Apart, so that they share no cache line.
_BITS = 28
_FIELD = (1 << _BITS) - 1
_PATIENCE = 1000  # Looks before each further one yields the core.
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


def new_signals() -> NDArray[np.int64]:
    return np.zeros(LOCKS + N_LOCKS, np.int64)


@primitive(lambda array, index: INT(array, INT))
def look(context: Any, builder: Any, signature: Any, array: Any, index: Any) -> Any:
    place = address(context, builder, signature.args[0], array, index)
    return builder.load_atomic(place, "acquire", 8, typ=ir.IntType(64))


@primitive(lambda array, index, value: types.none(array, INT, INT))
def publish(context: Any, builder: Any, signature: Any, array: Any, index: Any, value: Any) -> Any:
    builder.atomic_rmw(
        "xchg", address(context, builder, signature.args[0], array, index), value, "seq_cst"
    )
    return context.get_dummy_value()


@primitive(lambda looks: INT(INT))
def idle(context: Any, builder: Any, signature: Any, looks: Any) -> Any:
    """Count one more fruitless look."""
    if builder.module.triple.startswith("x86_64"):  # Lets the core's other thread have it.
        call_llvm(builder, "llvm.x86.sse2.pause", ir.VoidType())
    with builder.if_then(builder.icmp_signed(">", looks, looks.type(_PATIENCE))):
        call_llvm(builder, _YIELD, ir.IntType(32))
    return builder.add(looks, looks.type(1))


@inline
def post(signals: Array, kind: int, n_tasks: int) -> None:
    publish(signals, DONE, 0)
    publish(signals, POST, (((kind << _BITS) | n_tasks) << _BITS))


@inline
def claim(signals: Array, is_leader: bool) -> tuple[int, int]:
    """The kind and number of a task to do.

    The leader gets DISMISSED when the phase is done, and the others when the work is.
    """
    looks = 0
    while True:
        word = look(signals, POST)
        if word < 0:
            return DISMISSED, 0
        n_tasks = (word >> _BITS) & _FIELD
        if word & _FIELD < n_tasks:
            word = atomic_add(signals, POST, 1)
            if word >= 0 and word & _FIELD < (word >> _BITS) & _FIELD:
                return word >> 2 * _BITS, word & _FIELD
        elif is_leader and look(signals, DONE) == n_tasks:
            return DISMISSED, 0
        looks = idle(looks)


@inline
def lock(signals: Array, number: int) -> None:
    looks = 0
    while atomic_max(signals, LOCKS + number % N_LOCKS, 1):
        looks = idle(looks + 50)


@inline
def unlock(signals: Array, number: int) -> None:
    publish(signals, LOCKS + number % N_LOCKS, 0)
