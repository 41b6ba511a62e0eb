"""Margins and leaves against a plain walk, in both forms of a forest and on both back ends."""

import ctypes
import platform
import sys

import numpy as np
import pytest
from scipy import sparse

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import tiles
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.stages.predict import MISSING_RANK, round_to_float32
from gpuboost.data import transfer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.model import predict
from gpuboost.model.linear import Linear
from gpuboost.model.packing import upload_bundle
from tests import reference_trees as reference
from tests.reference_trees import model_of, random_rows, random_tree

CATEGORIES = {1: 5, 4: 100}
LAYOUTS = {
    "float64": lambda rows: rows,
    "float32 by column": lambda rows: np.asfortranarray(rows, np.float32),
    "sparse": sparse.csr_array,
}


def mixed_model(rng, **fields):
    trees = [random_tree(rng, 7, size) for size in (0, 1, 30, 12, 9)]
    trees += [random_tree(rng, 7, 25, chain=True)]
    for tree in trees:
        tree.nodes["feature"][np.isin(tree.nodes["feature"], list(CATEGORIES))] = 0
    trees += [random_tree(rng, 7, size, CATEGORIES) for size in (20, 3, 15)]
    trees[2].nodes["threshold"][0], trees[3].nodes["threshold"][0] = -np.inf, np.inf
    return model_of(trees, 8, 2, rng.uniform(0.5, 2, len(trees)), **fields)


def dense(data):
    return data.toarray() if sparse.issparse(data) else data


def margins(backend, model, data, rounds=None, **arguments):
    return backend.download(predict.margins(backend, model, DMatrix(data, **arguments), rounds))


@pytest.mark.parametrize("n_rows", [0, 15, 300])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_margins_and_leaves_equal_a_plain_walk(backend, layout, n_rows):
    rng = np.random.default_rng(0)
    model, rows = mixed_model(rng), random_rows(rng, max(n_rows, 1), 8, CATEGORIES)
    assert model.learner.packed(8).ranked is not None
    whole = LAYOUTS[layout](rows)
    data = whole[:n_rows]
    expected = reference.margins(model, dense(whole))[:, :n_rows]
    np.testing.assert_array_equal(margins(backend, model, data), expected)
    found = backend.download(predict.leaves(backend, model, DMatrix(data), (2, 8)))
    np.testing.assert_array_equal(found, reference.leaves(model, dense(whole))[:n_rows, 2:8])


@pytest.mark.parametrize("n_rows", [15, 300])
@pytest.mark.parametrize("layout", ["float64", "sparse"])
def test_missing_markers_and_xgboosts_rules(backend, layout, n_rows):
    rng = np.random.default_rng(1)
    rows = random_rows(rng, n_rows, 8, CATEGORIES)
    data, model = LAYOUTS[layout](rows), mixed_model(rng)
    for missing in (0.0, 0.5):
        expected = reference.margins(model, np.where(rows == missing, np.nan, rows))
        np.testing.assert_array_equal(margins(backend, model, data, missing=missing), expected)

    model.xgboost_rules = True
    seen = np.where((rows == 0) & (layout == "sparse"), np.nan, rows).astype(np.float32)
    expected = reference.margins(model, seen)
    assert (expected != reference.margins(model, rows)).any()
    np.testing.assert_array_equal(margins(backend, model, data), expected)


def test_rounding_to_float32_is_numpys():
    rng = np.random.default_rng(2)
    singles = rng.integers(2**32, size=500, dtype=np.uint32).view(np.float32)
    singles = np.append(singles[np.isfinite(singles)], np.float32([1e-45, 3e-45, 1.1754942e-38]))
    ties = (singles.astype(float) + np.nextafter(singles, np.float32(0))) / 2
    ties = np.append(ties, [2.0**128 - 2.0**103, -1e300, np.inf, 0.0, np.nan])
    values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    with np.errstate(over="ignore"):
        expected = values.astype(np.float32)
    np.testing.assert_array_equal([round_to_float32(v) for v in values.tolist()], expected)


