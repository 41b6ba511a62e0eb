"""Vector trees in our own files, and to and from XGBoost's."""

import json
import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost import formats
from gpuboost.data.schema import Schema
from gpuboost.formats import ModelFileError
from gpuboost.layout import LEAF
from tests.fixtures.add_models import FOLDER
from tests.reference_trees import random_tree, with_vectors
from tests.sample_models import booster_of, numbers, stump, vector_stump, xgboost_model

VECTOR = {"multi_strategy": "multi_output_tree"}


@pytest.fixture
def xgboost():
    return pytest.importorskip("xgboost")


def needs(xgboost, version):
    if tuple(map(int, xgboost.__version__.split(".")[:2])) < version:
        pytest.skip(f"needs XGBoost {version[0]}.{version[1]}")


def random_booster(sizes=(9, 0, 20), base=(0.5, -1.0, 2.0), **arguments):
    rng = np.random.default_rng(0)
    trees = [with_vectors(rng, random_tree(rng, 4, size), len(base)) for size in sizes]
    for tree in trees:
        tree.nodes["threshold"] = tree.nodes["threshold"].astype(np.float32)
    booster = booster_of(trees, Schema(4), base=base, **arguments)
    booster._model.learner.weights[:] = rng.uniform(0.5, 2, len(trees)).tolist()
    return booster


def test_a_file_holds_each_leafs_vector_once_and_exactly():
    original = random_booster()
    trees = original._model.learner.trees
    trees[0].values[-1] = np.inf, -0.0, 5e-324
    raw = original.save_raw()
    assert len(json.loads(raw, parse_constant=pytest.fail)["forest"]["vectors"]) == 3 * 32
    for loaded in (gb.Booster(model_file=raw), pickle.loads(pickle.dumps(original))):
        assert loaded.save_raw() == raw
        for before, after in zip(trees, loaded._model.learner.trees, strict=True):
            is_leaf = before.nodes["feature"] == LEAF
            assert before.nodes.tobytes() == after.nodes.tobytes()
            assert before.values[is_leaf].tobytes() == after.values[is_leaf].tobytes()


@pytest.mark.parametrize("format", ["gpuboost", "xgboost"])
def test_values_that_no_row_reads_are_not_saved(format):
    booster = random_booster()
    expected, tree = booster.save_raw(format=format), booster._model.learner.trees[0]
    tree.values[0], tree.nodes["value"] = np.nan, 7.0
    assert booster.save_raw(format=format) == expected


@pytest.mark.parametrize("has_other", [False, True])
def test_only_a_model_with_vector_trees_gets_version_3(has_other):
    schema = Schema(2, categories=[None, ["a", "b"]], has_other=has_other)
    booster = booster_of([stump(), stump(), vector_stump([1, 2], [3, 4])], schema, base=(0.0, 0.0))
    assert json.loads(booster.save_raw())["version"] == 3
    assert formats.load(booster.save_raw()).schema == schema
    scalar = json.loads(booster[:1].save_raw())
    assert scalar["version"] == 1 + has_other
    assert "has_other" not in scalar and "vectors" not in scalar["forest"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file["forest"]["vectors"].pop(), "vectors has 8 entries where 9"),
        (lambda file: file["forest"].pop("vectors"), "vectors"),
        (lambda file: file["forest"].update(vectors=[None] * 9), "vectors"),
        (lambda file: file["forest"].update(outputs=[-1, 0]), "vectors has 9 entries where 6"),
        (lambda file: file["forest"].update(outputs=[-1, -2]), r"outputs\[1\]"),
        (lambda file: file["forest"].update(value=[0, 0, 0, 1]), "node 0 of tree 1 is in a vector"),
        (lambda file: file.update(version=2), r"outputs\[0\]"),
        (lambda file: file.pop("has_other"), "has_other"),
    ],
)
def test_the_error_names_the_damage(damage, message):
    document = json.loads(random_booster(sizes=(1, 0)).save_raw())
    damage(document)
    with pytest.raises(ModelFileError, match=message):
        formats.load(json.dumps(document).encode())


def targets():
    features, target = numbers()
    return np.column_stack([target, target**2, np.nan_to_num(features[:, 3])])


