"""`use_category_order`: ordered categoricals are split by thresholds."""

import json

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from tests.problems import assert_same_on_cuda

SIZES = ["small", "medium", "large", "huge"]
CODES = np.random.default_rng(0).integers(-1, 4, 300)
FRAME = pd.DataFrame(
    {
        "size": pd.Categorical.from_codes(CODES, SIZES, ordered=True),
        "town": pd.Categorical(list("abc") * 100),
    }
)
Y = CODES % 2 + CODES + (FRAME.town == "b")
PARAMS = {"device": "cpu", "max_depth": 3, "use_category_order": True}


def fit(table, **params):
    return gb.train(PARAMS | params, gb.DMatrix(table, Y), 3)


def test_the_trees_are_those_of_the_codes():
    booster = fit(FRAME)
    assert (
        booster.get_dump() == fit(FRAME.assign(size=np.where(CODES < 0, np.nan, CODES))).get_dump()
    )
    assert booster.get_dump() != fit(FRAME, use_category_order=False).get_dump()
    loaded = gb.Booster({"device": "cpu"}, model_file=booster.save_raw())
    assert (loaded.predict(FRAME.astype(object)) == booster.predict(FRAME)).all()


def test_same_bytes_on_cuda(cuda):
    assert_same_on_cuda(PARAMS, gb.DMatrix(FRAME, Y))


def test_polars_and_arrow_declare_an_order_too():
    polars, pyarrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    enum = (
        polars.from_pandas(FRAME).cast({"size": polars.String}).cast({"size": polars.Enum(SIZES)})
    )
    assert fit(enum).save_raw() == fit(pyarrow.table(FRAME)).save_raw() == fit(FRAME).save_raw()


@pytest.mark.filterwarnings("ignore:XGBoost and Treelite will read")
@pytest.mark.parametrize("category_names", [False, True])
def test_xgboost_predicts_the_same(category_names):
    xgboost, booster = pytest.importorskip("xgboost"), fit(FRAME)
    exported = booster.save_raw(format="xgboost", category_names=category_names)
    table = FRAME
    if not category_names:
        listed = json.loads(exported)["learner"]["attributes"]["gpuboost_categories"]
        assert json.loads(listed)["0"] == SIZES
    elif tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 1):  # It matches by value.
        table = FRAME.assign(size=FRAME["size"].cat.reorder_categories(sorted(SIZES)))
    imported = gb.Booster({"device": "cpu"}, model_file=exported)
    np.testing.assert_allclose(imported.predict(table), booster.predict(FRAME), atol=1e-6)
    data = xgboost.DMatrix(table, enable_categorical=True)
    found = xgboost.Booster(model_file=exported).predict(data)
    np.testing.assert_allclose(found, booster.predict(FRAME), atol=1e-6)
