"""What a runtime hands out: events, kernels and graphs."""

from __future__ import annotations

import operator
from typing import Any

from gpuboost.backends.cuda.arrays import DeviceArray, Shape, as_shape
from gpuboost.backends.cuda.launches import Launch, for_lanes
from gpuboost.backends.cuda.process import Function
from gpuboost.backends.cuda.signature import parse_signature
from gpuboost.backends.cuda.stream import Stream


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
    """Launched as `kernel(grid, block, *arguments, shared=bytes)`, and compiled only then."""

    def __init__(self, runtime: Stream, source: str, name: str) -> None:
        self.name, self._runtime, self._signature = name, runtime, parse_signature(source, name)
        functions, key = runtime._process.functions, (runtime.device, source, name)
        self.function = functions.get(key) or functions.setdefault(key, Function(source))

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
        self.load()
        runtime._use(*launch.arguments)
        self._allow(shared)
        with runtime._on_card():
            self.function.raw(
                launch.grid, launch.block, launch.values, shared_mem=shared, stream=runtime._stream
            )

    def prepare(self) -> None:
        """Start compiling it on another thread."""
        if self.function.raw is None:
            self._runtime.prepare(self.function.source)

    def load(self) -> None:
        """Wait for its code, and put that on the card."""
        runtime, function = self._runtime, self.function
        if function.raw is None:
            process, key = runtime._process, (runtime.device, function.source)
            with process.lock, runtime._on_card():
                if key not in process.modules:
                    module = runtime._cuda.Module()
                    module.load(process.compiler(runtime.device).code(function.source))
                    process.modules[key] = module
                function.raw = function.raw or process.modules[key].get_function(self.name)

    def for_lanes(self) -> Kernel:
        """The same kernel, taking a table of several launches' arguments."""
        return Kernel(self._runtime, for_lanes(self.function.source), self.name)

    def _allow(self, shared: int) -> None:
        """Raise the limit on dynamic shared memory. A graph's launches have all run before."""
        runtime, function = self._runtime, self.function
        if shared > function.shared_bytes:
            with runtime._process.lock, runtime._on_card():
                allowed = max(shared, function.shared_bytes)
                driver = runtime._cuda.driver
                attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.funcSetAttribute(function.raw.ptr, attribute, allowed)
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
