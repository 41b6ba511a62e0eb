"""Random forests, and slow plain statements of what they predict and of Shapley values."""

import itertools
import math

import numpy as np

from gpuboost.data.schema import Schema
from gpuboost.layout import EVERY_OUTPUT, LEAF, NODE, Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.model.model import Model


def random_tree(rng, n_features, n_splits, categories=None, chain=False):
    """`categories` maps a feature to its number of codes. A chain splits its newest leaves."""
    nodes = np.zeros(2 * n_splits + 1, NODE)
    nodes["feature"], nodes["parent"][0], nodes["cover"][0] = LEAF, -1, 1000.0
    nodes["value"] = rng.normal(size=len(nodes))
    codes, open_leaves = [], [0]
    for left in range(1, len(nodes), 2):
        parent = open_leaves.pop(-1 if chain else rng.integers(len(open_leaves)))
        node = nodes[parent]
        node["feature"] = feature = rng.integers(n_features)
        node["left"], node["default_left"], node["gain"] = left, rng.integers(2), rng.random()
        if count := (categories or {}).get(feature):
            chosen = np.unique(rng.integers(count, size=min(count, 20) // 2 + 1))
            node["category_start"], node["category_count"] = len(codes), len(chosen)
            codes += chosen.tolist()
        else:
            node["threshold"] = round(rng.normal(-2.0 * chain), 1)
        share = rng.uniform(0.05, 0.2 if chain else 0.95)
        nodes["cover"][left : left + 2] = node["cover"] * share, node["cover"] * (1 - share)
        nodes["parent"][left : left + 2] = parent
        open_leaves += [left, left + 1]
    return Tree(nodes, np.array(codes, np.int32))


def with_vectors(rng, tree, n_outputs):
    """A vector tree with the same splits. Splits get random vectors too, which nothing may add."""
    nodes = tree.nodes.copy()
    nodes["value"] = 0.0
    return VectorTree(nodes, tree.categories, rng.normal(size=(len(nodes), n_outputs)))


def model_of(trees, n_features, n_outputs=1, weights=None, names=None, **fields):
    """A model with a round for each tree. Prediction of margins needs no objective."""
    forest = Forest()
    for index, tree in enumerate(trees):
        output = EVERY_OUTPUT if isinstance(tree, VectorTree) else index % n_outputs
        forest.add_round([tree], [output], None if weights is None else [weights[index]])
    base = np.arange(n_outputs) + 0.25
    return Model(Schema(n_features, names), None, base, learner=forest, **fields)


def random_rows(rng, n_rows, n_features, categories=None):
    """Rows with ties at thresholds, zeros of both signs, infinities and missing values."""
    rows = rng.normal(size=(n_rows, n_features)).round(1)
    for feature, count in (categories or {}).items():
        rows[:, feature] = rng.integers(-1, count + 1, n_rows)
    odd = rng.random(rows.shape) < 0.3
    rows[odd] = rng.choice([0.0, 0.0, 0.0, -0.0, np.nan, np.nan, np.inf, -np.inf], odd.sum())
    return rows


def next_node(tree, index, row):
    node = tree.nodes[index]
    value, left = float(row[node["feature"]]), int(node["left"])
    if math.isnan(value):
        return left + (not node["default_left"])
    if node["category_count"]:
        return left + (value in tree.categories[node["category_start"] :][: node["category_count"]])
    return left + (not value < float(node["threshold"]))


def walk(tree, row):
    index = 0
    while tree.nodes["feature"][index] != LEAF:
        index = next_node(tree, index, row)
    return index


def leaves(model, rows):
    return np.array([[walk(tree, row) for tree in model.learner.trees] for row in rows])


def margins(model, rows):
    forest, found = model.learner, leaves(model, rows)
    result = np.repeat(model.base_margin[:, None], len(rows), axis=1)
    for index, tree in enumerate(forest.trees):
        weight, ends = forest.weights[index], found[:, index]
        if isinstance(tree, VectorTree):
            result += weight * tree.values[ends].T
        else:
            result[forest.outputs[index]] += weight * tree.nodes["value"][ends]
    return result


def expectation(tree, row, known, index=0):
    """The tree's mean by cover, given only the known features of the row."""
    node = tree.nodes[index]
    if node["feature"] == LEAF:
        return float(node["value"])
    if int(node["feature"]) in known:
        return expectation(tree, row, known, next_node(tree, index, row))
    children = (int(node["left"]), int(node["left"]) + 1)
    total = sum(tree.nodes["cover"][c] * expectation(tree, row, known, c) for c in children)
    return total / node["cover"]


def shapley(tree, row):
    """(values, interactions) from their definitions over all coalitions. The bias is last."""
    n = len(row)
    coalitions = [frozenset(c) for k in range(n + 1) for c in itertools.combinations(range(n), k)]
    worth = {known: expectation(tree, row, known) for known in coalitions}
    values, pairs = np.zeros(n + 1), np.zeros((n + 1, n + 1))
    values[n] = worth[frozenset()]
    for known in coalitions:
        absent = set(range(n)) - known
        for i in absent:
            values[i] += (worth[known | {i}] - worth[known]) / (n * math.comb(n - 1, len(known)))
        for i, j in itertools.permutations(absent, 2):
            joint = worth[known | {i, j}] - worth[known | {i}] - worth[known | {j}] + worth[known]
            pairs[i, j] += joint / (2 * (n - 1) * math.comb(n - 2, len(known)))
    return values, pairs + np.diag(values - pairs.sum(axis=1))
