"""Kernel signatures, read from CUDA source, and the check of launch arguments against them.

CuPy passes any Python int as 64 bits and any array as a bare address, so a mismatch would be
silent. Here each parameter turns an argument into a NumPy value of exactly its C type, or refuses.
"""

from __future__ import annotations

import functools
import numbers
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.cuda.arrays import DeviceArray

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_BOUNDS = r"(?:__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\)\s*)?"
KERNEL = re.compile(rf'extern\s+"C"\s+__global__\s+{_BOUNDS}void\s+{_BOUNDS}(\w+)\s*\(([^()]*)\)')
_TYPEDEF = re.compile(r"\btypedef\s+([\w\s]+?)\s+(\w+)\s*;")
_USING = re.compile(r"\busing\s+(\w+)\s*=\s*([\w\s]+?)\s*;")
_VECTOR = re.compile(r"(u?)(char|short|int|longlong|float|double)[24]")
_IGNORED_WORDS = {"const", "volatile", "struct", "__restrict__", "__grid_constant__"}
_SCALARS = {
    "bool": "bool",
    "char": "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "int": "int32",
    "unsigned": "uint32",
    "unsigned int": "uint32",
    "long long": "int64",
    "long long int": "int64",
    "unsigned long long": "uint64",
    "unsigned long long int": "uint64",
    "size_t": "uint64",
    "float": "float32",
    "double": "float64",
}
_NULL = np.uint64(0)

Converter = Callable[[Any], Any]


class Signature:
    """One kernel's parameters, as (declaration, converter) pairs."""

    def __init__(self, name: str, parameters: list[tuple[str, Converter]]) -> None:
        self.name = name
        self.parameters = parameters

    def convert(self, arguments: Sequence[object]) -> tuple[Any, ...]:
        """The arguments as the kernel's C types. Raises TypeError or ValueError on a mismatch."""
        if len(arguments) != len(self.parameters):
            declared = ", ".join(declaration for declaration, _ in self.parameters)
            raise TypeError(
                f"kernel {self.name}({declared}) takes {len(self.parameters)} arguments, "
                f"got {len(arguments)}"
            )
        values = []
        for (declaration, converter), argument in zip(self.parameters, arguments, strict=True):
            try:
                values.append(converter(argument))
            except (TypeError, ValueError) as error:
                message = f"kernel {self.name}, argument `{declaration}`: {error}"
                raise type(error)(message) from None
        return tuple(values)


def without_comments(source: str) -> str:
    """Lines keep their numbers."""
    return _COMMENT.sub(lambda comment: " " + "\n" * comment[0].count("\n"), source)


@functools.lru_cache(maxsize=1024)
def parse_signature(source: str, name: str) -> Signature:
    """The signature of `extern "C" __global__ void name(...)` in `source`."""
    code = without_comments(source)
    kernels = dict(KERNEL.findall(code))
    if name not in kernels:
        raise ValueError(f'no extern "C" __global__ kernel {name!r} among {sorted(kernels)}')
    aliases = {alias: meaning for meaning, alias in _TYPEDEF.findall(code)}
    aliases.update(_USING.findall(code))
    declarations = [" ".join(text.split()) for text in kernels[name].split(",")]
    return Signature(
        name,
        [(text, _converter(text, aliases)) for text in declarations if text not in ("", "void")],
    )


def _converter(declaration: str, aliases: dict[str, str]) -> Converter:
    words = [word for word in re.findall(r"\w+", declaration) if word not in _IGNORED_WORDS]
    c_type = " ".join(words[:-1])
    while c_type in aliases:
        c_type = aliases[c_type]
    if declaration.count("*") > 1:
        return _pointer("uint64 addresses", lambda dtype: dtype == np.uint64)
    if "*" in declaration:
        return _pointer_to(c_type)
    if c_type not in _SCALARS:
        return _record
    dtype = np.dtype(_SCALARS[c_type])
    return _real(dtype) if dtype.kind == "f" else _integer(dtype)


def _pointer_to(c_type: str) -> Converter:
    if c_type == "void":
        return _pointer("any dtype", lambda dtype: True)
    if vector := _VECTOR.fullmatch(c_type):
        c_type = ("unsigned " if vector[1] else "") + vector[2].replace("longlong", "long long")
    if c_type not in _SCALARS:
        return _pointer("a structured dtype", lambda dtype: dtype.names is not None)
    element = np.dtype(_SCALARS[c_type])
    if vector:
        return _pointer(str(element), lambda dtype: dtype == element or dtype.names is not None)
    return _pointer(str(element), element.__eq__)


def _pointer(wanted: str, accepts: Callable[[np.dtype[Any]], bool]) -> Converter:
    def convert(argument: object) -> np.uint64:
        if argument is None:
            return _NULL
        if not isinstance(argument, DeviceArray):
            raise TypeError(f"expected a DeviceArray or None, got {type(argument).__name__}")
        if not accepts(argument.dtype):
            raise TypeError(f"expected an array of {wanted}, got {argument.dtype}")
        return np.uint64(argument.ptr)

    return convert


def _integer(dtype: np.dtype[Any]) -> Converter:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def convert(argument: Any) -> Any:
        value = int(argument) if isinstance(argument, np.bool_) else operator.index(argument)
        if not low <= value <= high:
            raise ValueError(f"{value} is outside {low}..{high}")
        return dtype.type(value)

    return convert


def _real(dtype: np.dtype[Any]) -> Converter:
    largest = float(np.finfo(dtype).max)

    def convert(argument: Any) -> Any:
        if not isinstance(argument, numbers.Real):
            raise TypeError(f"expected a number, got {type(argument).__name__}")
        if largest < abs(float(argument)) < np.inf:
            raise ValueError(f"{argument} is too large for {dtype}")
        return dtype.type(argument)

    return convert


def _record(argument: object) -> np.ndarray[Any, Any]:
    """A struct passed by value, which CuPy takes as a host array of one element.

    A tuple of arrays, integers and floats stands for a struct of pointers, long longs and doubles.
    """
    if isinstance(argument, tuple):
        members = [item.ptr if isinstance(item, DeviceArray) else item for item in argument]
        kinds = ["f8" if isinstance(member, float) else "i8" for member in members]
        return np.array([tuple(members)], [(f"m{n}", kind) for n, kind in enumerate(kinds)])
    if not isinstance(argument, np.void | np.ndarray) or argument.dtype.names is None:
        raise TypeError(f"expected a NumPy record, got {type(argument).__name__}")
    if argument.size != 1:
        raise ValueError(f"expected one record, got {argument.size}")
    return np.array(argument).reshape(1)
