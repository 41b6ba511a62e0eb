"""Histograms with many channels, against NumPy's."""

import numpy as np
import pytest

from gpuboost.backends import select_backend
from gpuboost.backends.stages.channels import RowSums
from gpuboost.layout import Cuts, Page


def check_adder(backend, n_targets, sizes, width, n_rows=17_000, first_row=5):
    random, sizes, offsets = np.random.default_rng(0), np.array(sizes), np.cumsum([0, *sizes])
    cuts = Cuts(offsets, np.zeros(offsets[-1]), np.zeros(len(sizes), bool))
    bins = random.integers(0, sizes[:, None], (len(sizes), n_rows))
    tile = backend.channels.tile if width > 1 else 1
    n_tiles, n_bins, n_all = -(-width // tile), offsets[-1] + 3, first_row + n_rows
    targets = random.integers(-1, n_targets, n_all).astype(np.int32)
    amounts = random.integers(-(2**40), 2**40, (n_tiles, n_all, tile))

    expected = np.ones((n_targets + 1, n_bins, n_tiles, tile), np.int64)  # The last is for -1.
    for column in bins + offsets[:-1, None]:
        np.add.at(expected, (targets[first_row:], column), amounts[:, first_row:].swapaxes(0, 1))

    narrow, wide = bins[cuts.narrow].astype(np.uint8), bins[cuts.wide].astype(np.int32)
    page = Page(first_row, n_rows, backend.upload(narrow), backend.upload(wide))
    rows = RowSums(n_all, 1, None, width, tile, backend.upload(amounts))
    adder = backend.channels.adder(cuts, n_rows, rows._replace(classes=backend.upload(targets)))
    histograms = backend.upload(np.ones((n_targets, n_tiles, n_bins, tile), np.int64))
    adder.load(page)
    adder.add(page, backend.upload(targets), histograms)
    np.testing.assert_array_equal(backend.download(histograms), expected[:-1].swapaxes(1, 2))


@pytest.mark.parametrize(("n_targets", "size"), [(3, 2), (3, 256), (40, 256), (2, 700)])
def test_rows_of_one_amount(backend, n_targets, size):
    check_adder(backend, n_targets, [size, size], 1)


@pytest.mark.parametrize("sizes", [[256, 700, 3], [700]], ids=str)
def test_rows_of_several_amounts(backend, sizes):
    check_adder(backend, 4, sizes, 11, n_rows=900)


@pytest.mark.parametrize("nthread", [1, 7])
def test_threads_share_rows_groups_of_features_and_tiles(nthread):
    check_adder(select_backend("cpu", nthread), 3, [256, 9] * 18, 9)
