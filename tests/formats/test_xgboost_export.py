"""XGBoost and Treelite load what we export, and agree with us."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb
from gpuboost.backends.stages.thresholds import threshold_between
from gpuboost.data.schema import Schema
from gpuboost.model.linear import Linear
from gpuboost.objectives import NAMES
from tests.both_paths import predict_both_ways
from tests.sample_models import booster_of, numbers, stump, table, xgboost_model

xgboost = pytest.importorskip("xgboost")
pytestmark = pytest.mark.filterwarnings("ignore:.*gblinear. is deprecated")
treelite = pytest.importorskip("treelite")


@pytest.fixture
def assert_agree(tmp_path):
    def check(ours, features, codes=None, trees=True):
        expected = predict_both_ways(ours, features)
        for path in (tmp_path / "model.json", tmp_path / "model.ubj"):
            ours.save_model(path, format="xgboost")
            with warnings.catch_warnings(action="ignore"):  # gblinear is deprecated there.
                theirs = xgboost.Booster({"nthread": 1}, model_file=path)
                found = [theirs.predict(xgboost.DMatrix(features, enable_categorical=True))]
            found.append(
                predict_both_ways(gb.Booster({"device": "cpu"}, model_file=path), features)
            )
            if trees:
                rows = np.asarray(features if codes is None else codes, np.float32)
                compiled = treelite.frontend.load_xgboost_model(path)
                result = treelite.gtil.predict(compiled, rows, nthread=1)
                is_class = ours._model.objective.name == "multi:softmax"
                found.append(result.argmax(-1) if is_class else result)
            for predictions in found:
                assert_allclose(predictions.reshape(expected.shape), expected, rtol=1e-5, atol=1e-5)
        return theirs

    return check


@pytest.mark.filterwarnings("ignore:.*finer than float32")
@pytest.mark.parametrize("objective", NAMES)
def test_objectives(objective, assert_agree):
    trees = [stump(i % 4, i / 7 - 0.4, (-0.9, i / 3), default_left=i % 2) for i in range(6)]
    base = (0.3, -0.2, 0.1) if "multi" in objective else (0.3,)
    config = {f"{kind}_alpha": [0.3] for kind in ("quantile", "expectile") if kind in objective}
    assert_agree(booster_of(trees, Schema(4), objective, base, config), numbers()[0])


@pytest.mark.parametrize("objective", ["rank:ndcg", "rank:map", "rank:pairwise"])
def test_unbiased_ranking_loads_and_trains_on(objective, assert_agree):
    features, target = numbers()
    ours = booster_of([stump()], Schema(4), objective, config={"lambdarank_unbiased": True})
    data = xgboost.DMatrix(features, target > 0, qid=np.arange(len(target)) // 10)
    theirs = xgboost.train({"nthread": 1}, data, 1, xgb_model=assert_agree(ours, features))
    assert theirs.num_boosted_rounds() == 2


@pytest.mark.parametrize("value", [1e-60, 1e-40, 1e60])
@pytest.mark.parametrize(
    ("objective", "setting"),
    [
        ("binary:logistic", "scale_pos_weight"),
        ("reg:pseudohubererror", "huber_slope"),
        ("count:poisson", "max_delta_step"),
        ("survival:aft", "aft_loss_distribution_scale"),
    ],
)
def test_a_setting_beyond_float32(objective, setting, value, assert_agree):
    assert_agree(booster_of([stump()], Schema(4), objective, config={setting: value}), numbers()[0])


@pytest.mark.parametrize("link", ["identity", "log", "logit"])
def test_a_loss_of_the_user(link, assert_agree):
    assert_agree(booster_of([stump()], Schema(4), "user", config={"link": link}), numbers()[0])


@pytest.mark.parametrize("trees", [[], [stump(values=(-20.0, -19.0))]], ids=["none", "one"])
def test_a_base_margin_that_no_float32_probability_has(trees, assert_agree):
    ours, features = booster_of(trees, Schema(4), "binary:logistic", (20.0,)), numbers()[0]
    margins = assert_agree(ours, features).predict(xgboost.DMatrix(features), output_margin=True)
    assert_allclose(margins, ours.predict(features, output_margin=True), atol=1e-5)


@pytest.mark.parametrize(
    "params",
    [
        {"booster": "dart", "rate_drop": 0.5, "one_drop": 1},
        {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
        {"num_parallel_tree": 2, "subsample": 0.5, "objective": "multi:softprob", "num_class": 3},
    ],
    ids=str,
)
def test_kinds_of_model(params, assert_agree):
    features, target = numbers()
    raw = xgboost_model(params, features, target > 0).save_raw()
    ours = gb.Booster({"device": "cpu"}, model_file=raw)
    theirs = assert_agree(ours, features, trees=params.get("booster") != "gblinear")
    assert theirs.num_boosted_rounds() == 4


def test_a_linear_model_with_a_base_margin_for_each_output(assert_agree):
    linear = Linear(np.arange(8.0).reshape(4, 2), np.array([0.5, -0.5]), 1)
    ours = booster_of([], Schema(4), base=(1.0, 2.0), booster="gblinear")
    ours._model.learner = linear
    assert_agree(ours, numbers()[0], trees=False)


def test_a_linear_model_that_float32_would_cancel_is_a_warning():
    seconds = np.arange(60.0)
    data = gb.DMatrix(1.7e9 + seconds[:, None], seconds)
    with pytest.warns(UserWarning, match="Centre such features"):
        gb.train({"device": "cpu", "booster": "gblinear"}, data, 5).save_raw(format="xgboost")


def test_several_targets(assert_agree):
    assert_agree(booster_of([stump(0), stump(1)], Schema(4), base=(1.0, 2.0)), numbers()[0])


def test_only_the_rounds_up_to_the_best_are_written(assert_agree):
    ours = booster_of([stump(0), stump(1), stump(2)], Schema(4), best_iteration=1)
    assert assert_agree(ours, numbers()[0]).num_boosted_rounds() == 2


def test_categories(assert_agree):
    frame, _ = table()
    trees = [stump(1, right_codes=[0, 3]), stump(2, right_codes=[1, 4], values=(0.0, 5.0)), stump()]
    ours = booster_of(trees, gb.DMatrix(frame).schema)
    codes = frame.assign(town=frame["town"].cat.codes, zone=frame["zone"].cat.codes)
    with pytest.warns(UserWarning, match=r"\['town', 'zone'\] as codes"):
        theirs = assert_agree(ours, frame, codes.replace(-1, np.nan))
    assert theirs.feature_names == ["size", "town", "zone"]

    recoded = frame.assign(town=frame["town"].cat.reorder_categories([*"gfedcba"]))
    back = gb.Booster({"device": "cpu"}, model_file=theirs.save_raw())
    assert_allclose(back.predict(recoded), ours.predict(frame))
    for encoding in ("json", "ubj"):
        raw = ours.save_raw(encoding, format="xgboost", category_names=True)
        found = xgboost.Booster(model_file=raw).inplace_predict(recoded)
        assert_allclose(found, ours.predict(frame))


def test_names_and_attributes_stay_as_they_are():
    names = ["größe \U0001f332", 'a "b"\\\n\r\t\u2028']
    ours = booster_of([stump()], Schema(2, names), attributes={"note": names[1]})
    for encoding in ("json", "ubj"):
        theirs = xgboost.Booster(model_file=ours.save_raw(encoding, format="xgboost"))
        assert (theirs.feature_names, theirs.attr("note")) == (names, names[1])


@pytest.mark.parametrize(
    "name", ["age_(18, 30]", "x[0", "price<5", "a\0b", "a\b", "\ud800"], ids=ascii
)
def test_names_that_xgboost_refuses_are_left_out(name, assert_agree):
    ours = booster_of([stump()], Schema(4, ["a", name, "c", "d"]))
    with pytest.warns(UserWarning, match="the file has no names"):
        assert assert_agree(ours, numbers()[0]).feature_names is None


def test_an_attribute_that_xgboost_cannot_parse_needs_ubjson():
    ours = booster_of([stump()], Schema(4), attributes={"note": "page\f"})
    with pytest.raises(ValueError, match=r"attribute 'note'.*\.ubj"):
        ours.save_raw("json", format="xgboost")
    theirs = xgboost.Booster(model_file=ours.save_raw("ubj", format="xgboost"))
    assert theirs.attr("note") == "page\f"


def test_integer_categories_in_an_array(assert_agree):
    schema = Schema(1, None, ["c"], [[2, 5, 9]])
    assert_agree(booster_of([stump(right_codes=[1])], schema), np.array([[2.0], [5.0], [9.0]]))


@pytest.mark.filterwarnings("ignore:.*finer than float32")
def test_thresholds_keep_their_sides(assert_agree):
    trees = [stump(0, t, (0.0, 2.0**i)) for i, t in enumerate([0.1, 0.7, 1 + 2**-24, -np.inf])]
    trees += [stump(0, np.inf, (16.0, 32.0))]
    values = [0.1, 0.7, 1.0, 1 + 2**-23, -1e30, 1e30, np.nan]
    assert_agree(booster_of(trees, Schema(1)), np.array(values)[:, None])


@pytest.mark.filterwarnings("error:Feature")
@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
@pytest.mark.parametrize("scale", [1, 1e9])
def test_trained_thresholds_lose_nothing(method, scale, assert_agree):
    random = np.random.default_rng(0)
    features = (2 * random.integers(-9, 9, (300, 2)) + 1) / 10 * scale
    data = gb.DMatrix(features, random.normal(size=300))
    ours = gb.train({"device": "cpu", "tree_method": method}, data, 5)
    assert_agree(ours, random.integers(-20, 20, (1000, 2)) * 0.1 * scale)


def test_a_plain_midpoint_and_its_rounding_boundary_do_not_clash(assert_agree):
    trees = [stump(0, 0.5), stump(0, threshold_between(0.4, 0.6))]
    assert_agree(booster_of(trees, Schema(1)), np.array([[0.4], [0.5], [0.6]]))


@pytest.mark.parametrize(
    ("trees", "categories", "message"),
    [
        ([stump(1, 1.7e9 + 1), stump(1, 1.7e9 + 2)], None, "'when'.*same number in float32"),
        ([stump(1, 1e300)], None, "'when'.*outside the range"),
        ([stump(1, 1e-300)], None, "'when'.*outside the range"),
        ([stump(1, right_codes=[0])], [0.5, 1.5], "'when'.*neither strings nor"),
        ([stump(values=(0.0, 1e300))], None, "leaf values"),
    ],
)
def test_what_the_format_cannot_hold_is_named(trees, categories, message, tmp_path):
    ours = booster_of(trees, Schema(2, ["size", "when"], None, [None, categories]))
    with pytest.raises(ValueError, match=message):
        ours.save_model(tmp_path / "model.json", format="xgboost", category_names=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trees": [stump(1, 20240131.0)]}, "'f1'.*merges neighbouring integers"),
        ({"trees": [stump(1, threshold_between(1.0, 1 + 1e-9))]}, "'f1'.*finer than float32"),
        ({"missing": 0.0}, "missing=0"),
        ({"schema": Schema(2, categories=[None, [-1, 4]])}, "'f1'. as codes"),
        (
            {
                "objective": "reg:quantileerror",
                "base": (0.0, 1.0),
                "config": {"quantile_alpha": [0.2, 0.8]},
            },
            "sort them",
        ),
    ],
)
def test_what_may_differ_is_a_warning(arguments, message):
    with pytest.warns(UserWarning, match=message):
        raw = booster_of(**{"trees": []} | arguments).save_raw(format="xgboost")
    assert xgboost.Booster(model_file=raw).num_features() == 2
