"""What routing the rows costs on a GPU, beyond its bytes. `bench.kernel_costs` prints these."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends.cuda.partition import ROWS_PER_THREAD, THREADS

ROUTING = "route_rows"
BIN_LOAD = r"LDG\.E\.U8\.CONSTANT"  # Rows' nodes are bytes too, but the kernel writes those.
TILE_ROWS = THREADS * ROWS_PER_THREAD  # That a block lists at a time.


def loads_in_flight(code: Any, pattern: str = BIN_LOAD) -> int:
    """The most such loads that a thread starts before it needs one of them, or takes a branch."""
    most, awaited = 0, set[str]()
    for instruction in code:
        registers = re.findall(r"\bR\d+", instruction.operands)
        registers += [f"R{int(n) + 1}" for n in re.findall(r"\bR(\d+)\.64", instruction.operands)]
        if instruction.target is not None or awaited.intersection(registers):
            awaited.clear()
        if re.match(pattern, instruction.opcode):
            awaited.add(registers[0])
        most = max(most, len(awaited))
    return most


def outlier_atomics(n_tiles: int = 4) -> float:
    """The global atomics that a tile's outliers add to listing it, if 3% of the rows are."""
    random = np.random.default_rng(0)
    features, labels = random.normal(size=(2, n_tiles * TILE_ROWS))
    params = {"device": "cuda", "max_depth": 1, "base_score": 0}

    def count(size: float) -> int:
        sizes = np.where(np.arange(len(labels)) % 32 == 0, size, 1.0)
        with emulated_cuda() as gpu:
            gb.train(params, gb.DMatrix(features[:, None], np.sign(labels) * sizes), 1)
            return gpu.kernels[ROUTING].global_atomics

    return (count(1e6) - count(1.0)) / n_tiles
