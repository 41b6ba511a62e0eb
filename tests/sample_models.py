"""Small models for the tests of Booster and of the file formats, made without our trainer."""

import functools
import warnings

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.data.schema import Schema
from gpuboost.layout import EVERY_OUTPUT, LEAF, NODE, Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model
from gpuboost.objectives import from_config


def stump(feature=0, threshold=0.0, values=(-1.0, 1.0), right_codes=(), default_left=False):
    nodes = np.zeros(3, NODE)
    nodes["feature"], nodes["parent"], nodes["cover"] = [feature, LEAF, LEAF], [-1, 0, 0], [3, 1, 2]
    nodes["value"][1:] = values
    root = nodes[0]
    root["left"], root["threshold"], root["gain"] = 1, threshold, 1.0
    root["default_left"], root["category_count"] = default_left, len(right_codes)
    return Tree(nodes, np.array(right_codes, np.int32))


def vector_stump(left, right, **split):
    """A stump whose leaves hold these vectors."""
    nodes, categories = stump(values=(0.0, 0.0), **split)
    return VectorTree(nodes, categories, np.array([np.zeros(len(left)), left, right], float))


def booster_of(trees, schema=None, objective="reg:squarederror", base=(0.5,), config=(), **fields):
    """A Booster whose rounds each take the next vector tree, or the next tree for every output."""
    forest, n_outputs = Forest(), len(base)
    while (start := len(forest.trees)) < len(trees):
        outputs = [EVERY_OUTPUT] if isinstance(trees[start], VectorTree) else range(n_outputs)
        forest.add_round(trees[start : start + len(outputs)], outputs)
    loss = from_config({"name": objective, "n_outputs": n_outputs, **dict(config)})
    model = Model(schema or Schema(2), loss, np.array(base, float), learner=forest, **fields)
    return gb.Booster._from_model(model, {"device": "cpu"})


@functools.cache
def numbers():
    """Float64 features with gaps, and a target."""
    random = np.random.default_rng(0)
    features = random.normal(size=(200, 4))
    target = features[:, 0] + features[:, 1] * features[:, 2] + random.normal(size=200)
    features[random.random(features.shape) < 0.1] = np.nan
    return features, target


@functools.cache
def table():
    """A frame with categories of strings and of integers, and one of three classes for each row."""
    pandas = pytest.importorskip("pandas")
    random = np.random.default_rng(1)
    frame = pandas.DataFrame(
        {
            "size": random.normal(size=200),
            "town": pandas.Categorical(random.choice([*"abcdefg", None], 200)),
            "zone": pandas.Categorical(random.choice([3, 7, 20, 41, 42], 200)),
        }
    )
    return frame, frame["town"].isin([*"adf"]) * 1 + (
        frame["zone"].isin([7, 41]) ^ (frame["size"] > 1)
    )


def xgboost_model(params, features, label, rounds=4, **arguments):
    xgboost = pytest.importorskip("xgboost")
    data = xgboost.DMatrix(features, label, enable_categorical=True, nthread=1, **arguments)
    with warnings.catch_warnings(action="ignore"):  # dart and gblinear are deprecated there.
        return xgboost.train({"max_depth": 3, "nthread": 1} | params, data, rounds)
