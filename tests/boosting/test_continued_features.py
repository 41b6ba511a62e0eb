"""A continued fit on rows with new categories, or with new columns."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from tests.fixtures.add_models import FOLDER, RECIPES, ROUNDS, training_set
from tests.problems import fit

CODES = np.tile([3, 3, 3, 3, 3, 1, 4, 0, 2], 20)
LABELS = np.array([-4.0, 7, 5, 1, -2])[CODES]
IS_EARLY = np.isin(CODES, [1, 3, 4])
DAYS = pd.Timestamp("2025-03-01") + pd.to_timedelta(CODES, "D")
FRAMES = {
    "text": pd.DataFrame({"c": np.array([*"vwxyz"])[CODES]}),
    "integers": pd.DataFrame({"c": pd.Categorical(10 * CODES)}),
    "dates": pd.DataFrame({"c": pd.Categorical(DAYS)}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_new_categories_are_learned_and_the_earlier_rounds_keep_their_predictions(device, kind):
    frame, params = FRAMES[kind], {"device": device, "eta": 0.9}
    first = fit(params, (frame[IS_EARLY], LABELS[IS_EARLY]), 2)
    saved = first.save_raw()
    second = fit(params, (frame, LABELS), 5, xgb_model=first)
    assert_allclose(second.predict(frame), LABELS, atol=0.01)
    assert_array_equal(second[:2].predict(frame), first.predict(frame))
    assert first.save_raw() == saved
    assert gb.Booster(model_file=second.save_raw()).save_raw() == second.save_raw()


@pytest.mark.parametrize(
    ("kind", "later"),
    [
        ("integers", 10 * CODES[:, None]),
        ("integers", pd.DataFrame({"c": 10.0 * CODES})),
        ("dates", pd.DataFrame({"c": DAYS})),
        ("dates", pd.DataFrame({"c": pd.Categorical(DAYS.date)})),
    ],
)
@pytest.mark.parametrize("is_paged", [False, True])
def test_the_new_rows_need_not_have_the_same_types(kind, later, is_paged):
    frame = FRAMES[kind]
    first = fit({}, (frame[IS_EARLY], LABELS[IS_EARLY]))
    batches = [(later[:50], LABELS[:50]), (later[50:], LABELS[50:])]
    data = gb.PagedDMatrix(lambda: batches) if is_paged else gb.DMatrix(later, LABELS)
    second = fit({}, data, 30, xgb_model=first)
    assert len(second._model.schema.categorical[0]) == 5
    assert_allclose(second.predict(frame), LABELS, atol=0.01)


def test_a_level_that_was_rare_is_learned_and_a_resumed_fit_is_unchanged():
    frame = FRAMES["text"]
    rows = IS_EARLY | (np.arange(len(frame)) < 9)
    data = gb.DMatrix(frame[rows], LABELS[rows])
    first = fit({}, data, 2)
    assert first._model.schema.rare == {0: ("v", "x")}
    assert fit({}, data, 2, xgb_model=first.save_raw()).save_raw() == fit({}, data, 4).save_raw()
    second = fit({}, (frame, LABELS), 30, xgb_model=first)
    assert second._model.schema.rare == {}
    assert_allclose(second.predict(frame), LABELS, atol=0.01)


def test_a_model_of_format_1_learns_new_categories():
    name = "categorical_multiclass"
    old, (rows, _) = gb.Booster(model_file=FOLDER / f"{name}.json"), training_set(name)
    rows[:40, 2], rows[40:42, 2] = 5, [77, 78]
    data = gb.DMatrix(rows, rows[:, 2] == 5)
    new = fit(RECIPES[name], data, 10, xgb_model=old)
    assert_array_equal(new[:ROUNDS].predict(rows), old.predict(rows))
    assert_array_equal(new.predict(rows).argmax(axis=1), rows[:, 2] == 5)


@pytest.mark.parametrize("as_frame", [False, True])
def test_an_imported_model_learns_new_categories(as_frame):
    xgboost = pytest.importorskip("xgboost")
    is_early = CODES < 3
    table = FRAMES["text"].astype("category") if as_frame else CODES[:, None]
    early = FRAMES["text"][is_early].astype("category") if as_frame else table[is_early]
    data = xgboost.DMatrix(early, LABELS[is_early], feature_types=["c"], enable_categorical=True)
    first = gb.Booster(model_file=xgboost.train({"nthread": 1}, data, 3).save_raw())
    second = fit({}, (table, LABELS), 40, xgb_model=first)
    assert_allclose(second[:3].predict(table), first.predict(table))
    reopened = gb.Booster(model_file=second.save_raw())
    assert_allclose(reopened.predict(table), LABELS, atol=0.01)
    if as_frame:
        with pytest.raises(ValueError, match="holds the code 4, but xgb_model has 3 categories"):
            fit({}, (CODES[:, None], LABELS), xgb_model=first)


@pytest.mark.parametrize("values", [FRAMES["text"].c, CODES, DAYS])
def test_a_column_that_was_empty_is_learned_once_it_has_values(values):
    first = fit({}, (pd.DataFrame({"x": CODES % 2, "c": None}), LABELS))
    frame = pd.DataFrame({"x": CODES % 2, "c": values})
    second = fit({}, (frame, LABELS), 30, xgb_model=first)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_allclose(second.predict(frame), LABELS, atol=0.01)
    assert json.loads(second.save_raw())["columns"]["empty"] == []


def test_new_columns_are_reported():
    first = fit({}, (FRAMES["text"], LABELS))
    frame = FRAMES["text"].assign(age=CODES, tags=[[1]] * len(CODES))
    with pytest.warns(UserWarning, match="not trained on the columns 'age', 'tags'"):
        second = fit({}, (frame, LABELS), xgb_model=first)
    assert second.save_raw() == fit({}, (FRAMES["text"], LABELS), 10).save_raw()
