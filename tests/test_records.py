"""Records, and the path for a few rows, against a DMatrix of the same rows as a frame."""

import contextlib
import copy
import datetime as dt
import functools
import math
import pickle
import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from dateutil import tz
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost import inference
from gpuboost.backends import select_backend
from gpuboost.data.inputs.encoder import encoder_for
from gpuboost.data.inputs.few_rows import NotPlain, read_cells

N_ROWS = 400
OSLO = ZoneInfo("Europe/Oslo")
MISSING = -999.9  # Another number in float32.


def make_table():
    random = np.random.default_rng(0)
    moments = pd.to_datetime(1.7e9 // 1 + random.integers(0, 4 * 10**7, N_ROWS), unit="s")
    table = pd.DataFrame(
        {
            "x": np.where(random.random(N_ROWS) < 0.2, np.nan, random.normal(size=N_ROWS)),
            "count": random.integers(0, 9, N_ROWS),
            "flag": random.random(N_ROWS) < 0.5,
            "city": [*random.choice(["Oslo", "Rome", "Lima", "7", None], N_ROWS - 1), "Rare"],
            "zip": pd.Categorical(random.choice([1, 3, 90210, 2**40], N_ROWS)),
            "share": pd.Categorical(random.choice([0.1, 0.25, 2.0], N_ROWS)),
            "day": moments.normalize(),
            "moment": moments[::-1].tz_localize("UTC").tz_convert(OSLO),
            "wait": pd.to_timedelta(random.integers(0, 5000, N_ROWS), unit="s"),
            "nothing": np.nan,
            "years": random.uniform(0.1, 2, N_ROWS),
        }
    )
    terms = [table[name].rank(pct=True).fillna(2) for name in ("x", "count", "day", "wait")]
    terms += [np.sin(3 * table[name].factorize()[0]) for name in ("city", "zip", "share", "flag")]
    terms += [table.moment.dt.hour % 3, table.moment.dt.day_of_week % 2, table.day.dt.month % 2]
    labels = np.asarray(sum(terms))
    return table, labels - labels.min()


TABLE, LABELS = make_table()
RECORDS = TABLE.to_dict("records")
CLASSES = np.digitize(LABELS, np.quantile(LABELS, [0.3, 0.7]))
NUMBERS = ["x", "count", "flag"]


def train(params, table=TABLE, labels=LABELS, **arguments):
    params = {"device": "cpu", "max_depth": 5} | params
    return gb.train(params, gb.DMatrix(table, labels, **arguments), 12)


def imported(category_names):
    exported = train({}, TABLE[["x", "city", "zip"]])
    with warnings.catch_warnings(action="ignore"):
        raw = exported.save_raw(format="xgboost", category_names=category_names)
    return gb.Booster({"device": "cpu"}, model_file=raw)


def automatic(**arguments):
    estimator = gb.AutoRegressor("fast", device="cpu", verbose=False, **arguments)
    return estimator.fit(TABLE, LABELS).get_booster()


MODELS = {
    "plain": lambda: train({}),
    "calendar": lambda: train({"calendar_parts": True, "objective": "count:poisson"}),
    "missing": lambda: train({}, missing=MISSING),
    "missing is 3": lambda: train({"objective": "multi:softprob", "num_class": 3}, TABLE, CLASSES),
    "ordered": lambda: train(
        {"use_category_order": True},
        TABLE.astype({"city": pd.CategoricalDtype(["Rome", "Oslo", "7", "Lima", "Rare"], True)}),
    ),
    "dates as categories": lambda: train(
        {},
        TABLE.assign(day=TABLE.day.dt.strftime("%Y-%m-01"), moment=TABLE.moment.dt.floor("90D")),
        categorical_features=["moment"],
    ),
    "linear": lambda: train({"booster": "gblinear"}, TABLE[[*NUMBERS, "nothing"]]),
    "no names": lambda: train({}, TABLE[NUMBERS].to_numpy(float)),
    "base margin": lambda: train({}, base_margin=TABLE.years),
    "imported": lambda: imported(True),
    "imported codes": lambda: imported(False),
    "offset": lambda: automatic(offset="years"),
    "exposure": lambda: automatic(exposure="years", objective="count:poisson"),
}


@functools.cache
def model(name):
    booster = MODELS[name]()
    if name == "missing is 3":
        booster._model.missing = 3.0
    return booster


def outcome(predict, *arguments):
    """All that a caller can see: the bits or the error, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            found = predict(*arguments)
            found = found.shape, found.dtype, found.tobytes()
        except (TypeError, ValueError) as error:
            found = type(error), str(error)
    return found, [str(warning.message) for warning in caught]


def estimator_of(booster, unseen_categories):
    estimator = gb.GPUBoostRegressor(unseen_categories=unseen_categories)
    estimator._booster = booster
    return estimator


def assert_same(booster, data, frame, unseen="other", by_name=True):
    """`data` is treated as a DMatrix of `frame` is."""

    def through_matrix():
        matrix = gb.DMatrix(frame, missing=booster._model.missing, unseen_categories=unseen)
        return booster.predict(matrix, validate_features=by_name)

    predictor = booster if unseen == "other" else estimator_of(booster, unseen)
    by_position = booster.feature_names is None and hasattr(data, "columns")
    if unseen != "other" and by_position and len(data.columns) != booster.num_features():
        return  # An estimator has words of its own for that.
    found = outcome(lambda: predictor.predict(data, validate_features=by_name))
    assert found == outcome(through_matrix)
    if by_name and not found[1] and isinstance(found[0][0], tuple):
        with contextlib.suppress(NotPlain):
            assert_same_features(booster._model, data, frame, unseen)


def assert_same_features(model, data, frame, unseen):
    """Trees would hide most changes in a value."""
    schema, used = model.schema, model.used_features()
    encoder = encoder_for(schema, model.missing, unseen)
    found = encoder.features(encoder.in_order(read_cells(data, schema, 8, True), True))
    matrix = gb.DMatrix(frame, missing=model.missing, unseen_categories=unseen)
    values = matrix.needing(lambda: used, schema).features(select_backend("cpu"), schema)
    order = "C" if values.column_stride == 1 else "F"
    expected = values.data.reshape(values.n_rows, -1, order=order).astype(float)
    expected[expected == values.missing] = np.nan
    is_read = np.isin(schema.columns_of(np.arange(schema.n_features)), used)
    assert_array_equal(np.reshape(found, expected.shape)[:, is_read], expected[:, is_read])


@pytest.fixture
def no_batches(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("these rows went to a DMatrix")

    return lambda: monkeypatch.setattr(inference, "predict_rows", refuse)


NULLS = [None, math.nan, pd.NA, pd.NaT, np.float32("nan"), np.datetime64("NaT", "s")]
ODD_NUMBERS = [
    *(0, 1, 2, 3, -1, 7, 90210, 90210.0, 2**40, 2.0**40, 2**53 + 1, 2**70, 10**400),
    *(0.1, 0.25, 3.0, -0.0, 1e300, math.inf, -math.inf, MISSING, float(np.float32(MISSING))),
    *(True, False, np.True_, np.int8(3), np.int64(90210), np.uint64(2**63 + 1), 1j),
    *(np.float32(0.1), np.float32(MISSING), np.float32(2**40), np.float16(0.1), np.float64(2)),
    *(Decimal("0.25"), Decimal(3), Decimal("NaN"), Decimal(2**60)),
]
TEXTS = ["Oslo", "Rare", "Paris", "", "7", "1.5", "nan", np.str_("Rome"), b"Lima"]
TIMES = [
    *("2024-03-01", "2024-03-31T01:30:00", "2024-03-31 02:30", "20240301", "2024-03", "12:30"),
    *("2024-10-27T00:30:00Z", "2024-10-27T02:30:00.25+01:00", "1960-01-01T00:00:00-08:00"),
    *(dt.date(2024, 3, 1), dt.datetime(2024, 5, 1, 12, 0, 0, 1), dt.time(0, 30)),
    *(
        dt.datetime(2024, 10, 27, 2, 30, tzinfo=OSLO, fold=1),
        dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
    ),
    *(pd.Timestamp("2024-03-01"), pd.Timestamp("2024-03-01 00:00:00.000000900", tz=OSLO)),
    *(np.datetime64("2024-03-01"), pd.Period("2024-03", "M")),
    *(dt.timedelta(seconds=-0.5), dt.timedelta(seconds=3), pd.Timedelta(hours=1)),
    *(
        np.timedelta64(90, "s"),
        dt.timedelta.max,
        dt.datetime(2024, 7, 1, tzinfo=tz.tzoffset(None, 60)),
    ),
]
CELLS = st.one_of(*map(st.sampled_from, (NULLS, ODD_NUMBERS, TEXTS, TIMES, [[1], {"a": 1}])))


@st.composite
def cases(draw, most_rows):
    """A model, and some of its training rows with a cell or a key changed here and there."""
    booster = model(draw(st.sampled_from(list(MODELS))))
    names = booster.feature_names or NUMBERS
    if draw(st.booleans()):
        names = draw(st.permutations(names))
    rows = draw(st.lists(st.integers(0, N_ROWS - 1), min_size=1, max_size=most_rows))
    records = [{name: RECORDS[row][name] for name in names} for row in rows]
    name = draw(st.sampled_from(names))
    for record in records:
        change = draw(st.sampled_from(["cell"] * 5 + ["none", "drop", "add"]))
        if change == "drop":
            del record[name]
        elif change != "none":
            record[name if change == "cell" else "extra"] = draw(CELLS)
    return booster, records, draw(st.sampled_from(["other", "other", "missing", "error"]))


def frame_of(records):
    try:
        return pd.DataFrame(records)
    except OverflowError:  # pandas cannot hold 10**400.
        return None


@settings(max_examples=400)
@given(cases(most_rows=1), st.sampled_from([True, True, True, False]))
def test_a_record_is_treated_as_in_a_frame(case, by_name):
    booster, [record], unseen = case
    if (frame := frame_of([record])) is not None:
        assert_same(booster, record, frame, unseen, by_name)
        if booster.feature_names:
            assert_same(booster, pd.Series(record, dtype=object), frame, unseen, by_name)


@settings(max_examples=300)
@given(cases(most_rows=6))
def test_a_few_rows_are_treated_as_in_a_matrix(case):
    booster, records, unseen = case
    assert_same(booster, records, records, unseen)
    cells = [cell for record in records for cell in record.values()]
    # pandas would round large ids, and make the whole column complex.
    if not any(type(c) is complex or (type(c) in (int, np.uint64) and c > 2**53) for c in cells):
        assert_same(booster, records, pd.DataFrame(records), unseen)
    rows = [list(record.values()) for record in records]
    if len(set(map(len, rows))) == 1 and not any(type(c) in (list, dict) for r in rows for c in r):
        assert_same(booster, rows, rows)
        assert_same(booster, np.array(rows, object), np.array(rows, object))


def retyped(frame, name, dtype):
    try:
        with warnings.catch_warnings(action="ignore"):
            return frame.astype({name: dtype}) if dtype else frame
    except Exception:  # Each library has its own ways to refuse a cast.
        return frame


DTYPES = [None, "category", "category", object, "string", "float32", "float16", "Int64", "Float32"]
DTYPES += ["boolean", "double[pyarrow]", "string[pyarrow]", "M8[ns]", "Sparse[float]"]


@settings(max_examples=300)
@given(cases(most_rows=3), st.data())
def test_a_short_frame_is_treated_as_in_a_matrix(case, data):
    booster, records, unseen = case
    if (frame := frame_of(records)) is None:
        return
    name = data.draw(st.sampled_from(list(frame)))
    frame = retyped(frame, name, data.draw(st.sampled_from(DTYPES)))
    assert_same(booster, frame, frame, unseen)
    # Arrow may crash on a column of other objects.
    objects = [cell for name in frame if frame[name].dtype == object for cell in frame[name]]
    if all(cell is None or type(cell) in (str, bool, Decimal, dt.date) for cell in objects):
        try:
            frame = pl.from_pandas(frame)
        except Exception:
            return
        assert_same(booster, frame, frame, unseen)


def as_json(record):
    """The record as a web service would get it."""
    return {
        name: cell.isoformat() if name in ("day", "moment") else None if cell != cell else cell
        for name, cell in record.items()
    }


@pytest.mark.parametrize("name", ["plain", "calendar", "missing", "ordered", "offset", "exposure"])
def test_every_form_of_a_row_takes_the_quick_path(name, no_batches):
    booster, table = model(name), TABLE.astype({"zip": int, "share": float})
    expected = booster.predict(TABLE)
    frames = [TABLE, table.astype({"city": object}), table.astype({"city": "category"})[::-1][::-1]]
    frames += [table.convert_dtypes(), table.iloc[:, ::-1].assign(extra="unread")]
    frames += [pl.from_pandas(frames[2]), pl.from_pandas(table).cast({"day": pl.Date})]
    no_batches()
    for row in range(0, N_ROWS, 20):
        record = RECORDS[row]
        forms = [record, as_json(record), types.MappingProxyType(record), TABLE.iloc[row]]
        forms += [[record], [list(record.values())], *(frame[row : row + 1] for frame in frames)]
        for form in forms:
            assert_array_equal(booster.predict(form), expected[row : row + 1], strict=True)
    for form in (RECORDS, list(map(as_json, RECORDS)), *frames):
        assert_array_equal(booster.inplace_predict(form[:3]), expected[:3], strict=True)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "multi:softprob", "num_class": 3},
        {"objective": "multi:softmax", "num_class": 3},
        {"objective": "multi:softprob", "num_class": 3, "multi_strategy": "multi_output_tree"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.8, 0.2]},
        {"objective": "count:poisson", "rate_drop": 0.3},
        {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
    ],
)
@pytest.mark.parametrize("is_ranked", [True, False])
def test_a_few_rows_of_an_array_equal_a_batch(params, is_ranked, no_batches, monkeypatch):
    if not is_ranked:
        monkeypatch.setattr("gpuboost.model.packing.UNKNOWN_RANK", 1)
    values = TABLE[["x", "count", "years"]].to_numpy(np.float32)
    booster = train(params, values, CLASSES, missing=3)
    options = [{}, {"output_margin": True}, {"strict_shape": True}]
    options += [] if "booster" in params else [{"iteration_range": (2, 5)}]
    expected = [booster.predict(values, **own) for own in options]
    no_batches()
    for own, batch in zip(options, expected, strict=True):
        for rows in (values[:1], values[:4], np.asfortranarray(values[:3]), values[:2].tolist()):
            assert_array_equal(booster.predict(rows, **own), batch[: len(rows)], strict=True)


def test_arrays_with_categories_take_the_quick_path(no_batches):
    values = TABLE[["x", "zip"]].astype(float).clip(upper=10**6).to_numpy()
    booster = train({}, values, categorical_features=[1])
    expected = booster.predict(values)
    no_batches()
    for n_rows in (1, 9):
        assert_array_equal(booster.predict(values[:n_rows]), expected[:n_rows], strict=True)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (gb.GPUBoostClassifier, {"n_estimators": 5}),
        (gb.GPUBoostClassifier, {"n_estimators": 5, "objective": "multi:softmax"}),
        (gb.GPUBoostClassifier, {"n_estimators": 5, "missing": 3, "unseen_categories": "error"}),
        (gb.GPUBoostRegressor, {"n_estimators": 5, "unseen_categories": "missing"}),
        (gb.AdaBoostClassifier, {"n_estimators": 5}),
        (gb.AutoClassifier, {"effort": "fast", "verbose": False}),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_estimators_take_records(kind, arguments, n_classes, no_batches):
    labels = CLASSES % n_classes
    labels = labels if kind is gb.GPUBoostRegressor else np.array([*"abc"])[labels]
    estimator = kind(device="cpu", **arguments).fit(TABLE, labels)
    methods = [estimator.predict, getattr(estimator, "predict_proba", estimator.predict)]
    expected = [method(TABLE) for method in methods]
    assert_array_equal(estimator.apply(RECORDS[0]), estimator.apply(TABLE[:1]), strict=True)
    no_batches()
    for method, batch in zip(methods, expected, strict=True):
        for form in (as_json(RECORDS[0]), TABLE.iloc[0], TABLE[:1]):
            assert_array_equal(method(form), batch[:1], strict=True)
        assert_array_equal(method(RECORDS[:3]), batch[:3], strict=True)


def test_intervals_of_a_record():
    estimator = gb.AutoRegressor()
    estimator.load_model(model("offset").save_raw())
    expected = estimator.predict_interval(TABLE)[:1]
    assert_array_equal(estimator.predict_interval(as_json(RECORDS[0])), expected, strict=True)


@settings(max_examples=60)
@given(
    st.datetimes(dt.datetime(1800, 1, 1), dt.datetime(2200, 1, 1)),
    st.sampled_from([dt.UTC, OSLO, dt.timezone(dt.timedelta(hours=-9.5))]),
)
def test_a_date_has_the_same_seconds_and_parts_however_it_is_written(moment, zone):
    schema, moment = model("calendar")._model.schema, moment.replace(tzinfo=zone)
    encoder = encoder_for(schema, math.nan, "other")
    for cell in (moment, moment.isoformat(), moment.isoformat().replace("+00:00", "Z")):
        record = RECORDS[0] | {"moment": cell, "day": moment.date().isoformat()}
        found = encoder.features([list(record.values())])
        for data in (record, pd.DataFrame([record])):
            assert_array_equal(found, gb.DMatrix(data).features(select_backend("cpu"), schema).data)


def test_records_serve_every_kind_of_prediction(device):
    booster = model("calendar").copy()
    booster.set_param("device", device)
    for kind in ("output_margin", "pred_leaf", "pred_contribs", "pred_interactions"):
        expected = model("calendar").predict(gb.DMatrix(TABLE[:2]), **{kind: True})
        for form in (as_json(RECORDS[0]), TABLE.iloc[0], RECORDS[:1], RECORDS[:2]):
            found = booster.predict(form, **{kind: True})
            assert_array_equal(found, expected[: len(found)], strict=True)
    found = booster.inplace_predict(RECORDS[0], base_margin=[1.5])
    assert found == booster.inplace_predict(TABLE[:1], base_margin=[1.5])


def test_a_named_gpu_gets_everything_but_single_rows(cuda, no_batches):
    booster = model("plain").copy()
    booster.set_param("device", "cuda")
    expected = booster.predict(RECORDS[:2])
    no_batches()
    assert booster.predict(RECORDS[0]) == expected[0]
    with pytest.raises(AssertionError, match="went to a DMatrix"):
        booster.predict(RECORDS[:2])


def test_records_train_the_model_of_their_frame():
    records = [
        record | {"moment": record["moment"].to_pydatetime()} for record in TABLE.to_dict("records")
    ]
    del records[5]["city"], records[0]["x"]
    params = {"calendar_parts": True}
    booster = train(params, records)
    assert booster.save_raw() == train(params, pd.DataFrame(records)).save_raw()
    assert "Europe/Oslo" in [date.zone for date in booster._model.schema.calendar]


def test_mistakes_are_named():
    booster, record = model("calendar"), as_json(RECORDS[0])
    with pytest.raises(ValueError, match="lacks columns that the model was trained on: 'city'"):
        booster.predict({name: cell for name, cell in record.items() if name != "city"})
    with pytest.raises(ValueError, match=r"'x' held numbers in training, but .* such as '1\.5'"):
        booster.predict(record | {"x": "1.5"})
    with pytest.raises(ValueError, match=r"'day' held dates in training, but .* 'Friday'"):
        booster.predict(record | {"day": "Friday"})
    with pytest.warns(UserWarning, match="'moment' had the time zone Europe/Oslo"):
        booster.predict(record | {"moment": dt.datetime(2024, 1, 1)})
    with pytest.warns(UserWarning, match="No value of feature 'city'"):
        booster.predict([record | {"city": city} for city in "abcde"])
    with pytest.raises(TypeError, match="not dict of columns"):
        booster.predict(TABLE[:1].to_dict("list"))
    with pytest.raises(TypeError, match="its row 1 is a list"):
        booster.predict([record, list(record.values())])
    with pytest.raises(ValueError, match="0 feature"):
        booster.predict({})


def test_the_encoder_follows_the_model_and_is_never_stored():
    booster = train({}, TABLE[["x", "count", "city"]])
    stored, record = pickle.dumps(booster), {"x": 0.5, "count": 3, "city": "Rome"}
    expected = booster.predict(record)
    assert pickle.dumps(booster) == stored
    for schema in (copy.deepcopy(booster._model.schema), *[booster._model.schema] * 2):
        assert b"encoder" not in pickle.dumps(schema)
    absent = booster.predict(record | {"count": None})
    assert booster.inplace_predict(record, missing=3.0) == absent != expected
    assert booster.predict(record) == expected
    booster.feature_names = ["count", "x", "town"]
    assert booster.predict({"count": 0.5, "x": 3, "town": "Rome"}) == expected


def test_threads_share_a_model():
    booster = model("calendar").copy()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(booster.predict, RECORDS))
    assert_array_equal(np.concatenate(found), booster.predict(TABLE))


def test_records_need_no_pandas(tmp_path):
    booster = train({"calendar_parts": True}, TABLE[["x", "city", "day"]])
    booster.save_model(tmp_path / "model.json")
    record = {"x": 0.5, "city": "Rome", "day": "2024-03-01"}
    script = f"""
import sys, gpuboost
booster = gpuboost.Booster({{"device": "cpu"}}, model_file=sys.argv[1])
print(booster.predict({record}).tolist(), booster.predict([{record}] * 999)[:1].tolist())
assert not {{"pandas", "narwhals"}} & set(sys.modules)
"""
    command = [sys.executable, "-c", script, tmp_path / "model.json"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.split() == [str(booster.predict(pd.DataFrame([record])).tolist())] * 2
