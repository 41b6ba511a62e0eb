"""Leaves that are found in vectors, against a plain walk."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import leaf_codes
from gpuboost.backends.cpu import predict as cpu_predict
from gpuboost.backends.cpu.leaf_codes import BY_SPLITS, BY_TESTS, WALKED, make_coding, most_splits
from gpuboost.backends.cpu.runtime import loading, machine_code
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.layout import LEAF
from gpuboost.model import predict
from tests import reference_trees as reference
from tests.reference_trees import model_of, random_rows, random_tree, with_vectors

CATEGORIES = {1: 5, 4: 100}
TEST_FIELDS = ["feature", "threshold", "default_left", "category_start", "category_count"]


@pytest.fixture(autouse=True)
def code_any_batch(monkeypatch):
    monkeypatch.setattr(cpu_predict, "FEWEST_CODED_ROWS", 0)
    monkeypatch.setattr(leaf_codes, "most_splits", lambda: leaf_codes.MOST_SPLITS)
    monkeypatch.setattr(type(select_backend("cpu", 1).walks), "break_even", lambda *_: 0)


def numeric_tree(rng, n_splits, **options):
    tree = random_tree(rng, 7, n_splits, **options)
    tree.nodes["feature"][np.isin(tree.nodes["feature"], list(CATEGORIES))] = 0
    return tree


def with_few_tests(rng, tree, n_tests):
    """The same shape, with its first splits' tests all over, even twice on one path."""
    splits = np.flatnonzero(tree.nodes["feature"] != LEAF)
    sources = rng.choice(splits[:n_tests], len(splits) - n_tests)
    for field in TEST_FIELDS:
        tree.nodes[field][splits[n_tests:]] = tree.nodes[field][sources]
    return tree


def ways_of(model):
    ranked = model.learner.packed(model.schema.n_features).ranked
    return make_coding(ranked, len(ranked.nodes)).plans["way"].tolist()


def assert_like_a_walk(model, rows, data=None):
    cpu, data = select_backend("cpu", 1), gb.DMatrix(rows if data is None else data)
    np.testing.assert_array_equal(predict.margins(cpu, model, data), reference.margins(model, rows))
    leaves, last = reference.leaves(model, rows), len(model.learner.trees)
    for start, stop in (0, last), (1, last - 1):
        found = predict.leaves(cpu, model, data, (start, stop))
        np.testing.assert_array_equal(found, leaves[:, start:stop])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_vectors", [False, True])
def test_each_way_beside_the_others(layout, has_vectors):
    rng = np.random.default_rng(0)
    cases = [
        (numeric_tree(rng, 0), BY_TESTS),
        (numeric_tree(rng, 1), BY_TESTS),
        (numeric_tree(rng, 8), BY_SPLITS),
        (numeric_tree(rng, 255), BY_SPLITS),
        (numeric_tree(rng, 256), WALKED),
        (numeric_tree(rng, 60, chain=True), BY_SPLITS),
        (with_few_tests(rng, numeric_tree(rng, 300), 11), BY_TESTS),
        (with_few_tests(rng, numeric_tree(rng, 600), 12), WALKED),
        (with_few_tests(rng, numeric_tree(rng, 2048), 3), WALKED),
        (with_few_tests(rng, random_tree(rng, 7, 40, CATEGORIES), 8), BY_TESTS),
        (random_tree(rng, 7, 40, CATEGORIES), WALKED),
        (numeric_tree(rng, 30), BY_SPLITS),
    ]
    trees, ways = map(list, zip(*cases, strict=True))
    if has_vectors:
        trees[::3] = [with_vectors(rng, tree, 2) for tree in trees[::3]]
    model = model_of(trees, 7, 2, rng.uniform(0.5, 2, len(trees)))
    assert ways_of(model) == ways
    rows = random_rows(rng, 140, 7, CATEGORIES)
    assert_like_a_walk(model, rows, layout(rows))


@pytest.mark.parametrize(("is_wide", "way"), [(True, BY_SPLITS), (False, WALKED)])
def test_large_trees_are_walked_where_vectors_are_narrow(monkeypatch, is_wide, way):
    def afresh(request):
        return machine_code.compile_ir(request._ir, machine_code.this_processor())

    with monkeypatch.context() as processor:
        processor.setattr(machine_code, "can_permute", lambda target: is_wide)
        processor.setattr(loading, "code_source", afresh)
        limit = kernel(most_splits.function)()
    monkeypatch.setattr(leaf_codes, "most_splits", lambda: limit)
    rng = np.random.default_rng(4)
    model = model_of([numeric_tree(rng, n_splits) for n_splits in (127, 128, 255)], 7)
    assert ways_of(model) == [BY_SPLITS, way, way]


def test_a_column_with_more_ranks_than_a_byte_holds():
    rng = np.random.default_rng(1)
    trees = [random_tree(rng, 1, 255, chain=True) for _ in range(3)]
    for number, tree in enumerate(trees):  # Each value then stops at the first threshold above it.
        tree.nodes["threshold"][tree.nodes["feature"] != LEAF] = 3 * np.arange(255) + number
    model = model_of(trees, 1)
    assert ways_of(model) == [BY_SPLITS] * 3
    values = np.r_[np.nan, -1:3, 250:260, 505:515, 760:767]
    assert_like_a_walk(model, values[:, None])


def test_sets_that_differ_only_in_a_lower_word_are_different_tests():
    rng = np.random.default_rng(2)
    tree = random_tree(rng, 1, 2, {0: 100}, chain=True)
    for name, values in (("category_start", [0, 2]), ("category_count", 2), ("default_left", 1)):
        tree.nodes[name][[0, 2]] = values
    model = model_of([tree._replace(categories=np.int32([3, 70, 4, 70]))] * 3, 1)
    assert ways_of(model) == [BY_TESTS] * 3
    assert_like_a_walk(model, np.tile([3, 4, 70, 71, np.nan], 4)[:, None])


def test_a_loaded_symmetric_model_is_looked_up_though_some_leaves_wait():
    rng = np.random.default_rng(3)
    rows = np.c_[rng.normal(size=(3000, 3)), rng.integers(40, size=3000)]
    labels = rows[:, 0] * rows[:, 1] + np.sin(rows[:, 3]) + rows[:, 2]
    rows[rng.random(rows.shape) < 0.1] = np.nan
    data = gb.DMatrix(rows, labels, feature_types=[*"qqqc"])
    params = {"grow_policy": "symmetric", "max_depth": 6, "min_child_weight": 20, "device": "cpu"}
    model = gb.Booster(model_file=gb.train(params, data, 3).save_raw())._model
    trees = model.learner.trees
    assert any(len(tree.categories) and len(tree.nodes) < 127 for tree in trees)
    assert ways_of(model) == [BY_TESTS] * 3
    found = predict.margins(select_backend("cpu", 2), model, gb.DMatrix(rows[:200]))
    np.testing.assert_array_equal(found, reference.margins(model, rows[:200]))
