"""Levels that training saw seldom or never: the "other" category."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.params import parse_params
from tests.problems import assert_same_on_cuda, fit, regression
from tests.reference import Reference
from tests.tables import cells
from tests.trees import grow, trees_of

pytestmark = pytest.mark.filterwarnings("ignore:Nearly all values")


def towns(sizes):
    return pd.DataFrame({"town": np.repeat([f"t{n:03}" for n in range(len(sizes))], sizes)})


def predict(booster, *values, **options):
    return booster.predict(gb.DMatrix(pd.DataFrame({"town": values}), **options))


@pytest.mark.parametrize("extreme", [50.0, -50.0])
@pytest.mark.parametrize(
    ("sizes", "odd", "params"),
    [
        ([20] * 12, 0, {}),
        ([20] * 12, 11, {"max_cat_to_onehot": 99}),
        ([10, 90], 0, {}),
        ([90, 10], 1, {}),
        ([90, 10, 10], slice(1, None), {}),  # The one that is set against the rest is the bulk.
        ([150] + [5] * 20, slice(1, None), {"max_cat_threshold": 3}),
    ],
)
def test_unseen_and_missing_values_go_with_the_bulk(device, sizes, odd, params, extreme):
    effects = np.zeros(len(sizes))
    effects[odd] = extreme
    params = params | {"device": device, "eta": 1, "lambda": 0}
    booster = fit(params, (towns(sizes), np.repeat(effects, sizes)), 2)
    assert_allclose(predict(booster, "new", None), 0, atol=0.01)
    assert_allclose(predict(booster, *towns(sizes).town.unique()), effects, atol=0.01)


@pytest.mark.parametrize("n_missing", [15, 400])
@pytest.mark.parametrize("n_levels", [1, 3, 9])
def test_an_unseen_value_is_not_taken_for_a_missing_one(device, n_levels, n_missing):
    frame = towns([20] * n_levels).reindex(range(20 * n_levels + n_missing))
    booster = fit({"device": device, "eta": 1, "lambda": 0}, (frame, 9.0 * frame.town.isna()), 1)
    assert_allclose(predict(booster, "new", None), [0, 9], atol=0.01)


@pytest.mark.parametrize("sizes", [[60, 15, 15, 1], [15, 15, 60, 1]])
def test_multiclass_adaboost_sends_unseen_values_with_the_bulk(cuda, sizes):
    data = towns(sizes), np.repeat([0, 1, 2, 1], sizes)
    params = {"booster": "adaboost", "num_class": 3, "max_depth": 1}
    booster = fit(params, data, 1)
    assert list(predict(booster, "new", "t003", None).argmax(axis=1)) == [np.argmax(sizes)] * 3
    assert trees_of(booster)[0].nodes["cover"][1:] * 91 == pytest.approx([30, 61])
    assert_same_on_cuda(params | {"max_depth": 2}, data)


@pytest.mark.parametrize("n_rare", [12, 120])
@pytest.mark.parametrize(
    "option", [{}, {"max_cat_threshold": 1}, {"max_cat_to_onehot": 9}, {"cat_smooth": 40}], ids=str
)
def test_splits_with_rare_levels_equal_the_reference(cuda, n_rare, option):
    random = np.random.default_rng(n_rare)
    levels = random.choice([0, 1, 2, 3, 4, np.nan], 400, p=[0.55, 0.1, 0.1, 0.1, 0.05, 0.1])
    levels[:n_rare] = 10 + np.arange(n_rare)
    features = np.c_[levels, random.integers(0, 4, 400)]
    target = (levels == 0) * features[:, 1] + (levels == 3) - 2 * (levels > 9) + random.random(400)
    g, h = np.round((target.mean() - target) * 64) / 64, random.integers(32, 97, 400) / 64
    dtrain = gb.DMatrix(features, target, feature_types=["c", "q"])
    params = {"max_depth": 4} | option
    [tree] = grow(params, dtrain, g, h)
    codes = np.c_[np.minimum(levels, 5), features[:, 1]]
    Reference(codes, g, h, [5, 0], parse_params(params), [0, 0], [0] * (n_rare > 40)).check(tree)
    assert len(tree.categories) > 1
    assert_same_on_cuda(params, dtrain, 2)


@pytest.mark.parametrize(("least", "is_learned"), [(None, False), (2, True), (1, True)])
def test_a_level_needs_min_cat_rows(least, is_learned):
    sizes = [30] * 6 + [2]
    data = towns(sizes), np.repeat([0] * 6 + [100], sizes)
    booster = fit({"min_cat_rows": least, "cat_penalty": 0}, data, 20)
    assert (predict(booster, "t006")[0] > 50) == is_learned
    assert (predict(booster, "t006") == predict(booster, "new"))[0] != is_learned


@pytest.mark.parametrize("n_typos", [1, 3, 12])
@pytest.mark.parametrize("spread", [0, 1])
def test_a_few_extreme_rare_rows_do_not_teach_what_an_unseen_value_means(n_typos, spread):
    frame = towns([100] * 20 + [1] * n_typos)
    effects = np.r_[spread * np.arange(19.0), [200] * (1 + n_typos)]
    booster = fit({"max_depth": 6}, (frame, np.repeat(effects, [100] * 20 + [1] * n_typos)), 200)
    assert -1 < predict(booster, "new")[0] < 5 + 35 * spread


def test_a_long_tail_does_not_hide_codes_or_misspellings():
    frame = towns([90] * 5 + [1] * 150)
    booster = gb.Booster(model_file=fit({}, (frame, frame.town == "t001")).save_raw())
    with pytest.raises(ValueError, match="not their codes"):
        predict(booster, 0, 1)
    with pytest.warns(UserWarning, match="No value of feature 'town'"):
        predict(booster, *frame.town[:450].str.upper())


def test_rows_count_and_not_their_weights():
    data = gb.DMatrix(towns([30, 1, 4]), np.arange(35), weight=[1] * 30 + [99, 0, 0, 1, 1])
    schema = fit({}, data)._model.schema
    assert (schema.categorical, schema.rare) == ({0: ("t000",)}, {0: ("t001", "t002")})


def test_a_toy_table_learns_every_level():
    booster = fit({"min_child_weight": 0}, (towns([1, 2, 1]), [1, 2, 2, 3]), 40)
    assert_allclose(predict(booster, "t000", "t001", "t002"), [1, 2, 3], atol=0.05)


def test_many_rare_levels_together_teach_what_an_unseen_one_means():
    frame = towns([300] + [1] * 200)
    booster = fit({}, (frame, frame.town != "t000"), 30)
    assert_allclose(predict(booster, "t000", "new"), [0, 1], atol=0.01)


@pytest.mark.parametrize("spell", ["id-{}".format, int])
def test_an_id_column_changes_nothing_but_gives_one_warning(device, spell):
    features, labels = regression(300)
    plain = pd.DataFrame(features).add_prefix("x")
    frame = plain.assign(customer=pd.Categorical([spell(10**6 + n) for n in range(300)]))
    data = gb.DMatrix(frame, labels)
    with pytest.warns(UserWarning, match="Nearly all values of feature 'customer'") as caught:
        booster = fit({"device": device}, data, 3, evals=[(data.slice(range(99)), "part")])
    assert [Path(warning.filename).name for warning in caught] == ["problems.py"]
    without = fit({}, (plain, labels), 3)
    assert booster.get_dump() == without.get_dump()
    assert len(booster.save_raw()) < len(without.save_raw()) + 100
    assert_array_equal(booster.predict(frame.assign(customer=spell(7))), without.predict(plain))


def test_cross_validation_warns_once():
    with pytest.warns(UserWarning, match="'town'") as caught:
        gb.cv({"device": "cpu"}, gb.DMatrix(towns([1] * 90), np.arange(90)), 2)
    assert len(caught) == 1


def test_a_few_rare_levels_give_no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit({}, (towns([9] * 5 + [1] * 40), np.arange(85)))


@pytest.mark.parametrize(
    ("n_rare", "in_training", "is_listed"),
    [(5, "other", True), (500, "other", False), (500, "error", True)],
)
def test_a_rare_level_is_not_an_unseen_one_if_the_model_lists_it(n_rare, in_training, is_listed):
    frame = towns([50, 50] + [1] * n_rare)
    trained = fit({}, gb.DMatrix(frame, frame.town == "t000", unseen_categories=in_training))
    booster = gb.Booster({"device": "cpu"}, model_file=trained.save_raw())
    with pytest.raises(ValueError, match="'new' in row 0, which training never saw"):
        predict(booster, "new", unseen_categories="error")
    if is_listed:
        assert predict(booster, "t003", unseen_categories="error") == predict(booster, "new")
    else:
        with pytest.raises(ValueError, match="too rarely for the model to list it"):
            predict(booster, "t003", unseen_categories="error")


def test_levels_are_counted_over_all_pages():
    frame = towns([1] * 30 + [40]).iloc[np.r_[:70, :10, :5]]
    labels = np.arange(85) % 7
    paged = gb.PagedDMatrix(
        lambda: ((frame[n : n + 9], labels[n : n + 9]) for n in range(0, 85, 9))
    )
    booster = fit({}, paged)
    assert len(booster._model.schema.categorical[0]) == 6
    assert booster.save_raw() == fit({}, (frame, labels)).save_raw()


def test_a_device_array_has_the_same_rare_levels(cuda):
    import cupy

    column = np.repeat([5.0, 1, 8, 3, np.nan, 2], [1, 20, 2, 4, 3, 3])[:, None]
    labels, weights = np.arange(33.0), np.r_[0, np.ones(30), 0, 1]
    host, device = (
        gb.DMatrix(move(column), labels, weight=weights, feature_types="c")
        for move in (np.array, cupy.asarray)
    )
    booster = fit({"device": "cuda"}, device, 2)
    assert booster.save_raw() == fit({}, host, 2).save_raw()
    schema = booster._model.schema
    assert (schema.categorical, schema.rare) == ({0: (1, 3)}, {0: (2, 8)})
    assert_array_equal(cells(device, schema, cuda), cells(host, schema))


def test_a_model_of_format_1_still_takes_an_unseen_value_for_a_missing_one():
    frame = towns([20] * 3).reindex(range(80))
    document = json.loads(fit({"max_cat_to_onehot": 1}, (frame, frame.town == "t001")).save_raw())
    assert document["version"] == 2
    document["forest"]["default_left"] = [0] * len(document["forest"]["default_left"])
    new, old = (
        gb.Booster({"device": "cpu"}, model_file=json.dumps(document | {"version": n}).encode())
        for n in (2, 1)
    )
    assert predict(old, "new") == predict(old, None) != predict(new, "new")
    assert json.loads(old.save_raw()) == document | {"version": 1}


@pytest.mark.parametrize("n_rare", [6, 300])
@pytest.mark.filterwarnings("ignore:XGBoost and Treelite")
def test_xgboost_sends_rare_and_unlisted_codes_where_we_do(n_rare):
    xgboost = pytest.importorskip("xgboost")
    frame = towns([1] * n_rare + [400] + [20] * 5).reindex(range(n_rare + 530))
    frame["x"] = np.arange(len(frame)) % 5
    labels = frame.x * (frame.town == f"t{n_rare:03}") + 3 * frame.town.isna() + (frame.index < 9)
    booster = fit({"max_cat_threshold": 2}, (frame, labels), 8)
    other = len(booster._model.schema.categorical[0])
    assert any(other in tree.categories for tree in trees_of(booster))
    exported = booster.save_raw(format="xgboost")
    theirs = xgboost.Booster(model_file=exported)
    code_of = {
        name: n for n, name in enumerate(json.loads(theirs.attr("gpuboost_categories"))["0"])
    }
    frame.loc[0, "town"] = "new"
    codes = frame.town.map(lambda name: code_of.get(name, 9999), na_action="ignore")
    found = theirs.inplace_predict(np.c_[codes.astype(float), frame.x])
    assert_allclose(found, booster.predict(frame), atol=1e-5)
    assert_allclose(gb.Booster(model_file=exported).predict(frame), found, atol=1e-5)
