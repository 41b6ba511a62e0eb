"""A model remembers what its columns were, and reads only those that it needs."""

import datetime
import json
import pickle
import uuid
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.data.inputs import frames
from tests.both_paths import predict_both_ways
from tests.problems import fit

pl = pytest.importorskip("polars")
pa = pytest.importorskip("pyarrow")

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

CODES = np.arange(120) % 4
EFFECTS = np.array([3.0, -1, 8, 5])
LABELS = EFFECTS[CODES]
DAYS = pd.Series(pd.Timestamp("2025-03-01") + pd.to_timedelta(CODES, "D"))


def learn(table, labels=LABELS, params=(), **options):
    """A model that fits the labels, after it has been saved and loaded."""
    booster = fit({"eta": 1, "lambda": 0, **dict(params)}, gb.DMatrix(table, labels, **options), 3)
    return gb.Booster({"device": "cpu"}, model_file=booster.save_raw())


def frame(column):
    return pd.DataFrame({"c": column})


def assert_fits(booster, table, expected=LABELS):
    assert_allclose(predict_both_ways(booster, table), expected, atol=0.01)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (
            DAYS,
            frame(DAYS.astype("int64")),
            "'c' held dates in training, but here it holds numbers",
        ),
        (DAYS.dt.date, frame(20250301 + CODES), "'c' held dates"),
        (DAYS.dt.tz_localize("UTC"), pl.DataFrame({"c": CODES}), "'c' held dates"),
        (DAYS, np.ones((1, 1)), "'c' held dates"),
        (DAYS - DAYS[0], frame(CODES), "'c' held durations"),
        (DAYS - DAYS[0], frame(DAYS), "held durations in training, but here it holds dates"),
        (CODES / 2, frame(DAYS), "'c' held numbers in training, but here it holds dates"),
    ],
)
def test_numbers_for_dates_and_the_reverse_get_a_warning(trained, given, message):
    booster = learn(frame(trained))
    assert_fits(booster, frame(trained))
    booster.predict(frame([None]))
    with pytest.warns(UserWarning, match=message):
        booster.predict(given)


def test_an_evaluation_set_in_pages_warns_once_of_its_dates():
    held_out = gb.PagedDMatrix(lambda: [(frame(CODES), LABELS)] * 2)
    with pytest.warns(UserWarning, match="held dates") as caught:
        fit({}, (frame(DAYS), LABELS), evals=[(held_out, "held")])
    assert len(caught) == 1


def test_a_file_with_no_record_of_dates_takes_either():
    document = json.loads(learn(frame(DAYS)).save_raw())
    assert document["version"] == 1
    del document["columns"]
    booster = gb.Booster(model_file=json.dumps(document).encode())
    assert_fits(booster, frame(DAYS))
    assert_fits(booster, frame((DAYS - pd.Timestamp(0)).dt.total_seconds()))