CASES = {
    "targets": ({}, lambda y: y),
    "classes": ({"objective": "multi:softprob", "num_class": 3}, lambda y: y.argmax(axis=1)),
    "labels": ({"objective": "binary:logistic"}, lambda y: y > 0.5),
    "quantiles": (
        {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
        lambda y: y[:, 0],
    ),
    "forest": ({"num_parallel_tree": 2, "subsample": 0.5}, lambda y: y),
    "best first": ({"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0}, lambda y: y),
    "no splits": ({"gamma": 1e9}, lambda y: y),
    "dropout": ({"booster": "dart", "rate_drop": 0.5, "one_drop": 1}, lambda y: y),
}


@pytest.mark.filterwarnings("ignore:.*sort them")
@pytest.mark.parametrize("case", CASES)
def test_xgboosts_models_come_in_and_go_back(xgboost, case):
    needs(xgboost, (3, 4) if case == "dropout" else (3, 2))
    (params, label), features = CASES[case], numbers()[0]
    theirs, data = (
        xgboost_model(VECTOR | params, features, label(targets())),
        xgboost.DMatrix(features),
    )
    ours = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw("ubj"))
    assert gb.Booster(model_file=theirs.save_raw("json")).save_raw() == ours.save_raw()
    assert ours._model.learner.n_vector_trees == len(theirs.get_dump())
    for encoding in ("json", "ubj"):
        back = xgboost.Booster(model_file=ours.save_raw(encoding, format="xgboost"))
        for booster in (ours, back):
            rows = features if booster is ours else data
            for options in ({}, {"iteration_range": (1, 3)}, {"pred_leaf": True}):
                expected = theirs.predict(data, **options)
                assert_allclose(booster.predict(rows, **options), expected, rtol=1e-5, atol=1e-5)


def test_a_model_that_xgboost_continued_with_scalar_trees(xgboost):
    features = numbers()[0]
    data, first = (
        xgboost.DMatrix(features, targets()),
        xgboost_model(VECTOR, features, targets(), 2),
    )
    params = {"multi_strategy": "one_output_per_tree", "nthread": 1}
    theirs = xgboost.train(params, data, 1, xgb_model=first)
    ours = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw())
    assert ours._model.learner.outputs == [-1, -1, 0, 1, 2]
    assert_allclose(ours.predict(features), theirs.predict(data), atol=1e-5)


def test_the_earlier_layout_with_nodes_in_any_order(xgboost):
    """It has no leaf_weights and no statistics: a leaf's vector is among the base_weights."""
    features = numbers()[0]
    theirs = xgboost_model(VECTOR, features, targets())
    document = json.loads(theirs.save_raw("json"))
    stored = document["learner"]["gradient_booster"]["model"]
    del stored["iteration_indptr"]
    for tree in stored["trees"]:
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        vectors = np.zeros((len(left), 3))
        vectors[left < 0] = np.reshape(tree.pop("leaf_weights"), (-1, 3))[right[left < 0]]
        order = np.append(0, 1 + np.random.default_rng(0).permutation(len(left) - 1))
        renumbered = np.append(np.argsort(order), -1)
        tree["left_children"] = renumbered[left[order]].tolist()
        tree["right_children"] = renumbered[np.where(left < 0, -1, right)[order]].tolist()
        tree["base_weights"] = vectors[order].ravel().tolist()
        for key in ("split_conditions", "split_indices", "default_left"):
            tree[key] = np.array(tree[key])[order].tolist()
        del tree["loss_changes"], tree["sum_hessian"]
    ours = gb.Booster({"device": "cpu"}, model_file=json.dumps(document).encode())
    assert ours.num_boosted_rounds() == 4
    assert_allclose(ours.predict(features), theirs.inplace_predict(features), atol=1e-5)


def test_explanations_equal_xgboosts(xgboost):
    needs(xgboost, (3, 4))
    features = numbers()[0].copy()
    features[:, 3] = np.arange(200) % 7
    labels, types = targets() + np.sin(5 * features[:, 3:]), {"feature_types": [*"qqqc"]}
    theirs = xgboost_model(VECTOR, features, labels, **types)
    ours = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw())
    data = xgboost.DMatrix(features, enable_categorical=True, **types)
    for kind in ("output_margin", "pred_contribs", "pred_interactions"):
        expected = theirs.predict(data, **{kind: True})
        assert_allclose(ours.predict(features, **{kind: True}), expected, atol=1e-4)
    for kind in ("weight", "gain", "cover"):
        expected = theirs.get_score(importance_type=kind)
        assert ours.get_score(importance_type=kind) == pytest.approx(expected, rel=1e-5)
    table, expected = ours.trees_to_dataframe(), theirs.trees_to_dataframe()
    assert table["Category"].notna().any()
    for name in ("Tree", "Target", "Node", "Gain", "Cover"):
        assert_allclose(table[name].astype(float), expected[name].astype(float), 1e-5, 1e-8)