def test_rounds_one_row_and_one_tree_agree_with_the_whole(backend):
    rng = np.random.default_rng(3)
    model, rows = mixed_model(rng), random_rows(rng, 300, 8, CATEGORIES)
    forest, whole = model.learner, margins(backend, model, rows)
    for rounds in [(2, 7), (4, 4)]:
        expected = reference.margins(model_with(model, forest[slice(*rounds)]), rows[:1])
        np.testing.assert_array_equal(margins(backend, model, rows, rounds)[:, :1], expected)
        one = predict.few_rows(model, rows[0], np.nan, rounds)
        np.testing.assert_array_equal(one, expected[:, 0])
    singly = [predict.few_rows(model, row, np.nan) for row in rows]
    by_row = predict.by_row(backend, backend.upload(whole))
    np.testing.assert_array_equal(singly, backend.download(by_row))

    dataset = DMatrix(rows)
    running = predict.base_margins(backend, model, dataset)
    for tree, output, weight in zip(forest.trees, forest.outputs, forest.weights, strict=True):
        tree = upload_bundle(backend, tree)
        predict.add_tree(backend, model, tree, dataset, running[output], weight)
    np.testing.assert_array_equal(backend.download(running), whole)

    forest.weights[3] = 0.125
    np.testing.assert_array_equal(margins(backend, model, rows), reference.margins(model, rows))


@kernel
def _search(thresholds, numbers, count, ranks):
    tiles._search(thresholds, numbers, count, ranks)


@pytest.mark.parametrize("n_thresholds", [1, 17, 64, 65, 255, 256, 257, 300, 1001])
def test_ranks_on_and_between_thresholds(n_thresholds):
    thresholds = np.arange(n_thresholds) - n_thresholds / 2
    numbers = np.r_[thresholds, thresholds + 0.5, -np.inf, np.inf, np.nan]
    room = len(numbers) + tiles.COUNTED_ROWS
    ranks = np.empty(room, np.uint32)
    fenced = np.r_[np.inf, thresholds, -np.inf][1:-1]
    _search(fenced, np.resize(numbers, room), len(numbers), ranks)
    expected = np.searchsorted(thresholds, numbers[:-1], side="right") + 1
    assert ranks[: len(numbers)].tolist() == [*expected, MISSING_RANK]


@pytest.mark.parametrize("layout", ["float64", "float32 by column"])
def test_walks_of_many_rows_on_and_beside_thresholds(backend, layout):
    rng = np.random.default_rng(8)
    edges = np.array([-np.inf, -1.0, -0.0, 0.0, 5e-324, 0.5, np.finfo(float).max, np.inf])
    trees = [random_tree(rng, 60, size) for size in (0, 12, 12, 12)]
    for tree in trees:
        tree.nodes["threshold"] = rng.choice(edges, len(tree.nodes))
    model = model_of(trees, 60, 2, rng.uniform(0.5, 2, len(trees)))
    with np.errstate(over="ignore"):
        values = np.r_[edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf), np.nan]
        rows = LAYOUTS[layout](rng.choice(values, (500, 60)))
    found, joined = backend.zeros((2, 500), np.float64), model.learner.packed(60).joined
    for first_row, batch in DMatrix(rows).batches(backend, model.schema):
        backend.walks.add_margins(upload_bundle(backend, joined), range(4), batch, found, first_row)
    model.base_margin[:] = 0
    np.testing.assert_array_equal(backend.download(found), reference.margins(model, rows))


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="sets MXCSR")
def test_a_split_at_zero_on_a_thread_that_flushes_denormals():
    tree = random_tree(np.random.default_rng(9), 1, 1)
    tree.nodes["threshold"], tree.nodes["default_left"] = 0.0, 0
    model, rows = model_of([tree], 1), np.tile([-1.0, -0.0, 0.0, 1.0, np.nan], 9)[:, None]
    libm, usual = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    expected, backend = reference.margins(model, rows), select_backend("cpu", 1)
    np.testing.assert_array_equal(margins(backend, model, rows), expected)
    libm.fegetenv(usual)
    libm.fesetenv((ctypes.c_uint32 * 8)(*usual[:7], usual[7] | 0x8040))
    try:
        found = margins(backend, model, rows)
    finally:
        libm.fesetenv(usual)
    np.testing.assert_array_equal(found, expected)


