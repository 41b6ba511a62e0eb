"""Subtraction, for histograms of many channels in the dense layout. See `stages/histogram.py`."""

from __future__ import annotations

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.portable import portable


@portable
def subtract_and_keep(
    index: int, growth: Growth, cells: Array, kept: Array, size: int, run_size: int
) -> None:
    """For a run of one pair's sums. `cells` and `kept` hold histograms of `size` sums each."""
    state, n_runs = growth.state[0], (size + run_size - 1) // run_size
    number, start = index // n_runs, index % n_runs * run_size
    if number >= state.n_pairs or growth.pairs[number].searched == 0:
        return
    pair, stop, first = growth.pairs[number], min(start + run_size, size), max(state.first_child, 0)
    smaller, larger = (pair.smaller - first) * size, (pair.larger - first) * size
    source, spare = pair.source * size, pair.spare * size
    if source >= 0:
        for at in range(start, stop):
            cells[larger + at] = kept[source + at] - cells[smaller + at]
    if pair.kept != 0 and source >= 0:
        for at in range(start, stop):
            kept[source + at] = cells[larger + at]
    if pair.kept != 0 and spare >= 0:
        for at in range(start, stop):
            kept[spare + at] = cells[smaller + at]
