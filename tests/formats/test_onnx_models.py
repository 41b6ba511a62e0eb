"""ONNX Runtime predicts what gpuboost does, for every objective, booster and shape of tree."""

import json
import subprocess
import sys

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.data.schema import Schema
from gpuboost.layout import LEAF, NODE, Tree, VectorTree
from gpuboost.objectives.objective import NAMES
from tests.formats.onnx_runtime import assert_agrees, assert_close, onnx, run, session_of
from tests.sample_models import booster_of, numbers, stump, table, vector_stump, xgboost_model

SMALL = {"n_estimators": 5, "max_depth": 3, "device": "cpu"}
LEVELS = {"quantile_alpha": [0.51, 0.49, 0.5], "expectile_alpha": [0.51, 0.49, 0.5]}


def train(params, data, rounds=5, **arguments):
    return gb.train({"device": "cpu", "max_depth": 3} | params, data, rounds, **arguments)


@pytest.mark.parametrize("objective", NAMES)
def test_every_objective(objective):
    frame, classes = table()
    if objective.startswith(("binary:", "multi:")):
        labels = classes if objective.startswith("multi:") else classes > 0
        assert_agrees(gb.GPUBoostClassifier(objective=objective, **SMALL).fit(frame, labels), frame)
        return
    label = classes > 0 if objective in ("reg:logistic", "rank:map") else classes + 1
    fields = {"label": label, "group": [20] * 10 if objective.startswith("rank:") else None}
    if objective == "survival:aft":
        fields = {"label_lower_bound": label, "label_upper_bound": label + 1}
    settings = {name: levels for name, levels in LEVELS.items() if name[:-6] in objective}
    booster = train({"objective": objective} | settings, gb.DMatrix(frame, **fields))
    assert len(np.unique(booster.predict(frame))) > 2
    assert_agrees(booster, frame)


@pytest.mark.parametrize("link", ["identity", "log", "logit"])
def test_a_users_loss_goes_by_its_link(link):
    features, target = numbers()
    loss = gb.loss(lambda y, margin: (y - margin) ** 2, link=link)
    assert_agrees(train({"objective": loss}, gb.DMatrix(features, target)), features)


def test_quantiles_that_cross_are_sorted_by_level():
    trees = [stump(values=values) for values in ((0, 5), (1, 4), (2, 6))]
    config = {"quantile_alpha": [0.5, 0.9, 0.1]}
    booster = booster_of(trees, None, "reg:quantileerror", (0, 0, 0), config)
    assert run(booster, np.array([[-1, 0], [1, 0]]))[0].tolist() == [[1, 2, 0], [5, 6, 4]]


def test_imported_expectiles_are_sums_of_gaps():
    trees = [stump(values=values) for values in ((0, 5), (-800, 4), (2, 800))]
    config = {"expectile_alpha": [0.1, 0.5, 0.9], "link": "gaps"}
    assert_agrees(booster_of(trees, None, "reg:expectileerror", (0, 0, 0), config), np.eye(2) - 0.5)


def test_extreme_margins_keep_their_digits():
    booster = booster_of([stump(values=(-60, 900)), stump(1, 0, (-900, 0))], None, "reg:logistic")
    rows = np.array([[-1.0, 1.0], [1.0, 1.0], [-1.0, -1.0]])
    np.testing.assert_allclose(run(booster, rows)[0], booster.predict(rows), 1e-12, 1e-300)


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.5, "one_drop": True},
        {"booster": "dart", "one_drop": True, "multi_strategy": "multi_output_tree"},
        {"booster": "gbdt"},
        {"booster": "adaboost"},
        {"multi_strategy": "multi_output_tree"},
        {"num_parallel_tree": 2, "subsample": 0.5},
        {"grow_policy": "symmetric"},
    ],
    ids=str,
)
def test_boosters(params):
    frame, classes = table()
    assert_agrees(gb.GPUBoostClassifier(**SMALL, **params).fit(frame, classes), frame)


def test_adaboost_on_two_classes():
    frame, classes = table()
    assert_agrees(gb.AdaBoostClassifier(**SMALL).fit(frame, classes > 0), frame)


@pytest.mark.parametrize(
    "params", [{}, {"multi_strategy": "multi_output_tree"}, {"booster": "gblinear"}], ids=str
)
def test_several_targets_and_labels(params):
    features, target = numbers()
    targets = np.column_stack([target, np.nan_to_num(features[:, 3])])
    params = {"n_estimators": 5, "device": "cpu"} | params
    assert_agrees(gb.GPUBoostRegressor(**params).fit(features, targets), features)
    assert_agrees(gb.GPUBoostClassifier(**params).fit(features, targets > 0), features)


