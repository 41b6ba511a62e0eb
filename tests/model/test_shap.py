"""SHAP values against Shapley's definition, on both back ends."""

import numpy as np
import pytest
from scipy import sparse

from gpuboost.backends import select_backend
from gpuboost.data import transfer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.model import shap
from gpuboost.model.linear import Linear
from gpuboost.model.paths import describe, quadrature
from tests import reference_trees as reference
from tests.reference_trees import model_of, random_rows, random_tree


def explain(backend, model, data, rounds=None, **arguments):
    dataset = DMatrix(data, **arguments)
    results = (f(backend, model, dataset, rounds) for f in (shap.contributions, shap.interactions))
    return tuple(map(backend.download, results))


def assert_close(found, expected, size=1.0):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12 * size)


def test_values_and_interactions_follow_the_definition(backend):
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 4, size, {2: 6}) for size in (3, 0, 1, 12, 25, 7)]
    model = model_of(trees, 5, 2, weights=rng.uniform(0.5, 2, 6))
    rows = random_rows(rng, 6, 5, {2: 6})
    values, pairs = np.zeros((6, 2, 6)), np.zeros((6, 2, 6, 6))
    values[..., -1] = pairs[..., -1, -1] = model.base_margin
    for index, row in enumerate(rows):
        for tree in range(1, 5):
            tree_values, tree_pairs = reference.shapley(trees[tree], row)
            values[index, tree % 2] += model.learner.weights[tree] * tree_values
            pairs[index, tree % 2] += model.learner.weights[tree] * tree_pairs
    for data in (rows, sparse.csr_array(rows)):
        found = explain(backend, model, data, (1, 5))
        assert_close(found[0], values)
        assert_close(found[1], pairs)


def test_paths_with_more_features_than_one_pass_covers(backend):
    rng = np.random.default_rng(1)
    tree = random_tree(rng, 9, 13, chain=True)
    tree.nodes["feature"][:-1:2] = np.arange(13) % 9
    model, rows = model_of([tree], 9), random_rows(rng, 2, 9)
    assert describe(backend, model.learner.packed(9).joined, range(1), 1).n_passes == 2
    values, pairs = explain(backend, model, rows, base_margin=np.zeros(2))
    for index, row in enumerate(rows):
        expected = reference.shapley(tree, row)
        assert_close(values[index, 0], expected[0])
        assert_close(pairs[index, 0], expected[1])


@pytest.mark.parametrize("size", [1.0, 1e-200, 1e200])
def test_deep_trees_and_empty_nodes_sum_to_the_margin(backend, size):
    rng = np.random.default_rng(2)
    trees = [random_tree(rng, 60, 150, chain=True), random_tree(rng, 60, 40)]
    trees[1].nodes["cover"][rng.random(81) < 0.3] = 0.0
    model, rows = model_of(trees, 60, weights=[size, size]), random_rows(rng, 3, 60)
    rows[0], model.base_margin = 5.0, np.array([size])
    values, pairs = explain(backend, model, rows)
    assert_close(values.sum(axis=2), reference.margins(model, rows).T, size)
    assert_close(pairs.sum(axis=3), values, size)
    np.testing.assert_array_equal(pairs, pairs.swapaxes(2, 3))


def test_the_same_bytes_from_any_back_end_threads_and_batches(cuda, monkeypatch):
    rng = np.random.default_rng(3)
    trees = [random_tree(rng, 12, 30, {3: 40}, chain=index == 2) for index in range(6)]
    model, rows = model_of(trees, 12, 3), random_rows(rng, 300, 12, {3: 40})
    expected = [part.tobytes() for part in explain(select_backend("cpu", 1), model, rows)]
    monkeypatch.setattr(shap, "SCRATCH_BYTES", 70_000)
    assert [part.tobytes() for part in explain(select_backend("cpu", 3), model, rows)] == expected
    assert [part.tobytes() for part in explain(cuda, model, rows)] == expected
    monkeypatch.setattr(transfer, "fits", lambda backend, values: False)
    values = cuda.download(shap.contributions(cuda, model, DMatrix(rows)))
    assert values.tobytes() == expected[0]


@pytest.mark.parametrize("n_features", [5, 50])
def test_credits_gather_over_a_stretch_of_trees_and_outputs(cuda, monkeypatch, n_features):
    """Of 50 columns, only the most used are held in shared memory."""
    monkeypatch.setattr("gpuboost.backends.cuda.shap.BLOCKS_PER_MULTIPROCESSOR", 1)
    rng = np.random.default_rng(6)
    trees = [
        random_tree(rng, n_features, size) for size in (30, 0, 9, 1, 25, 20, 0, 30, 0, 4, 9, 0)
    ]
    model, rows = model_of(trees, n_features, 3), random_rows(rng, 70, n_features)
    expected = [part.tobytes() for part in explain(select_backend("cpu", 1), model, rows)]
    assert [part.tobytes() for part in explain(cuda, model, rows)] == expected


def test_models_without_splits_have_only_a_bias(backend):
    leaf = random_tree(np.random.default_rng(4), 2, 0)
    for trees, bias in [([], 0.25), ([leaf], 0.25 + leaf.nodes["value"][0])]:
        values, _ = explain(backend, model_of(trees, 2), np.ones((1, 2)))
        np.testing.assert_array_equal(values, [[[0.0, 0.0, bias]]])


def test_a_linear_models_values_are_its_terms(backend):
    rng = np.random.default_rng(5)
    model = model_of([], 4, 2)
    model.learner = linear = Linear(rng.normal(size=(4, 2)), rng.normal(size=2))
    rows = random_rows(rng, 9, 4).clip(-3, 3)
    for data in (rows, sparse.csr_array(rows)):
        values, pairs = explain(backend, model, data)
        assert_close(values[..., :-1], np.nan_to_num(rows)[:, None] * linear.weights.T)
        assert_close(values[..., -1], np.tile(linear.bias + model.base_margin, (9, 1)))
        np.testing.assert_array_equal(pairs, values[..., None] * np.eye(5))


@pytest.mark.parametrize("n_points", [4, 8, 100])
def test_quadrature_is_exact_for_polynomials(n_points):
    points, weights = quadrature(n_points)
    powers = np.arange(2 * n_points)
    assert_close(weights @ points[:, None] ** powers, 1 / (powers + 1), 0.1)
