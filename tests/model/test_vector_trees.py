"""Forests with vector trees: every way to predict against a plain walk, SHAP, and dumps."""

import json

import numpy as np
import pytest
from scipy import sparse

from emulator import emulated_cuda
from emulator.toolchain import ARCHITECTURES, compile_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.queue import Replay
from gpuboost.data import transfer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.layout import EVERY_OUTPUT, Tree
from gpuboost.model import predict, shap
from gpuboost.model.forest import Forest
from gpuboost.model.packing import upload_bundle
from tests import reference_trees as reference
from tests.reference_trees import model_of, random_rows, random_tree, with_vectors
from tests.sample_models import booster_of, stump, vector_stump

N_FEATURES, N_OUTPUTS, CATEGORIES = 6, 3, {1: 5, 4: 100}
LAYOUTS = {
    "float64": lambda rows: rows,
    "float32 by column": lambda rows: np.asfortranarray(rows, np.float32),
    "sparse": sparse.csr_array,
}
# A letter for each tree. The GPU takes trees in fours, which here have each mix of the two kinds.
MIXED, ALL_VECTOR = "ssss" + "vvvv" + "svsv" + "ssss" + "vs", "v" * 7


def random_model(kinds, n_outputs=N_OUTPUTS):
    rng = np.random.default_rng(0)
    trees = []
    for index, kind in enumerate(kinds):
        tree = random_tree(rng, N_FEATURES, (9, 0, 20, 1, 14)[index % 5], CATEGORIES)
        trees.append(with_vectors(rng, tree, n_outputs) if kind == "v" else tree)
    return model_of(trees, N_FEATURES, n_outputs, rng.uniform(0.5, 2, len(trees)))


def rows_of(n_rows):
    return random_rows(np.random.default_rng(1), n_rows, N_FEATURES, CATEGORIES)


def margins(backend, model, data, rounds=None):
    return backend.download(predict.margins(backend, model, DMatrix(data), rounds))


@pytest.fixture(params=["ranked", "walked"])
def form(request, backend, monkeypatch):
    """Makes prediction use this form of the forest, and fail if it uses the other."""
    is_ranked = request.param == "ranked"
    monkeypatch.setattr(predict, "FEWEST_RANKED_ROWS", 0 if is_ranked else np.inf)
    monkeypatch.setattr(predict, "BREAK_EVEN", 0)
    monkeypatch.setattr(type(backend.walks), "break_even", lambda *_: 0)
    other = type(backend.walks if is_ranked else backend.prediction)
    monkeypatch.setattr(other, "add_margins", None)
    monkeypatch.setattr(other, "find_leaves", None)


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kinds", [MIXED, ALL_VECTOR], ids=["mixed", "vector"])
def test_margins_and_leaves_equal_a_plain_walk(backend, kinds, layout):
    model, data = random_model(kinds), LAYOUTS[layout](rows_of(301))
    rows = data.toarray() if layout == "sparse" else data
    np.testing.assert_array_equal(margins(backend, model, data), reference.margins(model, rows))
    found = backend.download(predict.leaves(backend, model, DMatrix(data)))
    np.testing.assert_array_equal(found, reference.leaves(model, rows))


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize("rounds", [(0, 4), (3, 10), (5, 6), (6, 6)], ids=str)
def test_a_range_of_rounds_is_their_slice(backend, rounds):
    model, rows = random_model(MIXED), rows_of(21)
    part = model[slice(*rounds)]
    np.testing.assert_array_equal(
        margins(backend, model, rows, rounds), reference.margins(part, rows)
    )


@pytest.mark.usefixtures("form")
@pytest.mark.parametrize("n_outputs", [1, 70])
def test_numeric_trees_and_weights_that_change(backend, n_outputs):
    rng = np.random.default_rng(2)
    trees = [with_vectors(rng, random_tree(rng, 4, 12), n_outputs) for _ in range(5)]
    model, rows = model_of(trees, 4, n_outputs), random_rows(rng, 130, 4)
    for weight in (1.0, 0.3):
        model.learner.weights[2] = weight
        np.testing.assert_array_equal(margins(backend, model, rows), reference.margins(model, rows))


@pytest.mark.usefixtures("form")
def test_rows_that_arrive_in_batches(backend, monkeypatch):
    model, rows = random_model(MIXED), rows_of(50)
    dataset = in_batches(rows, backend, model, monkeypatch)
    found = backend.download(predict.margins(backend, model, dataset))
    np.testing.assert_array_equal(found, reference.margins(model, rows))


def in_batches(rows, backend, model, monkeypatch):
    """A data set whose rows come as two batches."""
    batches = [
        (start, values)
        for start, stop in ((0, 21), (21, len(rows)))
        for _, values in DMatrix(rows[start:stop]).batches(backend, model.schema)
    ]
    monkeypatch.setattr(DMatrix, "batches", lambda *_: iter(batches))
    return DMatrix(rows)


