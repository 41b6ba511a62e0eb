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
SHARED_BYTES = 48 * 1024
DEEP_STACK_BYTES = 2**27


class CudaShap:
    def __init__(self, backend: CudaBackend) -> None:
        self._runtime = backend.runtime

    def add_credits(self, forest: stage.Pass, values: Array, sums: Array, pairs: bool) -> None:
        runtime, n_rows, n_trees = self._runtime, sums.shape[2], len(forest.trees)
        n_items = -(-n_rows // THREADS) * n_trees
        blocks = min(n_items, BLOCKS_PER_MULTIPROCESSOR * runtime.multiprocessors)
        stack_bytes = (forest.depth - 1) * (2 * stage.POINTS + 1) * THREADS * 8
        shared, deep_stacks = stack_bytes, None
        if stack_bytes > SHARED_BYTES:
            blocks = min(blocks, max(DEEP_STACK_BYTES // stack_bytes, 1))
            shared, deep_stacks = 0, runtime.empty((blocks, stack_bytes // 8), np.float64)
        arguments = (*forest, n_trees, values, sums, n_rows, pairs, deep_stacks)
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
