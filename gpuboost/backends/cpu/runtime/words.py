"""A compiled loop's arguments, as 64-bit words.

A number is one word. An array, which the loop sees flat, is two: the address of its Python object,
and its size. The loop finds the data there as NumPy's C interface does, since asking for that
address in Python would take most of a small launch's time. A tuple is its members, in order.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.backends.cpu.runtime.primitives import BYTES, WORD, array_at, primitive

DATA_OFFSET = object.__basicsize__  # An array's data pointer follows the header of every object.


def pack(values: tuple[Any, ...], kinds: list[Any], words: list[Any]) -> None:
    """Append the values' words, and to `kinds` what tells their types from any others."""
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
            pack(value, kinds, words)
        else:
            pack((value.item(),), kinds, words)  # One of NumPy's numbers


def kind_of(value: Any) -> Any:
    """A value's type: a dtype for an array, `int`, `float`, `bool`, or a tuple of such types."""
    if isinstance(value, np.ndarray):
        return value.dtype
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(kind_of, value))
    return type(value.item() if isinstance(value, np.generic) else value)


@primitive(lambda words: (words.dtype, words))
def unpack(context: Any, builder: Any, signature: Any, words: Any) -> Any:
    """The arguments, as a tuple."""
    words, n_read = builder.bitcast(words, WORD.as_pointer()), 0

    def next_word() -> Any:
        nonlocal n_read
        n_read += 1
        return builder.load(builder.gep(words, [WORD(n_read - 1)]))

    def read(kind: Any) -> Any:
        if hasattr(kind, "types"):  # A tuple
            return context.make_tuple(builder, kind, [read(member) for member in kind.types])
        if hasattr(kind, "ndim"):  # An array
            field = builder.inttoptr(
                builder.add(next_word(), WORD(DATA_OFFSET)), BYTES.as_pointer()
            )
            return array_at(context, builder, kind, builder.load(field), [next_word()])
        convert = builder.trunc if kind.name == "bool" else builder.bitcast
        return convert(next_word(), context.get_value_type(kind))

    return read(signature.return_type)