@pytest.mark.filterwarnings("ignore:No tree could split")  # With one class.
@pytest.mark.parametrize(
    "labels", [["no", "sí", ""], [7, -3, 2**40], [1.0, 5.0, 3.0], [True, False, True], ["one"] * 3]
)
def test_labels_keep_their_type(labels):
    frame, classes = table()
    labels = np.array(labels)
    model = gb.GPUBoostClassifier(**SMALL).fit(frame, labels[classes])
    assert_agrees(model, frame)
    assert run(model, frame)[0].dtype == (object if labels.dtype.kind == "U" else labels.dtype)
    session = session_of(model)
    assert [item.name for item in session.get_outputs()] == ["label", "probabilities"]
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes_.tolist()


def test_an_estimator_says_whether_it_classifies(tmp_path):
    frame, classes = table()
    model = gb.GPUBoostClassifier(objective="reg:logistic", **SMALL).fit(frame, (classes > 0) * 1)
    model.save_model(tmp_path / "m.onnx", format="onnx")
    labels, probabilities = run((tmp_path / "m.onnx").read_bytes(), frame)
    assert labels.tolist() == model.predict(frame).tolist()
    assert_close(probabilities, model.predict_proba(frame))


def test_a_regressor_gives_its_prediction_whatever_the_objective(tmp_path):
    frame, classes = table()
    model = gb.GPUBoostRegressor(objective="binary:logistic", **SMALL).fit(frame, classes / 2)
    model.save_model(tmp_path / "m.onnx", format="onnx")
    (predictions,) = run((tmp_path / "m.onnx").read_bytes(), frame)
    assert_close(predictions, model.predict(frame))


def test_prediction_ends_with_the_best_round():
    booster = booster_of([stump(), stump(values=(10, 20))], best_iteration=0)
    assert run(booster, np.array([[1, 0]]))[0].tolist() == [1.5]


def test_base_margin_is_an_input_if_training_had_one():
    features, target = numbers()
    offsets = np.linspace(-1, 1, 2 * len(target)).reshape(-1, 2)
    booster = train({}, gb.DMatrix(features, np.column_stack([target] * 2), base_margin=offsets))
    expected = booster.inplace_predict(features, base_margin=offsets)
    assert_close(run(booster, features, base_margin=offsets)[0], expected)
    with pytest.raises(ValueError, match="base_margin"):
        run(booster, features)


@pytest.mark.parametrize("n_rows", [0, 1, 3])
@pytest.mark.parametrize("objective", ["reg:squarederror", "multi:softprob"])
@pytest.mark.parametrize("kinds", ["", "leaf", "vector_leaf vector", "leaf split vector"])
def test_forests_with_no_trees_single_leaves_and_both_kinds(kinds, objective, n_rows):
    leaf = np.zeros(1, NODE)
    leaf["feature"], leaf["parent"], leaf["value"] = LEAF, -1, 0.25
    no_codes = np.empty(0, np.int32)
    rounds = {
        "leaf": [Tree(leaf, no_codes)] * 2,
        "vector_leaf": [VectorTree(leaf, no_codes, np.array([[3.0, 1.0]]))],
        "split": [stump(), Tree(leaf, no_codes)],
        "vector": [vector_stump([1, 2], [8, 4], feature=1)],
    }
    trees = [tree for kind in kinds.split() for tree in rounds[kind]]
    booster = booster_of(trees, None, objective, (0.5, -1.0))
    rows = np.array([[-1.0, 1.0], [1.0, np.nan], [1.0, -1.0]])
    assert_close(run(booster, rows[:n_rows])[-1], booster.predict(rows)[:n_rows])


def test_thresholds_keep_double_precision():
    booster = booster_of([stump(0, 0.1), stump(1, np.inf, (0, 8)), stump(1, -np.inf, (16, 0))])
    near = [np.nextafter(0.1, 0), 0.1, np.float32(0.1), np.inf, -np.inf, np.nan]
    rows = np.column_stack([near, near])
    assert run(booster, rows)[0].tolist() == [-0.5, 1.5, 1.5, 9.5, -0.5, 9.5]
    assert_agrees(booster, rows)


