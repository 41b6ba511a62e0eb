"""Splits from sorted columns: the exact method, and sparse data."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.layout import LEAF
from gpuboost.tree import grower
from tests.both_paths import predict_both_ways
from tests.problems import assert_same_on_cuda, fit, regression

EXACT = {"tree_method": "exact"}
OPTIONS = [
    {"max_depth": 6},
    {"subsample": 0.6, "colsample_bytree": 0.7, "reg_alpha": 0.5, "gamma": 2},
    {"colsample_bynode": 0.5, "interaction_constraints": [[0, 1, 2], [3, 4, 5, 6]]},
    {"monotone_constraints": [1, -1, 1, -1], "max_delta_step": 0.7, "min_child_weight": 4},
    {"grow_policy": "lossguide", "max_leaves": 7, "max_depth": 0},
]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cpu.presorted.LEAST_BLOCK", 64)


@pytest.fixture
def never_binned(monkeypatch):
    monkeypatch.setattr("gpuboost.tree.finders.presorted.CELLS_PER_ENTRY", 0)
    monkeypatch.setattr("gpuboost.tree.finders.sparse.MOST_CELLS", 0)


def trees(booster):
    return [tree.nodes for tree in booster._model.learner.trees]


def awkward(n_rows=400, n_features=12, seed=0):
    """Columns from full to empty, with ties, NaN, infinities and weights of 0."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, n_features))
    features[:, ::2] = features[:, ::2].round(1)
    features[:, 1::4], features[:, 2::4] = abs(features[:, 1::4]), -abs(features[:, 2::4])
    features[random.random(features.shape) < np.linspace(0, 1, n_features)] = 0
    odd = random.random(features.shape) < np.resize([0.1, 0, 0.02], n_features)
    features[odd] = random.choice([np.nan, np.nan, np.nan, np.inf, -np.inf], odd.sum())
    effects = np.nan_to_num(features, nan=2, posinf=-2, neginf=1) + (features == 0)
    labels = effects @ random.normal(size=n_features) + random.normal(size=n_rows)
    return features, labels, random.choice([0, 1, 1, 1, 3.5], n_rows)


def with_stored_zeros(features):
    matrix = sparse.csr_matrix(
        np.where((features == 0) & (np.arange(len(features)) % 9 == 0)[:, None], 99, features)
    )
    matrix.data[matrix.data == 99] = 0
    return matrix


def brute_force(features, g, h, rows, depth, gamma):
    """A tree with lambda 1, as (feature, threshold, default_left, left, right) or a value."""

    def score(part):
        return g[part].sum() ** 2 / (h[part].sum() + 1)

    best = (1e-9, None)
    for feature, column in enumerate(features[rows].T if depth else []):
        absent = np.isnan(column)
        values = np.unique(column[~absent])
        for threshold in [-np.inf, *(values[1:] + values[:-1]) / 2]:
            for default_left in (0, 1) if absent.any() else (1,):
                goes_left = np.where(absent, default_left, column < threshold).astype(bool)
                parts = rows[goes_left], rows[~goes_left]
                if min(h[part].sum() for part in parts) >= 1:
                    gain = sum(map(score, parts)) - score(rows)
                    if gain > best[0] + 1e-9:
                        best = gain, (feature, threshold, default_left), parts
    if best[1] is not None:
        children = [brute_force(features, g, h, part, depth - 1, gamma) for part in best[2]]
        if best[0] >= gamma or any(isinstance(child, tuple) for child in children):
            return (*best[1], *children)
    return pytest.approx(-g[rows].sum() / (h[rows].sum() + 1))


def nested(nodes, number=0):
    node = nodes[number]
    if node["feature"] == LEAF:
        return node["value"]
    assert list(nodes["parent"][node["left"] :][:2]) == [number, number]
    children = (nested(nodes, node["left"] + side) for side in (0, 1))
    return node["feature"], node["threshold"], node["default_left"], *children


