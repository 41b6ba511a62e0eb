"""Large uploads pass through a few pinned buffers, and columns are sorted as the next arrive."""

import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import binning, columns, staging, transfers
from gpuboost.backends.cuda.runtime import Runtime
from tests.reference_cuts import assert_same_cuts, awkward_columns, bin_matrix, binned

CELLS = np.arange(6000).reshape(20, 300)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(staging, "BUFFER_BYTES", 1024)
    monkeypatch.setattr(transfers, "MOST_DIRECT_BYTES", 256)
    with emulated_cuda() as machine:
        yield machine


@pytest.mark.parametrize("n_threads", [1, 4])
@pytest.mark.parametrize(
    "host",
    [
        CELLS,
        CELLS.T,
        CELLS[:, 7:90],
        CELLS[::-2, ::-1],  # A row is longer than a buffer.
        CELLS.ravel()[:129],
        CELLS % 3 == 0,
        CELLS.view([("a", np.int32), ("b", np.int32)]),
    ],
)
def test_any_layout_arrives_through_a_few_buffers(gpu, monkeypatch, host, n_threads):
    monkeypatch.setattr(staging, "count_threads", lambda: n_threads)
    runtime = Runtime(0)
    first, second = runtime.upload(host), runtime.upload(host[::-1])
    assert 0 < len(gpu.pinned) <= staging.MOST_BUFFERS
    np.testing.assert_array_equal(runtime.download(first), host, strict=True)
    np.testing.assert_array_equal(runtime.download(second), host[::-1], strict=True)


def test_the_host_waits_only_for_a_buffer_and_may_reuse_its_array(gpu):
    runtime, host = Runtime(0), np.ones(1024 * staging.MOST_BUFFERS, np.uint8)
    array = runtime.upload(host)
    host[:] = 2
    assert gpu.host_syncs == 0
    runtime.upload(host[:1000])
    assert gpu.host_syncs == 1
    assert runtime.download(array).max() == 1


def test_the_next_runtime_takes_over_the_buffers(gpu):
    for _ in range(3):
        runtime = Runtime(0)
        runtime.download(runtime.upload(CELLS[0, :100]))
        del runtime
    assert len(gpu.pinned) == 1


def test_an_upload_needs_neither_pinned_memory_nor_threads(gpu, monkeypatch):
    def refuse(error):
        def call(*arguments):
            raise error

        return call

    monkeypatch.setattr(staging, "count_threads", lambda: 4)
    monkeypatch.setattr(Runtime, "pinned", refuse(MemoryError))
    monkeypatch.setattr(staging.ThreadPoolExecutor, "submit", refuse(RuntimeError))
    runtime = Runtime(0)
    np.testing.assert_array_equal(runtime.download(runtime.upload(CELLS)), CELLS)


def test_an_upload_beside_waits_for_earlier_work_and_not_for_later(gpu):
    runtime = Runtime(0)
    array = runtime.zeros(CELLS.shape, CELLS.dtype)
    is_free = runtime.record()
    later = runtime.record()
    runtime.upload_beside(array, CELLS, after=is_free)
    assert gpu.host_syncs > 0 and not later._raw.done
    np.testing.assert_array_equal(runtime.download(array), CELLS)


@pytest.mark.parametrize(("order", "weighted", "max_bin"), [("C", False, 9), ("F", True, 300)])
def test_runs_of_columns_give_the_bins_of_the_whole(gpu, monkeypatch, order, weighted, max_bin):
    monkeypatch.setattr(columns, "LEAST_ROW_BYTES", 12)
    monkeypatch.setattr(binning, "GROUP_CELLS", 2 * 400)
    X = np.asarray(np.tile(awkward_columns(400, np.float32), 2)[:, :15], order=order)
    X[:, 4:9] = np.arange(400)[:, None] % [3, 400, 5, 6, 7]
    n_categories = [*[0] * 4, 3, 400, 5, 6, 7, *[0] * 6]
    weights = np.arange(400) % 4 if weighted else None
    found = []
    for backend in map(select_backend, ("cpu", "cuda")):
        bins = binned(backend, X, weights, max_bin, n_categories=n_categories)
        found.append((bins.cuts, bin_matrix(backend, bins)))
    assert_same_cuts(found[0][0], found[1][0])
    np.testing.assert_array_equal(found[0][1], found[1][1])
    assert gpu.kernels["assign_bins"].launches == (4 if order == "C" else 8)


@pytest.mark.parametrize("weighted", [False, True])
def test_bins_chosen_side_by_side_are_the_cpus_at_the_edge_of_heavy(cuda, weighted):
    """Runs of equal values just under, at and over a bin's share, at every offset from a rank."""
    random, n_rows = np.random.default_rng(0), 45
    X = np.tile(np.arange(n_rows, dtype=np.float32), (400, 1))
    for column in X:
        start = random.integers(n_rows)
        column[start : start + random.integers(1, 9)] = start
        column[random.integers(6, 2 * n_rows) :] = np.nan
    weights = random.integers(0, 4, n_rows) if weighted else None
    expected = binned(select_backend("cpu"), X.T, weights, 8).cuts
    assert_same_cuts(binned(cuda, X.T, weights, 8).cuts, expected)


def test_labels_are_checked_on_the_card_only_if_their_range_leaves_a_doubt(gpu):
    values, params = np.arange(4.0).reshape(4, 1), {"device": "cuda", "objective": "reg:logistic"}
    dtrain = gb.DMatrix(values, [0, 1, 0.5, 1])
    dtrain.set_weight([1, 1, 1, 2])
    gb.train(params, dtrain, 0)
    assert "each_flag_label" not in gpu.kernels
    dtrain.set_label([0, 1, 2, 1])
    with pytest.raises(ValueError, match=r"label is 2\.0 in row 2"):
        gb.train(params, dtrain, 0)
    assert "each_flag_label" in gpu.kernels


def test_no_chunk_is_written_after_it_was_sent_when_only_one_thread_can_start(gpu, monkeypatch):
    """A pool queues the work before it finds that it cannot start a thread for it."""
    start, copyto, started, sent, late = threading.Thread.start, np.copyto, [], set(), []

    def start_one(thread):
        if started:
            raise RuntimeError("can't start new thread")
        started.append(thread)
        start(thread)

    def lag(place, chunk):
        if threading.current_thread() in started:
            time.sleep(0.005)
        late.extend(sent & {chunk[0]})
        copyto(place, chunk)

    def send(offset, chunk):
        sent.add(chunk[0])
        return SimpleNamespace(done=True)

    monkeypatch.setattr(staging, "count_threads", lambda: 4)
    monkeypatch.setattr(threading.Thread, "start", start_one)
    monkeypatch.setattr(np, "copyto", lag)
    host = np.arange(8, dtype=np.uint8).repeat(1024)
    staging.Staging().upload(host, lambda n_bytes: np.empty(n_bytes, np.uint8), send)
    assert sent == set(range(8)) and not late
