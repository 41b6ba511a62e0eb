"""Histograms of sparse data give the trees of its dense form."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends.stages.quantize import RUN
from gpuboost.tree.finders.sparse import SparseFinder
from tests.problems import assert_same_on_cuda, fit
from tests.tree.test_presorted import OPTIONS, awkward, trees, with_stored_zeros

MAX_BINS = [256, 7, 300]


@pytest.fixture
def finders(monkeypatch):
    """Gains an item whenever a fit takes histograms of sparse data."""
    made, attach = [], SparseFinder.attach

    def noting(finder, lanes):
        made.append(finder)
        attach(finder, lanes)

    monkeypatch.setattr(SparseFinder, "attach", noting)
    return made


@pytest.fixture
def always(monkeypatch, finders):
    monkeypatch.setattr("gpuboost.tree.finders.presorted.CELLS_PER_ENTRY", 0)
    monkeypatch.setattr("gpuboost.tree.finders.sparse.HISTOGRAM_CELLS_PER_ENTRY", 10**9)
    monkeypatch.setattr("gpuboost.backends.cpu.sparse.WORTH_A_THREAD", 1)
    yield
    assert finders


def one_hot(n_rows, levels=(3, 40, 120), seed=0):
    """The last column is a number in most rows, and has more bins than fit a byte."""
    random = np.random.default_rng(seed)
    parts = [
        sparse.identity(n, format="csr")[(n * random.random(n_rows) ** 2).astype(int)]
        for n in levels
    ]
    numbers = random.integers(-150, 150, (n_rows, 1)) / 100
    matrix = sparse.hstack([*parts, sparse.csr_matrix(numbers)], "csr")
    return matrix, matrix @ random.normal(size=matrix.shape[1]) + random.normal(size=n_rows)


def assert_same_as_dense(params, matrix, labels, rounds=3, obj=None, **options):
    dense, stored = (
        fit(params | {"nthread": n}, gb.DMatrix(form, labels, **options), rounds, obj=obj)
        for n, form in [(1, matrix.toarray()), (3, matrix)]
    )
    assert len(trees(dense)[0]) > 3
    assert stored.save_raw() == dense.save_raw(), params


@pytest.mark.parametrize("missing", [np.nan, 0, -0.5])
def test_awkward_columns_give_the_bytes_of_their_dense_form(always, missing):
    for seed, options in enumerate(OPTIONS):
        features, labels, weights = awkward(seed=seed)
        params, matrix = options | {"max_bin": MAX_BINS[seed % 3]}, with_stored_zeros(features)
        assert_same_as_dense(params, matrix, labels, weight=weights, missing=missing)


@pytest.mark.parametrize("missing", [np.nan, 0])
@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 9, "max_bin": 400},
        {"max_depth": 12, "max_leaves": 90, "subsample": 0.5},
        {"grow_policy": "lossguide", "max_leaves": 40, "max_depth": 5},
        {"num_parallel_tree": 4, "colsample_bytree": 0.5},
        {"booster": "gbdt", "objective": "binary:logistic"},
    ],
)
def test_one_hot_columns_give_the_bytes_of_their_dense_form(always, params, missing):
    matrix, labels = one_hot(3000)
    labels = labels > 0 if "booster" in params else labels
    assert_same_as_dense(params, matrix, labels, missing=missing)


def test_equal_columns_tie_to_the_first(device, always):
    matrix, labels = one_hot(600, (3, 400))
    twice = sparse.hstack([matrix, matrix], "csr")
    booster = fit({"device": device, "max_depth": 3}, (twice, labels), 1)
    assert 0 <= trees(booster)[0]["feature"].max() < matrix.shape[1]


def test_long_lists_of_the_largest_derivatives_do_not_overflow(always):
    matrix, labels = one_hot(2 * RUN - 2, (2, 2))
    g, h = np.where(labels > -1, 0.9999, 0.6), np.full(len(labels), 0.9999)
    dense, stored = (
        fit({"max_depth": 2, "nthread": 1, "lambda": 0}, (form, g), 1, obj=lambda *_: (g, h))
        for form in (matrix.toarray(), matrix)
    )
    assert len(trees(dense)[0]) > 3
    assert stored.save_raw() == dense.save_raw()


def test_negative_and_huge_derivatives_are_summed(device, always):
    matrix, labels = one_hot(2000)
    h = np.random.default_rng(1).uniform(-0.7, 1, 2000)
    g = np.where(np.arange(2000) % 1500 == 0, 400 * labels, labels)
    dense, stored = (
        fit({"max_depth": 4, "device": where}, (form, g), 1, obj=lambda *_: (g, h))
        for where, form in [("cpu", matrix.toarray()), (device, matrix)]
    )
    assert stored.save_raw() == dense.save_raw()


@pytest.mark.parametrize(("number", "options"), list(enumerate(OPTIONS)))
def test_cuda_gives_the_same_bytes(cuda, always, number, options):
    features, labels, weights = awkward(*[(2600, 7), (200, 40)][number % 2], seed=number)
    missing = [np.nan, 0][number // 2 % 2]
    data = gb.DMatrix(with_stored_zeros(features), labels, weight=weights, missing=missing)
    depth = min(options.get("max_depth", 3), 4)
    assert_same_on_cuda(options | {"max_bin": MAX_BINS[number % 3], "max_depth": depth}, data, 2)


def test_cuda_takes_lanes_and_more_cells_than_fit_shared_memory(cuda, always):
    features, labels, _ = awkward(1200, 14)
    data = gb.DMatrix(sparse.csr_matrix(np.c_[features, -(features[:, ::-1] ** 3)]), labels)
    assert_same_on_cuda({"max_bin": 2000, "max_depth": 2, "num_parallel_tree": 2}, data, 1)


def test_histograms_are_chosen_while_they_are_small_beside_the_data(finders):
    data = one_hot(3000)
    for params in ({"max_depth": 12}, {"max_depth": 0}, {"tree_method": "approx"}):
        fit(params, data, 1)
    fit({"max_depth": 6, "subsample": 0.2}, data, 1)
    mostly_empty = sparse.hstack([data[0], sparse.csr_matrix((3000, 5000))], "csr")
    fit({"max_depth": 6}, (mostly_empty, data[1]), 1)
    assert not finders
    fit({"max_depth": 6}, data, 1)
    assert finders


def test_the_last_cell_that_fits_sixteen_bits_can_split(always, finders):
    def fit_with(n_cells):
        rows = np.arange(n_cells) % 50
        matrix = sparse.csr_matrix((np.ones(n_cells), (rows, np.arange(n_cells))))
        matrix = sparse.vstack([matrix.multiply(np.arange(n_cells) < n_cells - 1), matrix])
        labels = np.arange(100) == 50 + rows[-1]
        [nodes] = trees(fit({"max_depth": 1}, (matrix.tocsr(), labels), 1))
        assert nodes["feature"][0] == n_cells - 1

    fit_with(2**16 + 1)
    assert not finders
    fit_with(2**16)
