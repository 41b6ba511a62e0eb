"""`calendar_parts`: trees split on the parts of dates, and the user still sees the raw columns."""

import importlib
import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import gpuboost as gb
from gpuboost.data import calendar
from gpuboost.data.binning import table_bins
from gpuboost.data.schema import PARTS
from tests.reference_trees import expectation
from tests.tables import cells

N = 500
RANDOM = np.random.default_rng(0)
TIMES = pd.to_datetime(1_500_000_000 + 900 * RANDOM.integers(0, 100_000, N), unit="s")
FRAME = pd.DataFrame({"x": RANDOM.normal(size=N), "when": TIMES, "z": RANDOM.normal(size=N)})
Y = np.asarray(3 * (TIMES.day_of_week >= 5) * (1 + (FRAME.x > 0)) + (TIMES.hour > 11) + FRAME.z / 2)
FRAME.loc[::41, "when"] = pd.NaT
TEXT = FRAME.assign(when=FRAME.when.dt.strftime("%Y-%m-%dT%H:%M:%S"))
ZONED = FRAME.assign(when=FRAME.when.dt.tz_localize("UTC").dt.tz_convert("Australia/Sydney"))
ARRAY = FRAME.assign(when=(FRAME.when - pd.Timestamp(0)).dt.total_seconds()).to_numpy()
PARAMS = {"device": "cpu", "max_depth": 4, "calendar_parts": True}

reads_seconds = pytest.mark.filterwarnings("ignore:Feature 'when' held dates")


def fit(table=FRAME, n_rounds=4, label=Y, earlier=None, **params):
    data = table if hasattr(table, "num_row") else gb.DMatrix(table, label)
    return gb.train(PARAMS | params, data, n_rounds, xgb_model=earlier)


def parts(booster):
    return json.loads(booster.save_raw()).get("calendar", [])


def split_names(booster):
    return set(booster.trees_to_dataframe().Feature) - {"Leaf"}


def pandas_parts(times):
    hours = times.hour + times.minute / 60 + times.second / 3600
    return np.array([times.day_of_week, times.month, times.day, times.day_of_year, hours], float)


@pytest.mark.parametrize("zone", ["UTC", "America/St_Johns", "Australia/Lord_Howe", "-03:30"])
def test_parts_are_those_of_pandas(zone):
    starts = calendar.zone_offsets(zone)[0][1:]
    seconds = np.r_[
        np.random.default_rng(1).integers(-(10**9), 2 * 10**9, 3000), starts, starts - 1
    ]
    seconds = seconds[(seconds > -(10**9)) & (seconds < 2 * 10**9)]
    times = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(zone)
    found = calendar.parts_of(seconds, zone, PARTS)
    np.testing.assert_allclose(found, pandas_parts(times), rtol=0, atol=1e-9)
    assert np.isnan(calendar.parts_of(np.array([np.nan, np.inf, -1e300]), zone, PARTS)).all()


def test_the_weekday_carries_over_to_later_dates():
    days = pd.date_range("2020-01-01", periods=600)
    table, label = pd.DataFrame({"day": days.strftime("%Y-%m-%d")}), 10.0 * (days.day_of_week >= 5)
    booster = fit(table[:400], 20, label[:400])
    assert np.abs(booster.predict(table[400:]) - label[400:]).max() < 0.1
    assert split_names(booster) == {"weekday(day)"}
    assert parts(booster) == [{"feature": 0, "zone": "UTC", "parts": list(PARTS[:4])}]


def test_the_default_has_no_parts():
    document = json.loads(gb.train({"device": "cpu"}, gb.DMatrix(FRAME, Y), 1).save_raw())
    assert document["version"] == 1 and "calendar" not in document


def test_parts_that_do_not_vary_among_weighted_rows_are_left_out():
    mondays = pd.date_range("2024-01-01", periods=5, freq="7D", tz="Europe/Oslo")
    table = pd.DataFrame({"when": mondays.append(mondays[:1] + pd.Timedelta(hours=1000))})
    booster = fit(gb.DMatrix(table, range(6), weight=[1] * 5 + [0]))
    assert parts(booster)[0]["parts"] == ["day_of_month", "day_of_year"]


