"""Plausible results for the few programs whose output steers the host, for the recording device.

Each takes its program's count and arguments. They describe the costliest ordinary fit: every
dense feature fills its bins, and every tree fills its arrays, lists of categories included. A
best-first tree is as deep as a late round's. Any other result reads as it was uploaded, or as zero,
which makes sparse data one-hot.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.stages.binning import keys_of
from gpuboost.backends.stages.quantiles import choose_bins, choose_in_two_passes
from gpuboost.backends.stages.reduce import round_sum
from gpuboost.layout import LEAF
from gpuboost.tree import log
from gpuboost.tree.finders import sorted_values
from gpuboost.tree.state import begin_tree

# For 255 leaves on synthetic data, `bench.best_first_costs` counts 16 in round 1, and this in 150.
BEST_FIRST_STEPS = 24


def _view(array: DeviceArray) -> np.ndarray:
    """The recording device's memory is the host's."""
    return np.frombuffer((ctypes.c_char * array.nbytes).from_address(array.ptr), array.dtype)


def _full_bins(n_columns: int, columns: Any, n_bins: int, choice: Any, *_: Any) -> None:
    _view(choice.counts)[:] = np.diff(_view(choice.slots))
    _view(choice.lows)[:] = keys_of(np.arange(choice.lows.size, dtype=np.float64))


def _unequal_sums(count: int, sums: DeviceArray, rounded: DeviceArray) -> None:
    """None is zero, and a mean that divides the first by a later one lies between 0 and 1."""
    _view(rounded)[:count] = np.arange(1, count + 1)


def _first_state(_: int, growth: Any, first_state: Any, number: int) -> None:
    _view(growth.state)[:] = _view(first_state)


def take_step(growth: Any) -> None:
    """For `choose_nodes`. A tree whose steps split one leaf, or a level, takes all that it may."""
    state = _view(growth.state)[0]
    state["n_steps"] += 1 - state["finished"]
    state["n_pairs"] = 1
    state["finished"] = state["leaves_per_step"] > 1 and state["n_steps"] >= BEST_FIRST_STEPS


def _full_tree(
    _: int, growth: Any, first_state: Any, position: int, lane: int, kept: log.Log
) -> None:
    rows, state = _view(kept.index_rows).reshape(-1, log.WIDTH), _view(first_state)
    counts, capacity = rows[0], int(state["capacity"][0])
    start, counts[log.N_TREES] = counts[log.N_NODES], counts[log.N_TREES] + 1
    rows[counts[log.N_TREES]] = state["round"][0], position, start, capacity, 0
    counts[log.N_NODES] += capacity
    state["round"] += 1
    own, numbers = _view(kept.nodes)[start : start + capacity], np.arange(capacity)
    is_leaf = numbers >= capacity // 2
    own["feature"], own["left"] = np.where(is_leaf, LEAF, 0), np.where(is_leaf, 0, 2 * numbers + 1)
    own["parent"], own["cover"] = (numbers - 1) // 2, 1.0
    sizes = own["category_count"] = np.where(is_leaf, 0, growth.list_size)
    own["category_start"] = np.where(sizes, counts[log.N_LISTED] + numbers * sizes, 0)
    counts[log.N_LISTED] += sizes.sum()


def _spread_evenly(n_entries: int, lengths: DeviceArray) -> None:
    _view(lengths)[:] = np.diff(np.arange(lengths.size + 1) * n_entries // lengths.size)


def _all_present(n_features: int, listing: Any, lengths: DeviceArray) -> None:
    _view(lengths)[:] = np.diff(_view(listing.starts))


RESULTS: dict[Any, Callable[..., None]] = {
    choose_bins: _full_bins,
    choose_in_two_passes: _full_bins,
    round_sum: _unequal_sums,
    begin_tree: _first_state,
    log.enter_tree: _full_tree,
    sorted_values._count_sparse: lambda n_entries, indices, lengths: _spread_evenly(
        n_entries, lengths
    ),
    sorted_values._count_present: _all_present,
}
