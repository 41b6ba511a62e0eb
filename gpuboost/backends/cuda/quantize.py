"""Rounding the gradients on a GPU. The kernels are in quantize.cuh and quantize.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from gpuboost.backends.cuda.examples import GRADIENTS, STATES, declare
from gpuboost.backends.cuda.source import Arguments, Source
from gpuboost.backends.stages import quantize
from gpuboost.backends.stages.growing import STATE
from gpuboost.backends.stages.quantize import Gradients, Writer
from gpuboost.layout import Array
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 256


@portable
def _write_nothing(row: int, unused: int) -> None:
    """For derivatives that are already there."""


WRITTEN = Writer(_write_nothing, (0,), 0)


@functools.cache
def quantize_source() -> str:
    source = Source().constants(THREADS=THREADS, EXPONENTS=quantize.EXPONENTS)
    calls: list[tuple[Any, ...]] = [
        (quantize.least_exponent, STATES, 0),
        (quantize.ranks_wanted, 0, 0),
        (quantize.set_scale, STATES, True, 0, 0, 0, 0),
        (quantize.note_failure, STATES, 0),
        (quantize.pack, 0, 0),
        (quantize.square, 0),
        (quantize.whole_row, STATES, GRADIENTS, 0),
    ]
    declare(source.record("State", STATE), [GRADIENTS], calls)
    return source.file("block.cuh").file("quantize.cu").text


def counting_source(writer: Writer) -> str:
    program: Any = writer.program
    arguments = writer.arguments
    if (key := ("count", Arguments(arguments).kinds)) not in program.derived:
        program.derived[key] = _print_counting(program, arguments)
    return program.derived[key]


def _print_counting(program: Any, arguments: tuple[Any, ...]) -> str:
    source = Source().constants(THREADS=THREADS, EXPONENTS=quantize.EXPONENTS)
    declare(source.record("State", STATE), [GRADIENTS], [(quantize.exponent_of, 0.0)])
    name, spread = source.function(program, 0, *arguments), Arguments(arguments)
    source.file("block.cuh").file("quantize.cuh")
    source.append(
        'extern "C" __global__ void __launch_bounds__(THREADS, 1)\n'
        f"count_exponents(const State* state, Gradients gradients, {spread.parameters}) {{\n"
        f"    count_rows(state, gradients, [&](long long row) {{ {name}(row, {spread.call}); }});\n"
        "}\n"
    )
    return source.text


class CudaQuantize:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime, self._most_blocks = backend.runtime, 8 * backend.runtime.multiprocessors
        self._set_scales, self._round = (
            backend.runtime.kernel(quantize_source(), name)
            for name in ("set_scales", "round_gradients")
        )

    def _grid(self, n_rows: int, rows_per_thread: int = 8) -> int:
        return min(-(-n_rows // (rows_per_thread * THREADS)), self._most_blocks)

    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        self._count(self._grid(gradients.n_rows), state, gradients, WRITTEN)

    def write_and_count(self, state: Array, gradients: Gradients, writer: Writer) -> None:
        """A loss takes long enough that few rows are worth spreading over more blocks."""
        self._count(self._grid(gradients.n_rows, 2), state, gradients, writer)

    def _count(self, grid: int, state: Array, gradients: Gradients, writer: Writer) -> None:
        kernel = self._runtime.kernel(counting_source(writer), "count_exponents")
        kernel(grid, THREADS, state, gradients, *Arguments(writer.arguments).values)

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        self._set_scales(1, THREADS, state, gradients)
        self._round(self._grid(gradients.n_rows), THREADS, state, gradients)
