"""Booster's methods, on models whose predictions are known."""

import copy
import io
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gpuboost as gb
from gpuboost.data.schema import Schema
from tests.both_paths import predict_both_ways
from tests.sample_models import booster_of, numbers, stump

ROWS = np.array([[-1.0, -1.0], [1.0, -1.0], [np.nan, 1.0]])
EXPECTED = [0.5, 5.5, 7.5]


@pytest.fixture
def booster():
    trees = [stump(index % 2, values=(0.0, 2.0**index)) for index in range(3)]
    return booster_of(trees, Schema(2, ["a", "b"]))


def test_any_input_gives_a_host_result(booster, device):
    booster.set_param("device", device)
    for data in (ROWS, ROWS.tolist(), gb.DMatrix(ROWS)):
        found = booster.predict(data)
        assert type(found) is np.ndarray and found.tolist() == EXPECTED


def test_device_input_gives_a_device_result(booster, cuda):
    found = booster.predict(cuda.export(cuda.upload(ROWS)))
    assert not isinstance(found, np.ndarray)
    assert cuda.download(cuda.borrow(found)[0]).tolist() == EXPECTED


def test_columns_by_name_or_by_position(booster):
    swapped = gb.DMatrix(ROWS[:, ::-1], feature_names=["b", "a"])
    assert booster.predict(swapped, validate_features=False).tolist() == [0.5, 2.5, 7.5]
    assert booster.predict(swapped).tolist() == EXPECTED
    booster.feature_names = ["a", "c"]
    with pytest.raises(ValueError, match="'c'"):
        booster.predict(swapped)
    with pytest.raises(ValueError, match="3 columns"):
        booster.predict(np.zeros((1, 3)))


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "multi:softmax"])
@pytest.mark.parametrize("options", [{}, {"output_margin": True}, {"strict_shape": True}])
def test_one_row_equals_the_same_row_in_a_batch(objective, options):
    base = (0.1, 0.2) if "multi" in objective else (0.1,)
    booster = booster_of([stump(0), stump(1)], objective=objective, base=base, missing=1.0)
    batch = predict_both_ways(booster, ROWS, **options)
    for row in range(3):
        single = booster.predict(ROWS[row : row + 1], **options)
        assert_array_equal(single, batch[row : row + 1], strict=True)


def test_one_row_of_a_forest_that_has_no_ranked_form(booster, monkeypatch):
    monkeypatch.setattr("gpuboost.model.packing.UNKNOWN_RANK", 1)
    assert_array_equal(booster.predict(ROWS[:1]), predict_both_ways(booster, ROWS)[:1], strict=True)
    assert booster._model.learner.packed(ROWS.shape[1]).one_row is None


def test_inplace_predict(booster):
    assert booster.inplace_predict(ROWS, (1, 2)).tolist() == [0.5, 0.5, 2.5]
    assert booster.inplace_predict(ROWS, base_margin=[1, 2, 3]).tolist() == [1, 7, 10]
    assert booster.inplace_predict(ROWS, missing=-1).tolist() == [7.5] * 3
    assert booster.inplace_predict(np.tile(ROWS, (99, 1)), missing=-1).tolist() == [7.5] * 297
    assert booster.inplace_predict(ROWS[:1], missing=-1.0).tolist() == [7.5]
    with pytest.raises(ValueError, match="predict_type"):
        booster.inplace_predict(ROWS, predict_type="leaf")


def test_every_method_uses_the_best_round(booster):
    assert not hasattr(booster, "best_iteration")
    booster.best_iteration, booster.best_score = 0, 0.25
    booster = pickle.loads(pickle.dumps(booster))
    best = [0.5, 1.5, 1.5]
    assert (
        predict_both_ways(booster, ROWS).tolist() == booster.inplace_predict(ROWS).tolist() == best
    )
    assert booster.predict(ROWS[2:]).tolist() == best[2:]
    assert booster.predict(ROWS, pred_leaf=True).tolist() == [1, 2, 2]
    assert booster.predict(ROWS, pred_contribs=True).sum(axis=1) == pytest.approx(best)
    assert booster.eval(gb.DMatrix(ROWS, best)) == "[0]\teval-rmse:0.0"
    assert predict_both_ways(booster, ROWS, iteration_range=(0, 3)).tolist() == EXPECTED
    assert booster.attributes() == {"best_iteration": "0", "best_score": "0.25"}
    with pytest.raises(ValueError, match="from 0 to 2"):
        booster.best_iteration = 3


