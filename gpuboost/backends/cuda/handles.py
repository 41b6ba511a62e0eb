"""What a runtime hands out: events, kernels and graphs."""

from __future__ import annotations

import operator
from typing import Any

from gpuboost.backends.cuda.arrays import DeviceArray, Shape, as_shape
from gpuboost.backends.cuda.launches import Launch, for_lanes
from gpuboost.backends.cuda.process import Function
from gpuboost.backends.cuda.signature import parse_signature
from gpuboost.backends.cuda.stream import Stream

COMPILE_OPTIONS = ("--fmad=false", "--std=c++17")


class Event:
    """A point in a stream's work."""

    def __init__(self, runtime: Stream, raw: Any) -> None:
        self._runtime = runtime
        self._raw = raw

    def synchronize(self) -> None:
        """Block the host until the stream has reached this point."""
        self._runtime._host_turn("waiting for an event")
        with self._runtime._on_card():
            self._raw.synchronize()

    def seconds_since(self, start: Event) -> float:
        """Device time between two events from `record(timing=True)`. Waits for this one."""
        self.synchronize()
        with self._runtime._on_card():
            return float(self._runtime._cuda.get_elapsed_time(start._raw, self._raw)) / 1000


class Kernel:
    """A compiled kernel, launched as `kernel(grid, block, *arguments, shared=bytes)`."""

    def __init__(self, runtime: Stream, source: str, name: str) -> None:
        self.name, self._runtime, self._signature = name, runtime, parse_signature(source, name)
        modules, functions = runtime._process.modules, runtime._process.functions
        key = runtime.device, source, name
        if key not in functions:
            with runtime._process.lock, runtime._on_card():
                if source not in modules:
                    modules[source] = runtime._cupy.RawModule(code=source, options=COMPILE_OPTIONS)
                functions.setdefault(key, Function(modules[source].get_function(name), source))
        self.function = functions[key]

    def __call__(self, grid: Shape, block: Shape, *arguments: object, shared: int = 0) -> None:
        """Queue a launch. A grid with no blocks does nothing. Lanes take its third dimension."""
        runtime = self._runtime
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
        runtime.queue.submit(Launch(self, grid, block, shared, values, arguments))

    def start(self, launch: Launch) -> None:
        """Put a launch of this kernel on the stream."""
        runtime, shared = self._runtime, launch.shared
        runtime._use(*launch.arguments)
        self._allow(shared)
        with runtime._on_card():
            self.function.raw(
                launch.grid, launch.block, launch.values, shared_mem=shared, stream=runtime._stream
            )

    def for_lanes(self) -> Kernel:
        """The same kernel, taking a table of several launches' arguments."""
        return Kernel(self._runtime, for_lanes(self.function.source), self.name)

    def _allow(self, shared: int) -> None:
        """Raise the limit on dynamic shared memory. A graph's launches have all run before."""
        runtime, function = self._runtime, self.function
        if shared > function.shared_bytes:
            with runtime._process.lock, runtime._on_card():
                allowed = max(shared, function.shared_bytes)
                function.raw.max_dynamic_shared_size_bytes = allowed
                function.shared_bytes = allowed


class Graph:
    """Captured work, with its arguments frozen. It keeps the arrays it uses alive."""

    def __init__(self, runtime: Stream, raw: Any, arrays: list[DeviceArray]) -> None:
        self._runtime = runtime
        self._raw = raw
        self._arrays = arrays

    def launch(self) -> None:
        """Queue the captured work again."""
        self._runtime._refuse_in_capture("launching a graph")
        self._runtime._use()
        with self._runtime._current():
            self._raw.launch(self._runtime._stream)
