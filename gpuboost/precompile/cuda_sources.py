"""Finds the CUDA sources that some work would compile on a GPU, by watching it on the CPU.

Both back ends are given the same portable programs, with arguments of the same types. What a GPU
does in its own way is listed here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuboost.backends import substitute_cpu
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.growing import CpuGrowing
from gpuboost.backends.cpu.quantize import CpuQuantize
from gpuboost.backends.cpu.reduce import CpuReductions
from gpuboost.backends.cuda import binning, channels, growing, histogram, predict, reduce, shap
from gpuboost.backends.cuda.backend import CudaBackend, for_each_kernel
from gpuboost.backends.cuda.examples import FEATURES, FLOATS, GROWTH, INTS, LONGS
from gpuboost.backends.cuda.launches import for_lanes
from gpuboost.backends.cuda.pairs import pairs_source
from gpuboost.backends.cuda.presorted import presorted_source
from gpuboost.backends.cuda.quantize import WRITTEN, counting_source, quantize_source
from gpuboost.backends.cuda.source import Pointer
from gpuboost.backends.cuda.sparse import sparse_source
from gpuboost.backends.cuda.walks import CudaWalks
from gpuboost.backends.device import Communicator
from gpuboost.backends.stages.growing import Growth
from gpuboost.backends.stages.quantize import Gradients, Writer
from gpuboost.data import device_rows
from gpuboost.layout import (
    EVERY_OUTPUT,
    LEAF,
    NODE,
    Array,
    DenseValues,
    SparseValues,
    Tree,
    VectorTree,
)
from gpuboost.model.packing import Packed
from gpuboost.tree.finders import symmetric
from gpuboost.tree.finders.level import Level

DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def every_source(rehearse: Callable[[], None]) -> set[str]:
    found = _Sources()
    with substitute_cpu(functools.partial(_WatchedBackend, found)):
        rehearse()
    _add_hand_written(found)
    level = Level(GROWTH, FEATURES, INTS, LONGS, LONGS, 0, LONGS, FLOATS, LONGS, LONGS, LONGS)
    found.for_each(symmetric.run_up, 0, level, 0, LONGS)  # The CPU's histograms come summed.
    for dtype in DTYPES:
        _add_predictions(found, dtype)
        for program, *examples in _gpu_only_calls(dtype):
            found.add(for_each_kernel(program, tuple(examples))[0], in_lanes=False)
    return found.texts


class _Sources:
    def __init__(self) -> None:
        self.texts: set[str] = set()

    def add(self, source: str, in_lanes: bool) -> None:
        self.texts |= {source, for_lanes(source)} if in_lanes else {source}

    def for_each(self, program: Any, count: int, *arguments: Any, cost: int = 1) -> None:
        """As a back end's, but nothing runs."""
        self.add(for_each_kernel(program, arguments)[0], in_lanes=True)


class _WatchedBackend(CpuBackend):
    tile_rows = CudaBackend.tile_rows  # It decides between some programs.

    def __init__(self, found: _Sources, nthread: int, comm: Communicator) -> None:
        super().__init__(nthread, comm)
        self._found = found
        self.reduce, self.growing = _WatchedReductions(self), _WatchedGrowing(self)
        self.quantize = _WatchedQuantize(self)

    def note(self, source: str) -> None:
        """Any launch within a round may be in lanes, as it is when folds grow side by side."""
        self._found.add(source, in_lanes=not self.queue.is_plain)

    def for_each(self, program: Any, count: int, *arguments: Any, cost: int = 1) -> None:
        if not program.__module__.startswith("gpuboost.backends.cpu."):
            self.note(for_each_kernel(program, arguments)[0])
        super().for_each(program, count, *arguments, cost=cost)


class _WatchedReductions(CpuReductions):
    _backend: _WatchedBackend

    def _accumulate(
        self, stage: Any, count: int, width: int, arguments: tuple[Any, ...], sums: Array
    ) -> None:
        self._backend.note(reduce.reduce_source(stage, width, arguments))
        super()._accumulate(stage, count, width, arguments, sums)


class _WatchedGrowing(CpuGrowing):
    _backend: _WatchedBackend

    def choose(
        self, growth: Growth, ranking: Any, split: Callable[..., None], *arguments: Any
    ) -> None:
        self._backend.note(growing.choose_source(split, arguments))
        super().choose(growth, ranking, split, *arguments)


class _WatchedQuantize(CpuQuantize):
    _backend: _WatchedBackend

    def write_and_count(self, state: Array, gradients: Gradients, writer: Writer) -> None:
        self._backend.note(counting_source(writer))
        super().write_and_count(state, gradients, writer)


def _add_hand_written(found: _Sources) -> None:
    for module in histogram.MODULES:
        found.add(histogram.histogram_source(module), in_lanes=module != "rows")
    for source in (quantize_source, presorted_source, sparse_source, channels.channels_source):
        found.add(source(), in_lanes=True)
    found.add(counting_source(WRITTEN), in_lanes=True)
    for source in (reduce.scan_source, reduce.sort_source, pairs_source):
        found.add(source(), in_lanes=True)
    for text in (shap.shap_source(), *map(binning.binning_source, DTYPES)):
        found.add(text, in_lanes=False)


def _add_predictions(found: _Sources, dtype: np.dtype[Any]) -> None:
    """Each back end has its own sizes at which it changes between walking and ranking."""
    nodes, codes = np.zeros(3, NODE), np.empty(0, np.int32)
    nodes["feature"], nodes["left"], nodes["parent"] = (0, LEAF, LEAF), (1, 0, 0), (-1, 0, 0)
    tree, vector_tree = Tree(nodes, codes), VectorTree(nodes, codes, np.zeros((3, 2)))
    scalars = Packed([tree], [0], [1.0], 1, False)
    vectors = Packed([vector_tree], [EVERY_OUTPUT], [1.0], 1, False)
    backend: Any = found
    walks, data, margins = CudaWalks(backend), np.empty(0, dtype), np.empty((1, 1))
    for values in (
        DenseValues(data, 1, 1, 1, 1, np.nan),
        SparseValues(data, codes, np.empty(0, np.int64), 1, 1, np.nan),
    ):
        walks.add_margins(scalars.joined, range(1), values, margins, 0)
        walks.find_leaves(scalars.joined, range(1), values, codes, 0)
        walks.add_tree(tree, 1.0, False, values, margins)
        walks.add_vector_tree(vector_tree, 1.0, False, values, margins, 0)
        for packed in (scalars, vectors):
            assert packed.ranked is not None
            found.add(predict.predict_source(packed.ranked, values), in_lanes=False)


def _gpu_only_calls(dtype: np.dtype[Any]) -> Iterator[tuple[Any, ...]]:
    """Each is (program, *examples): for binning, and for reading arrays that are on the card."""
    values = DenseValues(Pointer(dtype), 0, 0, 0, 0, 0.0)
    yield from binning.example_calls(values)
    for out in DTYPES:
        yield device_rows.gather_cell, values, True, LONGS, LONGS, Pointer(out)
    yield device_rows.find_failure, FLOATS, FLOATS, 0.0, 0.0, 0, LONGS
    yield device_rows.list_run, LONGS, 0, LONGS, LONGS