def test_one_row_of_a_forest_with_no_ranked_form():
    rng = np.random.default_rng(10)
    model, row = model_of([random_tree(rng, 3, 0) for _ in range(4)], 3, 2), np.zeros((1, 3))
    assert model.learner.packed(3).ranked is None
    found = predict.few_rows(model, row, np.nan)
    np.testing.assert_array_equal(found, reference.margins(model, row)[:, 0])


def model_with(model, learner):
    return type(model)(model.schema, None, model.base_margin, learner=learner)


def test_base_margin_replaces_the_models(backend):
    model, given = model_of([], 2, n_outputs=3), np.arange(12.0).reshape(4, 3)
    rows = np.zeros((4, 2))
    np.testing.assert_array_equal(margins(backend, model, rows, base_margin=given), given.T)
    with pytest.raises(ValueError, match=r"base_margin has 1 values.*\(4, 3\)"):
        margins(backend, model, rows, base_margin=np.zeros(4))


@pytest.mark.parametrize(("n_features", "categories"), [(3, {1: 100_000}), (300, {}), (3000, {})])
def test_huge_codes_and_many_columns(backend, monkeypatch, n_features, categories):
    monkeypatch.setattr(type(backend.walks), "break_even", lambda *_: 0)
    rng = np.random.default_rng(4)
    model = model_of([random_tree(rng, n_features, 200, categories) for _ in range(6)], n_features)
    rows = random_rows(rng, 260, n_features)
    if categories:
        rows[:, 1] = rng.choice(model.learner.trees[0].categories, len(rows))
    np.testing.assert_array_equal(margins(backend, model, rows), reference.margins(model, rows))


@pytest.mark.parametrize("layout", ["float64", "sparse"])
def test_linear_models(backend, layout):
    rng = np.random.default_rng(5)
    linear = Linear(rng.normal(size=(6, 2)), rng.normal(size=2))
    model = model_with(model_of([], 6, 2), linear)
    rows = random_rows(rng, 20, 6).clip(-3, 3)
    found = margins(backend, model, LAYOUTS[layout](rows), missing=3.0).T
    counted = np.where(np.isnan(rows) | (rows == 3.0), 0.0, rows)
    np.testing.assert_allclose(found, counted @ linear.weights + linear.bias + model.base_margin)
    np.testing.assert_array_equal(found, [predict.few_rows(model, row, 3.0) for row in rows])
    with pytest.raises(ValueError, match="pred_leaf needs trees"):
        predict.leaves(backend, model, DMatrix(rows))


@pytest.mark.parametrize("n_rows", [15, 300])
def test_rows_that_reach_the_device_in_batches(cuda, monkeypatch, n_rows):
    rng = np.random.default_rng(6)
    model, rows = mixed_model(rng), random_rows(rng, n_rows, 8, CATEGORIES)
    monkeypatch.setattr(transfer, "fits", lambda backend, values: False)
    np.testing.assert_array_equal(margins(cuda, model, rows), reference.margins(model, rows))
    found = cuda.download(predict.leaves(cuda, model, DMatrix(rows)))
    np.testing.assert_array_equal(found, reference.leaves(model, rows))


def test_threads_do_not_change_sparse_margins():
    rng = np.random.default_rng(7)
    model, rows = mixed_model(rng), random_rows(rng, 20_001, 8, CATEGORIES)
    one = margins(select_backend("cpu", 1), model, rows)
    three = margins(select_backend("cpu", 3), model, sparse.csr_array(rows))
    assert one.tobytes() == three.tobytes()


def test_the_kernel_spreads_its_work_and_has_no_bank_conflicts():
    rng = np.random.default_rng(8)
    model = model_of([random_tree(rng, 28, 60) for _ in range(13)], 28)
    with emulated_cuda(count=True) as gpu:
        margins(select_backend("cuda"), model, random_rows(rng, 512, 28))
        counts = gpu.kernels["predict"]
    assert (counts.launches, counts.bank_conflicts) == (1, 0)
    assert counts.busiest_thread_share < 2 / 512
