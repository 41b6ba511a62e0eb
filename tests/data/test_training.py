"""Whole fits on awkward numbers and on tables."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.data.binning import table_bins

pd = pytest.importorskip("pandas")

RANDOM = np.random.default_rng(0)
STEPS = RANDOM.integers(0, 4, 200)
Y = np.array([0.0, 5.0, -5.0, 2.0])[STEPS]
FRAME = pd.DataFrame(
    {
        "city [<'\"] 名": np.array(["Oslo", "Rome", "Lima", "Kyiv"])[STEPS],
        "noise": RANDOM.normal(size=200),
    }
)


def fit(device, data, label=Y, **arguments):
    params = {"device": device, "max_depth": 3, "eta": 1, "lambda": 0}
    return gb.train(params, gb.DMatrix(data, label, **arguments), 1)


@pytest.mark.parametrize(
    "column",
    [
        1_700_000_000.0 + STEPS,
        20240128 + STEPS,
        np.datetime64("2024-01-31T12:00:00", "ns") + STEPS * np.timedelta64(1, "s"),
        np.array([-np.inf, 0, 1, np.inf])[STEPS],
    ],
    ids=["epoch seconds", "integer dates", "datetimes", "infinities"],
)
def test_close_and_infinite_values_stay_distinct(device, column):
    frame = pd.DataFrame({"x": column})
    assert_allclose(fit(device, frame).predict(frame), Y, atol=1e-3)


def test_a_model_of_sparse_rows_predicts_their_dense_form(device):
    dense = np.eye(4)[STEPS] * RANDOM.choice([1.0, 2.0], (200, 1))
    booster = fit(device, scipy.sparse.csr_array(dense))
    assert_allclose(booster.predict(dense), Y, atol=1e-3)
    assert_array_equal(booster.predict(scipy.sparse.coo_array(dense)), booster.predict(dense))


def test_a_category_of_weight_zero_counts_nowhere(device):
    kept = STEPS != 2
    weighted, dropped = fit(device, FRAME, weight=kept), fit(device, FRAME[kept], Y[kept])
    assert weighted.save_raw() == dropped.save_raw()


def test_tables_of_any_library_give_one_model(device):
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    city = FRAME.columns[0]
    categorical = FRAME.astype(
        {city: pd.CategoricalDtype(["Rome", "Bern", "Oslo", "Kyiv", "Lima"])}
    )
    tables = [categorical, polars.from_pandas(categorical), pyarrow.table(categorical)]
    booster = gb.Booster({"device": device}, model_file=fit(device, FRAME).save_raw())
    assert booster.feature_names == list(FRAME.columns)
    for table in tables:
        assert fit(device, table).save_raw() == booster.save_raw()
    for table in [*tables, FRAME[FRAME.columns[::-1]], FRAME.to_numpy()]:
        assert_allclose(booster.predict(table), Y, atol=1e-3)


@pytest.mark.parametrize("data", [FRAME.assign(step=STEPS), np.c_[STEPS % 2, STEPS // 2, STEPS]])
def test_binning_by_groups_of_columns_gives_the_same_model_with_no_whole_copy(monkeypatch, data):
    params, weights = {"device": "cpu", "nthread": 1}, np.arange(200) % 3
    whole = gb.train(params, gb.DMatrix(data, Y, weight=weights), 3)
    monkeypatch.setattr(table_bins, "LARGE_CELLS", 0)
    monkeypatch.setattr(gb.DMatrix, "features", None)
    assert gb.train(params, gb.DMatrix(data, Y, weight=weights), 3).save_raw() == whole.save_raw()


def test_an_unseen_category_may_be_missing_or_an_error(device):
    city = FRAME.columns[0]
    booster = fit(device, FRAME.replace({"Rome": None}))
    rows = pd.DataFrame({city: ["Bern", None], "noise": 0})
    assert_allclose(booster.predict(gb.DMatrix(rows, unseen_categories="missing")), 5, atol=1e-3)
    with pytest.raises(ValueError, match="'Rome' in row"):
        booster.predict(gb.DMatrix(FRAME, unseen_categories="error"))


def test_an_estimator_names_what_is_wrong_with_a_table():
    pytest.importorskip("sklearn")
    model = gb.GPUBoostRegressor(n_estimators=1, unseen_categories="error", device="cpu")
    model.fit(FRAME, Y)
    for table, message in [
        (FRAME.iloc[:, :1], "lacks columns.*'noise'"),
        (np.ones((1, 3)), "X has 3 features, but GPUBoostRegressor is expecting 2"),
        (np.ones((1, 2)), "not their codes"),
        (FRAME.replace({"Rome": "Bern"}), "'Bern' in row"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(table)
