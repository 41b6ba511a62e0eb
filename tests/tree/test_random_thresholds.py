"""Nodes that try only a few evenly spaced thresholds."""

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import gpuboost as gb
from gpuboost.layout import LEAF
from gpuboost.tree.finders.channels.binned import BinnedRows
from tests.problems import assert_same_on_cuda, classification, fit, regression
from tests.trees import grow, trees_of

CLASSES = {"objective": "multi:softprob", "num_class": 3}
KINDS = {
    "scalar": {},
    "monotone": {"monotone_constraints": [1, -1, 1]},
    "symmetric": {"grow_policy": "symmetric"},
    "vector": CLASSES | {"multi_strategy": "multi_output_tree"},
    "adaboost": CLASSES | {"booster": "adaboost"},
}


def table(n_rows=700):
    """One feature has few values, and two have missing ones, which tell the class."""
    features, labels = classification(3, n_rows)
    features[:, 1] = features[:, 1].round()
    features[::7, 0] = np.nan
    features[(labels == 2) & (np.arange(n_rows) % 2 == 0), 3] = np.nan
    return features, labels


def gains_by_threshold(column, targets, n_values):
    """The fall in squared error from sending the values up to 0, 1 and so on left."""

    def score(rows):
        return (targets[rows].sum(axis=0) ** 2).sum() / max(rows.sum(), 1)

    gains = [score(column <= last) + score(column > last) for last in range(n_values - 1)]
    return np.array(gains) - score(column >= 0)


@pytest.mark.parametrize("kind", ["scalar", "symmetric", "vector", "adaboost"])
@pytest.mark.parametrize(("n_drawn", "step"), [(1, 12), (3, 4), (5, 3), (11, 2), (12, 1)])
def test_a_root_takes_the_best_of_every_so_many_thresholds(kind, n_drawn, step):
    """There are 12 thresholds, and over many seeds each offset comes up."""
    random = np.random.default_rng(0)
    column = np.arange(390) % 13
    labels = np.digitize(column + random.normal(0, 2, 390), [4, 7])
    is_classes = "num_class" in KINDS[kind]
    targets = np.eye(3)[labels] if is_classes else labels[:, None]
    gains = gains_by_threshold(column, targets, 13)
    expected = {first + step * gains[first::step].argmax() + 0.5 for first in range(step)}
    params = KINDS[kind] | {"max_depth": 1, "lambda": 0, "random_thresholds": n_drawn}
    params |= {"boost_from_average": False} if kind == "vector" else {}
    data = gb.DMatrix(column[:, None], labels)
    roots = [trees_of(fit(params | {"seed": seed}, data, 1))[0].nodes[0] for seed in range(70)]
    assert {root["threshold"] for root in roots} == expected


def test_each_node_has_its_own_offset(device):
    """With 600 values, a warp's scan takes three runs. Most bins of a deep node are empty."""
    column, step = np.arange(1200) % 600, 24
    g = np.round(64 * np.sin(column / 40 + np.random.default_rng(0).normal(0, 0.3, 1200))) / 64
    params = {"device": device, "max_depth": 4, "max_bin": 1024, "lambda": 0}
    data = gb.DMatrix(column[:, None], g)
    [tree] = grow(params | {"random_thresholds": 25}, data, g, np.ones(1200))
    rows, offsets = {0: column >= 0}, set()
    for number, node in enumerate(tree.nodes):
        if node["feature"] != LEAF:
            mine, last = rows[number], int(node["threshold"])
            gains = gains_by_threshold(column[mine], g[mine, None], 600)
            assert last == last % step + step * gains[last % step :: step].argmax()
            assert node["gain"] == pytest.approx(gains[last])
            rows[node["left"]] = mine & (column <= last)
            rows[node["left"] + 1] = mine & (column > last)
            offsets.add(last % step)
    assert len(offsets) > 6


@pytest.mark.parametrize("kind", KINDS)
def test_missing_values_can_always_be_set_apart(kind):
    column = np.where(np.arange(300) % 3 == 0, np.nan, np.arange(300))
    params = KINDS[kind] | {"max_depth": 1, "random_thresholds": 1}
    labels, features = 2.0 * ~np.isnan(column), np.c_[column, np.zeros((300, 2))]
    root = trees_of(fit(params, (features, labels), 1))[0].nodes[0]
    assert (root["threshold"], root["default_left"]) == (-np.inf, 1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("max_bin", "n_drawn"), [(32, 1), (256, 100), (600, 7)])
def test_same_bytes_on_cuda(cuda, kind, max_bin, n_drawn):
    params = KINDS[kind] | {"max_bin": max_bin, "random_thresholds": n_drawn, "max_depth": 4}
    assert_same_on_cuda(params, table(), 2)


@pytest.mark.parametrize("kind", ["vector", "adaboost"])
@pytest.mark.parametrize("n_drawn", [1, 6, 100])
@pytest.mark.parametrize("is_sparse", [False, True])
def test_the_channel_layouts_agree(monkeypatch, kind, n_drawn, is_sparse):
    features, labels = table()
    params = KINDS[kind] | {"random_thresholds": n_drawn, "max_depth": 6}
    if is_sparse:
        features = np.where(abs(features) > 1.8, features, 0)
    expected = fit(params, (features, labels)).save_raw()
    data = csr_matrix(features) if is_sparse else features, labels
    for is_compact in (False, True):
        monkeypatch.setattr(BinnedRows, "is_compact", lambda *_, answer=is_compact: answer)
        assert fit(params, data).save_raw() == expected


@pytest.mark.parametrize("kind", KINDS)
def test_the_seed_matters_unless_every_threshold_is_tried(kind):
    def dump(**params):
        return fit(KINDS[kind] | {"max_bin": 64} | params, table()).get_dump(with_stats=True)

    assert dump(random_thresholds=4) == dump(random_thresholds=4, nthread=1)
    assert dump(random_thresholds=4) != dump(random_thresholds=4, seed=1)
    assert dump() == dump(random_thresholds=64, seed=1) == dump(random_thresholds=2**31 - 1)


def test_exact_search_is_refused():
    with pytest.raises(ValueError, match=r"random_thresholds.*'exact'"):
        fit({"random_thresholds": 4, "tree_method": "exact"}, regression())


def test_very_sparse_data_is_refused():
    features, target = regression()
    with pytest.raises(ValueError, match="random_thresholds does not apply to sparse data"):
        fit({"random_thresholds": 4}, (csr_matrix(features * (features > 1.5)), target))
