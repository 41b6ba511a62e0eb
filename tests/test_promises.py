"""The promises, on drawn mixes of parameters and column types."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

N_TRAINING, N_ROWS = 160, 240  # The later rows have values that training never saw.


def with_gaps(values, random):
    return pd.Series(values).mask(random.random(N_ROWS) < 0.15)


def words(numbers):
    return [f"w{number}" for number in numbers]


NUMERIC = {
    "real": lambda r: r.normal(size=N_ROWS),
    "decimal": lambda r: with_gaps(r.integers(-150, 150, N_ROWS) / 10, r),
    "mostly zero": lambda r: r.exponential(size=N_ROWS) * (r.random(N_ROWS) < 0.3),
    "count": lambda r: with_gaps(pd.array(r.poisson(4, N_ROWS), "Int32"), r),
    "flag": lambda r: r.random(N_ROWS) < 0.3,
    "day": lambda r: pd.Timestamp("2024-01-01") + pd.to_timedelta(r.integers(0, 90, N_ROWS), "D"),
    "empty": lambda r: np.where(np.arange(N_ROWS) < N_TRAINING, np.nan, 1.5),
}
CATEGORICAL = {
    "few words": lambda r: with_gaps(words(r.choice(3, N_ROWS, p=[0.1, 0.7, 0.2])), r),
    "long tail": lambda r: words(r.zipf(1.7, N_ROWS)),
    "id": lambda r: with_gaps(words(range(N_ROWS)), r),
    "large ids": lambda r: pd.Categorical(2**60 + r.geometric(0.3, N_ROWS)),
    "grade": lambda r: pd.Categorical.from_codes(r.integers(-1, 4, N_ROWS), [*"dbca"], True),
}
TASKS = {
    "reg:squarederror": lambda score: score,
    "reg:absoluteerror": lambda score: score,
    "count:poisson": lambda score: np.floor(np.exp(score / 3)),
    "binary:logistic": lambda score: score > np.median(score),
    "multi:softprob": lambda score: np.digitize(score, np.quantile(score, [0.3, 0.7])),
}
OPTIONS = {
    "booster": ["gbtree", "dart", "gbdt"],
    "tree_method": ["hist", "approx", "exact"],
    "max_depth": [1, 2, 4],
    "max_bin": [3, 16],
    "max_leaves": [5],
    "grow_policy": ["lossguide"],
    "subsample": [0.7],
    "colsample_bynode": [0.6],
    "min_child_weight": [0.1, 4],
    "max_cat_to_onehot": [1, 99],
    "max_cat_threshold": [1, 3],
    "min_cat_rows": [1, 8],
    "cat_smooth": [0],
    "cat_penalty": [0],
}
COLUMNS = st.lists(st.sampled_from([*NUMERIC, *CATEGORICAL]), min_size=1, max_size=5, unique=True)
PARAMS = st.fixed_dictionaries(
    {"objective": st.sampled_from(list(TASKS))},
    optional={name: st.sampled_from(values) for name, values in OPTIONS.items()},
)


def make_problem(columns, params, seed, is_weighted, is_monotone):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({name: (NUMERIC | CATEGORICAL)[name](random) for name in columns})
    score = random.normal(0, 0.3, N_ROWS)
    for _, column in table.items():
        score += np.sin(3 * pd.factorize(column, sort=True)[0] ** 2 % 7) + column.isna()
    fields = {"data": table, "label": np.asarray(TASKS[params["objective"]](score), float)}
    if is_weighted:
        fields["weight"] = random.integers(0, 4, N_ROWS) / 2
    params = {"device": "cpu", "max_depth": 3, "verbosity": 0} | params
    if params["objective"] == "multi:softprob":
        params["num_class"] = 3
    if params.get("booster") == "dart":
        params["rate_drop"] = 0.4
    if params.get("tree_method") == "exact" and set(columns) - {*NUMERIC, "grade"}:
        params["tree_method"] = "hist"
    if is_monotone:
        params["monotone_constraints"] = {c: 1 for c in columns if c in ("grade", "decimal")}
    return table, {name: values[:N_TRAINING] for name, values in fields.items()}, params


def assert_same_bytes_everywhere(booster, fields, params):
    def assert_same(data, n_rounds=3, earlier=None, **changes):
        other = gb.train(params | changes, data, n_rounds, xgb_model=earlier)
        assert other.save_raw() == booster.save_raw()

    data = gb.DMatrix(**fields)
    assert_same(data, device="cuda")
    assert_same(data, 2, gb.train(params, data, 1).save_raw(), nthread=1)
    if "subsample" not in params:
        assert_same(data.slice(np.arange(N_TRAINING)[::-1]))
    if params.get("tree_method", "hist") == "hist":
        runs = slice(2), slice(2, 70), slice(70, None)
        batches = [{name: values[run] for name, values in fields.items()} for run in runs]
        with gb.PagedDMatrix(lambda: batches, page_rows=64) as paged:
            assert_same(paged)


def as_xgboost_reads(table, exported):
    """A matrix with each category as its code in the exported file."""
    lists = json.loads(exported.attr("gpuboost_categories") or "{}")
    matrix = np.empty(table.shape)
    for feature, (name, column) in enumerate(table.items()):
        if name == "day":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        elif name in CATEGORICAL:
            code_of = {value: code for code, value in enumerate(lists[str(feature)])}
            column = column.astype(object).map(code_of).fillna(len(code_of)).mask(column.isna())
        matrix[:, feature] = column.to_numpy(float, na_value=np.nan)
    return matrix


@settings(max_examples=40)
@given(COLUMNS, PARAMS, st.integers(0, 9999), st.booleans(), st.booleans())
@example([*NUMERIC, *CATEGORICAL], {"objective": "reg:squarederror"}, 0, True, True)
def test_every_promise_holds(cuda, columns, params, seed, is_weighted, is_monotone):
    xgboost = pytest.importorskip("xgboost")
    table, fields, params = make_problem(columns, params, seed, is_weighted, is_monotone)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        booster = gb.train(params, gb.DMatrix(**fields), 3)
        assert_same_bytes_everywhere(booster, fields, params)
        exported = xgboost.Booster(model_file=booster.save_raw(format="xgboost"))
    margins = booster.predict(table, output_margin=True)

    for device in ("cpu", "cuda"):
        loaded = gb.Booster({"device": device}, model_file=booster.save_raw())
        assert loaded.save_raw() == booster.save_raw()
        assert_array_equal(loaded.predict(table, output_margin=True), margins)

    assert_allclose(booster.predict(table, pred_contribs=True).sum(axis=-1), margins, atol=1e-9)

    narrow = table.astype(dict.fromkeys(table.select_dtypes(np.float64), np.float32))
    assert_array_equal(booster.predict(narrow, output_margin=True), margins)

    theirs = exported.inplace_predict(as_xgboost_reads(table, exported), predict_type="margin")
    assert_allclose(theirs, margins, rtol=1e-5, atol=1e-5)