SPELLINGS = {
    "timestamps": frame(DAYS),
    "categories": frame(DAYS.astype("category")),
    "date categories": frame(DAYS.dt.date.astype("category")),
    "zoned": frame(DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo").astype("category")),
    "arrow": pa.table({"c": pa.array(DAYS.dt.date).dictionary_encode()}),
    "text": frame(DAYS.dt.strftime("%Y-%m-%d")),
}


@pytest.mark.parametrize("trained", SPELLINGS)
def test_dates_match_by_value(trained):
    booster = learn(SPELLINGS[trained])
    for table in SPELLINGS.values():
        assert_fits(booster, table)


def test_a_forgotten_offset_gets_a_warning():
    table, offsets = CODES[:, None] * 1.0, np.ones(120)
    booster, data = learn(table, base_margin=offsets), gb.DMatrix(table, LABELS)
    assert_fits(booster, gb.DMatrix(table, base_margin=offsets))
    booster.predict(table, pred_leaf=True)
    for forget in (
        lambda: booster.predict(table),
        lambda: booster.inplace_predict(table[:1]),
        lambda: pickle.loads(pickle.dumps(booster[:1])).predict(table, pred_contribs=True),
        lambda: booster.eval(data),
        lambda: booster.save_raw(format="xgboost"),
        lambda: fit({}, data, xgb_model=booster),
        lambda: fit({}, gb.DMatrix(table, LABELS, base_margin=offsets), evals=[(data, "test")]),
        lambda: fit({}, data, evals=[(gb.DMatrix(table, LABELS, base_margin=offsets), "test")]),
    ):
        with pytest.warns(UserWarning, match="base_margin"):
            forget()


@pytest.mark.parametrize("on_device", [False, True])
def test_codes_given_for_values_get_a_warning(request, on_device):
    move = np.array
    if on_device:
        request.getfixturevalue("cuda")
        move = pytest.importorskip("cupy").asarray
    booster = learn(frame(pd.Categorical(CODES + 1)))
    booster.predict(move([[1], [4], [9]]))
    with pytest.warns(UserWarning, match="'c' seems to hold the codes"):
        booster.predict(move(CODES[:, None]))
    with pytest.warns(UserWarning, match="No value of feature 'c' is among its categories"):
        booster.predict(move(np.arange(10, 20)[:, None]))


IDS = [2**62 + code for code in range(4)]
WITH_GAP = [*IDS, None]


@pytest.mark.parametrize(
    ("table", "numeric_type"),
    [
        (frame(pd.array(WITH_GAP, "Int64")), "int"),
        (frame(pd.array(WITH_GAP, "UInt64")), "int"),
        (frame(pd.array(WITH_GAP, "int64[pyarrow]")), "int"),
        (frame(pd.Series(WITH_GAP, dtype=object)), "float"),
        (pl.DataFrame({"c": WITH_GAP}), "int"),
        (pl.DataFrame({"c": WITH_GAP}, {"c": pl.Int128}), "float"),
        (pa.table({"c": WITH_GAP}), "int"),
        (pa.table({"c": pa.array(WITH_GAP, pa.decimal128(20))}), "float"),
        (np.ma.array([*IDS, 0], mask=[0, 0, 0, 0, 1])[:, None], "float"),
        ([[item] for item in [*IDS, np.nan]], "float"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_64_bit_ids_stay_distinct_beside_a_gap(table, numeric_type):
    booster = learn(frame(pd.Categorical(np.array(IDS)[CODES])))
    assert_allclose(predict_both_ways(booster, table)[:4], EFFECTS, atol=0.01)
    assert_fits(
        learn(table, np.arange(5), {"cat_penalty": 0}, feature_types="c"), table, np.arange(5)
    )
    assert learn(table, np.arange(5)).feature_types == [numeric_type]


@pytest.mark.parametrize("ids", [np.array(IDS), np.array(IDS, np.uint64) * np.uint64(3)])
def test_64_bit_ids_stay_distinct_on_a_device(cuda, ids):
    import cupy

    table = np.c_[ids[CODES], ids[CODES // 2]]
    host, device = (gb.DMatrix(t, LABELS, feature_types="c") for t in (table, cupy.asarray(table)))
    booster = fit({"device": "cuda", "eta": 1, "lambda": 0}, device.slice(range(40)), 2)
    assert booster.save_raw() == fit({"eta": 1, "lambda": 0}, host.slice(range(40)), 2).save_raw()
    assert_allclose(booster.predict(device).get(), LABELS, atol=0.01)


def test_ids_that_came_as_floats_get_a_warning():
    booster = learn(frame(pd.Categorical(np.array(IDS)[CODES])))
    with pytest.warns(UserWarning, match="'c' are float64 numbers so large"):
        booster.predict(frame([*IDS, np.nan]))


@pytest.mark.parametrize(
    "table",
    [
        frame(CODES).assign(key=uuid.uuid4(), tags=[{}] * 120, z=1j, mixed=[1, "?"] * 60),
        pl.DataFrame({"tags": [[1]] * 120, "c": CODES, "pair": [{"a": 1}] * 120}),
        pa.table({"tags": [[1]] * 120, "c": CODES}),
    ],
    ids=lambda table: type(table).__module__,
)
def test_extra_columns_may_hold_anything(table):
    booster, data = learn(frame(CODES)), gb.DMatrix(table, LABELS)
    for form in (
        table,
        pickle.loads(pickle.dumps(data)),
        gb.PagedDMatrix(lambda: [(table, LABELS)]),
    ):
        assert_fits(booster, form)
    fit({}, (frame(CODES), LABELS), evals=[(data.slice([0, 1]), "test")])


def test_only_the_columns_that_a_split_reads_are_converted(monkeypatch):
    booster = learn(frame(CODES).assign(constant=1, word="a"))
    read, convert = [], frames._pandas_column
    monkeypatch.setattr(frames, "_pandas_column", lambda s, n: read.append(n) or convert(s, n))
    table = frame(CODES).assign(constant="text", word=[[1]] * 120, extra="b")
    assert_allclose(booster.predict(table), LABELS, atol=0.01)
    assert read == ["c"]
    with pytest.raises(ValueError, match=r"lacks columns.*'word'"):
        booster.predict(frame(CODES).assign(constant=1))


@pytest.mark.parametrize("nothing", [None, np.nan, pd.NaT, pd.array([None] * 120, "string")])
@pytest.mark.parametrize("params", [{}, {"booster": "gblinear"}, {"tree_method": "exact"}], ids=str)
def test_a_column_that_was_empty_may_hold_anything_or_be_absent(nothing, params):
    table = frame(CODES / 2).assign(note=nothing)
    booster = learn(table, params=params)
    for later in (table.assign(note="late"), table.assign(note=DAYS), frame(CODES / 2)):
        assert_array_equal(booster.predict(later), booster.predict(table))
        fit(params, (table, LABELS), 1, evals=[(gb.DMatrix(later, LABELS), "test")])


def test_a_column_may_be_empty_in_one_batch_and_text_in_another():
    table = frame(np.array([None, *"abc"])[np.sort(CODES)])
    batches = [(frame([np.nan] * 30), LABELS[:30]), (table[30:], LABELS[30:])]
    paged = gb.PagedDMatrix(lambda: batches)
    assert fit({}, paged).save_raw() == fit({}, (table, LABELS)).save_raw()


@pytest.mark.parametrize(
    "options",
    [
        {"categorical_features": ["zip"]},
        {"categorical_features": "zip"},
        {"categorical_features": np.array([1])},
        {"categorical_features": [False, True, False]},
        {"feature_types": {"zip": "c"}},
        {"feature_types": {1: "c", "x": "float"}},
        {"feature_types": ["zip"]},
    ],
    ids=str,
)
def test_categorical_columns_may_be_named(options):
    table = pd.DataFrame({"x": 0.5, "zip": 10 * CODES, "word": "a"})
    expected = learn(table.astype({"zip": "category"})).save_raw()
    assert learn(table, **options).save_raw() == expected
    paged = gb.PagedDMatrix(lambda: [(table, LABELS)], **options)
    assert fit({"eta": 1, "lambda": 0}, paged, 3).save_raw() == expected
    estimator = gb.GPUBoostRegressor(n_estimators=1, device="cpu", **options).fit(table, LABELS)
    assert estimator.get_booster().feature_types == ["float", "c", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical_features": ["zpi"]}, "'zpi', which the data lacks. Did you mean 'zip'"),
        ({"categorical_features": [2]}, "positions from 0 to 1, but it holds 2"),
        ({"categorical_features": [True]}, "1 booleans for 2 features"),
        ({"feature_types": {"zip": "category"}}, "feature_types holds 'category'"),
    ],
)
def test_a_wrong_name_for_a_categorical_column(options, message):
    with pytest.raises(ValueError, match=message):
        gb.DMatrix(pd.DataFrame({"x": [0], "zip": 1}), **options)


GRADES = ["poor", "fair", "unused", "good", "best"]
GRADED = np.array(GRADES)[[0, 1, 3, 4]][CODES]
ORDERED = frame(pd.Categorical(GRADED, GRADES, ordered=True))


@pytest.mark.parametrize(
    "table",
    [ORDERED, pa.table(ORDERED), pl.DataFrame({"c": GRADED}, {"c": pl.Enum(GRADES)})],
    ids=lambda table: type(table).__module__,
)
@pytest.mark.parametrize(
    ("params", "options"),
    [
        ({"monotone_constraints": {"c": -1}}, {}),
        ({"tree_method": "exact"}, {}),
        ({"booster": "gblinear"}, {}),
        ({}, {"feature_types": {"c": "int"}}),
    ],
    ids=str,
)
def test_an_ordered_categorical_is_used_by_its_order_on_request(table, params, options):
    booster = learn(table, -LABELS, params, **options)
    as_numbers = learn(frame(ORDERED.c.cat.codes), -LABELS, params)
    found = predict_both_ways(booster, frame([*GRADES, "new"]))
    assert_array_equal(found, as_numbers.predict(frame([0, 1, 2, 3, 4, 1])))


@pytest.mark.parametrize("category_names", [False, True])
def test_an_ordered_model_is_the_same_on_cuda_in_pages_and_in_xgboost(cuda, category_names):
    xgboost, params = pytest.importorskip("xgboost"), {"monotone_constraints": [1]}
    booster = fit(params, (ORDERED, LABELS))
    paged = gb.PagedDMatrix(lambda: [(ORDERED[:2], LABELS[:2]), (ORDERED[2:], LABELS[2:])])
    assert fit(params | {"device": "cuda"}, paged).save_raw() == booster.save_raw()
    with warnings.catch_warnings(action="ignore"):
        exported = booster.save_raw(format="xgboost", category_names=category_names)
    assert_fits(booster, ORDERED, xgboost.Booster(model_file=exported).inplace_predict(ORDERED))
    assert_fits(gb.Booster(model_file=exported), ORDERED, booster.predict(ORDERED))


def test_a_series_is_one_row():
    table = pd.DataFrame({"word": np.array([*"ab"])[CODES % 2], "day": DAYS, "x": CODES // 2})
    booster = learn(table)
    estimator = gb.GPUBoostRegressor(n_estimators=2, device="cpu", missing=-1).fit(table, LABELS)
    for model in (booster, estimator):
        assert model.predict(table.iloc[2][::-1]) == model.predict(table)[2]
    assert_fits(learn(np.c_[CODES % 2, CODES // 2]), pd.Series([0, 1]), [8])
    with pytest.raises(ValueError, match="Series, so it is read as one row, but its index lacks"):
        booster.predict(table.x)


def test_a_series_is_a_column_for_a_model_of_one_feature():
    booster = learn(frame(CODES))
    assert_fits(booster, frame(CODES).c)
    assert_fits(booster, frame(CODES).iloc[2], [8])


def test_codes_among_numbers_are_categories():
    table = frame(np.array([17001, "PC 17599", 350.0, "A/5 21171"], object)[CODES])
    with pytest.warns(UserWarning, match="'c' mixes text, such as 'PC 17599', with 17001"):
        booster = learn(table)
    assert learn(table, categorical_features=["c"]).save_raw() == booster.save_raw()
    assert_fits(booster, table)
    for numbers in ([350, 17001], [350.0, 17001.0], ["350", "17001"]):
        assert_fits(booster, frame(numbers), [8, 3])


def test_words_among_numbers_are_categories_only_on_request():
    table = frame(np.array([1, 2, "none", datetime.date.min], object)[CODES])
    with pytest.raises(ValueError, match=r"'c' mixes text.*name it in categorical_features"):
        learn(table)
    assert_fits(learn(table, categorical_features=["c"]), table)


def test_codes_with_decimals_take_their_own_numbers():
    table = frame(np.array([250.1, "V45.8", 401.9, "E11"], object)[CODES])
    assert_fits(learn(table, categorical_features="c"), frame([401.9, 250.1]), [8, 3])


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [(CODES, [1.5, "n/a"], "such as 'n/a', with 1.5"), (DAYS, ["2025-03-01", "soon"], "'soon'")],
)
def test_an_error_quotes_the_cell_that_does_not_fit(trained, given, message):
    with pytest.raises(ValueError, match=message):
        learn(frame(trained)).predict(frame(given))


@pytest.mark.parametrize(("first", "second"), [(np.float32, float), (float, np.float32)])
def test_fractions_as_categories_match_in_either_precision(cuda, first, second):
    import cupy

    table = np.array([0.1, 0.5, 1.3, 2.3])[CODES, None]
    booster = learn(table.astype(first), feature_types="c")
    assert_fits(booster, table.astype(second))
    assert_allclose(booster.predict(cupy.asarray(table.astype(second))).get(), LABELS, atol=0.01)


def test_extra_columns_may_share_a_name():
    booster = learn(frame(CODES))
    assert_fits(booster, pd.DataFrame(np.c_[CODES, CODES, CODES], columns=[*"xcx"]))
    with pytest.raises(ValueError, match="2 columns named 'c'"):
        booster.predict(pd.DataFrame([[0, 1]], columns=[*"cc"]))


def test_types_that_are_set_later_add_to_the_earlier_ones():
    data = gb.DMatrix(frame(CODES).assign(d=1, e=2), categorical_features=["c"])
    data.set_info(feature_types={"e": "c"})
    assert data.feature_types == ["c", "int", "c"]
