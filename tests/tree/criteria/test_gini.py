"""AdaBoost's classification trees, on the shared grower. test_adaboost.py checks their splits."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.tree import grower
from gpuboost.tree.finders.channels import finder
from gpuboost.tree.finders.channels.binned import BinnedRows
from tests.problems import assert_same_on_cuda, classification, fit
from tests.trees import leaves_of, mixed, mixed_matrix, splits_of, trees_of

SAMME = {"booster": "adaboost", "num_class": 3}
MANY_LEAVES = SAMME | {"tree_method": "exact", "max_depth": 0, "max_leaves": 100}


def noisy(n_rows):
    features, labels = classification(3, n_rows)
    features[::9, 1], labels[::4] = np.nan, np.arange(0, n_rows, 4) % 3
    return features, labels


@pytest.mark.parametrize(
    "sampling",
    [{"colsample_bytree": 0.25}, {"colsample_bynode": 0.4}, {"subsample": 0.5}],
    ids=str,
)
def test_two_classes_draw_the_samples_that_the_newton_criterion_draws(sampling):
    """Any lambda moves a fit to that criterion."""

    def roots(**own):
        params = {"booster": "adaboost", "max_depth": 1, "eta": 0.1} | sampling | own
        return np.array([t.nodes[0] for t in trees_of(fit(params, classification(), 20))])

    gini, newton = roots(), roots(reg_lambda=1e-300)
    assert list(gini["feature"]) == list(newton["feature"])
    assert len(gini) == 20 and len(set(gini["feature"])) > 1
    np.testing.assert_allclose(gini["cover"], newton["cover"], rtol=0.01)


def test_lossguide_takes_the_highest_gain_next():
    data = noisy(600)
    whole = trees_of(fit(SAMME | {"max_depth": 0}, data, 1))[0]
    frontier, gains = [whole.nodes[0]], []
    for _ in range(11):
        frontier.sort(key=lambda node: node["gain"])
        gains.append((best := frontier.pop())["gain"])
        frontier += list(whole.nodes[best["left"] :][:2])

    def limited(policy):
        params = SAMME | {"max_depth": 0, "max_leaves": 12, "grow_policy": policy}
        return sorted(splits_of(trees_of(fit(params, data, 1))[0])["gain"])

    assert limited("lossguide") == sorted(gains) != limited("depthwise")


@pytest.mark.parametrize("policy", ["depthwise", "lossguide"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_layouts_subtraction_and_room_change_nothing(monkeypatch, policy, form):
    features, labels = noisy(1500)
    dtrain = gb.DMatrix(form(np.where(abs(features) < 0.3, 0, features)), labels)
    params = MANY_LEAVES | {"grow_policy": policy, "subsample": 0.9}
    booster = fit(params, dtrain, 2)
    assert len(leaves_of(trees_of(booster)[0])) == 100
    for is_compact, n_bytes in ((True, 0), (False, 0), (False, 2**20), (False, 2**29)):
        monkeypatch.setattr(BinnedRows, "is_compact", lambda *_, answer=is_compact: answer)
        monkeypatch.setattr(finder, "CACHE_BYTES", n_bytes)
        assert fit(params, dtrain, 2).save_raw() == booster.save_raw()
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 3)
    assert fit(params, dtrain, 2).save_raw() == booster.save_raw()


def test_exact_trees_with_many_leaves_take_the_compact_layout(monkeypatch):
    answers, is_compact = set(), BinnedRows.is_compact
    monkeypatch.setattr(
        BinnedRows, "is_compact", lambda *a: answers.add(is_compact(*a)) or is_compact(*a)
    )
    fit(MANY_LEAVES, noisy(1500), 1)
    assert answers == {True}


@pytest.mark.parametrize(
    "option",
    [
        MANY_LEAVES | {"max_leaves": 20},
        {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0},
        {"tree_method": "approx", "max_bin": 8, "colsample_bynode": 0.6},
    ],
    ids=str,
)
def test_same_bytes_on_cuda(cuda, option):
    features, target = mixed(150)
    features[:, 0] += np.linspace(0, 0.2, 150)
    assert_same_on_cuda(SAMME | option, mixed_matrix(features, np.digitize(target, [0, 2])), 2)


def test_pages_give_the_model_of_the_whole_table(device):
    features, labels = noisy(200)
    parts = np.array_split(features, 3), np.array_split(labels, 3)
    paged = gb.PagedDMatrix(lambda: zip(*parts, strict=True), page_rows=70)
    expected = fit(SAMME, (features, labels), 2).save_raw()
    assert fit(SAMME | {"device": device}, paged, 2).save_raw() == expected
