"""Tables with every kind of column, and ways to look at the trees grown on them."""

import numpy as np

import gpuboost as gb
from gpuboost.layout import LEAF
from tests.problems import fit

N_CATEGORIES = [0, 0, 0, 0, 3, 12]


def mixed(n_rows=400, seed=0):
    """Four numeric columns of few values and two of categories. Three have missing values."""
    random = np.random.default_rng(seed)
    numbers = random.integers(-8, 9, (n_rows, 4)) / 4
    few, many = (random.permutation(n_rows) % n for n in N_CATEGORIES[4:])
    target = numbers[:, 0] + np.sin(2 * numbers[:, 1]) + numbers[:, 2] * (few == 1) + many % 3
    features = np.column_stack([numbers, few, many])
    for column, effect in ((1, 1.5), (4, -1.0), (5, 0.5)):
        absent = random.random(n_rows) < 0.15
        features[absent, column] = np.nan
        target += effect * absent
    return features, target + random.normal(0, 0.3, n_rows)


def mixed_matrix(features, labels=None, **arguments):
    types = ["c" if n else "q" for n in N_CATEGORIES]
    return gb.DMatrix(features, labels, feature_types=types, **arguments)


def trees_of(booster):
    return booster._model.learner.trees


def grow(params, dtrain, g, h, n_rounds=1):
    """Trees for these derivatives, whatever the margins."""
    return trees_of(fit(params, dtrain, n_rounds, obj=lambda margins, data: (g, h)))


def leaves_of(tree):
    return tree.nodes[tree.nodes["feature"] == LEAF]


def splits_of(tree):
    return tree.nodes[tree.nodes["feature"] != LEAF]


def paths_of(tree):
    """The features split on from the root to each leaf."""
    paths = {0: []}
    for number, node in enumerate(tree.nodes):
        if node["feature"] != LEAF:
            paths[node["left"]] = paths[node["left"] + 1] = [*paths.pop(number), node["feature"]]
    return list(paths.values())
