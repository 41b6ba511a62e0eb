"""Predicting from records, and the path for a few rows."""

import copy
import datetime as dt
import math
import pickle
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost import inference
from gpuboost.backends import select_backend
from gpuboost.data.inputs.encoder import encoder_for
from tests.record_models import CLASSES, N_ROWS, OSLO, RECORDS, TABLE, model, train

pl = pytest.importorskip("polars")


@pytest.fixture
def no_batches(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("these rows went to a DMatrix")

    return lambda: monkeypatch.setattr(inference, "predict_rows", refuse)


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