def test_imported_models_compare_in_float32():
    threshold = float(np.float32(0.1))
    booster = booster_of([stump(0, threshold), stump(1, 1e38, (0, 8))], xgboost_rules=True)
    rows = np.array([[0.1, 1e300], [0.1 - 1e-8, 0]])
    assert run(booster, rows)[0].tolist() == [9.5, -0.5]
    assert_agrees(booster, rows)


@pytest.mark.parametrize("name", ["gbtree", "dart"])
def test_an_imported_model_matches_categories_by_value(name):
    frame, classes = table()
    theirs = xgboost_model({"booster": name, "max_cat_to_onehot": 1}, frame, classes)
    booster = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw())
    assert_agrees(booster, frame.assign(town=frame["town"].cat.rename_categories({"a": "new"})))


def random_tree(random, depth, n_codes):
    """A full tree with few distinct splits and leaves, so that many subtrees are nearly equal."""
    n_splits, sets = 2**depth - 1, []
    nodes = np.zeros(2 * n_splits + 1, NODE)
    nodes["parent"], nodes["feature"] = (np.arange(len(nodes)) - 1) // 2, LEAF
    nodes["value"][n_splits:] = random.integers(0, 2, n_splits + 1)
    for number, node in enumerate(nodes[:n_splits]):
        node["left"], node["default_left"] = 2 * number + 1, random.integers(2)
        node["feature"], node["threshold"] = random.random() < 0.7, 1.0
        if node["feature"] and random.random() < 0.9:
            node["category_start"], node["category_count"] = len(sets), random.integers(1, 4)
            sets += sorted(random.choice(n_codes, node["category_count"], replace=False))
    return Tree(nodes, np.array(sets, np.int32))


@pytest.mark.parametrize("n_codes", [4, 34, 70])
def test_random_trees_on_codes(n_codes):
    """ONNX Runtime merges sets above equal subtrees, and keeps small sets in another form."""
    random = np.random.default_rng(n_codes)
    trees = [random_tree(random, random.integers(1, 5), n_codes) for _ in range(1000)]
    booster = booster_of(trees, Schema.of(2, None, None, {1: range(n_codes)}, "codes"))
    codes = [*range(-2, n_codes + 2), -0.5, 1.5, 2**24, 2**32 + 1, np.inf, -np.inf, np.nan]
    assert_agrees(booster, np.array([[x, code] for x in (0, 1, np.nan) for code in codes]))


def test_the_children_of_a_root_never_have_one_number():
    """ONNX Runtime 1.23 would take that root for a leaf, though later versions do not."""
    nodes = np.zeros(5, NODE)
    nodes["feature"], nodes["left"] = [0, LEAF, 1, LEAF, LEAF], [1, 0, 3, 0, 0]
    contents = booster_of([Tree(nodes, np.empty(0, np.int32))] * 4).save_raw(format="onnx")
    operators = onnx.load_from_string(bytes(contents)).graph.node
    (ensemble,) = (node for node in operators if node.op_type == "TreeEnsemble")
    lists = {attribute.name: np.array(attribute.ints) for attribute in ensemble.attribute}
    assert (lists["nodes_truenodeids"] != lists["nodes_falsenodeids"])[lists["tree_roots"]].all()


def test_equal_models_give_equal_bytes(device):
    frame, classes = table()
    first, second = (train({"device": d}, gb.DMatrix(frame, classes)) for d in ("cpu", device))
    reloaded = gb.Booster(model_file=second.save_raw())
    assert first.save_raw(format="onnx") == reloaded.save_raw(format="onnx")


def test_a_graph_does_not_load_as_a_model(tmp_path):
    booster_of([stump()]).save_model(tmp_path / "m.onnx", format="onnx")
    with pytest.raises(ValueError, match=r"m\.onnx.*is an ONNX graph.*ONNX Runtime"):
        gb.Booster(model_file=tmp_path / "m.onnx")


def test_a_model_past_the_size_limit_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("gpuboost.formats.onnx.graph.MAX_BYTES", 100)
    with pytest.raises(ValueError, match="more than 100 bytes"):
        booster_of([stump()]).save_model(tmp_path / "m.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


def test_onnx_is_needed_only_for_the_export():
    script = (
        "import sys; sys.modules['onnx'] = None\n"
        "from tests.sample_models import booster_of\n"
        "print(booster_of([]).save_raw()[:1].decode()); booster_of([]).save_raw(format='onnx')"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "{\n"
    assert "needs the onnx package. Install it with: pip install onnx" in result.stderr
