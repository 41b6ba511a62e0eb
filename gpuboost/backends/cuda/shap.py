"""TreeSHAP on a GPU. The kernel is in shap.cu."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np

from gpuboost.backends.cuda.source import Pointer, Source
from gpuboost.backends.stages import shap as stage
from gpuboost.backends.stages.predict import TREE_HEADER, child
from gpuboost.layout import LEAF, NODE, Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend

THREADS = 64
BLOCKS_PER_MULTIPROCESSOR = 48  # Several waves, since trees differ in size.
CELL_BYTES = 8 * THREADS
SHARED_CELLS = 64  # For each thread, so that two blocks fit the smallest multiprocessor,
MOST_SHARED_CELLS = 96  # or else all that a block may take.
LEAST_HELD, MOST_HELD = 16, 32  # Columns. Rarer ones would not repay the blocks that they displace.
DEEP_STACK_BYTES = 2**27


class CudaShap:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def add_credits(self, forest: stage.Pass, values: Array, sums: Array, pairs: bool) -> None:
        runtime, n_rows, n_trees = self._runtime, sums.shape[2], len(forest.trees)
        n_tiles = -(-n_rows // THREADS)
        wanted = BLOCKS_PER_MULTIPROCESSOR * runtime.multiprocessors
        n_stretches = min(-(-wanted // n_tiles), n_trees)
        blocks, deep_stacks = n_tiles * n_stretches, None
        stack_cells = (forest.depth - 1) * (stage.POINTS + 1)
        if stack_cells + LEAST_HELD > MOST_SHARED_CELLS:
            blocks = min(blocks, max(DEEP_STACK_BYTES // (stack_cells * CELL_BYTES), 1))
            stack_cells, deep_stacks = 0, runtime.empty((blocks, stack_cells * THREADS), np.float64)
        n_held = min(max(SHARED_CELLS - stack_cells, LEAST_HELD), MOST_HELD, forest.n_columns)
        arguments = *forest, n_held, n_trees, n_stretches, values, sums, n_rows, pairs, deep_stacks
        shared = (stack_cells + n_held) * CELL_BYTES
        runtime.kernel(shap_source(), "shap")(blocks, THREADS, *arguments, shared=shared)


@functools.cache
def shap_source() -> str:
    source = Source()
    names = ("POINTS", "STRAYED", "STRAYS", "FOLLOWS", "STATE_CELLS", "EDGE_CELLS")
    source.constants(THREADS=THREADS, LEAF=LEAF, **{name: getattr(stage, name) for name in names})
    source.record("Node", NODE)
    source.record("Edge", stage.EDGE)
    source.record("TreeHeader", TREE_HEADER)
    source.function(child, Pointer(NODE), Pointer(np.int32), 0, 0.0, name="child")
    source.file("shap.cu")
    return source.text
