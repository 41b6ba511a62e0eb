"""Best-first trees are the same, node for node, however many leaves a step splits."""

import heapq

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends.cpu.growing import CpuGrowing
from gpuboost.data.binning.pages import StreamedBins
from gpuboost.layout import LEAF
from gpuboost.objective import TreeObjective
from gpuboost.tree import grower
from gpuboost.tree.batch import Batch
from gpuboost.tree.finders import histogram
from tests.problems import assert_same_on_cuda, fit, regression
from tests.trees import grow, mixed, mixed_matrix, paths_of, trees_of

BEST_FIRST = {"grow_policy": "lossguide", "max_depth": 0, "max_leaves": 24}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
VECTORS = CLASSES | {"multi_strategy": "multi_output_tree"}


def one_at_a_time(whole, n_leaves):
    """The nodes of an unlimited tree that a best-first one has, in its order."""
    order, waiting = [0], [(-whole[0]["gain"], 0)]
    while waiting and len(order) < 2 * n_leaves - 1:
        left = whole[order[heapq.heappop(waiting)[1]]]["left"]
        for child in (left, left + 1):
            if whole[child]["feature"] != LEAF:
                heapq.heappush(waiting, (-whole[child]["gain"], len(order)))
            order.append(child)
    return order


def tied_table(seed):
    """Sixteen blocks of four rows, in a few patterns, so that many gains are exactly equal."""
    random, rows = np.random.default_rng(seed), np.arange(64)
    g = random.integers(-2, 3, (3, 4))[random.integers(0, 3, 16)].ravel() + 4.0 * (rows // 16)
    return gb.DMatrix(rows[:, None] >> np.arange(6) & 1, g), g


def assert_best_first(params, seed, n_leaves):
    dtrain, g = tied_table(seed)
    plain = {"max_depth": 0, "lambda": 0}
    [whole] = grow(plain, dtrain, g, np.ones(64))
    params = plain | BEST_FIRST | params | {"max_leaves": n_leaves}
    [tree] = grow(params, dtrain, g, np.ones(64))
    order = one_at_a_time(whole.nodes, n_leaves)
    expected = whole.nodes[order]
    assert list(tree.nodes["parent"][1:]) == [order.index(n) for n in expected["parent"][1:]]
    assert list(tree.nodes["value"]) == list(expected["value"])
    is_split = np.isin(order, expected["parent"])
    assert list(tree.nodes["feature"]) == list(np.where(is_split, expected["feature"], LEAF))
    return len(set(expected["gain"][is_split])) < is_split.sum()


@pytest.mark.parametrize(("per_step", "spare"), [(1, 0), (2, 1), (3, 40), (16, 3), (16, 40)])
def test_ties_go_to_the_oldest_leaf_whatever_is_guessed(monkeypatch, per_step, spare):
    monkeypatch.setattr(
        Batch, "leaves_per_step", lambda self, spec: per_step if spec.is_best_first else 1
    )
    monkeypatch.setattr(Batch, "spare_pairs", lambda *arguments: spare)
    cases = [(seed, n_leaves) for seed in range(6) for n_leaves in (1, 2, 3, 9, 17, 30, 64)]
    assert sum(assert_best_first({}, *case) for case in cases) > 12  # Those had ties.


def test_ties_go_to_the_oldest_leaf_on_cuda(cuda):
    assert assert_best_first({"device": "cuda"}, 1, 17)


def test_a_ranking_may_be_longer_than_a_block(cuda):
    features, target = regression(900)
    params = BEST_FIRST | {"max_leaves": 400, "max_bin": 16}
    assert_same_on_cuda(params, (features[:, :3], target), 1)


def matrix_for(option):
    features, target = mixed(300)
    labels = np.digitize(target, [0, 2]) if "num_class" in option else target
    if option.get("tree_method") == "exact":
        return gb.DMatrix(features, labels)
    return mixed_matrix(features, labels, weight=1 + np.arange(300) % 3)


@pytest.fixture
def compare(monkeypatch):
    """Fits one leaf at a time, and then as a GPU would. Gives the number of wrong guesses."""
    wrong, prune = [], grower.prune_wrong_guesses

    def count_and_prune(backend, tree):
        backend.queue.host_turn()
        wrong.append(tree.growth.state["n_nodes"][0] // 2 - tree.ranking.length[0])
        prune(backend, tree)

    def result(params, dtrain, obj):
        log, evals = {}, [(dtrain, "train"), (dtrain.slice(range(50)), "held")]
        booster = fit(BEST_FIRST | params, dtrain, 3, obj=obj, evals=evals, evals_result=log)
        return booster.save_raw(), log

    def compare(params, dtrain, *patches, obj=None):
        expected = result(params, dtrain, obj)
        monkeypatch.setattr(CpuGrowing, "routes_every_row", True)
        monkeypatch.setattr(grower, "prune_wrong_guesses", count_and_prune)
        for patch in patches:
            monkeypatch.setattr(*patch)
        assert result(params, dtrain, obj) == expected
        return sum(wrong)

    return compare


@pytest.mark.parametrize(
    "option",
    [
        {},
        {"max_leaves": 70},
        {"max_depth": 5, "max_leaves": 20},
        {"gamma": 1, "subsample": 0.8, "colsample_bylevel": 0.7, "colsample_bytree": 0.9},
        {"monotone_constraints": [1, -1], "interaction_constraints": [[0, 1, 5], [1, 2, 4]]},
        {"objective": "reg:absoluteerror", "monotone_constraints": [1]},
        {"rate_drop": 0.5, "num_parallel_tree": 2, "subsample": 0.8},
        {"tree_method": "approx"},
        {"tree_method": "exact", "gamma": 4},
        CLASSES | {"min_child_weight": 0.1},
        CLASSES | {"booster": "gbdt"},
        VECTORS,
        VECTORS | {"sketch_size": 2},
        VECTORS | {"monotone_constraints": [1]},
        {"booster": "adaboost", "num_class": 3},
    ],
    ids=str,
)
def test_wrong_guesses_leave_no_trace(compare, option):
    assert compare(option, matrix_for(option)) > 0


def test_wrong_guesses_leave_no_trace_with_reduced_gradients(compare):
    target = mixed(300)[1]

    class SplitOnMeans(TreeObjective):
        def __call__(self, iteration, y_pred, dtrain):
            return y_pred - np.outer(target, [1, 2, -1]), np.ones_like(y_pred)

        def split_grad(self, iteration, grad, hess):
            return grad.mean(axis=1), hess.mean(axis=1)

    assert compare(VECTORS, matrix_for(VECTORS), obj=SplitOnMeans()) > 0


@pytest.mark.parametrize("n_values", [1, 1000])
def test_wrong_guesses_leave_no_trace_on_sparse_data(compare, n_values):
    random = np.random.default_rng(0)
    features = random.integers(1, 1 + n_values, (400, 60)) * (random.random((400, 60)) < 0.08)
    assert compare({}, gb.DMatrix(csr_matrix(features), features @ random.normal(size=60))) > 0


@pytest.mark.parametrize(
    "patch",
    [
        (grower, "FIRST_CAPACITY", 3),
        (histogram, "HISTOGRAM_BYTES", 1),
        (histogram, "HISTOGRAM_BYTES", 12000),
    ],
    ids=["nodes", "two histograms", "few histograms"],
)
def test_little_room_changes_nothing(compare, patch):
    compare({}, matrix_for({}), patch)


@pytest.mark.parametrize("option", [{"colsample_bynode": 0.6}, {"random_thresholds": 2}], ids=str)
def test_nothing_is_guessed_where_a_nodes_number_seeds_its_draws(compare, option):
    assert compare(option, matrix_for(option)) == 0


@pytest.mark.parametrize(
    "option",
    [{"max_leaves": 70}, {"tree_method": "exact", "gamma": 4}, CLASSES, VECTORS],
    ids=str,
)
def test_same_bytes_on_cuda(cuda, option):
    assert_same_on_cuda(BEST_FIRST | {"max_leaves": 12} | option, matrix_for(option), 2)


def test_a_chain_takes_a_step_for_each_leaf_and_later_trees_are_checked_once():
    dtrain = gb.DMatrix(np.arange(90)[:, None], np.arange(90) % 2)
    params = BEST_FIRST | {"max_leaves": 70, "lambda": 0, "eta": 1e-9}
    g, h, syncs = 1.0 - 2 * dtrain.get_label(), np.ones(90), []

    def objective(margins, data):
        syncs.append(gpu.host_syncs)
        return g, h

    with emulated_cuda() as gpu:
        booster = fit(params | {"device": "cuda"}, dtrain, 3, obj=objective)
    assert booster.save_raw() == fit(params, dtrain, 3, obj=lambda *_: (g, h)).save_raw()
    assert max(map(len, paths_of(trees_of(booster)[0]))) == 69
    first, second = np.diff(syncs)
    assert first - second >= 69 // grower.STEPS_PER_CHECK


def test_pages_are_read_about_once_for_each_level(monkeypatch):
    features, target = regression(2000)
    paged = gb.PagedDMatrix(lambda: [(features, target)], page_rows=1024)
    params, passes, pages = BEST_FIRST | {"max_leaves": 64}, [], StreamedBins.pages
    monkeypatch.setattr(StreamedBins, "pages", lambda self: passes.append(1) or pages(self))
    booster = fit(params, paged, 1)
    assert booster.save_raw() == fit(params, (features, target), 1).save_raw()
    assert 0 < len(passes) <= max(map(len, paths_of(trees_of(booster)[0]))) + 4
