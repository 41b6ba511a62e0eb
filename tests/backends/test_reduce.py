"""Sums are exact on every back end: they equal `math.fsum`, in any order."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.queue import Replay
from gpuboost.portable import portable
from gpuboost.portable.exact import LIMBS, add_atomically, propagate_carries


@portable
def element(index, values):
    return values[index]


@portable
def grouped_pair(index, groups, values):
    return groups[index], values[index], values[index] * values[index]


@portable
def scatter(index, values, sums):
    add_atomically(sums, index & 1, values[index])


def total(backend, values):
    values = backend.upload(np.asarray(values, np.float64))
    return backend.reduce.totals(backend.reduce.sum(element, values.size, values))[0]


def wide_values(count):
    random = np.random.default_rng(count)
    return random.normal(size=count) * 10.0 ** random.integers(-30, 30, count)


@given(st.lists(st.floats(-1e300, 1e300), max_size=20))
def test_a_sum_is_the_float_nearest_to_the_true_one(backend, values):
    assert total(backend, values) == math.fsum(values)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], 0.0),
        ([1e300, 1.0, -1e300], 1.0),
        ([5e-324] * 3, 1.5e-323),
        ([1.0, 2.0**-53], 1.0),  # A tie goes to the even neighbour,
        ([1.0, 2.0**-53, 2.0**-900], 1.0 + 2.0**-52),  # unless anything at all lies below it.
        ([1e308, 1e308, -1e308], 1e308),
        ([1e308, 1e308], math.inf),
        ([-math.inf, 1.0], -math.inf),
        ([-math.inf, math.inf], math.nan),
        ([math.nan, 1.0], math.nan),
    ],
)
def test_edge_cases(backend, values, expected):
    np.testing.assert_equal(total(backend, values), expected)


def test_many_terms_over_threads_and_blocks(device):
    values = wide_values(40_000)
    assert total(select_backend(device, 2), values) == math.fsum(values)


@pytest.mark.parametrize("scale", [-1074, -1000, -900, -890, 0, 900, 975, 980, 1020])
@pytest.mark.parametrize("spread", [1, 30, 52, 60])
def test_terms_of_like_size_lose_no_bit_on_the_cpu(scale, spread):
    """It adds those many at a time. Here nearly all cancel, so a lost bit would show."""
    random, backend = np.random.default_rng(spread), select_backend("cpu", 1)
    terms = np.ldexp(random.uniform(-2, 2, 700), scale - random.integers(0, spread, 700))
    terms[::50] = np.ldexp(np.nextafter(2.0, 0.0), scale)
    for kept in (terms[-1], terms[np.abs(terms).argmin()]):
        assert total(backend, random.permutation([*terms, *-terms, kept])) == kept
    for odd in (math.inf, -math.inf, math.nan):
        np.testing.assert_equal(total(backend, [*terms[:40], odd]), odd)


@pytest.mark.parametrize("n_groups", [1, 7, 300])  # 32, 4 and no copies in shared memory
def test_groups(backend, n_groups):
    values = wide_values(3000)
    groups = np.random.default_rng(0).integers(-1, n_groups, len(values))
    arguments = backend.upload(groups), backend.upload(values)
    sums = backend.reduce.sum_groups(grouped_pair, len(values), n_groups, *arguments, width=2)
    members = [values[groups == group] for group in range(n_groups)]
    expected = [math.fsum(terms) for own in members for terms in (own, own * own)]
    assert backend.reduce.totals(sums).tolist() == expected


def test_atomic_sums_survive_carrying(backend):
    values, sums = wide_values(1000), backend.zeros((2, LIMBS), np.int64)
    backend.for_each(scatter, len(values), backend.upload(values), sums)
    backend.for_each(propagate_carries, 2, sums)
    assert np.abs(backend.download(sums)).max() < 2**32
    assert backend.reduce.totals(sums).tolist() == [math.fsum(values[k::2]) for k in (0, 1)]


@pytest.mark.parametrize("shape", [(0,), (1,), (2048,), (2049,), (3, 5000), (2, 0)])
def test_running_sums(backend, shape):
    values = np.random.default_rng(0).integers(-(2**45), 2**45, shape)
    sums = backend.download(backend.reduce.cumsum(backend.upload(values)))
    np.testing.assert_array_equal(sums, np.cumsum(values, axis=-1))


def test_a_gpu_sum_has_no_bank_conflicts_and_replays_in_a_graph():
    with emulated_cuda("T4", count=True) as gpu:
        backend = select_backend("cuda")
        values, out = backend.upload(np.zeros(5000)), backend.empty((1, LIMBS), np.int64)
        replay = Replay(backend.queue)
        replay.run(lambda: backend.reduce.sum(element, values.size, values, out=out))
        backend.upload_into(values, wide_values(5000))
        replay.run(pytest.fail)
        assert gpu.graph_launches == 1
        assert backend.reduce.totals(out)[0] == math.fsum(wide_values(5000))
        assert gpu.kernels["reduce"].shared_atomics > 5000
        assert gpu.kernels["reduce"].atomic_bank_conflicts == 0
