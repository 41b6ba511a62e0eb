"""DMatrix's categories, cuts, weights, bounds and arguments, beside XGBoost's."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(240, 3))
Y = X[:, 0] + X[:, 1] * X[:, 2]
FRAME = pd.DataFrame(
    {
        "word": pd.Categorical(["z", "cafe", None, "b"] * 60),
        "x": RNG.integers(0, 5, 240),
        "id": pd.Categorical([30, 7, 7] * 80),
    }
)


def train(data, rounds=3, **params):
    return gb.train({"max_depth": 3, "device": "cpu"} | params, data, rounds)


def edges(data):
    indptr, values = data.get_quantile_cut()
    assert indptr.dtype == np.uint64 and indptr[-1] == len(values)
    return np.split(values, indptr[1:-1].astype(int))


def test_get_categories():
    ours, theirs = (
        library.DMatrix(FRAME, Y, enable_categorical=True).get_categories(export_to_arrow=True)
        for library in (gb, xgboost)
    )
    assert ours.to_arrow() == theirs.to_arrow() and not ours.empty()
    assert ours.to_dict() == {"word": ["b", "cafe", "z"], "id": [7, 30]}
    assert gb.DMatrix(X).get_categories().empty()
    assert gb.DMatrix(X).get_categories(True).to_arrow()[2] == ("2", None)
    with pytest.raises(ValueError, match="export_to_arrow"):
        gb.DMatrix(FRAME).get_categories().to_arrow()


def test_categories_as_feature_types_make_the_same_columns_categorical():
    booster = train(gb.DMatrix(FRAME, Y))
    plain = FRAME.astype({"id": int})[["id", "x", "word"]]
    data = gb.DMatrix(plain, feature_types=booster.get_categories())
    assert data.feature_types == ["c", "int", "c"]
    assert_array_equal(booster.predict(data), booster.predict(FRAME))


def test_cuts_put_few_values_in_xgboosts_bins():
    ours, theirs = (
        edges(library.QuantileDMatrix(FRAME, enable_categorical=True)) for library in (gb, xgboost)
    )
    assert ours[1].tolist() == [-np.inf, 0.5, 1.5, 2.5, 3.5, np.inf]
    assert_array_equal(*(np.searchsorted(e[1], FRAME.x, "right") for e in (ours, theirs)))
    for feature in (0, 2):
        assert_array_equal(ours[feature], theirs[feature])


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_cuts_are_those_of_the_latest_fit(form, device):
    cells = np.where(X > 1.3, X, 0)
    data = gb.DMatrix(form(cells), Y, weight=1 + np.arange(240) % 4)
    assert len(edges(data)[0]) == len(np.unique(cells[:, 0])) + 1
    splits = train(data, max_bin=6, device=device).trees_to_dataframe()
    for feature, cuts in enumerate(edges(data)):
        used = splits.Split[splits.Feature == f"f{feature}"]
        assert len(cuts) == 6 and len(used) and set(used) <= set(cuts)


def test_device_data_has_the_same_cuts(cuda):
    import cupy

    on_card = gb.QuantileDMatrix(cupy.asarray(X), max_bin=9)
    assert_array_equal(edges(on_card), edges(gb.QuantileDMatrix(X, max_bin=9)))


def test_ref_lends_its_cuts_and_is_not_kept_alive():
    first = gb.QuantileDMatrix(X[:100], max_bin=8)
    second = gb.QuantileDMatrix(X[100:], Y[100:], ref=first)
    assert_array_equal(edges(second), edges(first))
    assert not np.array_equal(edges(gb.QuantileDMatrix(X[100:], max_bin=8)), edges(first))
    assert pickle.loads(pickle.dumps(second)).num_row() == 140
    del first
    with pytest.raises(ValueError, match="given as ref is gone"):
        second.get_quantile_cut()


def test_max_bin_of_the_matrix_takes_effect():
    plain, coarse = gb.DMatrix(X, Y), gb.QuantileDMatrix(X, Y, max_bin=4)
    assert train(coarse).save_raw() == train(plain, max_bin=4).save_raw() != train(plain).save_raw()
    with pytest.warns(UserWarning, match="max_bin=4, but the parameters say 9, which is used"):
        assert train(coarse, max_bin=9).save_raw() == train(plain, max_bin=9).save_raw()
    assert gb.cv({}, coarse, 3, as_pandas=False) == gb.cv({"max_bin": 4}, plain, 3, as_pandas=False)
    with pytest.raises(ValueError, match="max_bin"):
        gb.QuantileDMatrix(X, max_bin=1)


def test_weights_by_query_may_come_before_the_queries():
    grades, weights, sizes = (Y > 0).astype(int), [1, 5, 2], [100, 60, 80]
    ours, theirs = (library.DMatrix(X, grades, weight=weights) for library in (gb, xgboost))
    assert ours.num_nonmissing() == theirs.num_nonmissing()
    with pytest.raises(ValueError, match=r"weight has 3 rows, but data has 240.*set_group"):
        train(ours)
    with pytest.raises(ValueError, match="3 entries, but there are 2 queries"):
        ours.set_group([120, 120])
    for data in (ours, theirs):
        data.set_group(sizes)
    assert_array_equal(ours.get_weight(), theirs.get_weight())
    at_once = gb.DMatrix(X, grades, weight=weights, group=sizes)
    first, second = (train(data, objective="rank:ndcg") for data in (ours, at_once))
    assert first.save_raw() == second.save_raw()


def test_a_lower_bound_of_minus_infinity_is_an_unknown_one(device):
    cells, times = X.round(), np.exp(Y.clip(-2, 2))

    def fit(library, unknown, device):
        lower = np.where(np.arange(240) % 3, times, unknown)
        data, history = library.DMatrix(cells, label_lower_bound=lower, label_upper_bound=times), {}
        params = {"objective": "survival:aft", "base_score": 1, "max_depth": 2, "device": device}
        library.train(
            params, data, 3, evals=[(data, "a")], evals_result=history, verbose_eval=False
        )
        return history["a"]["aft-nloglik"]

    assert fit(gb, -np.inf, device) == fit(gb, 0, device)
    assert_allclose(fit(gb, -np.inf, device), fit(xgboost, -np.inf, "cpu"), rtol=1e-5)


def test_nullable_columns_have_xgboosts_types():
    kinds = ["Int8", "UInt32", "Int64", "boolean", "Float32", "int16[pyarrow]", "bool[pyarrow]"]
    frame = pd.DataFrame(
        {kind[:5]: pd.array([1, None, 0], "Int8").astype(kind) for kind in kinds[:5]}
    )
    frame = frame.assign(
        a=pd.array([1, None, 0], kinds[5]), b=pd.array([True, None, False], kinds[6])
    )
    expected = ["int", "int", "int", "i", "float", "int", "i"]
    assert xgboost.DMatrix(frame).feature_types == expected
    polars = pytest.importorskip("polars")
    for table in (frame, polars.from_pandas(frame)):
        data = gb.DMatrix(table)
        assert data.feature_types == data.slice([1]).feature_types == expected
        assert data.num_nonmissing() == 14


@pytest.mark.filterwarnings("ignore:Pass .* as keyword args")
def test_arguments_go_in_xgboosts_positions():
    cells, names, types = np.array([[1, 7], [7, 2], [3, 4.0]]), ["a", "b"], ["q", "int"]

    def script(library):
        common = cells, [0, 1, 0], [2, 3], [4, 5, 6], 7, False, names, types, 1
        plain = library.DMatrix(*common, [1, 2], None, [1, 2, 3], [2, 3, 4], [1, 2], False)
        quantile = library.QuantileDMatrix(*common, 16, None, [2, 1])
        quantile.set_info([1, 1, 0], [8, 9])
        fields = "label", "weight", "base_margin", "label_lower_bound", "feature_weights"
        return [
            [data.num_nonmissing(), data.feature_names, data.feature_types, list(data.get_group())]
            + [data.get_float_info(field).tolist() for field in fields]
            for data in (plain, quantile)
        ]

    assert script(gb) == script(xgboost)


def test_an_empty_list_removes_feature_weights():
    data = gb.DMatrix(X, feature_weights=[1, 2, 3])
    data.set_info(feature_weights=[])
    assert data.get_float_info("feature_weights").size == 0
