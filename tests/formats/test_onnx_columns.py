"""An exported graph reads raw columns as gpuboost does: categories, gaps, dates and offsets."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.auto import plans
from gpuboost.data import calendar
from gpuboost.data.schema import PARTS, Schema
from gpuboost.data.times import seconds_of_level
from tests.formats.onnx_runtime import assert_agrees, assert_close, run, session_of
from tests.sample_models import booster_of, numbers, stump, table


def fit(rows, target, **params):
    params = {"n_estimators": 8, "max_depth": 4, "device": "cpu", "min_cat_rows": 3} | params
    return gb.GPUBoostRegressor(**params).fit(rows, target)


def fit_levels(levels, dtype="category", **params):
    """A model of one column, "x", in which every level has an effect of its own."""
    frame = pd.DataFrame({"x": pd.Series(np.array(levels * 10, object), dtype=dtype)})
    return fit(frame, np.arange(len(frame)) % len(levels), **params)


def column(values, dtype=object):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def signature(model):
    return [(item.name, item.type, item.shape) for item in session_of(model).get_inputs()]


def test_each_column_is_an_input_even_if_no_tree_reads_it():
    frame, classes = table()
    frame = frame.assign(same=1, flag=frame["size"] > 0, nothing=np.nan)
    model = fit(frame, classes)
    texts = ("town", "nothing")
    kinds = ["tensor(string)" if name in texts else "tensor(double)" for name in frame]
    assert signature(model) == [(n, t, ["rows", 1]) for n, t in zip(frame, kinds, strict=True)]
    assert_agrees(model, frame)


def test_columns_with_no_names_are_one_matrix():
    features, target = numbers()
    features = np.column_stack([features[:, :2], 10 * np.round(target), features[:, 2:]])
    model = fit(features, target + np.nan_to_num(features[:, 3]), categorical_features=[2])
    assert signature(model) == [("input", "tensor(double)", ["rows", 5])]
    assert_agrees(model, features)


def test_text_with_no_names_needs_an_input_for_each_column():
    frame, classes = table()
    model = fit(frame.to_numpy(object), classes)
    assert_agrees(model, frame.to_numpy(object), frame.set_axis(["f0", "f1", "f2"], axis=1))


def test_missing_rare_and_unseen_text():
    random = np.random.default_rng(0)
    common = ["a", "é", "日本", " a", None]
    frame = column([*random.choice(common, 300), *(f"rare {i}" for i in range(60))])
    model = fit(frame, pd.factorize(frame["x"])[0].clip(max=4))
    rows = column([*common, np.nan, pd.NA, "rare 1", "unseen"])
    assert len(np.unique(model.predict(rows))) == 6
    assert_agrees(model, rows)
    assert_agrees(model, column([None]), column([""]))


@pytest.mark.filterwarnings("ignore:Nearly all values")
@pytest.mark.parametrize("n_rare", [0, 400])  # So many are not listed, and count as "other".
def test_unseen_categories_as_missing(n_rare, tmp_path):
    frame = column([*["a", "b", None] * 50, *(f"rare {i}" for i in range(n_rare))])
    model = fit(frame, pd.factorize(frame["x"])[0].clip(max=2) ** 2)
    model.set_params(unseen_categories="missing")
    rows = column(["a", "b", None, "unseen"])
    model.save_model(tmp_path / "m.onnx", format="onnx")
    assert_close(run((tmp_path / "m.onnx").read_bytes(), rows)[0], model.predict(rows))
    assert (model.predict(rows)[2] == model.predict(rows)[3]) == (n_rare == 0)


def test_a_graph_does_not_refuse_unseen_categories(tmp_path):
    model = fit_levels(["a", "b"], unseen_categories="error")
    with pytest.raises(ValueError, match='unseen_categories="error"'):
        model.save_model(tmp_path / "m.onnx", format="onnx")


def test_without_the_other_category_an_unseen_value_is_missing():
    schema = Schema.of(1, ["x"], ["c"], {0: ["a", "b"]})
    booster = booster_of([stump(right_codes=[1])], schema)
    assert run(booster, column(["a", "b", "c", None]))[0].tolist() == [-0.5, 1.5, 1.5, 1.5]


def test_a_model_that_knows_only_codes_says_so():
    booster = booster_of(
        [stump(right_codes=[1])], Schema.of(1, ["x"], ["c"], {0: range(2)}, "codes")
    )
    with pytest.warns(UserWarning, match="categories of 'x' by their codes alone"):
        assert_agrees(booster, column(["a", "b"], "category"), column([0, 1]))


def test_a_category_spelled_like_a_missing_value_stays_a_category():
    model = fit_levels(["None", "", "a", None])
    with pytest.warns(UserWarning, match="'x' include '', 'None'.*missing values as 'nan'"):
        assert_agrees(model, column(["None", "", "a", np.nan]))


@pytest.mark.parametrize(
    "levels", [[3, -7, 0, 2**53], [True, False], [0.1, 0.2, 2.0, 0.2 + 1e-12]], ids=str
)
def test_categories_that_are_numbers(levels):
    model = fit_levels([*levels, None])
    values = [*levels, *np.float32(levels), -0.0, 99, 0.3, np.inf, np.nan]
    assert len(np.unique(model.predict(column(levels, float)))) == len(levels)
    assert_agrees(model, column(values, float))


def test_a_column_of_text_and_numbers_takes_floats():
    """A later file with gaps and no text in that column is read as floats."""
    model = fit_levels(["7", "-12", "2.5", "A 5", None], object)
    assert_agrees(model, column([7, -12, 2.5, 8, np.nan], float))


def test_ids_too_large_for_float64_come_as_int64():
    ids = [2**60, 2**60 + 1, -(2**60), 5]
    model = fit_levels([*ids, -1], missing=-1)
    assert signature(model) == [("x", "tensor(int64)", ["rows", 1])]
    rows, fed = [*ids, 2**60 + 2, -1, None], [*ids, 2**60 + 2, -1, -(2**63)]
    assert_agrees(model, column(rows, "Int64"), column(fed, np.int64))


@pytest.mark.parametrize("params", [{"use_category_order": True}, {"booster": "gblinear"}], ids=str)
def test_ordered_categories(params):
    levels = ["low", "middle", "high", "top"]
    frame = column([*levels, None] * 10, pd.CategoricalDtype(levels, ordered=True))
    model = gb.GPUBoostRegressor(n_estimators=5, device="cpu", **params)
    assert_agrees(model.fit(frame, np.arange(50) % 5), column([*levels, None, "unseen"]))


def test_thousands_of_levels_make_a_small_file():
    random = np.random.default_rng(0)
    ids = random.integers(3000, size=15_000)
    frame = column([f"id{i}" for i in ids])
    model = fit(frame, random.normal(size=3000)[ids], min_cat_rows=1, max_cat_threshold=1000)
    booster = model.get_booster()
    assert_agrees(model, frame)
    assert len(booster.save_raw(format="onnx")) < 3 * len(booster.save_raw())


@pytest.mark.parametrize("booster", ["gbtree", "gblinear"])
@pytest.mark.parametrize(("missing", "dtype"), [(0, float), (-9.9, float), (-9.9, np.float32)])
def test_the_missing_value(missing, dtype, booster):
    features, target = numbers()
    features = np.nan_to_num(features, nan=missing).astype(dtype)
    model = gb.GPUBoostRegressor(n_estimators=5, device="cpu", missing=missing, booster=booster)
    assert_agrees(model.fit(features, target), features)


def test_the_missing_value_is_a_category_and_not_its_code():
    assert_agrees(fit_levels([1, 5, 6, 7], missing=1), column([1, 5, 6, 7, 8, np.nan], float))


def test_dates_go_in_as_they_are_and_durations_as_seconds():
    times = pd.Series(pd.date_range("1969-12-31 23:59:59", periods=100, freq="25ms"))
    frame = pd.DataFrame({"date": times, "wait": (times - times[0])[::-1].to_numpy()})
    frame["day"] = pd.Categorical(pd.to_datetime(np.arange(100) % 4, unit="D"))
    frame.iloc[::9] = pd.NaT
    model = fit(frame, np.sin(np.arange(100) / 9) + np.arange(100) % 4)
    assert_agrees(model, frame, frame.assign(wait=frame["wait"].dt.total_seconds()))
    metadata = session_of(model).get_modelmeta().custom_metadata_map
    assert metadata == {"durations": '["wait"]'}


def test_every_spelling_of_a_date_gives_the_same_seconds():
    from gpuboost.formats.onnx.dates import seconds_of
    from gpuboost.formats.onnx.graph import Graph

    random = np.random.default_rng(0)
    numbers = [*random.integers(-719_000, 2_900_000, 2000), *range(-30, 1500), -25508, 11016]
    clocks = ["07", "23:59", "00:08:09", "13:30:59.025", "13:30:00.999999"]
    zones = ["", "Z", "+02", "-08:00", "+05:30", "-0030", "+1245", "+00:53:28"]
    ends = ["", *(mark + clock + zone for mark in "T " for clock in clocks for zone in zones)]
    texts = [str(day) + random.choice(ends) for day in np.array(numbers).astype("M8[D]")]
    graph = Graph([])
    graph.output("seconds", seconds_of(graph, graph.input("x", object, 1, "")), float, [1])
    contents, gaps = graph.dumps(""), ["", None, np.nan, pd.NA, pd.NaT]
    expected = [*map(seconds_of_level, texts), *[np.nan] * len(gaps)]
    np.testing.assert_array_equal(run(contents, column([*texts, *gaps]))[0][:, 0], expected)
    assert run(contents, column([]))[0].shape == (0, 1)


@pytest.mark.parametrize("bad", ["05/01/2024", "2024-13-01", 1704412800.0])
def test_text_that_is_not_a_date_stops_the_run(bad):
    model = fit(column(pd.date_range("2024-01-01", periods=50), None), np.arange(50))
    with pytest.raises(Exception, match="x holds text that is not a date"):
        run(model, column(["2024-01-05", bad]))


def test_dates_with_no_names_need_an_input_for_each_column():
    frame = pd.DataFrame({"f0": pd.date_range("2024-01-01", periods=50).astype(str), "f1": 1.0})
    model = fit(frame.to_numpy(object), np.arange(50) % 7, calendar_parts=True)
    assert_agrees(model, frame.to_numpy(object), frame)


@pytest.mark.parametrize("zone", ["UTC", "+05:30", "Europe/Oslo", "Australia/Lord_Howe"])
def test_calendar_parts(zone):
    from gpuboost.formats.onnx.calendar import Date
    from gpuboost.formats.onnx.graph import Graph

    random = np.random.default_rng(0)
    changes = calendar.zone_offsets(zone)[0]
    midnights = calendar.DAY * np.arange(-1000.0, 50_000.0)
    edges = np.concatenate([changes, midnights, [calendar.FARTHEST, -calendar.FARTHEST, np.nan]])
    seconds = np.concatenate([edges, edges - 0.25, random.uniform(-1e15, 1e15, 1000)])
    graph = Graph([])
    date = Date(graph, graph.input("input", float, 1, ""), zone)
    for part in PARTS:
        graph.output(part, date.part(part), float, [1])
    parts = np.hstack(run(graph.dumps(""), seconds[:, None]))
    np.testing.assert_array_equal(parts.T, calendar.parts_of(seconds, zone, PARTS))


@pytest.fixture
def few_rounds(monkeypatch):
    monkeypatch.setattr(plans, "MOST_ROUNDS", 8)


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize("as_text", [False, True])
def test_the_automatic_classifier_with_dates_and_groups(as_text):
    frame, classes = table()
    dates = pd.Series(pd.date_range("2024-01-01", periods=200, freq="41h", tz="America/New_York"))
    labels = np.where(dates.dt.day_of_week > 4, "weekend", classes.astype(str))
    dates = dates.map(pd.Timestamp.isoformat) if as_text else dates
    frame = frame.assign(date=dates.mask(dates.index % 17 == 0), shop=[*"abcdefghij"] * 20)
    model = gb.AutoClassifier("fast", device="cpu", verbose=False).fit(frame, labels, groups="shop")
    assert "weekday(date)" in "".join(model.get_booster().get_dump())
    assert_agrees(model, frame)


@pytest.mark.usefixtures("few_rounds")
@pytest.mark.parametrize(("role", "bad"), [("offset", np.inf), ("exposure", 0.0)])
def test_the_automatic_regressor_with_an_offset_or_exposure(role, bad):
    frame, classes = table()
    frame = frame.assign(years=np.linspace(0.5, 2, len(frame)))
    model = gb.AutoRegressor("fast", objective="count:poisson", device="cpu", verbose=False)
    assert_agrees(model.set_params(**{role: "years"}).fit(frame, classes), frame)
    assert np.isnan(run(model, frame[:2].assign(years=[bad, np.nan]))[0]).all()


def test_columns_keep_names_that_the_graph_would_use():
    frame, classes = table()
    model = gb.GPUBoostClassifier(n_estimators=2, device="cpu")
    contents = model.fit(frame, classes).get_booster().save_raw(format="onnx")
    internal = [
        word for word in ("constant_0", "Shape_0", "constant_1") if word.encode() in contents
    ]
    names = [*internal, "label", "label_", "probabilities", "rows", "a b/c:ü"]
    assert internal
    frame = frame.assign(**dict.fromkeys(names, frame["size"] ** 2))
    assert_agrees(model.fit(frame, classes), frame)
    outputs = [item.name for item in session_of(model).get_outputs()]
    assert outputs == ["label__", "probabilities_"]


@pytest.mark.parametrize(
    ("name", "levels", "labels", "problem"),
    [
        ("", ["a"], None, "the empty name of column 0"),
        ("\udc80", ["a"], None, "the name of a column, which is not valid Unicode"),
        ("x", ["a\udc80"], None, "a category of 'x', which is not valid Unicode"),
        ("x", ["", "nan", "None", "<NA>"], None, "the missing values of 'x'"),
        ("x", [2**63 + 1], None, "the categories of 'x', which fit neither float64 nor"),
        ("x", [0.5, 2**60], None, "the categories of 'x', which fit neither float64 nor"),
        ("x", ["a"], f"[1, {2**70}]", "the class labels"),
        ("x", ["a"], '["a", "\\udc80"]', "a class label, which is not valid Unicode"),
    ],
)
def test_what_onnx_cannot_hold_is_refused_by_name(name, levels, labels, problem):
    schema = dataclasses.replace(Schema.of(1, [name], ["c"], {0: levels}), has_other=True)
    attributes = {"classes": labels} if labels else {}
    booster = booster_of([stump(right_codes=[0])], schema, "binary:logistic", attributes=attributes)
    with pytest.raises(ValueError, match=f"ONNX cannot hold .*{problem}"):
        booster.save_raw(format="onnx")
