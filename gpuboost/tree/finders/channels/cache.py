"""Subtraction, for histograms of many channels in the dense layout. See `stages/histogram.py`."""

from __future__ import annotations

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.tree.finders.channels.layout import node_in


@portable
def settle(
    growth: Growth, node: int, cells: Array, kept: Array, size: int, start: int, stop: int
) -> None:
    """Subtract to get some of a child's sums if it is the larger, and keep them if they are needed.

    `cells` and `kept` hold histograms of `size` sums each. The larger child must come first, unless
    nothing changes its sibling's sums meanwhile.
    """
    first = max(growth.state[0].first_child, 0)
    pair = growth.pairs[(node - first) >> 1]
    own, smaller = (node - first) * size, (pair.smaller - first) * size
    slot = pair.source if node == pair.larger else pair.spare
    if node == pair.larger and slot >= 0:
        for at in range(start, stop):
            cells[own + at] = kept[slot * size + at] - cells[smaller + at]
    if pair.kept != 0 and slot >= 0:
        for at in range(start, stop):
            kept[slot * size + at] = cells[own + at]


@portable
def settle_run(
    index: int, growth: Growth, cells: Array, kept: Array, size: int, run_size: int
) -> None:
    """For a run of the sums of one of the step's slots."""
    n_runs = (size + run_size - 1) // run_size
    node, start = node_in(growth, index // n_runs), index % n_runs * run_size
    if node >= 0:
        settle(growth, node, cells, kept, size, start, min(start + run_size, size))
