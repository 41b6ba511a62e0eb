"""Launches on the CPU: a compiled loop, with its arguments bound, as some tasks.

Every loop is entered in one way, `entry(task, words)`, so that compiled code can run any sequence
of launches. `words` holds the arguments: 64 bits for a number, and for an array, which the loop
sees flat, its size and the address of its Python object. The loop finds the data there as NumPy's C
interface does, since asking for that address in Python would take most of a small launch's time.
"""

from __future__ import annotations

import ctypes
import numbers
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler_lock import global_compiler_lock

from gpuboost.backends.cpu.runtime.jit import Kernel, inline, specialise
from gpuboost.backends.cpu.runtime.primitives import INT, primitive
from gpuboost.layout import Array

DATA_OFFSET = object.__basicsize__  # An array's data pointer follows the header of every object.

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


@primitive(lambda array, number, n_parts: array(array, INT, INT))
def part_of(
    context: Any, builder: Any, signature: Any, array: Any, number: Any, n_parts: Any
) -> Any:
    """One of so many equal parts. Numba would not let a function return such a view."""
    part = context.make_array(signature.return_type)(context, builder, array)
    part.nitems = length = builder.udiv(part.nitems, n_parts)
    part.data = builder.gep(part.data, [builder.mul(number, length)])
    part.shape = cgutils.pack_array(builder, [length])
    return part._getvalue()


@primitive(lambda words: words.dtype(words))
def unpack(context: Any, builder: Any, signature: Any, words: Any) -> Any:
    """The arguments, as a tuple."""
    words, n_read = builder.bitcast(words, ir.IntType(64).as_pointer()), 0

    def next_word() -> Any:
        nonlocal n_read
        n_read += 1
        return builder.load(builder.gep(words, [ir.IntType(64)(n_read - 1)]))

    def read(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            members = cast(Any, kind).types
            return context.make_tuple(builder, kind, [read(member) for member in members])
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder)
            size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
            field = builder.add(next_word(), ir.IntType(64)(DATA_OFFSET))
            data = builder.load(builder.inttoptr(field, array.data.type.as_pointer()))
            length = next_word()
            array.data, array.nitems, array.itemsize = data, length, length.type(size)
            array.shape = cgutils.pack_array(builder, [length])
            array.strides = cgutils.pack_array(builder, [length.type(size)])
            return array._getvalue()
        if kind == types.boolean:
            return builder.trunc(next_word(), ir.IntType(1))
        return builder.bitcast(next_word(), context.get_value_type(kind))

    return read(signature.return_type)


# Numba's convention: room for a result and for an exception come first, and 0 means success.
_ENTRY = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_int64] * 3, ctypes.c_char_p
)
_IGNORED = (ctypes.c_int64 * 2)()


@primitive(lambda entry, task, words: types.boolean(INT, task, INT))
def fails(context: Any, builder: Any, signature: Any, entry: Any, task: Any, words: Any) -> Any:
    """Run one task from compiled code. `entry` and `words` are addresses."""
    pointer = cgutils.voidptr_t
    kind = ir.FunctionType(ir.IntType(32), [pointer, pointer, *[entry.type] * 3, pointer])
    ignored = [builder.bitcast(cgutils.alloca_once(builder, pointer), pointer) for _ in range(2)]
    arguments = *ignored, *cgutils.unpack_tuple(builder, task), builder.inttoptr(words, pointer)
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
            raise RuntimeError("a compiled loop failed")


class Loop:
    """Compiled from `entry(task, words)`, once for each combination of argument types."""

    def __init__(self, entry: Kernel) -> None:
        self._kernel = entry
        self._entries: dict[tuple[Any, ...], Entry] = {}

    def bind(self, n_tasks: int | Array, *arguments: Any, cost: int = 0) -> Launch:
        kinds: list[Any] = []
        words: list[Any] = []
        _pack(arguments, kinds, words)
        entry = self._entries.get(key := tuple(kinds))
        if entry is None:
            entry = self._entries[key] = self._compile(arguments, words)
        return Launch(entry, entry.layout.pack(*words), n_tasks, cost, arguments)

    def _compile(self, arguments: tuple[Any, ...], words: list[Any]) -> Entry:
        signature = numba.typeof(Task(0, 0, 0)), types.CPointer(_type_of(arguments))
        with global_compiler_lock:
            self._kernel.dispatcher.compile(signature)
            compiled = self._kernel.dispatcher.overloads[signature]
            address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        layout = "".join("d" if isinstance(word, float) else "q" for word in words)
        return Entry(address, _ENTRY(address), struct.Struct(layout))


def entry(function: Callable[..., None]) -> Kernel:
    """Mark `function(task, words)`, from which a `Loop` can be made."""
    return Kernel(function, _nrt=False, no_cpython_wrapper=True)


@entry
def _enter(task: Task, words: Any) -> None:
    LOOP(task, *unpack(words))


def loop(function: Callable[..., None]) -> Loop:
    """Mark `function(task, *arguments)`, which does one task of a launch."""
    return Loop(specialise(_enter, LOOP=inline(function)))


def _pack(values: tuple[Any, ...], kinds: list[Any], words: list[Any]) -> None:
    for value in values:
        kind = type(value)
        if kind is int or kind is float or kind is bool:
            kinds.append(kind)
            words.append(value)
        elif isinstance(value, np.ndarray):
            if not value.flags.c_contiguous:
                raise ValueError(f"a program needs contiguous arrays, got strides {value.strides}")
            kinds += np.ndarray, value.dtype
            words += id(value), value.size
        elif isinstance(value, tuple):
            kinds += kind, len(value)
            _pack(value, kinds, words)
        else:
            _pack((value.item(),), kinds, words)  # One of NumPy's numbers


def _type_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return types.Array(numba.from_dtype(value.dtype), 1, "C")
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_type_of(member) for member in value], type(value))
    if isinstance(value, bool | np.bool_):
        return types.boolean
    return INT if isinstance(value, numbers.Integral) else types.float64
