import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest

from gpuboost.params import ALIASES, Params, canonical, parse_params


def test_defaults_are_xgboosts():
    params = parse_params({})
    assert (params.eta, params.max_depth, params.min_child_weight) == (0.3, 6, 1)
    assert (params.reg_lambda, params.reg_alpha, params.gamma, params.max_bin) == (1, 0, 0, 256)
    assert params.device == "auto"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"learning_rate": "0.1", "lambda": 2}, {"eta": 0.1, "reg_lambda": 2.0}),
        ({"max_depth": np.float32(4), "n_jobs": -1}, {"max_depth": 4, "nthread": 0}),
        ({"eta": None, "use_label_encoder": False}, {"eta": 0.3}),
        ([("eval_metric", "auc"), ("eval_metric", "error")], {"eval_metric": ("auc", "error")}),
        ({"tree_method": "gpu_hist", "gpu_id": 1}, {"tree_method": "hist", "device": "cuda:1"}),
        ({"updater": "grow_colmaker,prune"}, {"tree_method": "exact"}),
        ({"monotone_constraints": "(1,0,-1)"}, {"monotone_constraints": (1, 0, -1)}),
        ({"interaction_constraints": "[[0, 1], [2]]"}, {"interaction_constraints": ((0, 1), (2,))}),
        ({"objective": "count:poisson"}, {"max_delta_step": 0.7}),
        ({"booster": "adaboost"}, {"max_depth": 1, "reg_lambda": 0, "min_child_weight": 0}),
    ],
)
def test_spellings(given, expected):
    params = parse_params(given)
    assert {name: getattr(params, name) for name in expected} == expected
    assert parse_params(canonical(params)) == params


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"max_dept": 3}, "Unknown parameter 'max_dept'. Did you mean 'max_depth'"),
        ({"n_estimators": 3}, "num_boost_round="),
        ({"eta": 0.1, "learning_rate": 0.2}, "set the same parameter"),
        ({"eta": float("nan")}, "eta must be a finite number"),
        ({"subsample": 0}, "subsample must be .* above 0"),
        ({"max_depth": 2.5}, "max_depth must be a whole number"),
        ({"booster": "gbtre"}, "Did you mean 'gbtree'"),
        ({"device": "tpu"}, "device must be"),
        ({"eval_metric": len}, "custom_metric="),
        ({"monotone_constraints": [2]}, "monotone_constraints"),
        ({"interaction_constraints": [0, 1]}, "list of lists"),
        ({"default_direction": "left"}, "not supported"),
        ({"process_type": "updates"}, "Did you mean 'update'"),
        ({"updater": "refresh,prun"}, "Did you mean 'refresh,prune'"),
        ({"multi_strategy": "multi_output_trees"}, "Did you mean 'multi_output_tree'"),
        ({"multi_strategy": "multi_output_tree", "booster": "gblinear"}, "does not apply"),
        ({"multi_strategy": "multi_output_tree", "booster": "adaboost"}, "does not apply"),
        ({"sketch_size": 4}, "sketch_size needs multi_strategy"),
        ({"sketch_size": -1}, "sketch_size must be"),
        ({"booster": "gblinear", "rate_drop": 0.1}, "rate_drop"),
        ({"booster": "adaboost", "num_parallel_tree": 2}, "num_parallel_tree"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        parse_params(given)


def test_constraints_find_features_by_name():
    params = parse_params(
        {"monotone_constraints": {"b": -1}, "interaction_constraints": [["c", "a"]]}
    )
    assert params.monotone(["a", "b", "c"], 3).tolist() == [0, -1, 0]
    assert params.interactions(["a", "b", "c"], 3) == [[0, 2]]
    with pytest.raises(ValueError, match="'b', which the data lacks"):
        params.monotone(["x", "y"], 2)


def test_every_parameter_is_documented():
    text = (Path(__file__).parents[1] / "docs" / "parameters.md").read_text()
    names = {field.name for field in dataclasses.fields(Params)} - {"given"} | set(ALIASES)
    assert names - set(re.findall(r"`(\w+)`", text)) == set()


def test_a_set_of_metrics_has_one_order():
    assert parse_params({"eval_metric": {"rmse", "auc", "mae"}}).eval_metric == (
        "auc",
        "mae",
        "rmse",
    )
