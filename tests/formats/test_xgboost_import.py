"""XGBoost's models predict here what they predict there."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from tests.sample_models import numbers, table, xgboost_model

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
VERSION = tuple(map(int, xgboost.__version__.split(".")[:2]))


def imported(theirs, device="cpu"):
    ours = gb.Booster({"device": device}, model_file=theirs.save_raw("ubj"))
    assert gb.Booster(model_file=theirs.save_raw("json")).save_raw() == ours.save_raw()
    assert ours.copy().save_raw() == ours.save_raw()
    return ours


def assert_agree(theirs, features, device="cpu", **arguments):
    ours = imported(theirs, device)
    data = xgboost.DMatrix(features, enable_categorical=True, **arguments)
    for margin in (True, False):
        found, expected = ours.predict(features, margin), theirs.predict(data, output_margin=margin)
        assert found.shape == expected.shape
        assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    assert ours.num_boosted_rounds() == theirs.num_boosted_rounds()
    return ours


@pytest.mark.parametrize(
    "objective",
    """reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:gamma
    reg:tweedie count:poisson reg:logistic binary:logistic binary:logitraw binary:hinge rank:ndcg
    rank:map rank:pairwise survival:cox survival:aft multi:softmax multi:softprob""".split(),  # noqa: SIM905
)
def test_objectives(objective):
    features, target = numbers()
    label = (target > 0.5) + float(objective in ("reg:gamma", "survival:cox"))
    params = {"objective": objective} | ({"num_class": 3} if "multi" in objective else {})
    bounds = {"label_lower_bound": label + 1, "label_upper_bound": label + 2}
    ours = assert_agree(xgboost_model(params, features, label, **bounds), features)
    assert ours._model.objective.name == objective


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.5, "one_drop": 1},
        {"booster": "gblinear"},
        {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
        {"num_parallel_tree": 3, "subsample": 0.5, "objective": "multi:softprob", "num_class": 3},
        {"tree_method": "exact", "gamma": 1.0, "max_depth": 7},
        {"grow_policy": "lossguide", "max_leaves": 12, "max_depth": 0},
        {"objective": "binary:logistic", "base_score": 0.99999},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.3},
    ],
    ids=str,
)
def test_kinds_of_model(params):
    features, target = numbers()
    assert_agree(xgboost_model(params, features, target > 0), features)


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_several_targets(strategy):
    features, target = numbers()
    labels = np.stack([target, target**2], axis=1)
    assert_agree(xgboost_model({"multi_strategy": strategy}, features, labels), features)


def test_quantiles_are_sorted_only_if_xgboost_sorted_them():
    features, target = numbers()
    params = {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}
    ours = assert_agree(xgboost_model(params, features, target, 10), features)
    assert (np.diff(ours.predict(features, output_margin=True)) < 0).any()


@pytest.mark.skipif(VERSION < (3, 3), reason="needs XGBoost's expectile loss")
def test_expectiles():
    features, target = numbers()
    params = {"objective": "reg:expectileerror", "expectile_alpha": 0.3}
    assert_agree(xgboost_model(params, features, target), features)
    theirs = xgboost_model(params | {"expectile_alpha": [0.2, 0.5, 0.6]}, features, target)
    exported = assert_agree(theirs, features).save_raw(format="xgboost")
    found = xgboost.Booster(model_file=exported).inplace_predict(features)
    assert_allclose(found, theirs.inplace_predict(features), atol=1e-5)


def test_values_compare_in_float32():
    features = 1 + np.arange(200.0)[:, None] * 2**-26
    assert_agree(xgboost_model({}, features, np.sin(np.arange(200) / 20)), features)


def test_absent_sparse_entries_are_missing():
    features, target = numbers()
    matrix = pytest.importorskip("scipy.sparse").csr_matrix(np.nan_to_num(features))
    ours = assert_agree(xgboost_model({}, matrix, target), matrix)
    assert not np.allclose(ours.predict(matrix), ours.predict(matrix.toarray()))


def test_categories_are_matched_by_their_stored_names(device):
    frame, classes = table()
    theirs = xgboost_model({"objective": "multi:softprob", "num_class": 3}, frame, classes)
    ours = assert_agree(theirs, frame, device)
    recoded = frame.assign(town=frame["town"].cat.reorder_categories([*"gfedcba"]))
    assert_array_equal(ours.predict(recoded[["zone", "town", "size"]]), ours.predict(frame))


def test_categories_as_codes():
    codes = np.random.default_rng(0).integers(0, 9, (200, 2)).astype(float)
    theirs = xgboost_model({}, codes, np.sin(codes).sum(axis=1), feature_types=["c", "c"])
    codes[:4, 0] = [40, np.nan, 9, 2.5]
    assert_agree(theirs, codes, feature_types=["c", "c"])


def test_names_that_are_not_ascii():
    frame, classes = table()
    frame = frame.assign(town=frame["town"].cat.rename_categories({"a": "éa"}))
    theirs = xgboost_model({}, frame, classes)
    if VERSION < (3, 4):
        with pytest.warns(UserWarning, match="matched by code"):
            assert_agree(theirs, frame)
    else:
        assert "éa" in assert_agree(theirs, frame)._model.schema.categories[1]


def test_leaves_and_contributions():
    frame, classes = table()
    theirs = xgboost_model({"objective": "multi:softprob", "num_class": 3}, frame, classes)
    ours, data = imported(theirs), xgboost.DMatrix(frame, enable_categorical=True)
    for option in ("pred_leaf", "pred_contribs", "pred_interactions", "output_margin"):
        for strict_shape in (False, True):
            options = {option: True, "strict_shape": strict_shape, "iteration_range": (0, 3)}
            found, expected = ours.predict(frame, **options), theirs.predict(data, **options)
            assert found.shape == expected.shape
            assert_allclose(found, expected, atol=1e-4)


def test_the_best_round_is_used_where_xgboost_used_it(tmp_path):
    features, target = numbers()
    estimator = xgboost.XGBRegressor(n_estimators=50, early_stopping_rounds=3, n_jobs=1)
    estimator.fit(features[:99], target[:99], eval_set=[(features[99:], target[99:])], verbose=0)
    native = assert_agree(estimator.get_booster(), features)
    estimator.save_model(tmp_path / "model.ubj")
    ours = gb.Booster({"device": "cpu"}, model_file=tmp_path / "model.ubj")
    assert_allclose(ours.predict(features), estimator.predict(features), atol=1e-5)
    assert ours.best_iteration == native.best_iteration == estimator.best_iteration < 40
    assert ours.best_score == pytest.approx(estimator.best_score)


def test_an_old_layout_with_nodes_in_any_order():
    features, target = numbers()
    theirs = xgboost_model({}, features, target)
    document = json.loads(theirs.save_raw("json")) | {"version": [1, 2, 0]}
    stored = document["learner"]["gradient_booster"]["model"]
    del stored["iteration_indptr"], stored["cats"]
    settings = document["learner"]["learner_model_param"]
    settings["base_score"] = settings["base_score"].strip("[]")
    del settings["num_target"]
    for tree in stored["trees"]:
        size = len(tree["left_children"])
        order = np.append(0, 1 + np.random.default_rng(0).permutation(size - 1))
        renumbered = np.append(np.argsort(order), -1)
        del tree["split_type"]
        for key, column in tree.items():
            if isinstance(column, list) and len(column) == size:
                column = np.array(column)[order]
                tree[key] = (renumbered[column] if "children" in key else column).tolist()
        tree["default_left"] = list(map(bool, tree["default_left"]))
    ours = gb.Booster({"device": "cpu"}, model_file=json.dumps(document).encode())
    assert_array_equal(ours.predict(features), imported(theirs).predict(features))
    assert ours.num_boosted_rounds() == 4


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.2.1", [-1.0668100, -0.4607948]),
        ("1.3.0", [-1.0668100, -0.4607948]),
        ("1.3.1", [-0.0877366, 0.5209572]),
    ],
)
def test_the_base_score_of_logitraw_was_once_a_probability(version, expected):
    """Each version trained one stump from base_score=0.3, and predicted these for 0 and 7."""
    path = Path(__file__).parents[1] / f"fixtures/xgboost/logitraw-{version}.json"
    booster, rows = gb.Booster({"device": "cpu"}, model_file=path), np.array([[0.0], [7.0]])
    assert_allclose(booster.predict(rows), expected, atol=1e-6)
    again = xgboost.Booster(model_file=booster.save_raw(format="xgboost"))
    assert_allclose(again.inplace_predict(rows), expected, atol=1e-6)