@pytest.mark.filterwarnings("ignore:Nearly all values")
@pytest.mark.parametrize(
    "values",
    [
        ["20240105", "20240106"],
        ["2024-01-05", "soon"],
        ["2024-01-05", "2024-13-45"],
        ["2024-01-05-01", "2024-01-06-02"],
        pd.to_timedelta([1, 50], "h"),
        [None, None],
    ],
)
def test_what_is_not_a_date_is_left_as_it_was(values):
    table = FRAME.assign(when=list(values) * (N // 2))
    assert fit(table).save_raw() == fit(table, calendar_parts=False).save_raw()


@pytest.mark.filterwarnings("ignore:Nearly all values")
@pytest.mark.parametrize("stray", ["", "0000-00-00"])
def test_a_stray_value_among_dates_is_named(stray):
    with pytest.warns(UserWarning, match=f"'when' looks like dates, but '{stray}' is not one"):
        fit(TEXT.assign(when=TEXT.when.mask(TEXT.index == 300, stray)))


SPELLINGS = {
    "text": lambda: TEXT,
    "categories of text": lambda: TEXT.astype({"when": "category"}),
    "categories of times": lambda: FRAME.astype({"when": "category"}),
    "objects": lambda: FRAME.astype({"when": object}),
    "polars": lambda: pytest.importorskip("polars").from_pandas(TEXT),
    "arrow": lambda: pytest.importorskip("pyarrow").table(FRAME),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_one_model_and_one_prediction(spelling):
    table, booster = SPELLINGS[spelling](), fit()
    assert fit(table).save_raw() == booster.save_raw()
    assert (booster.predict(table) == booster.predict(FRAME)).all()


def test_text_that_is_no_date_is_refused_at_prediction():
    with pytest.raises(ValueError, match=r"'when' held dates.*'soon'"):
        fit(TEXT).predict(TEXT[1:3].assign(when=["2024-01-05", "soon"]))


@pytest.mark.parametrize("table", [FRAME, TEXT])
def test_dates_that_have_lost_their_zone_get_a_warning(table):
    booster = fit(ZONED)
    with pytest.warns(UserWarning, match="'when' had the time zone Australia/Sydney"):
        assert (booster.predict(table) == booster.predict(ZONED)).all()


def test_an_arrow_zone_without_a_colon():
    assert calendar.zone_offsets("-0530")[1].tolist() == [-5.5 * 3600]


def test_parts_follow_the_wall_clock_of_training():
    booster, in_utc = fit(ZONED), FRAME.assign(when=FRAME.when.dt.tz_localize("UTC"))
    seen = cells(gb.DMatrix(in_utc), booster._model.schema)[:, 3:]
    np.testing.assert_allclose(seen.T, pandas_parts(ZONED.when.dt), atol=1e-9)
    data = gb.DMatrix(ZONED, Y)
    tables = [pytest.importorskip("polars").from_pandas(ZONED), data.slice(np.arange(N))]
    for table in [*tables, pickle.loads(pickle.dumps(data))]:
        assert fit(table).save_raw() == booster.save_raw()


@pytest.mark.parametrize(("ends", "zone"), [(["+05:30"], "+05:30"), (["Z", "-02:00"], "UTC")])
def test_text_has_the_offset_that_all_of_it_shares(ends, zone):
    assert parts(fit(TEXT.assign(when=TEXT.when + ends * (N // len(ends)))))[0]["zone"] == zone


@reads_seconds
def test_every_form_of_row_is_predicted_alike():
    booster = fit(ZONED)
    expected, text = booster.predict(ZONED), TEXT.assign(when=TEXT.when + "Z")
    for table in (ARRAY, scipy.sparse.csr_matrix(ARRAY), text[["z", "when", "x"]]):
        assert (booster.predict(table) == expected).all()
    for row in (ARRAY[1:2], ZONED.iloc[1], text[1:2]):
        assert booster.predict(row) == expected[1]
    for other in (booster[:], booster.copy(), pickle.loads(pickle.dumps(booster))):
        assert (other.predict(text) == expected).all()
    with pytest.raises(ValueError, match="data has 8 columns, but the model was trained on 3"):
        booster.predict(np.zeros((1, 8)))


@reads_seconds
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_seconds_on_a_device_get_the_same_parts(cuda, dtype):
    cupy, schema = importlib.import_module("cupy"), fit(ZONED)._model.schema
    rows = ARRAY.astype(dtype)
    rows[:5, 1] = [-1e9 - 0.5, np.inf, 1e14, -1e14, calendar.zone_offsets("Australia/Sydney")[0][9]]
    on_device = gb.DMatrix(cupy.asarray(rows))
    assert not isinstance(on_device.features(cuda, schema).data, np.ndarray)
    np.testing.assert_array_equal(cells(on_device, schema, cuda), cells(gb.DMatrix(rows), schema))


def test_cuda_gives_the_same_bytes(cuda):
    booster, on_cuda = fit(TEXT, 2), fit(TEXT, 2, device="cuda")
    assert on_cuda.save_raw() == booster.save_raw()
    for kind in ({}, {"pred_contribs": True}, {"pred_interactions": True}):
        assert (on_cuda.predict(TEXT[:9], **kind) == booster.predict(TEXT[:9], **kind)).all()


@pytest.mark.parametrize("table", [TEXT, ZONED])
def test_pages_groups_of_columns_and_a_resumed_fit_give_the_same_bytes(table, monkeypatch):
    table = table.assign(town=list("abcde") * (N // 5), due=TIMES.normalize()[::-1])
    expected = fit(table).save_raw()
    assert fit(table, 3, earlier=fit(table, 1).save_raw()).save_raw() == expected
    batches = [(table[run], Y[run]) for run in (slice(1), slice(1, 2), slice(2, None))]
    with gb.PagedDMatrix(lambda: batches, page_rows=128) as paged:
        assert fit(paged).save_raw() == expected
    monkeypatch.setattr(table_bins, "LARGE_CELLS", 0)
    assert fit(table).save_raw() == expected


@reads_seconds
def test_a_fit_continues_on_seconds():
    for table in (ARRAY, scipy.sparse.csr_matrix(ARRAY)):
        assert fit(table, 3, earlier=fit(n_rounds=1)).save_raw() == fit().save_raw()


def test_cv_scores_with_the_parts():
    def error(params):
        return list(gb.cv(params, gb.DMatrix(FRAME, Y), 8, nfold=2)["test-rmse-mean"])[-1]

    assert error(PARAMS) < error(PARAMS | {"calendar_parts": False}) / 2


def test_the_user_sees_the_raw_columns():
    model = gb.GPUBoostRegressor(n_estimators=4, **PARAMS).fit(TEXT, Y)
    booster = model.get_booster()
    assert model.n_features_in_ == booster.num_features() == len(model.feature_importances_) == 3
    assert booster.feature_names == list(model.feature_names_in_) == ["x", "when", "z"]
    splits = booster.trees_to_dataframe()
    gain = splits.Gain[splits.Feature.str.contains("when")].sum()
    assert booster.get_score(importance_type="total_gain")["when"] == pytest.approx(gain)
    booster.feature_names = ["a", "day", "c"]
    assert "[weekday(day)<" in booster.get_dump()[0]


def test_a_date_and_its_parts_are_one_player_in_shap():
    booster = fit(n_rounds=3, max_depth=6)
    model, rows = booster._model, FRAME[:4]
    assert len(split_names(booster) - {"x", "z"}) > 2
    members = [[0], [1, *range(3, 8)], [2]]
    contributions, interactions = np.zeros((4, 3)), np.zeros((4, 3, 3))
    for index, row in enumerate(cells(gb.DMatrix(rows), model.schema)):

        def worth(*players, row=row):
            known = {feature for player in players for feature in members[player]}
            return sum(expectation(tree, row, known) for tree in model.learner.trees)

        for a, b, c in itertools.permutations(range(3)):
            gains = [worth(a, *known) - worth(*known) for known in ((), (b,), (c,), (b, c))]
            contributions[index, a] = np.dot(gains, [2, 1, 1, 2]) / 6
            interactions[index, a, b] = np.dot(gains, [-1, 1, -1, 1]) / 4
        np.fill_diagonal(interactions[index], contributions[index] - interactions[index].sum(1))
    found = booster.predict(rows, pred_contribs=True)
    np.testing.assert_allclose(found[:, :3], contributions, atol=1e-12)
    np.testing.assert_allclose(found.sum(1), booster.predict(rows))
    found = booster.predict(rows, pred_interactions=True)
    np.testing.assert_allclose(found[:, :3, :3], interactions, atol=1e-12)


@pytest.mark.parametrize(
    "params",
    [
        {"multi_strategy": "multi_output_tree", "objective": "multi:softprob", "num_class": 3},
        {"booster": "adaboost", "num_class": 3},
        {"tree_method": "exact"},
    ],
)
def test_other_kinds_of_tree(params):
    saved = fit(TEXT, label=np.digitize(Y, [1, 3]), **params).save_raw()
    booster = gb.Booster({"device": "cpu"}, model_file=saved)
    assert "weekday(when)" in split_names(booster)
    sums = booster.predict(TEXT, pred_contribs=True).sum(-1)
    np.testing.assert_allclose(sums, booster.predict(TEXT, output_margin=True), atol=1e-12)


def test_a_monotone_date_and_a_linear_model_have_no_parts():
    for params in ({"monotone_constraints": (0, 1, 0)}, {"booster": "gblinear"}):
        assert fit(TEXT, **params).save_raw() == fit(calendar_parts=False, **params).save_raw()
    assert parts(fit(monotone_constraints=(0, 0, 1)))
    with pytest.raises(ValueError, match="'when': the model has its calendar parts"):
        fit(earlier=fit(), monotone_constraints={"when": 1})


@pytest.mark.parametrize("groups", [[[1, 2]], [[0, 2]]])
def test_parts_belong_to_the_groups_of_their_column(groups):
    booster = fit(interaction_constraints=groups)
    sizes = np.abs(booster.predict(FRAME, pred_interactions=True)).sum(0)
    assert sizes[0, 1] == 0 and (sizes[1, 2] > 0) == (groups == [[1, 2]])
    assert {"weekday(when)", "hour(when)"} <= split_names(booster[0])
    with pytest.raises(ValueError, match="feature 3, but the data has 3"):
        fit(interaction_constraints=[[0, 3]])


def test_parts_have_the_weight_of_their_column():
    def used(weights):
        return set(
            fit(gb.DMatrix(FRAME, Y, feature_weights=weights), colsample_bytree=0.25).get_score()
        )

    assert used([1, 0, 1]) == {"x", "z"} and used([0, 1, 0]) == {"when"}


def test_export_is_refused_only_if_a_tree_splits_on_a_part():
    with pytest.raises(ValueError, match=r"parts of 'when'.*weekday\(when\).*calendar_parts=False"):
        fit().save_raw(format="xgboost")
    label = 1.0 * (FRAME.x > 0)
    booster, plain = (fit(label=label, calendar_parts=on) for on in (True, False))
    assert parts(booster)
    assert booster.save_raw(format="xgboost") == plain.save_raw(format="xgboost")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.pop("calendar"), "calendar is missing"),
        (lambda file: file.update(version=3), "feature"),
        (lambda file: file.update(booster="gblinear"), "linear model"),
        (lambda file: file["calendar"].extend(file["calendar"]), "each feature once"),
        (lambda file: file["calendar"][0].update(feature=0), "held dates"),
        (lambda file: file["calendar"][0].update(parts=["season"]), "some of weekday"),
        (lambda file: file["calendar"][0].update(parts=["weekday"]), "feature"),
        (lambda file: file["calendar"][0].update(zone="Mars/Olympus"), "time zone"),
        (lambda file: file["calendar"][0].update(zone="Europe"), "time zone"),
        (lambda file: file["calendar"][0].update(zone="+99:00"), "time zone"),
        (lambda file: file["calendar"][0].update(zone=math.pi), "a string"),
    ],
)
def test_a_damaged_file_is_refused(damage, message):
    file = json.loads(fit().save_raw())
    assert file["version"] == 4 and file["schema"]["n_features"] == 3
    damage(file)
    with pytest.raises(ValueError, match=message):
        gb.Booster(model_file=json.dumps(file).encode())