@pytest.mark.parametrize("kinds", [MIXED, "sv"], ids=["mixed", "short"])
def test_one_row(kinds):
    model, rows = random_model(kinds), rows_of(40)
    for start in (0, 1):
        rounds = (start, model.n_rounds)
        singly = [predict.few_rows(model, row, np.nan, rounds) for row in rows]
        np.testing.assert_array_equal(singly, reference.margins(model[start:], rows).T)


def test_one_row_of_a_forest_with_no_ranked_form():
    model, row = random_model("sv")[1:], rows_of(1)
    assert model.learner.packed(N_FEATURES).ranked is None
    found = predict.few_rows(model, row, np.nan)
    np.testing.assert_array_equal(found, reference.margins(model, row)[:, 0])


def test_threads_do_not_change_margins():
    model, rows = random_model(MIXED), rows_of(20_001)
    one = margins(select_backend("cpu", 1), model, rows)
    assert margins(select_backend("cpu", 3), model, rows).tobytes() == one.tobytes()


@pytest.mark.parametrize("layout", ["float64", "sparse", "batches"])
def test_a_captured_add_tree_reads_the_tree_that_is_there_at_each_replay(
    backend, layout, monkeypatch
):
    rng, rows = np.random.default_rng(3), rows_of(50)
    trees = [random_tree(rng, N_FEATURES, size, CATEGORIES) for size in (12, 0, 5)]
    trees = [with_vectors(rng, tree, N_OUTPUTS) for tree in trees]
    model = model_of(trees, N_FEATURES, N_OUTPUTS, weights=[0.3] * 3)
    if layout == "batches":
        dataset = in_batches(rows, backend, model, monkeypatch)
    else:
        dataset = DMatrix(LAYOUTS[layout](rows))
        list(dataset.batches(backend, model.schema))  # The rows then stay on the back end.
    running = predict.base_margins(backend, model, dataset)

    def padded(array):
        """As a grower holds it: with room to spare."""
        result = np.zeros((200, *array.shape[1:]), array.dtype)
        result[: len(array)] = array
        return result

    held = upload_bundle(backend, trees[0]._make(map(padded, trees[0])))
    replay, calls = Replay(backend.queue), []

    def add():
        calls.append(predict.add_tree(backend, model, held, dataset, running, 0.3))

    for tree in trees:
        for destination, array in zip(held, tree, strict=True):
            backend.upload_into(destination, padded(array))
        replay.run(add)
    assert len(calls) == 1
    np.testing.assert_array_equal(backend.download(running), reference.margins(model, rows))


def test_the_gpu_walks_a_vector_tree_once_and_spills_nothing():
    model, rows = random_model(ALL_VECTOR, 16), rows_of(256)
    expanded = model[:]
    expanded.learner = model.learner.as_scalar_trees()
    with emulated_cuda() as gpu:
        cuda = select_backend("cuda")
        found = margins(cuda, model, rows)
        accesses = gpu.kernels["predict"].accesses
        margins(cuda, model, rows[:5])
        tree = upload_bundle(cuda, model.learner.trees[0])
        predict.add_tree(cuda, model, tree, DMatrix(rows), cuda.upload(found))
        sources = sorted(source for source in gpu.sources if "vector" in source)
        gpu.reset()
        np.testing.assert_array_equal(margins(cuda, expanded, rows), found)
        assert accesses < gpu.kernels["predict"].accesses / 4
    kernels = [k for source in sources for k in compile_cuda(source, ARCHITECTURES[0]).values()]
    assert {"predict", "each_add_margins", "each_add_vector_tree"} <= {k.name for k in kernels}
    assert [kernel.name for kernel in kernels if kernel.spill_bytes] == []


def test_a_tree_must_be_of_its_outputs_kind():
    vector = vector_stump([1, 2], [3, 4])
    with pytest.raises(ValueError, match="A Tree cannot have the output -1"):
        Forest([stump()], [EVERY_OUTPUT], [1.0], [0, 1])
    forest = Forest()
    with pytest.raises(ValueError, match="A VectorTree cannot have the output 1"):
        forest.add_round([stump(), vector], [0, 1])
    assert forest.trees == []


def test_the_strict_shape_of_leaves():
    vector, rows = vector_stump([1, 2], [3, 4]), np.array([[-1.0, 0.0], [1.0, 0.0]])
    booster = booster_of([vector, vector, vector, stump(), stump()], base=(0.0, 0.0))
    options = {"pred_leaf": True, "strict_shape": True}
    assert booster.predict(rows, pred_leaf=True).tolist() == [[1] * 5, [2] * 5]
    assert booster.predict(rows, iteration_range=(0, 3), **options).shape == (2, 3, 1, 1)
    assert booster.predict(rows, iteration_range=(3, 4), **options).shape == (2, 1, 2, 1)
    with pytest.raises(ValueError, match="mixes vector trees"):
        booster.predict(rows, **options)