@pytest.mark.parametrize(("seed", "gamma"), [(0, 0), (1, 0), (2, 60), (3, 30)])
def test_exact_matches_a_brute_force_search(device, seed, gamma):
    random = np.random.default_rng(seed)
    features = random.integers(-40, 40, (150, 4)) / 8
    features[:, :2][random.random((150, 2)) < 0.2] = np.nan
    g = (random.integers(-64, 65, 150) + 30 * np.isnan(features[:, 0])) / 8
    h = random.integers(1, 33, 150) / 16
    params = EXACT | {"device": device, "max_depth": 4, "eta": 1, "gamma": gamma}
    booster = fit(params, (features, g), 1, obj=lambda margins, data: (g, h))
    [nodes] = trees(booster)
    assert nested(nodes) == brute_force(features, g, h, np.arange(150), 4, gamma)
    assert len(nodes) == 2 * (nodes["feature"] != LEAF).sum() + 1 > 3


def test_exact_matches_xgboost_tree_for_tree():
    xgboost = pytest.importorskip("xgboost")
    features, labels = regression(20_000)
    features = features.astype(np.float32).astype(float)
    features[::7, 1] = np.nan
    params = EXACT | {"max_depth": 4, "base_score": 0, "min_child_weight": 20, "nthread": 1}
    theirs = xgboost.train(params, xgboost.DMatrix(features, labels), 3)
    ours = fit(params, (features, labels), 3)
    imported = gb.Booster(model_file=theirs.save_raw("json"))
    for mine, other in zip(trees(ours), trees(imported), strict=True):
        assert list(mine["feature"]) == list(other["feature"])
        complete = mine["feature"] != 1  # Where a node has none of a column's NaN, the ways tie.
        assert list(mine["default_left"][complete]) == list(other["default_left"][complete])
        np.testing.assert_allclose(mine["threshold"], other["threshold"], atol=1e-6)
    np.testing.assert_allclose(ours.predict(features), imported.predict(features), atol=1e-4)


def test_pruning_keeps_a_weak_split_above_a_strong_one():
    features = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 20 + [[0, 0]], float)
    data = features, 1.0 * (features[:, 0] != features[:, 1])
    assert len(trees(fit(EXACT | {"gamma": 3}, data, 1))[0]) == 7
    assert len(trees(fit({"gamma": 3}, data, 1))[0]) == 1
    assert len(trees(fit(EXACT | {"gamma": 30}, data, 1))[0]) == 1


def test_a_pruned_tree_that_outgrows_its_arrays_is_whole(monkeypatch):
    params = EXACT | {"max_depth": 0, "gamma": 0.5}
    roomy = fit(params, regression(), 2)
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 15)
    assert fit(params, regression(), 2).save_raw() == roomy.save_raw()


def test_thresholds_keep_neighbouring_floats_apart():
    values = [
        -np.inf,
        -1.7e308,
        -1.6e308,
        -5e-324,
        0,
        5e-324,
        1,
        np.nextafter(1, 2),
        1.7e308,
        np.inf,
    ]
    features, labels = np.array(values)[:, None], np.arange(10.0)
    params = EXACT | {"max_depth": 9, "eta": 1, "lambda": 0}
    np.testing.assert_allclose(
        predict_both_ways(fit(params, (features, labels), 1), features), labels, atol=1e-3
    )


@pytest.mark.parametrize("options", OPTIONS[:2])
def test_rows_of_weight_zero_move_no_threshold(options):
    features, labels, weights = awkward()
    whole, kept = (
        fit(EXACT | options, gb.DMatrix(features[rows], labels[rows], weight=weights[rows]))
        for rows in (slice(None), weights > 0)
    )
    assert whole.save_raw() == kept.save_raw()


def test_training_margins_follow_the_pruned_trees():
    features, labels, weights = awkward()
    seen = []

    def squared(margins, data):
        seen.append(np.array(margins))
        return margins - labels, np.ones(len(labels))

    data = gb.DMatrix(features, labels, weight=weights)
    booster = fit(EXACT | {"gamma": 20, "subsample": 0.5, "max_depth": 5}, data, 3, obj=squared)
    assert np.array_equal(seen[2], booster[:2].predict(features, output_margin=True))


