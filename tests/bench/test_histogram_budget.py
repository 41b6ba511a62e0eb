"""A card's free memory decides how many histograms a tree holds at once."""

import numpy as np
import pytest

import gpuboost as gb
from bench.recording_device import recording_device
from gpuboost.backends import select_backend
from gpuboost.backends.device import Alone
from gpuboost.boosting.fit import Fit
from gpuboost.params import parse_params

GB = 2**30


def matrix(n_features, n_rows=600):
    values = np.zeros((n_rows, n_features), np.float32)  # The recording device fills every bin.
    return gb.DMatrix(values, np.arange(n_rows) % 2)


def kernels_in_a_round(n_features, memory_bytes, **params):
    with recording_device(memory_bytes=memory_bytes) as recorder:
        gb.train({"device": "cuda", "verbosity": 0} | params, matrix(n_features), 2)
    assert recorder.peak_bytes < memory_bytes / 2
    return recorder.costs().graph_kernels


@pytest.mark.parametrize("depth", [8, 10])
def test_4000_features_take_the_kernels_of_28_on_a_large_card_only(depth):
    narrow = kernels_in_a_round(28, 80 * GB, max_depth=depth)
    assert kernels_in_a_round(4000, 80 * GB, max_depth=depth) == narrow
    assert kernels_in_a_round(4000, 4 * GB, max_depth=depth) > narrow


def test_a_symmetric_level_needs_a_card_with_room_for_it():
    params = {"grow_policy": "symmetric", "max_depth": 7}
    assert kernels_in_a_round(4000, 80 * GB, **params)
    with pytest.raises(ValueError, match=r"histograms of 64 leaves at once.*room for 32\."):
        kernels_in_a_round(4000, 4 * GB, **params)


def test_a_narrow_tree_with_no_limits_leaves_a_large_card_alone():
    with recording_device() as recorder:
        Fit(select_backend("cuda"), parse_params({"max_depth": 0}), matrix(28, 100_000))
    assert recorder.peak_bytes < GB


def test_the_smallest_budget_holds_on_every_worker():
    class BesideASmallCard(Alone):
        def allgather(self, item):
            return [item, 32] if item == 2**33 // (16 * 256 * 4000) else [item]

    def step_width(comm):
        with recording_device():
            backend = select_backend("cuda", comm=comm)
            fit = Fit(backend, parse_params({"max_depth": 8}), matrix(4000))
            return fit.step.grower._finder.step_width

    assert (step_width(Alone()), step_width(BesideASmallCard())) == (128, 16)
