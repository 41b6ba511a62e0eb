"""Queries whose rows lie anywhere give the model of the rows grouped by query."""

import importlib
import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import gpuboost as gb
from tests.problems import classification, fit

X, Y = classification(4, 240)
QID = np.random.default_rng(1).integers(0, 12, 240) * 7 % 12
FIRST_SEEN = list(dict.fromkeys(QID.tolist()))
ORDER = np.concatenate([np.flatnonzero(query == QID) for query in FIRST_SEEN])
OFFSET = np.random.default_rng(2).normal(size=240)
PARAMS = {"objective": "rank:ndcg", "subsample": 0.8, "eval_metric": ["auc", "ndcg@5"]}


def pair(data=X, qid=QID, **fields):
    """The rows as they are, and grouped by hand."""
    fields = {"data": data, "label": Y, "qid": qid} | fields
    return gb.DMatrix(**fields), gb.DMatrix(**{name: v[ORDER] for name, v in fields.items()})


def outcome(data, params=PARAMS, **arguments):
    log = {}
    booster = fit(params, data, 3, evals=[(data, "own")], evals_result=log, **arguments)
    return booster.save_raw(), log, booster.eval(data)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"qid": QID.astype(str).astype(object)},
        {"qid": QID / 2, "weight": QID % 3, "base_margin": OFFSET},
        {"data": scipy.sparse.csr_matrix(np.maximum(X, 0))},
    ],
    ids=["numbers", "strings", "weights and offsets", "sparse"],
)
def test_the_model_and_its_scores_are_those_of_grouped_rows(fields):
    scattered, grouped = pair(**fields)
    assert outcome(scattered) == outcome(grouped)
    assert outcome(pickle.loads(pickle.dumps(scattered))) == outcome(grouped)


def test_a_frame_with_categories_and_a_qid_column():
    pytest.importorskip("sklearn")
    frame = pytest.importorskip("pandas").DataFrame(
        {"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right"), "qid": QID.astype(str)}
    )
    scattered, grouped = (
        gb.GPUBoostRanker(n_estimators=3, device="cpu").fit(frame.iloc[rows], Y[rows])
        for rows in (slice(None), ORDER)
    )
    assert scattered.get_booster().save_raw() == grouped.get_booster().save_raw()


def test_rows_on_the_device(cuda):
    cupy = importlib.import_module("cupy")
    fields = {"data": X, "label": Y, "qid": QID, "weight": QID % 3 + 1.0}
    data = gb.DMatrix(**{name: cupy.asarray(values) for name, values in fields.items()})
    grouped = pair(weight=fields["weight"])[1]
    assert outcome(data, PARAMS | {"device": "cuda"}) == outcome(grouped)
    ours, theirs = gb.Booster({"max_depth": 2}), gb.Booster({"max_depth": 2, "device": "cpu"})
    ours.boost(data, 0, cupy.asarray(OFFSET), cupy.asarray(Y + 1))
    theirs.boost(grouped, 0, OFFSET[ORDER], Y[ORDER] + 1)
    assert ours.save_raw() == theirs.save_raw()


def test_predictions_and_getters_keep_the_given_order():
    scattered, grouped = pair(base_margin=OFFSET)
    booster = fit(PARAMS, scattered)
    assert_array_equal(booster.predict(scattered)[ORDER], booster.predict(grouped))
    assert_array_equal(scattered.get_label(), Y)
    assert_array_equal(scattered.get_base_margin(), OFFSET)
    assert_array_equal(scattered.get_group(), np.bincount(QID)[FIRST_SEEN])
    scattered.set_label(3 - Y)
    grouped.set_label(3 - Y[ORDER])
    assert outcome(scattered) == outcome(grouped)
    scattered.set_group([120, 120])
    assert outcome(scattered) == outcome(gb.DMatrix(X, 3 - Y, group=[120, 120], base_margin=OFFSET))


def test_weights_by_query_follow_first_appearance():
    by_query = gb.DMatrix(X, Y, qid=QID, weight=np.array(FIRST_SEEN) + 1)
    assert outcome(by_query) == outcome(pair(weight=QID + 1)[1])


def test_functions_get_labels_margins_and_groups_that_agree():
    def centred(margins, data):
        errors = np.split(margins - data.get_label(), data.get_uint_info("group_ptr")[1:-1])
        return np.concatenate([e - e.mean() for e in errors]), np.ones(len(margins))

    def spread(margins, data):
        return "spread", centred(margins, data)[0].std()

    scattered, grouped = pair()
    functions = {"obj": centred, "custom_metric": spread}
    assert outcome(scattered, **functions) == outcome(grouped, **functions)
    booster = fit(PARAMS, grouped)
    assert booster.eval_set([(scattered, "a")], 0, spread) == booster.eval_set(
        [(grouped, "a")], 0, spread
    )


def test_gradients_by_hand_are_in_the_given_order():
    boosters = [gb.Booster({"device": "cpu"}) for _ in range(2)]
    for booster, data, rows in zip(boosters, pair(), (slice(None), ORDER), strict=True):
        booster.boost(data, 0, OFFSET[rows], Y[rows] + 1)
    assert boosters[0].save_raw() == boosters[1].save_raw()


@pytest.mark.parametrize("splitter", [False, True])
def test_cross_validation_keeps_queries_whole(splitter):
    folds = pytest.importorskip("sklearn.model_selection").GroupKFold(3) if splitter else None
    found, wanted = (
        gb.cv(PARAMS | {"device": "cpu"}, data, 2, folds=folds, as_pandas=False) for data in pair()
    )
    assert found == wanted


@pytest.mark.parametrize("held_out", ["eval_set", "validation_fraction"])
def test_the_ranker(held_out):
    pytest.importorskip("sklearn")

    def fitted(rows):
        model = gb.GPUBoostRanker(n_estimators=3, validation_fraction=0.3, device="cpu")
        sets = {"eval_set": [(X[rows], Y[rows])], "eval_qid": [QID[rows]]}
        model.fit(X[rows], Y[rows], qid=QID[rows], **(sets if held_out == "eval_set" else {}))
        score = model.score(X[rows], Y[rows], qid=QID[rows])
        return model.get_booster().save_raw(), model.evals_result(), score

    assert fitted(slice(None)) == fitted(ORDER)


@pytest.mark.parametrize("ids", [([4, 5], [4, 6]), ([4, 5, 4], [6])], ids=["across", "within"])
def test_pages_say_why_they_cannot(ids):
    def batches():
        return [{"data": X[: len(qid)], "label": Y[: len(qid)], "qid": qid} for qid in ids]

    with pytest.raises(ValueError, match=r"query 4 in row 2.*cannot be regrouped; sort the rows"):
        gb.PagedDMatrix(batches)


def test_an_objective_function_is_warned_that_it_gets_regrouped_rows():
    data = gb.DMatrix(np.arange(30.0)[:, None], np.arange(30) % 4, qid=np.arange(30) % 3)
    with pytest.warns(UserWarning, match="obj gets a copy of them that is grouped"):
        gb.train({"device": "cpu"}, data, 1, obj=lambda margins, _: (margins, np.ones(30)))