@pytest.fixture
def assert_readers_agree(xgboost, tmp_path):
    """Checks XGBoost, Treelite and our own reader, and gives the file's leaf sizes."""
    treelite = pytest.importorskip("treelite")

    def check(ours, rows, codes=None):
        path, expected = tmp_path / "model.json", ours.predict(rows, strict_shape=True)
        codes = np.asarray(rows if codes is None else codes, np.float32)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(as codes|finer than float32)")
            ours.save_model(path, format="xgboost")
        theirs = xgboost.Booster({"nthread": 1}, model_file=path)
        for found in (
            theirs.copy().inplace_predict(codes, validate_features=False),
            theirs.predict(xgboost.DMatrix(codes), validate_features=False),
            treelite.gtil.predict(treelite.frontend.load_xgboost_model(path), codes, nthread=1),
        ):
            assert_allclose(found.reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)
        trees = json.loads(path.read_bytes())["learner"]["gradient_booster"]["model"]["trees"]
        return [int(tree["tree_param"]["size_leaf_vector"]) for tree in trees]

    return check


@pytest.mark.parametrize(
    "objective", ["reg:squarederror", "multi:softprob", "binary:logistic", "binary:exponential"]
)
def test_exported_trees_keep_their_vectors(objective, assert_readers_agree):
    assert assert_readers_agree(random_booster(objective=objective), numbers()[0]) == [3, 3, 3]


def test_a_base_margin_that_no_float32_probability_has(assert_readers_agree):
    trees = [vector_stump([-20, 1], [-19, 2]), vector_stump([0, 1], [1, 0], feature=1)]
    ours = booster_of(trees, Schema(4), "binary:logistic", base=(20.0, 0.0))
    assert assert_readers_agree(ours, numbers()[0]) == [2, 2]


def test_vectors_of_one_value_are_exported_as_scalar_trees(assert_readers_agree):
    assert assert_readers_agree(random_booster(base=(0.5,)), numbers()[0]) == [1, 1, 1]


def test_a_mixed_forest_is_exported_as_scalar_trees(assert_readers_agree):
    ours = booster_of(
        [vector_stump([1, 2], [3, 5]), stump(1), stump(2)], Schema(4), base=(1.0, 2.0)
    )
    ours._model.learner.weights[0] = 0.5
    assert assert_readers_agree(ours, numbers()[0]) == [1] * 4


def test_categories_and_a_split_whose_children_change_places(assert_readers_agree):
    schema = Schema(2, categories=[None, [0, 1, 2]], has_other=True)
    trees = [
        vector_stump([1, 2], [3, 5], feature=1, right_codes=[1, 3]),  # 3 is "other".
        vector_stump([10, 20], [30, 50], feature=1, right_codes=[0, 2], default_left=True),
    ]
    rows = np.column_stack([np.zeros(5), [0, 1, 2, 9, np.nan]])
    with warnings.catch_warnings(action="ignore"):  # 9 is unseen.
        assert assert_readers_agree(booster_of(trees, schema, base=(0.0, 0.0)), rows) == [1] * 4


def test_sets_of_categories_survive_a_pickle_in_xgboost(xgboost):
    rng = np.random.default_rng(1)
    tree = with_vectors(rng, random_tree(rng, 2, 12, {0: 9, 1: 9}), 2)
    ours = booster_of([tree], Schema(2, categories=[list(range(9))] * 2), base=(0.0, 0.0))
    theirs = pickle.loads(pickle.dumps(xgboost.Booster(model_file=ours.save_raw(format="xgboost"))))
    rows = rng.integers(9, size=(100, 2)).astype(float)
    assert_allclose(theirs.inplace_predict(rows), ours.predict(rows), atol=1e-5)


def test_xgboost_trains_on_from_an_export(xgboost):
    ours, data = random_booster(), xgboost.DMatrix(numbers()[0], targets())
    theirs = xgboost.train(
        VECTOR | {"nthread": 1}, data, 2, xgb_model=ours.save_raw(format="xgboost")
    )
    assert theirs.num_boosted_rounds() == 5
    assert_allclose(theirs[:3].predict(data), ours.predict(numbers()[0]), atol=1e-5)


def test_a_vector_beyond_float32_is_refused():
    with pytest.raises(ValueError, match="leaf values, which overflow float32"):
        booster_of([vector_stump([1, 2], [3, 1e300])], base=(0.0, 0.0)).save_raw(format="xgboost")


def test_the_fixture_holds_both_kinds_of_tree():
    model = formats.load(FOLDER / "vector_leaves.json")
    assert_array_equal(model.learner.outputs, [0, 1, 2, -1, -1, -1])
    assert any(len(tree.categories) for tree in model.learner.trees[3:])
