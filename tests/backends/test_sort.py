"""The reduce stage's argsort, against NumPy's stable one."""

import numpy as np
import pytest

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda import reduce
from gpuboost.backends.cuda.reduce import SORT_ITEMS, SORT_TILE
from gpuboost.backends.queue import Replay

LEAST, LARGEST = -(2**63), 2**63 - 1
EXTREMES = [LEAST, LEAST + 1, -(2**32), -1, 0, 2**31, 2**32, LARGEST - 1, LARGEST]

PATTERNS = {
    "distinct": lambda random, count: random.integers(LEAST, LARGEST, count),
    "ties": lambda random, count: random.integers(-20, 20, count),
    "extremes": lambda random, count: random.choice(EXTREMES, count),
    "all-like-the-padding": lambda random, count: np.full(count, LARGEST),
    "rising": lambda random, count: np.arange(count) // 3,
    "falling": lambda random, count: -np.arange(count) // 3,
}


def keys_of(pattern, count):
    return PATTERNS[pattern](np.random.default_rng(count), count)


def assert_sorts(backend, keys):
    placed = backend.upload(keys.copy())
    order = backend.download(backend.reduce.argsort(placed))
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"), strict=True)
    np.testing.assert_array_equal(backend.download(placed), keys)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_sizes_around_the_edges_of_threads_and_tiles(backend, pattern):
    edges = [1, SORT_ITEMS, 32 * SORT_ITEMS, *(n * SORT_TILE for n in (1, 2, 3, 4))]
    for count in (edge + offset for edge in edges for offset in (-1, 0, 1)):
        assert_sorts(backend, keys_of(pattern, count))


@pytest.mark.parametrize("pattern", ["distinct", "ties", "falling"])
def test_long_runs_and_a_short_last_one(cuda, pattern):
    assert_sorts(cuda, keys_of(pattern, 37 * SORT_TILE + 5))


@pytest.mark.parametrize(
    ("count", "launches", "bytes_per_key"), [(1000, 1, 8), (3000, 2, 20), (50_000, 6, 24)]
)
def test_a_sort_queues_a_few_kernels_and_nothing_else(count, launches, bytes_per_key):
    with emulated_cuda("T4") as gpu:
        backend = select_backend("cuda")
        keys = backend.upload(keys_of("distinct", count))
        gpu.reset()
        before = gpu.live_bytes
        order = backend.reduce.argsort(keys)
        assert (gpu.host_syncs, gpu.bytes_to_device, gpu.bytes_to_host) == (0, 0, 0)
        backend.download(order)
        assert gpu.launches == launches
        assert gpu.peak_bytes - before <= bytes_per_key * count + 2048


def test_a_graph_replays_a_sort(cuda):
    count, orders, replay = 2 * SORT_TILE + 5, [], Replay(cuda.queue)
    keys = cuda.upload(keys_of("rising", count))
    replay.run(lambda: orders.append(cuda.reduce.argsort(keys)))
    for pattern in ("ties", "distinct"):
        cuda.upload_into(keys, host := keys_of(pattern, count))
        replay.run(pytest.fail)
        np.testing.assert_array_equal(cuda.download(orders[0]), np.argsort(host, kind="stable"))


def test_merging_moves_whole_sectors():
    count = 16 * SORT_TILE
    with emulated_cuda(count=True) as gpu:
        assert_sorts(select_backend("cuda"), keys_of("distinct", count))
        merges = gpu.kernels["merge_runs"]
    needed = 2 * (8 + 4) * count * merges.launches
    assert 32 * merges.request_sectors < 1.4 * needed


def test_more_keys_than_positions_are_refused(cuda, monkeypatch):
    monkeypatch.setattr(reduce, "MAX_KEYS", 9)
    with pytest.raises(ValueError, match="at most 9 keys, got 10"):
        cuda.reduce.argsort(cuda.zeros(10, np.int64))
