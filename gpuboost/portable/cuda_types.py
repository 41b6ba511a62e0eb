"""The types of portable values, and their CUDA C++ declarations."""

from __future__ import annotations

import numbers
import zlib
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

INT, FLOAT, BOOL, VOID = "long long", "double", "bool", "void"

_ELEMENTS = {
    "b1": "bool",
    "i1": "signed char",
    "u1": "unsigned char",
    "i2": "short",
    "u2": "unsigned short",
    "i4": "int",
    "u4": "unsigned",
    "i8": "long long",
    "u8": "unsigned long long",
    "f4": "float",
    "f8": "double",
}


@dataclass(frozen=True)
class Pointer:
    """An array of `dtype`."""

    dtype: np.dtype[Any]

    def __init__(self, dtype: DTypeLike) -> None:
        object.__setattr__(self, "dtype", np.dtype(dtype))


@dataclass(frozen=True)
class Record:
    """One element of an array of records, held by reference."""

    dtype: np.dtype[Any]


@dataclass(frozen=True)
class Bundle:
    """A tuple, named or not."""

    names: tuple[str, ...]
    members: tuple[Type, ...]

    @staticmethod
    def of(members: tuple[Type, ...]) -> Bundle:
        return Bundle(tuple(f"item{number}" for number in range(len(members))), members)


Type: TypeAlias = str | Pointer | Record | Bundle


def type_of(value: Any) -> Type:
    """The type that a program sees when it is given this value."""
    if isinstance(value, bool | np.bool_):
        return BOOL
    if isinstance(value, numbers.Real):
        return INT if isinstance(value, numbers.Integral) else FLOAT
    if isinstance(value, Pointer | Record):
        return value
    if isinstance(value, tuple):
        members = tuple(type_of(member) for member in value)
        return Bundle(value._fields, members) if hasattr(value, "_fields") else Bundle.of(members)
    if hasattr(value, "dtype"):
        return Pointer(value.dtype)
    raise TypeError(f"a program takes numbers, arrays and tuples of them, got {value!r}")


def loaded_type(dtype: np.dtype[Any]) -> Type:
    """What reading an element gives."""
    if dtype.names:
        return Record(dtype)
    return {"b": BOOL, "f": FLOAT}.get(dtype.kind, INT)


def element_name(dtype: np.dtype[Any]) -> str:
    if dtype.names:
        return f"Record{zlib.crc32(str(dtype.descr).encode()):08x}"
    return _ELEMENTS[dtype.str[1:]]


def name_of(kind: Type) -> str:
    if isinstance(kind, Pointer | Record):  # Const, so that any kernel's pointers convert to it.
        return f"const {element_name(kind.dtype)}*"
    if isinstance(kind, Bundle):
        layout = str((kind.names, [name_of(member) for member in kind.members]))
        return f"Tuple{zlib.crc32(layout.encode()):08x}"
    return kind


def declarations(kind: Type) -> list[str]:
    """The structs that a type needs, each after those that it uses."""
    if isinstance(kind, Bundle):
        pairs = zip(kind.members, kind.names, strict=True)
        fields = "".join(f" {name_of(member)} {name};" for member, name in pairs)
        inner = [text for member in kind.members for text in declarations(member)]
        return [*inner, f"struct {name_of(kind)} {{{fields} }};"]
    if isinstance(kind, str) or not kind.dtype.names:
        return []
    dtype, name = kind.dtype, element_name(kind.dtype)
    parts = [(field, dtype[field]) for field in kind.dtype.names]
    if np.dtype(parts, align=True) != dtype:
        raise TypeError(f"a record must be laid out as C would (align=True), got {dtype}")
    fields = "".join(
        f" {element_name(part.base)} {field}{''.join(f'[{n}]' for n in part.shape)};"
        for field, part in parts
    )
    inner = [text for _, part in parts for text in declarations(Record(part.base))]
    return [*inner, f"struct {name} {{{fields} }};"]
