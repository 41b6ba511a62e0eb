"""What a runtime hands out: events, kernels and graphs."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.arrays import DeviceArray, Shape, as_shape
from gpuboost.backends.cuda.signature import Signature

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Runtime


@dataclass
class Function:
    """A loaded kernel, and the dynamic shared memory it has been allowed so far."""

    raw: Any
    shared_bytes: int = 0


class Event:
    """A point in a stream's work."""

    def __init__(self, runtime: Runtime, raw: Any) -> None:
        self._runtime = runtime
        self._raw = raw

    def synchronize(self) -> None:
        """Block the host until the stream has reached this point."""
        self._runtime._refuse_in_capture("waiting for an event")
        with self._runtime._on_card():
            self._raw.synchronize()

    def seconds_since(self, start: Event) -> float:
        """Device time between two events from `record(timing=True)`. Waits for this one."""
        self.synchronize()
        with self._runtime._on_card():
            return float(self._runtime._cuda.get_elapsed_time(start._raw, self._raw)) / 1000


class Kernel:
    """A compiled kernel, launched as `kernel(grid, block, *arguments, shared=bytes)`."""

    def __init__(self, runtime: Runtime, function: Function, signature: Signature) -> None:
        self.name = signature.name
        self._runtime = runtime
        self._function = function
        self._signature = signature

    def __call__(self, grid: Shape, block: Shape, *arguments: object, shared: int = 0) -> None:
        """Queue a launch. A grid with no blocks does nothing."""
        runtime, function = self._runtime, self._function
        values = self._signature.convert(arguments)
        grid = (grid,) if type(grid) is int else as_shape(grid)
        block = (block,) if type(block) is int else as_shape(block)
        shared = operator.index(shared)
        if min(grid) < 0 or min(block) < 1 or not 0 <= shared <= runtime.max_shared_bytes:
            raise ValueError(
                f"kernel {self.name}: cannot launch grid {grid} of blocks {block} with {shared} "
                f"bytes of shared memory (the device allows {runtime.max_shared_bytes})"
            )
        if 0 in grid:  # CuPy would run one block.
            return
        runtime._use(*arguments)
        self.allow(shared)
        with runtime._on_card():
            function.raw(grid, block, values, shared_mem=shared, stream=runtime._stream)

    def allow(self, shared: int) -> None:
        """Raise the limit on dynamic shared memory, which is best done before a capture."""
        runtime, function = self._runtime, self._function
        if shared > function.shared_bytes:
            with runtime._process.lock, runtime._on_card():
                allowed = max(shared, function.shared_bytes)
                function.raw.max_dynamic_shared_size_bytes = allowed
                function.shared_bytes = allowed


class Graph:
    """Captured work, with its arguments frozen. It keeps the arrays it uses alive."""

    def __init__(self, runtime: Runtime, raw: Any, arrays: list[DeviceArray]) -> None:
        self._runtime = runtime
        self._raw = raw
        self._arrays = arrays

    def launch(self) -> None:
        """Queue the captured work again."""
        self._runtime._refuse_in_capture("launching a graph")
        self._runtime._use()
        with self._runtime._current():
            self._raw.launch(self._runtime._stream)