def explain(backend, model, data, rounds=None):
    dataset = DMatrix(data)
    results = (f(backend, model, dataset, rounds) for f in (shap.contributions, shap.interactions))
    return tuple(map(backend.download, results))


@pytest.mark.parametrize("size", [1.0, 1e200])
@pytest.mark.parametrize("rounds", [(1, 5), (2, 3)], ids=["mixed", "vector"])
def test_shap_values_follow_the_definition(backend, rounds, size):
    rng = np.random.default_rng(4)
    trees = [random_tree(rng, 4, n_splits, {2: 6}) for n_splits in (3, 0, 12, 5, 7, 2)]
    trees = [tree if i == 3 else with_vectors(rng, tree, 2) for i, tree in enumerate(trees)]
    weights = rng.uniform(0.5, 2, 6) * [size, size, size, 1, size, size]
    model, rows = model_of(trees, 4, 2, weights), random_rows(rng, 4, 4, {2: 6})
    values, pairs = np.zeros((4, 2, 5)), np.zeros((4, 2, 5, 5))
    values[..., -1] = pairs[..., -1, -1] = model.base_margin
    for position in range(*rounds):
        tree = trees[position]
        columns = {1: tree.nodes["value"]} if position == 3 else dict(enumerate(tree.values.T))
        for output, column in columns.items():
            scalar = Tree(tree.nodes.copy(), tree.categories)
            scalar.nodes["value"] = weights[position] * column
            for index, row in enumerate(rows):
                tree_values, tree_pairs = reference.shapley(scalar, row)
                values[index, output] += tree_values
                pairs[index, output] += tree_pairs
    found = explain(backend, model, rows, rounds)
    np.testing.assert_allclose(found[0], values, rtol=0, atol=1e-12 * size)
    np.testing.assert_allclose(found[1], pairs, rtol=0, atol=1e-12 * size)


def test_shap_values_of_long_paths_are_the_same_bytes_everywhere(cuda, monkeypatch):
    rng = np.random.default_rng(5)
    trees = [random_tree(rng, 12, 30, {3: 40}, chain=index == 1) for index in range(4)]
    trees[:3] = [with_vectors(rng, tree, 3) for tree in trees[:3]]
    model, rows = model_of(trees, 12, 3), random_rows(rng, 70, 12, {3: 40})
    values, pairs = explain(select_backend("cpu", 1), model, rows)
    np.testing.assert_allclose(values.sum(axis=2).T, reference.margins(model, rows), atol=1e-12)
    monkeypatch.setattr(shap, "SCRATCH_BYTES", 100_000)
    monkeypatch.setattr(transfer, "fits", lambda backend, values: False)
    for backend in (select_backend("cpu", 3), cuda):
        found = explain(backend, model, rows)
        assert (found[0].tobytes(), found[1].tobytes()) == (values.tobytes(), pairs.tobytes())


def test_shap_values_without_covers_come_with_a_warning():
    tree = vector_stump([1, 2], [3, 6])
    tree.nodes["cover"] = 0.0
    with pytest.warns(UserWarning, match="have no covers"):
        values = booster_of([tree], base=(0.0, 0.0)).predict(np.ones((1, 2)), pred_contribs=True)
    np.testing.assert_allclose(values[0], [[1, 0, 2], [2, 0, 4]])


def weighted_booster():
    trees = [vector_stump([1, 2, 3, 4, 5], [0, 0, 0, 0, -1], feature=1), *[stump()] * 5]
    booster = booster_of(trees, base=(0.0,) * 5)
    booster._model.learner.weights[0] = 0.5
    return booster


def test_dumps_list_a_leafs_weighted_vector():
    booster = weighted_booster()
    assert "\t1:leaf=[0.5, 1.0, 1.5, 2.0, 2.5],cover=1.0\n" in booster.get_dump(with_stats=True)[0]
    root = json.loads(booster.get_dump(dump_format="json")[0])
    assert root["children"][1] == {"nodeid": 2, "leaf": [0, 0, 0, 0, -0.5]}
    assert '1 [label="leaf=[0.5, 1.0, 1.5, 2.0,\\n2.5]"]' in booster.get_dump(dump_format="dot")[0]


def test_the_table_has_a_row_for_each_output_of_a_leaf():
    pytest.importorskip("pandas")
    table = weighted_booster().trees_to_dataframe()
    vector = table[table["Tree"] == 0]
    assert vector["Node"].tolist() == [0] + [1] * 5 + [2] * 5
    assert vector["Target"].fillna(-1).tolist() == [-1, *range(5), *range(5)]
    assert vector["Gain"].tolist() == [1, 0.5, 1, 1.5, 2, 2.5, 0, 0, 0, 0, -0.5]
    assert table["Target"][table["Tree"] == 3].tolist() == [2] * 3
    assert table["Target"].dtype == "Int64"


def test_importance_counts_a_vector_trees_split_once():
    assert weighted_booster().get_score() == {"f0": 5.0, "f1": 1.0}
