"""Assembles CUDA source from kernel files, constants, records and portable functions.

Files are spliced in rather than included, so that a source's text is the whole key to its code.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuboost.portable import Portable
from gpuboost.portable.cuda_text import Unit, literal
from gpuboost.portable.cuda_types import Bundle, Pointer, Record, Type, name_of, type_of

__all__ = ["Arguments", "Pointer", "Record", "Source", "read_file"]


@functools.cache
def read_file(name: str) -> str:
    return resources.files("gpuboost.kernels").joinpath(name).read_text(encoding="utf-8")


class Source:
    """Text in the order that it is added, after common.cuh."""

    def __init__(self) -> None:
        self._unit = Unit()
        self.file("common.cuh")

    @property
    def text(self) -> str:
        return "\n".join(self._unit.parts) + "\n"

    def append(self, text: str) -> Source:
        self._unit.parts.append(text)
        return self

    def file(self, name: str) -> Source:
        return self.append(read_file(name))

    def constants(self, **values: float) -> Source:
        """Add `constexpr` numbers. An integer is an `int` if it fits one."""
        for name, value in values.items():
            text, kind = literal(value.item() if isinstance(value, np.generic) else value)
            fits = kind == "long long" and -(2**31) <= value < 2**31
            self.append(f"constexpr {'int' if fits else kind} {name} = {text};")
        return self

    def record(self, name: str, dtype: DTypeLike) -> Source:
        """Add a struct laid out as the dtype is."""
        pointer = self._unit.declare(Pointer(dtype))
        return self.append(f"using {name} = {pointer.removeprefix('const ').removesuffix('*')};")

    def bundle(self, name: str, example: tuple[Any, ...]) -> Source:
        """Name the struct that stands for a tuple like this one."""
        return self.append(f"using {name} = {self._unit.declare(type_of(example))};")

    def function(self, program: Callable[..., Any], *examples: Any, name: str | None = None) -> str:
        """Add a portable function, for arguments of the examples' types. Gives its C++ name."""
        if not isinstance(program, Portable):
            raise TypeError(f"{program} is not marked @portable")
        kinds = tuple(type_of(example) for example in examples)
        printed, result = self._unit.function(program, kinds)
        if name is None:
            return printed
        parameters = ", ".join(f"{name_of(kind)} a{n}" for n, kind in enumerate(kinds))
        call = f"{printed}({', '.join(f'a{n}' for n in range(len(kinds)))})"
        head = f"__device__ __forceinline__ {name_of(result)} {name}({parameters})"
        self.append(f"{head} {{ return {call}; }}")
        return name


class Arguments:
    """A program's arguments, spread out as a kernel's."""

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self.kinds = tuple(type_of(argument) for argument in arguments)
        self.values = tuple(_leaves(arguments))

    @property
    def parameters(self) -> str:
        """The kernel's parameters, separated by commas."""
        kinds = (name_of(type_of(value)) for value in self.values)
        return ", ".join(f"{kind} argument{number}" for number, kind in enumerate(kinds))

    @property
    def call(self) -> str:
        """The program's arguments, rebuilt from those parameters and separated by commas."""
        names = (f"argument{number}" for number in range(len(self.values)))

        def rebuild(kind: Type) -> str:
            if isinstance(kind, Bundle):
                return f"{name_of(kind)}{{{', '.join(map(rebuild, kind.members))}}}"
            return next(names)

        return ", ".join(map(rebuild, self.kinds))


def _leaves(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _leaves(value)
        else:
            yield value
