"""A DataIter's sparse batches, and changing the matrix that it makes."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from gpuboost.data.paging import batches as batches_module

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = RNG.integers(1, 9, (180, 4)).astype(np.float32)
Y = X[:, 0] % 3 + X[:, 1] + RNG.normal(size=180)
RUNS = [slice(0, 50), slice(50, 51), slice(51, 180)]
CLASSES = ["DMatrix", "QuantileDMatrix", "ExtMemQuantileDMatrix"]


def iterator(batches, library=gb, **arguments):
    class Batches(library.DataIter):
        position = 0

        def reset(self):
            self.position = 0

        def next(self, input_data):
            if self.position == len(batches):
                return False
            input_data(**batches[self.position])
            self.position += 1
            return True

    return Batches(**arguments)


def cut(data, **fields):
    return [{"data": data[run]} | {k: v[run] for k, v in fields.items()} for run in RUNS]


def model(data, device="cpu", **params):
    return gb.train({"max_depth": 2, "device": device} | params, data, 2).save_raw()


def thinned(share):
    return scipy.sparse.csr_matrix(X * (np.random.default_rng(1).random(X.shape) < share))


@pytest.mark.parametrize("missing", [None, 0, 3])
@pytest.mark.parametrize("share", [0.1, 0.6])
@pytest.mark.parametrize("paging", [{}, {"memory_budget": 400, "page_rows": 70}])
def test_sparse_batches_give_the_whole_matrixs_model(missing, share, paging, monkeypatch):
    monkeypatch.setattr(batches_module, "DENSE_CELLS", 150)
    whole = gb.DMatrix(thinned(share), Y, missing=missing)
    data = gb.QuantileDMatrix(iterator(cut(thinned(share), label=Y)), missing=missing, **paging)
    assert data.is_sparse == (not paging)
    assert model(data) == model(whole)
    booster = gb.Booster(model_file=model(whole))
    assert_array_equal(booster.predict(data), booster.predict(whole))
    assert (data.get_data() != whole.get_data()).nnz == 0
    assert data.num_nonmissing() == whole.num_nonmissing()
    assert_array_equal(data.get_quantile_cut()[1], whole.get_quantile_cut()[1])


@pytest.mark.parametrize("is_mixed", [False, True])
def test_sparse_batches_train_and_are_scored_on_each_device(device, is_mixed):
    batches, whole = cut(thinned(0.1), label=Y), gb.DMatrix(thinned(0.1), Y)
    if is_mixed:
        batches[0]["data"] = batches[0]["data"].toarray()
    data, history = gb.DMatrix(iterator(batches)), {}
    evals = [(gb.DMatrix(iterator(batches)), "paged"), (whole, "whole")]
    params = {"max_depth": 2, "device": device}
    booster = gb.train(params, data, 2, evals, evals_result=history, verbose_eval=False)
    assert booster.save_raw() == model(whole) and history["paged"] == history["whole"]


def test_sparse_batches_train_xgboosts_model_with_missing_0():
    batches, params = cut(thinned(0.6), label=Y), {"max_depth": 2, "device": "cpu"}
    theirs = xgboost.QuantileDMatrix(iterator(batches, xgboost))
    ours, expected = (
        gb.QuantileDMatrix(iterator(batches), missing=0),
        xgboost.train(params, theirs, 3),
    )
    assert_allclose(gb.train(params, ours, 3).predict(ours), expected.predict(theirs), rtol=1e-5)
    imported = gb.Booster(model_file=expected.save_raw())
    paged = gb.DMatrix(iterator(batches), memory_budget=400)
    assert_allclose(imported.predict(paged), expected.predict(theirs), rtol=1e-5)


def test_wide_sparse_batches_are_never_filled_in(monkeypatch):
    narrow = thinned(0.5)
    wide = scipy.sparse.csr_matrix((narrow.data, narrow.indices * 49, narrow.indptr), (180, 150))
    with monkeypatch.context() as patch:
        patch.delattr(batches_module, "filled_in")
        assert model(gb.DMatrix(iterator(cut(wide, label=Y)))) == model(gb.DMatrix(wide, Y))
    with pytest.warns(UserWarning, match=f"memory_budget={12 * wide.nnz} they stay sparse"):
        model(
            gb.DMatrix(iterator(cut(wide, label=Y)), memory_budget=4000, page_rows=26), max_depth=1
        )


def test_a_sparse_batch_that_changes_is_noticed():
    batches = cut(thinned(0.1), label=Y)
    data = gb.DMatrix(iterator(batches))
    batches[2]["data"] = batches[2]["data"][:, ::-1]
    with pytest.raises(ValueError, match="batch 2 is not what it was"):
        model(data)


@pytest.mark.parametrize("name", CLASSES)
def test_setters_match_xgboosts(name, tmp_path):
    def script(library):
        batches = iterator(
            cut(X), library, cache_prefix=str(tmp_path / "cache") * (name != CLASSES[1]) or None
        )
        data = getattr(library, name)(batches)
        data.set_label(Y.round())
        data.set_weight([1, 3])
        data.set_group([100, 80])
        data.set_base_margin(X[:, 0])
        data.set_float_info("label_lower_bound", X[:, 1])
        data.set_info(feature_weights=[1, 2, 3, 4], feature_names=[*"abcd"])
        data.feature_types = ["q", "int", "float", "q"]
        fields = "label", "weight", "base_margin", "label_lower_bound", "feature_weights"
        found = [data.get_float_info(field).tolist() for field in fields]
        return [
            *found,
            data.feature_names,
            data.feature_types,
            list(data.get_uint_info("group_ptr")),
        ]

    assert script(gb) == script(xgboost)


def test_each_change_reaches_the_next_fit():
    frame = pd.DataFrame(X, columns=[*"abcd"]).assign(d=["x"] * 170 + ["y"] * 10)
    data, whole = (
        gb.QuantileDMatrix(iterator(cut(frame, label=Y)), max_bin=4),
        gb.QuantileDMatrix(frame, Y, max_bin=4),
    )
    assert data.feature_types == ["float", "float", "float", "c"]
    seen = [model(data)]
    for change in [
        {"label": -Y},
        {"weight": X[:, 1] ** 2 * (frame.d == "x")},
        {"feature_types": {"a": "c"}},
        {"feature_names": [*"pqrs"]},
        {"base_margin": X[:, 2]},
        {"group": [60, 120], "weight": [9, 1]},
    ]:
        for matrix in (data, whole):
            matrix.set_info(**change)
        assert model(data) == model(whole) not in seen
        assert data.get_categories().to_dict() == whole.get_categories().to_dict()
        seen.append(model(data))


def test_mistakes_are_named_and_change_nothing():
    data = gb.DMatrix(iterator(cut(X, label=Y)))
    with pytest.raises(ValueError, match="returns to an earlier query in row 2"):
        data.set_info(label=-Y, qid=np.arange(180) % 2)
    assert_array_equal(data.get_label(), Y)
    with pytest.raises(ValueError, match="label belongs to each batch"):
        gb.QuantileDMatrix(iterator(cut(X)), Y)
    with pytest.raises(ValueError, match="data_split_mode must be 0"):
        gb.QuantileDMatrix(iterator(cut(X)), data_split_mode=1)

    class ByPosition(type(iterator([]))):
        def next(self, input_data):
            input_data(X, Y)

    with pytest.raises(TypeError, match="Keyword arguments are required"):
        gb.DMatrix(ByPosition())
