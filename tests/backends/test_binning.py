import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuboost.backends import select_backend
from gpuboost.backends.cpu.sorting import Entries, new_spare, sort_entries
from gpuboost.data import transfer
from tests.reference_cuts import (
    assert_same_cuts,
    awkward_columns,
    bin_matrix,
    binned,
    lows_of,
    reference_lows,
)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("n_rows", "max_bin", "weighted", "order"),
    [
        (3000, 256, False, "C"),
        (3000, 17, True, "C"),
        (1500, 700, True, "F"),
        (500, 2, False, "F"),
        (1, 256, False, "C"),
        (0, 256, True, "C"),
    ],
)
def test_cuts_and_bins_follow_the_reference(backend, dtype, n_rows, max_bin, weighted, order):
    X = np.asarray(awkward_columns(n_rows, dtype), order=order)
    weights = np.random.default_rng(1).integers(0, 5, n_rows) if weighted else np.ones(n_rows, int)
    bins = binned(backend, X, weights if weighted else None, max_bin)
    matrix = bin_matrix(backend, bins)
    for feature, column in enumerate(X.T):
        lows = reference_lows(column, weights, max_bin - 1)
        np.testing.assert_array_equal(lows_of(bins.cuts, feature), lows)
        expected = np.where(np.isnan(column), 0, np.searchsorted(lows, column, "right"))
        np.testing.assert_array_equal(matrix[:, feature], expected)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(st.floats(), st.sampled_from([0, 1, 1, 2, 7, 1000])), max_size=60),
    st.integers(2, 12),
)
def test_any_floats_and_weights_follow_the_reference(rows, max_bin):
    column, weights = np.array(rows).reshape(-1, 2).T
    cuts = binned(select_backend("cpu"), column.reshape(-1, 1).copy(), weights, max_bin).cuts
    np.testing.assert_array_equal(lows_of(cuts, 0), reference_lows(column, weights, max_bin - 1))


@pytest.mark.parametrize("n_rows", [900, 9000], ids=["every gap opened", "the wanted gaps"])
def test_a_common_value_among_close_neighbours(n_rows):
    rng = np.random.default_rng(3)
    close = 1.0 + rng.integers(-40, 40, n_rows) * 2.0**-50
    column = np.choose(rng.integers(0, 3, n_rows), [1.0, close, rng.normal(size=n_rows)])
    weights = rng.integers(0, 5, n_rows)
    cuts = binned(select_backend("cpu"), column.reshape(-1, 1), weights, 32).cuts
    np.testing.assert_array_equal(lows_of(cuts, 0), reference_lows(column, weights, 31))


def test_threads_row_order_and_rows_of_weight_zero_change_nothing():
    X, rng = awkward_columns(70_000, np.float64), np.random.default_rng(2)
    weights = rng.random(len(X)) * (rng.random(len(X)) < 0.8)
    one, three = select_backend("cpu", 1), select_backend("cpu", 3)
    kept = rng.permutation(np.flatnonzero(weights))
    whole, part = binned(three, X, weights), binned(one, X[kept], weights[kept])
    assert_same_cuts(whole.cuts, part.cuts)
    np.testing.assert_array_equal(bin_matrix(three, whole)[kept], bin_matrix(one, part))


@pytest.mark.parametrize("huge", [1e7, 1e300])
def test_one_huge_weight_takes_one_bin_and_leaves_the_rest_even(backend, huge):
    X = np.arange(2541.0).reshape(-1, 1)
    weights = np.ones(len(X))
    weights[1000] = huge
    sizes = np.bincount(bin_matrix(backend, binned(backend, X, weights))[:, 0])[1:]
    assert sorted(sizes) == [1] + [10] * 254


def test_categories_are_their_own_bins_and_other_codes_are_missing(backend):
    codes = np.array([0, 1, 2, 3999, 4000, -1, np.nan, 77, 0.5])
    X = np.column_stack([codes, codes, codes])
    bins = binned(backend, X, max_bin=16, n_categories=[4000, 0, 3], missing=77.0)
    assert bins.cuts.wide.tolist() == [0]
    assert bin_matrix(backend, bins).T.tolist() == [
        [1, 2, 3, 4000, 0, 0, 0, 0, 0],
        [2, 4, 5, 6, 7, 1, 0, 0, 3],
        [1, 2, 3, 0, 0, 0, 0, 0, 0],
    ]


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_host_matrix_is_uploaded_in_column_groups(cuda, monkeypatch, order):
    X = np.asarray(np.tile(awkward_columns(600, np.float32), 3)[:, :35], order=order)
    whole = binned(cuda, X, max_bin=300)
    monkeypatch.setattr(transfer, "fits", lambda *_: False)
    grouped = binned(cuda, X, max_bin=300)
    assert_same_cuts(whole.cuts, grouped.cuts)
    np.testing.assert_array_equal(bin_matrix(cuda, whole), bin_matrix(cuda, grouped))


@pytest.mark.parametrize("length", [5, 300, 20_000])
def test_the_radix_sort_orders_clusters_within_clusters_and_carries_weights(length):
    rng = np.random.default_rng(length)
    keys = rng.integers(-(2**63), 2**63 - 1, length) >> rng.choice([0, 34, 58], length)
    entries = Entries(keys.copy(), np.arange(length), True)
    sort_entries(entries, new_spare(length, True), 0, length)
    np.testing.assert_array_equal(entries.keys, np.sort(keys))
    np.testing.assert_array_equal(keys[entries.weights], entries.keys)
