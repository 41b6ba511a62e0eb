"""Whatever a few rows hold, they get the bits, the error and the warnings of a DMatrix.

The cases come from a seeded generator. Hypothesis would draw others in each run, since it mixes in
constants from whichever modules earlier tests have loaded.
"""

import contextlib
import datetime as dt
import math
import random
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.data.inputs.encoder import encoder_for
from gpuboost.data.inputs.few_rows import NotPlain, read_cells
from tests.record_models import (
    MISSING,
    MODELS,
    N_ROWS,
    NUMBERS,
    OSLO,
    RECORDS,
    model,
)

pl = pytest.importorskip("polars")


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
KINDS_OF_CELL = [NULLS, ODD_NUMBERS, TEXTS, TIMES, [[1], {"a": 1}]]


def for_cases(count, most_rows):
    """Runs a test on models, with some training rows in which a cell or a key is changed."""

    def decorate(check):
        def test():
            for seed in range(count):
                draw = random.Random(seed)
                case = make_case(draw, most_rows)
                try:
                    check(*case, draw)
                except Exception as error:
                    error.add_note(f"Seed {seed}: {case}")
                    raise

        return test

    return decorate


def make_case(draw, most_rows):
    booster = model(draw.choice(list(MODELS)))
    names = list(booster.feature_names or NUMBERS)
    if draw.random() < 0.5:
        draw.shuffle(names)
    rows = draw.choices(range(N_ROWS), k=draw.randint(1, most_rows))
    records = [{name: RECORDS[row][name] for name in names} for row in rows]
    name = draw.choice(names)
    for record in records:
        change = draw.choice(["cell"] * 5 + ["none", "drop", "add"])
        if change == "drop":
            del record[name]
        elif change != "none":
            record[name if change == "cell" else "extra"] = draw.choice(draw.choice(KINDS_OF_CELL))
    return booster, records, draw.choice(["other", "other", "missing", "error"])


def frame_of(records):
    try:
        return pd.DataFrame(records)
    except OverflowError:  # pandas cannot hold 10**400.
        return None


@for_cases(800, most_rows=1)
def test_a_record_is_treated_as_in_a_frame(booster, records, unseen, draw):
    [record], by_name = records, draw.random() < 0.75
    if (frame := frame_of([record])) is not None:
        assert_same(booster, record, frame, unseen, by_name)
        if booster.feature_names:
            assert_same(booster, pd.Series(record, dtype=object), frame, unseen, by_name)


def changes_its_column_in_pandas(cell):
    """Beside a large number it rounds ids, and beside NA it leaves dates as objects."""
    is_large = type(cell) in (int, float, np.uint64) and abs(cell) >= 2**53
    return is_large or type(cell) is complex or cell is pd.NA


@for_cases(600, most_rows=6)
def test_a_few_rows_are_treated_as_in_a_matrix(booster, records, unseen, draw):
    assert_same(booster, records, records, unseen)
    cells = [cell for record in records for cell in record.values()]
    if not any(map(changes_its_column_in_pandas, cells)):
        assert_same(booster, records, pd.DataFrame(records), unseen)
    rows = [list(record.values()) for record in records]
    if len(set(map(len, rows))) == 1 and not any(type(c) in (list, dict) for r in rows for c in r):
        assert_same(booster, rows, rows)
        assert_same(booster, np.array(rows, object), np.array(rows, object))


def test_a_missing_duration_beside_another_stays_missing():
    records = [{"wait": None}, {"wait": dt.timedelta(seconds=0.5)}]
    values = gb.DMatrix(records).get_data()
    assert (values.indptr.tolist(), values.data.tolist()) == ([0, 0, 1], [0.5])


def test_nat_is_a_missing_offset():
    with pytest.raises(ValueError, match="'years' is missing"):
        model("offset").predict(pd.DataFrame([RECORDS[0] | {"years": pd.NaT}]))


def test_a_row_with_no_one_type_in_arrow():
    frame = pd.DataFrame(
        {"x": [np.uint64(2**63 + 1)], "count": [4], "flag": [1], "nothing": np.nan}
    )
    frame = frame.astype({"flag": "double[pyarrow]"})
    assert_same(model("linear"), frame, frame)


def retyped(frame, name, dtype):
    try:
        with warnings.catch_warnings(action="ignore"):
            return frame.astype({name: dtype}) if dtype else frame
    except Exception:  # Each library has its own ways to refuse a cast.
        return frame


def suits_arrow(column):
    """It may crash on a column of other objects, or of mixed ones."""
    values = column.cat.categories if column.dtype == "category" else column
    kinds = set(map(type, values)) - {type(None)} if values.dtype == object else set()
    return kinds in (set(), {str}, {bool}, {Decimal}, {dt.date})


DTYPES = [None, "category", "category", object, "string", "float32", "float16", "Int64", "Float32"]
DTYPES += ["boolean", "double[pyarrow]", "string[pyarrow]", "M8[ns]", "Sparse[float]"]


@for_cases(600, most_rows=3)
def test_a_short_frame_is_treated_as_in_a_matrix(booster, records, unseen, draw):
    if (frame := frame_of(records)) is None:
        return
    frame = retyped(frame, draw.choice(list(frame)), draw.choice(DTYPES))
    assert_same(booster, frame, frame, unseen)
    if all(suits_arrow(frame[name]) for name in frame):
        try:
            frame = pl.from_pandas(frame)
        except (Exception, pl.exceptions.PanicException):
            return
        assert_same(booster, frame, frame, unseen)