def test_slices(booster):
    assert predict_both_ways(booster[::2], ROWS).tolist() == [0.5, 5.5, 5.5]
    assert booster[-1].save_raw() == booster[2:].save_raw() == list(booster)[2].save_raw()
    with pytest.raises(IndexError, match="has 3"):
        booster[3]


def test_copies_are_independent(booster):
    booster.set_attr(owner="a", size=3)
    for other in (copy.copy(booster), copy.deepcopy(booster), gb.Booster(model_file=booster)):
        assert other.save_raw() == booster.save_raw()
        other.set_attr(owner=None)
        assert other.attributes() == {"size": "3"} and booster.attr("owner") == "a"


def test_files_and_pickles_hold_no_device(booster):
    before = booster.save_raw()
    booster.set_param({"device": "cuda:3", "nthread": 1, "learning_rate": 0.1})
    pickled = pickle.dumps(booster)
    assert booster.save_raw() == before and before in pickled and b"cuda" not in pickled
    assert pickle.loads(pickled).predict(ROWS).tolist() == EXPECTED
    assert pickle.loads(pickled)._params.eta == 0.1


def test_config(booster):
    booster.set_param([("eta", 0.1), ("monotone_constraints", {"a": 1}), ("eval_metric", "mae")])
    booster.set_param("interaction_constraints", [["a"], ["b"]])
    config = json.loads(booster.save_config())
    assert (config["params"]["eta"], config["params"]["max_depth"]) == (0.1, 6)
    other = gb.Booster()
    other.load_config(booster.save_config())
    assert other._params == booster._params
    with pytest.raises(ValueError, match="max_depth"):
        booster.set_param("max_dept", 3)


def test_eval_set(booster):
    booster.set_param("eval_metric", ["mae"])
    data = gb.DMatrix(ROWS, np.add(EXPECTED, 2))
    line = booster.eval_set([(data, "x")], 4, lambda found, _: ("top", found.max()))
    assert line == "[4]\tx-mae:2.0\tx-top:7.5"


def test_inspection(booster):
    pytest.importorskip("pandas")
    assert booster.get_score() == booster.get_fscore() == {"a": 2, "b": 1}
    assert booster.get_score(importance_type="total_cover") == {"a": 6, "b": 3}
    assert [json.loads(tree)["split"] for tree in booster.get_dump(dump_format="json")] == [*"aba"]
    assert booster.trees_to_dataframe()["Feature"].tolist()[:4] == ["a", "Leaf", "Leaf", "b"]
    assert (booster.num_features(), booster.num_boosted_rounds()) == (2, 3)


def test_a_booster_with_no_model_says_so():
    with pytest.raises(ValueError, match="no model"):
        pickle.loads(pickle.dumps(gb.Booster())).predict(ROWS)


def test_rounds_added_by_hand_equal_those_of_train():
    features, target = numbers()
    data, params = gb.DMatrix(features, target), {"booster": "gblinear", "device": "cpu"}
    booster = gb.Booster(params, [data])
    booster.update(data, 0)
    booster.update(data, 1)
    assert booster.save_raw() == gb.train(params, data, 2).save_raw()
    booster.boost(data, 2, grad=booster.predict(data) - target, hess=np.ones(len(target)))
    assert booster.predict(data) == pytest.approx(gb.train(params, data, 3).predict(data))


def test_a_loop_of_predict_and_boost_equals_a_custom_objective():
    features, target = numbers()
    data, params = gb.DMatrix(features, target), {"booster": "gblinear", "device": "cpu"}

    def as_columns(margins, _):
        return (margins - target)[:, None], np.ones((len(target), 1))

    booster = gb.Booster(params, [data])
    for round in range(2):
        booster.boost(data, round, *as_columns(booster.predict(data, output_margin=True), data))
    assert_array_equal(
        booster.predict(data), gb.train(params, data, 2, obj=as_columns).predict(data)
    )


def test_dump_model_writes_every_tree(booster, tmp_path):
    booster.dump_model(tmp_path / "dump.json", dump_format="json")
    trees = [json.loads(tree) for tree in booster.get_dump(dump_format="json")]
    assert json.loads((tmp_path / "dump.json").read_text()) == trees
    booster.dump_model(stream := io.StringIO())
    assert stream.getvalue().endswith(f"booster[2]:\n{booster.get_dump()[2]}")