@pytest.mark.parametrize("missing", [np.nan, 0, -0.5])
@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_sparse_data_gives_the_bytes_of_its_dense_form(never_binned, method, missing):
    for seed, options in enumerate(OPTIONS):
        features, labels, weights = awkward(seed=seed)
        params = options | {"tree_method": method, "max_bin": [256, 7, 300][seed % 3]}
        dense, stored = (
            fit(params | {"nthread": n}, gb.DMatrix(form, labels, weight=weights, missing=missing))
            for n, form in [(1, features), (3, with_stored_zeros(features))]
        )
        assert len(trees(dense)[0]) > 3
        assert stored.save_raw() == dense.save_raw(), options


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "gbdt", "objective": "binary:logistic"},
        {"booster": "adaboost", "max_leaves": 5, "grow_policy": "lossguide"},
        {"booster": "adaboost", "tree_method": "exact"},
    ],
)
def test_other_boosters_take_sparse_data(never_binned, params):
    features, labels, _ = awkward()
    dense, stored = (
        fit(params, (form, labels > 0)) for form in (features, sparse.csr_matrix(features))
    )
    assert stored.save_raw() == dense.save_raw()


@pytest.mark.parametrize("missing", [np.nan, 0])
def test_negative_and_huge_derivatives_escape_no_bound(never_binned, missing):
    features, labels, _ = awkward(2000)
    h = np.random.default_rng(1).uniform(-0.7, 1, 2000)
    g = np.where(np.arange(2000) % 1500 == 0, 40 * labels, labels)
    dense, stored = (
        fit({"max_depth": 5}, gb.DMatrix(form, g, missing=missing), 1, obj=lambda *_: (g, h))
        for form in (features, sparse.csr_matrix(features))
    )
    assert stored.save_raw() == dense.save_raw()


@pytest.mark.parametrize("types", [None, ["c", "q"]])
def test_fairly_dense_or_categorical_sparse_data_is_binned(types):
    features = np.random.default_rng(0).integers(0, 4, (200, 2)).astype(float)
    labels = (features[:, 0] % 2) + features[:, 1]
    dense, stored = (
        fit({}, gb.DMatrix(form, labels, feature_types=types))
        for form in (features, sparse.csr_matrix(features))
    )
    assert stored.save_raw() == dense.save_raw()


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_data_with_nothing_present_gives_a_leaf(device, method):
    booster = fit(
        {"device": device, "tree_method": method}, (sparse.csr_matrix((9, 3)), np.arange(9)), 1
    )
    assert len(trees(booster)[0]) == 1


@pytest.mark.parametrize(("number", "options"), list(enumerate(OPTIONS)))
def test_cuda_gives_the_same_bytes(cuda, never_binned, number, options):
    """Some segments span several tiles, and some tiles hold many segments."""
    features, labels, weights = awkward(*[(2600, 7), (200, 40)][number % 2], seed=number)
    missing = [np.nan, 0][number // 2 % 2]
    method = "approx" if number == 3 else "hist"
    forms = [
        (sparse.csr_matrix(features), method),
        (sparse.csr_matrix(features) if number % 2 else features, "exact"),
    ]
    for form, method in forms:
        data = gb.DMatrix(form, labels, weight=weights, missing=missing)
        assert_same_on_cuda(
            options | {"tree_method": method, "max_depth": min(options.get("max_depth", 3), 4)},
            data,
            2,
        )


def test_memory_follows_the_stored_entries():
    random = np.random.default_rng(0)
    matrix = sparse.random(20_000, 20_000, 5e-4, "csr", rng=random)
    data = matrix, matrix @ random.normal(size=20_000)
    fit({}, (matrix[:50], data[1][:50]), 1)  # Compiling is not counted.
    tracemalloc.start()
    try:
        booster = fit({"max_depth": 8}, data, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(trees(booster)[0]) > 9
    assert peak < 200 * matrix.nnz


def test_exact_refuses_categories_and_pages(tmp_path):
    features, labels = regression(50)
    data = gb.DMatrix(abs(features).round(), labels, feature_types=list("qcqqq"))
    with pytest.raises(ValueError, match=r"exact.*'f1' is categorical"):
        fit(EXACT, data)
    with pytest.raises(ValueError, match=r"exact.*pages"):
        fit(EXACT, gb.PagedDMatrix(lambda: [(features, labels)], tmp_path))
