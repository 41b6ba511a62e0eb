"""Sparse data, workers and streams get the cuts and bins of the dense matrix in memory."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.data import transfer
from gpuboost.data.binning import refining
from gpuboost.data.binning.cuts import sparse_cuts
from gpuboost.layout import SparseValues
from tests.reference_cuts import assert_same_cuts, awkward_columns, bin_matrix, binned


class Team:
    """The communicator of one of several threads."""

    def __init__(self, rank, board, barrier):
        self.rank, self.size, self.board, self.barrier = rank, len(board), board, barrier

    def allgather(self, item):
        self.board[self.rank] = item
        self.barrier.wait()
        items = list(self.board)
        self.barrier.wait()
        return items

    def allreduce(self, array):
        self.backend.upload_into(array, sum(self.allgather(self.backend.download(array))))


def binned_together(device, X, weights, stops, max_bin):
    """Each worker's cuts and bin numbers."""
    board, barrier = [None] * (len(stops) + 1), threading.Barrier(len(stops) + 1)

    def work(rank):
        team, rows = Team(rank, board, barrier), np.split(np.arange(len(X)), stops)[rank]
        team.backend = backend = select_backend(device, 1, team)
        try:
            own = None if weights is None or not len(rows) else weights[rows]
            bins = binned(backend, X[rows], own, max_bin)
        except BaseException:
            barrier.abort()
            raise
        return bins.cuts, bin_matrix(backend, bins)

    with ThreadPoolExecutor(len(board)) as pool:
        return list(pool.map(work, range(len(board))))


def awkward_weights(n_rows):
    rng = np.random.default_rng(3)
    weights = rng.random(n_rows) * (rng.random(n_rows) < 0.8)
    weights[n_rows // 3] = 1e7
    return weights


@pytest.mark.parametrize("missing", [np.nan, 0.0, 1.0, 7.0])
@pytest.mark.parametrize(("density", "weighted"), [(0.03, True), (0.4, False), (1.0, True)])
def test_sparse_data_gets_the_cuts_of_its_dense_form(backend, density, weighted, missing):
    X = awkward_columns(1000, np.float32)
    X[np.random.default_rng(0).random(X.shape) > density] = 0
    X[:, 5] = 0
    X = np.c_[
        X, X[:, 0] != 0, np.where(np.arange(len(X)) % 9, X[:, 0], 1), np.ones(len(X), X.dtype)
    ]
    matrix, weights = scipy.sparse.csr_matrix(X), awkward_weights(len(X)) if weighted else None
    matrix.data[::50] = 0
    values = SparseValues(matrix.data, matrix.indices, matrix.indptr.astype(int), *X.shape, missing)
    placed = None if weights is None else backend.upload(weights)
    cuts = sparse_cuts(backend, values, np.zeros(X.shape[1], int), placed, 40)
    dense = binned(select_backend("cpu"), matrix.toarray(), weights, 40, missing=missing)
    assert_same_cuts(cuts, dense.cuts)


@pytest.mark.parametrize(
    ("stops", "weighted", "max_bin", "most_fetched"),
    [([2000], False, 256, 2**24), ([0, 5], True, 20, 2**24), ([900, 900], True, 4, 100)],
)
def test_workers_agree_with_one_process(
    device, monkeypatch, stops, weighted, max_bin, most_fetched
):
    monkeypatch.setattr(refining, "MOST_FETCHED", most_fetched)
    X = awkward_columns(6000 if device == "cuda" else 40_000, np.float64)
    weights, cpu = awkward_weights(len(X)) if weighted else None, select_backend("cpu")
    alone = binned(cpu, X, weights, max_bin)
    together = binned_together(device, X, weights, stops, max_bin)
    for cuts, _ in together:
        assert_same_cuts(cuts, alone.cuts)
    np.testing.assert_array_equal(np.vstack([own for _, own in together]), bin_matrix(cpu, alone))


def test_workers_whose_matrices_are_too_large_for_their_cards_agree_too(cuda, monkeypatch):
    X, cpu = awkward_columns(900, np.float64), select_backend("cpu")
    alone = binned(cpu, X, max_bin=300)
    monkeypatch.setattr(transfer, "fits", lambda *_: False)
    together = binned_together("cuda", X, None, [400], 300)
    np.testing.assert_array_equal(np.vstack([own for _, own in together]), bin_matrix(cpu, alone))


def test_bins_too_large_for_the_card_stream_from_the_host(caplog):
    X, cpu = np.tile(awkward_columns(6000, np.float64), 5), select_backend("cpu")
    expected = binned(cpu, X, max_bin=8)
    with emulated_cuda(memory_bytes=2**20), caplog.at_level(logging.WARNING, "gpuboost"):
        backend = select_backend("cuda")
        bins = binned(backend, X, max_bin=8)
        next(bins.pages())
        np.testing.assert_array_equal(bin_matrix(backend, bins), bin_matrix(cpu, expected))
    assert not bins.resident
    assert "stream from host memory in 16 pages" in caplog.text
