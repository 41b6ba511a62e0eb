"""Sums over rows that are exact, so that threads, devices and workers cannot change them."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.layout import Array
from gpuboost.portable import portable, portable_from_source
from gpuboost.portable.exact import LIMBS, MAX_TERMS, propagate_carries, total

if TYPE_CHECKING:
    from gpuboost.backends.device import Device

Program = Callable[..., Any]


@functools.cache
def staging_program(program: Program, n_arguments: int, width: int, grouped: bool) -> Program:
    """`stage(index, place, stride, terms, *arguments) -> group`, whatever the program returns.

    It stores term k of `program(index, *arguments)` in `terms[place + k * stride]`.
    """
    arguments = "".join(f", argument_{number}" for number in range(n_arguments))
    results = ["group"] * grouped + [f"term_{number}" for number in range(width)]
    lines = [
        f"def stage(index, place, stride, terms{arguments}):",
        f"{', '.join(results)} = program(index{arguments})",
        *(f"terms[place + {number} * stride] = term_{number}" for number in range(width)),
        "return group" if grouped else "return 0",
    ]
    return portable_from_source("\n    ".join(lines) + "\n", {"program": program})


@portable
def round_sum(index: int, sums: Array, rounded: Array) -> None:
    rounded[index] = total(sums, index)


class Reductions(ABC):
    """Exact sums (see `portable.exact`) of the terms that a portable program gives for each index.

    Nothing here waits for the device but `totals`. Given `out`, a sum allocates nothing.
    """

    def __init__(self, backend: Device) -> None:
        self._backend = backend

    def sum(
        self,
        program: Program,
        count: int,
        *arguments: Any,
        width: int = 1,
        out: Array | None = None,
        local: bool = False,
    ) -> Array:
        """int64 (width, LIMBS). `program(index, *arguments)` gives a float, or `width` of them.

        The sums are over every process of the back end's communicator, unless `local`.
        """
        stage = staging_program(program, len(arguments), width, False)
        return self._run(stage, count, 1, width, arguments, out, local)

    def sum_groups(
        self,
        program: Program,
        count: int,
        n_groups: int,
        *arguments: Any,
        width: int = 1,
        out: Array | None = None,
        local: bool = False,
    ) -> Array:
        """int64 (n_groups * width, LIMBS). The program gives (group, term, ...).

        A negative group skips the index.
        """
        stage = staging_program(program, len(arguments), width, True)
        return self._run(stage, count, n_groups, width, arguments, out, local)

    def share(self, sums: Array) -> None:
        """Replace this process's sums with those over every process."""
        if self._backend.comm.size > 1 and sums.size:
            self._backend.for_each(propagate_carries, sums.size // LIMBS, sums, cost=100)
            self._backend.comm.allreduce(sums)

    def totals(self, sums: Array) -> NDArray[np.float64]:
        """The sums, rounded to floats, on the host."""
        rounded = self._backend.empty(sums.size // LIMBS, np.float64)
        self._backend.for_each(round_sum, rounded.size, sums, rounded, cost=200)
        return self._backend.download(rounded)

    @abstractmethod
    def cumsum(self, values: Array) -> Array:
        """The inclusive running sums along the last axis of this process's int64 array."""

    @abstractmethod
    def argsort(self, keys: Array) -> Array:
        """The int64 positions that sort this process's vector of int64 keys. Ties keep their order.

        Unlike the back end's own `argsort`, it only takes arrays from `empty` and queues kernels.
        """

    @abstractmethod
    def _accumulate(
        self, stage: Program, count: int, width: int, arguments: tuple[Any, ...], sums: Array
    ) -> None:
        """Add the terms of each index to the sums, which start at zero."""

    def _run(
        self,
        stage: Program,
        count: int,
        n_groups: int,
        width: int,
        arguments: tuple[Any, ...],
        out: Array | None,
        local: bool,
    ) -> Array:
        backend, n_sums = self._backend, n_groups * width
        if count > MAX_TERMS:
            raise ValueError(
                f"one process can sum at most {MAX_TERMS:,} rows, got {count:,}; "
                "spread the data over more workers"
            )
        if out is None:
            out = backend.empty((n_sums, LIMBS), np.int64)
        elif out.dtype != np.int64 or out.size != n_sums * LIMBS:
            raise ValueError(f"out must be int64 ({n_sums}, {LIMBS}), got {out.dtype} {out.shape}")
        backend.clear(out)
        if count and n_sums:
            self._accumulate(stage, count, width, arguments, out)
        if not local:
            self.share(out)
        return out
