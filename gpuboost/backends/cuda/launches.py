"""Runs queued work on a GPU. Matching launches of different lanes become one.

Kernels are written for one lane. `for_lanes` rewrites their source to take a table with the
arguments of several, in which `blockIdx.z` picks a row. The table is itself the kernel's
parameter, so it costs no upload, and pointers in it are still known to point to global memory.
"""

from __future__ import annotations

import functools
import itertools
import math
import re
from typing import Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.signature import KERNEL, without_comments
from gpuboost.backends.queue import Lanes, Work

PARAMETER_BYTES = 4096  # The most that a kernel can take under every supported driver.


class Launch(NamedTuple):
    kernel: Any  # A `handles.Kernel`
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    values: tuple[Any, ...]  # The arguments as the kernel's C types.
    arguments: tuple[Any, ...]  # Keeps the arrays alive.

    def __call__(self) -> None:
        self.kernel.start(self)


def run(work: Work) -> None:
    """Besides launches and lanes, work may hold functions that queue a fill or a copy."""
    fused = fuse(work)
    if len(fused) > 1:
        load(fused)
    for launch in fused:
        launch()


def load(fused: Work) -> None:
    """Compile new kernels side by side: the pool the longest first, this thread the shortest."""
    kernels = (launch.kernel for launch in fused if isinstance(launch, Launch))
    new = {kernel.function: kernel for kernel in kernels if kernel.function.raw is None}
    by_length = sorted(new.values(), key=lambda kernel: len(kernel.function.source))
    for kernel in reversed(by_length):
        kernel.prepare()
    for kernel in by_length:
        kernel.load()


def fuse(work: Work) -> Work:
    if not any(isinstance(item, Lanes) for item in work):
        return work
    fused: Work = []
    for independent in _side_by_side(work):
        alike: dict[Any, list[Launch]] = {}
        for launch in independent:
            if isinstance(launch, Launch):
                key = launch.kernel.function, launch.grid, launch.block, launch.shared
                alike.setdefault(key, []).append(launch)
            else:
                fused.append(launch)
        for launches in alike.values():
            fused.extend(launches if len(launches) == 1 else _as_tables(launches))
    return fused


def _side_by_side(work: Work) -> list[list[Any]]:
    """Groups of independent launches, in order: each lane's first, then each one's second."""
    groups: list[list[Any]] = []
    for item in work:
        if isinstance(item, Lanes):
            places = itertools.zip_longest(*map(_side_by_side, item.lanes), fillvalue=())
            groups += [list(itertools.chain(*place)) for place in places]
        else:
            groups.append([item])
    return groups


def _as_tables(launches: list[Launch]) -> list[Launch]:
    first = launches[0]
    rows = [b"".join(value.tobytes().ljust(8, b"\0") for value in each.values) for each in launches]
    n_rows = PARAMETER_BYTES // len(rows[0])
    kind = np.dtype([("rows", np.uint8, n_rows * len(rows[0]))])
    kernel, n_tables, tables = first.kernel.for_lanes(), -(-len(rows) // n_rows), []
    for start, stop in itertools.pairwise(len(rows) * n // n_tables for n in range(n_tables + 1)):
        table = np.frombuffer(b"".join(rows[start:stop]).ljust(kind.itemsize, b"\0"), kind)
        arguments = tuple(launch.arguments for launch in launches[start:stop])
        grid = first.grid[0], math.prod(first.grid[1:]), stop - start
        tables.append(Launch(kernel, grid, first.block, first.shared, (table,), arguments))
    return tables


def _read_from_table(declaration: str) -> str:
    """A struct is read in place. Copying it takes so many registers that large kernels spill."""
    name = re.findall(r"\w+", declaration)[-1]
    if struct := re.fullmatch(r"([A-Z]\w*) \w+", declaration):
        declaration = f"const {struct[1]}& {name}"
    return f" {declaration} = lanes_.rows[blockIdx.z].{name};"


@functools.cache
def for_lanes(source: str) -> str:
    """The source with every kernel changed to read its arguments from a table, line for line."""

    def rewrite(match: re.Match[str]) -> str:
        name, declarations = match[1], [" ".join(text.split()) for text in match[2].split(",")]
        members = "".join(f" alignas(8) {text};" for text in declarations)
        reads = "".join(map(_read_from_table, declarations))
        return (
            f"struct {name}_row {{{members} }}; "
            f"struct {name}_table {{ {name}_row rows[{PARAMETER_BYTES} / sizeof({name}_row)]; }}; "
            f"{match.string[match.start() : match.start(2)]}"
            f"const __grid_constant__ {name}_table lanes_) {{{reads}" + "\n" * match[2].count("\n")
        )

    return re.sub(KERNEL.pattern + r"\s*\{", rewrite, without_comments(source))
