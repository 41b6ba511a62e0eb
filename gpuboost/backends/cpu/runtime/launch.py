"""Calling compiled code: a kernel at once, or a loop as a launch of some tasks.

Every loop is entered in one way, `entry(task, words)`, so that compiled code can run any sequence
of launches. `words` holds the arguments, as words.py describes. A kernel's task is empty.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir

from gpuboost.backends.cpu.runtime import loading
from gpuboost.backends.cpu.runtime.marks import Compiled, inline, specialise
from gpuboost.backends.cpu.runtime.primitives import BYTES, WORD, primitive
from gpuboost.backends.cpu.runtime.words import kind_of, pack, unpack
from gpuboost.layout import Array
from gpuboost.lazy import cached_property

LOOP: Any = None  # Bound by `specialise`.


class Task(NamedTuple):
    number: int
    n_tasks: int
    thread: int  # No two tasks that run at once have the same, so it can choose scratch memory.


@inline
def share_of(task: Task, count: int) -> tuple[int, int]:
    """The task's range of `count` items. That it is not negative helps loops to vectorise."""
    start = count * task.number // task.n_tasks
    return max(start, 0), count * (task.number + 1) // task.n_tasks


# Numba's convention: room for a result and for an exception come first, and 0 means success.
_Room = ctypes.c_int64 * 1
_WITH_TASK = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_char_p
)
_POINTERS_ONLY = ctypes.CFUNCTYPE(ctypes.c_int)  # Naming their types would triple a call's time.
_IGNORED = ctypes.byref(_Room())
FAILURE = "a compiled loop failed"


@primitive(lambda entry, task, words: (bool, int, task, int))
def fails(context: Any, builder: Any, signature: Any, entry: Any, task: Any, words: Any) -> Any:
    """Run one task from compiled code. `entry` and `words` are addresses."""
    kind = ir.FunctionType(ir.IntType(32), [BYTES, BYTES, WORD, WORD, WORD, BYTES])
    with builder.goto_entry_block():
        ignored = builder.bitcast(builder.alloca(WORD), BYTES)
    members = [builder.extract_value(task, place) for place in range(len(Task._fields))]
    arguments = ignored, ignored, *members, builder.inttoptr(words, BYTES)
    status = builder.call(builder.inttoptr(entry, kind.as_pointer()), arguments)
    return builder.icmp_signed(">", status, status.type(0))


class Entry(NamedTuple):
    """A loop, compiled for some types of arguments."""

    address: int
    call: Callable[..., int]
    layout: struct.Struct


class Launch(NamedTuple):
    entry: Entry
    words: bytes
    n_tasks: int | Array  # An int64 (1,) array is read when the launch's turn comes.
    cost: int  # Roughly the nanoseconds that one thread would take.
    arguments: tuple[Any, ...]  # Keeps the arrays alive.

    def run(self, number: int, n_tasks: int, thread: int) -> None:
        """One task."""
        if self.entry.call(_IGNORED, _IGNORED, number, n_tasks, thread, self.words) > 0:
            raise RuntimeError(FAILURE)


class Loop:
    """Compiled from `entry(task, words)`, once for each combination of argument types."""

    def __init__(self, entry: Compiled, has_tasks: bool = True) -> None:
        self._function = entry
        self._task = kind_of(Task(0, 0, 0)) if has_tasks else ()
        self._caller = _WITH_TASK if has_tasks else _POINTERS_ONLY
        self._entries: dict[tuple[Any, ...], Entry] = {}

    def bind(self, n_tasks: int | Array, *arguments: Any, cost: int = 0) -> Launch:
        return Launch(*self.entry_for(arguments), n_tasks, cost, arguments)

    def entry_for(self, arguments: tuple[Any, ...]) -> tuple[Entry, bytes]:
        """The code for these arguments, and their words."""
        kinds: list[Any] = []
        words: list[Any] = []
        pack(arguments, kinds, words)
        entry = self._entries.get(key := tuple(kinds))
        if entry is None:
            request = loading.Request(self._function, self._task, kind_of(arguments))
            address = loading.address_of(request)
            layout = "".join("d" if isinstance(word, float) else "q" for word in words)
            entry = Entry(address, self._caller(address), struct.Struct(layout))
            self._entries[key] = entry
        return entry, entry.layout.pack(*words)


def entry(function: Callable[..., Any]) -> Compiled:
    """Mark `function(task, words)`, from which a `Loop` can be made."""
    return Compiled(function)


@entry
def _enter(task: Task, words: Any) -> None:
    LOOP(task, *unpack(words))


def loop(function: Callable[..., None]) -> Loop:
    """Mark `function(task, *arguments)`, which does one task of a launch."""
    return Loop(specialise(_enter, LOOP=inline(function)))


@entry
def _enter_kernel(no_task: tuple[()], words: Any) -> Any:
    return LOOP(*unpack(words))


class Kernel(Compiled):
    """Compiled code can call it. So can Python, without the GIL, if it gives an integer or None."""

    @cached_property
    def _loop(self) -> Loop:
        return Loop(specialise(_enter_kernel, LOOP=self), has_tasks=False)

    def __call__(self, *arguments: Any) -> Any:
        (entry, words), result = self._loop.entry_for(arguments), _Room()
        if entry.call(result, _IGNORED, words) > 0:
            raise RuntimeError(FAILURE)
        return result[0]

    def unchecked(self, first: tuple[Any, ...], examples: tuple[Any, ...]) -> Callable[..., None]:
        """`call(*words)`, which spares the microseconds that checking and packing arguments take.

        The kernel gets the arguments in `first`, and then some with the types of the `examples`.
        The caller must keep to those types, and gives their words.
        """
        entry, words = self._loop.entry_for((*first, *examples))
        known: list[Any] = []
        pack(first, [], known)
        head, run = words[: 8 * len(known)], entry.call
        pack_rest = struct.Struct(entry.layout.format[len(known) :]).pack

        def call(*rest: float) -> None:
            if run(_IGNORED, _IGNORED, head + pack_rest(*rest)) > 0:
                raise RuntimeError(FAILURE)

        vars(call)["first"] = first  # Keeps its arrays alive.
        return call


def kernel(function: Callable[..., Any]) -> Kernel:
    """Mark a function that is compiled on its own, and not copied into its callers."""
    return Kernel(function)
