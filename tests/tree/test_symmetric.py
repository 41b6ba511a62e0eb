"""Symmetric trees, against a search of every split on the rows themselves."""

import math

import numpy as np
import pytest
from scipy.sparse import csr_matrix

import gpuboost as gb
from gpuboost.layout import LEAF
from gpuboost.params import parse_params
from gpuboost.tree import grower
from gpuboost.tree.finders import histogram
from tests.problems import assert_same_on_cuda, classification, fit, regression, rmse
from tests.reference import Reference, assert_close, goes_right
from tests.tree.test_growing import FORMULA_OPTIONS, SIGNS, derivatives
from tests.trees import N_CATEGORIES, grow, leaves_of, mixed, mixed_matrix, paths_of, trees_of

pytestmark = pytest.mark.filterwarnings("ignore:Nearly all values")

SYMMETRIC = {"grow_policy": "symmetric", "max_depth": 5}


class LevelReference(Reference):
    """A leaf is (its rows, its bounds). A split is (feature, values sent right, missing too)."""

    def takes(self, leaf, split):
        """Which of a leaf's rows go right, or None if it waits."""
        (rows, bounds), (feature, values, missing_right) = leaf, split
        column = self.features[rows, feature]
        right = np.isin(column, values) | (np.isnan(column) & missing_right)
        gain = self.gain(rows, right, feature, bounds)
        return right if gain > 1e-9 and gain >= self.params.gamma else None

    def keys_over(self, leaves, feature, values):
        pulls = weights = 0
        for rows, _ in leaves:
            is_value = values[:, None] == self.features[rows, feature]
            g, h = self.g[rows], self.h[rows]
            pulls += is_value @ (g - h * g.sum() / h.sum())
            weights += is_value @ h
        return pulls / (weights + self.params.cat_smooth)

    def candidates(self, leaves):
        """Each split, with its penalty."""
        rows = np.concatenate([rows for rows, _ in leaves])
        for feature, n_categories in enumerate(self.n_categories):
            sets = self.sets(rows, feature)
            if n_categories >= self.params.max_cat_to_onehot:
                values = self.values(rows, feature)
                keys = self.keys_over(leaves, feature, values)
                orders = [values[np.argsort(sign * keys, kind="stable")] for sign in (1, -1)]
                sizes = range(1, len(sets) // 2 + 1)
                sets = [order[:size] for order in orders for size in sizes]
            for chosen in sets:
                penalty = self.penalty(rows, feature, len(chosen))
                if n_categories and self.share(rows, feature, chosen) > 0.5:
                    chosen = [*chosen, n_categories]
                yield from (((feature, chosen, way), penalty) for way in (True, False))

    def level_merit(self, leaves, split):
        merit = 0.0
        for leaf in leaves:
            if (right := self.takes(leaf, split)) is not None:
                merit += self.merit(leaf[0], right, split[0], leaf[1], 0)
        return merit

    def check(self, tree):
        """Grow the tree again, node for node. Gives the number of leaves that split late."""
        reach, n_nodes, n_late = self.params.max_delta_step or math.inf, 1, 0
        leaves, newest = {0: (np.arange(len(self.g)), (-reach, reach))}, 0
        for _ in range(self.params.max_depth):
            least = 2 * self.params.min_child_weight
            level = [leaf for leaf in leaves.values() if self.h[leaf[0]].sum() >= least]
            merits = [
                (self.level_merit(level, split) - penalty, split)
                for split, penalty in (self.candidates(level) if level else [])
            ]
            merit, split = max(merits, key=lambda pair: pair[0], default=(0, None))
            if merit < 1e-9:
                break
            first_new = n_nodes
            for number, leaf in sorted(leaves.items()):
                if (right := self.takes(leaf, split)) is not None:
                    assert tree.nodes[number]["left"] == n_nodes
                    del leaves[number]
                    leaves |= self._check_split(tree, number, leaf, split[0], right)
                    n_nodes, n_late = n_nodes + 2, n_late + (number < newest)
            newest = first_new
        assert len(tree.nodes) == n_nodes
        for number, (rows, bounds) in leaves.items():
            self.check_value(tree, number, self.params.eta * self.weight(rows, bounds))
            assert_close(tree.nodes[number]["cover"], self.h[rows].sum())
        return n_late

    def _check_split(self, tree, number, leaf, feature, right):
        """Gives the children. A set and its complement make the same split."""
        node, (rows, bounds) = tree.nodes[number], leaf
        assert node["feature"] == feature
        found = goes_right(tree, number, self.features[rows, feature])
        assert (found == right).all() or (self.n_categories[feature] and (found != right).all())
        assert_close(node["gain"], self.gain(rows, found, feature, bounds))
        middle = (self.weight(rows[~found], bounds) + self.weight(rows[found], bounds)) / 2
        halves = [(bounds[0], middle), (middle, bounds[1])]
        limits = {0: [bounds, bounds], 1: halves, -1: halves[::-1]}[self.signs[feature]]
        return {int(node["left"]) + side: (rows[found == side], limits[side]) for side in (0, 1)}


def distinct_splits(tree):
    nodes = tree.nodes[tree.nodes["feature"] != LEAF]
    sets = (tree.categories[n["category_start"] :][: n["category_count"]] for n in nodes)
    rules = nodes[["feature", "threshold", "default_left"]].tolist()
    return set(zip(rules, map(tuple, sets), strict=True))


@pytest.mark.parametrize("option", [{}, *FORMULA_OPTIONS], ids=str)
def test_levels_equal_the_reference(option):
    features, target = mixed()
    g, h = derivatives(target)
    [tree] = grow(SYMMETRIC | option, mixed_matrix(features, target), g, h)
    signs = option.get("monotone_constraints", [0] * 6)
    LevelReference(features, g, h, N_CATEGORIES, parse_params(SYMMETRIC | option), signs).check(
        tree
    )
    assert len(tree.nodes) > 8 and len(distinct_splits(tree)) <= 5
    if option:  # The option matters on this table.
        with pytest.raises(AssertionError):
            LevelReference(features, g, h, N_CATEGORIES, parse_params(SYMMETRIC), [0] * 6).check(
                tree
            )


def test_a_leaf_that_cannot_take_a_split_takes_a_later_one(device):
    """The second split is on the first feature again, which leaves nothing to one of the halves."""
    features = np.column_stack([np.arange(120) % 3, np.arange(120) % 2]).astype(float)
    target = np.array([0.0, 20, 30])[features[:, 0].astype(int)] + features[:, 1]
    params = SYMMETRIC | {"device": device, "max_depth": 3, "lambda": 0}
    g, h = target.mean() - target, np.ones(120)
    g = np.round(g * 64) / 64
    [tree] = grow(params, gb.DMatrix(features, target), g, h)
    assert sorted(paths_of(tree)) == [[0, 0, 1]] * 4 + [[0, 1]] * 2
    assert LevelReference(features, g, h, [0, 0], parse_params(params), [0, 0]).check(tree) == 1


def many_levels(n_levels, n_rows=3000):
    """With rare levels, which become "other", and missing values."""
    random = np.random.default_rng(0)
    codes = np.c_[random.integers(0, n_levels, n_rows), random.geometric(0.4, n_rows) - 1]
    target = (codes[:, 0] % 7 == 0) * 3.0 + codes[:, 1] % 2 + random.normal(0, 0.3, n_rows)
    features = np.c_[codes, random.normal(size=n_rows)]
    features[random.random(features.shape) < [0.1, 0, 0.1]] = np.nan
    target += np.nan_to_num(features[:, 2]) / 2
    return gb.DMatrix(features, target, feature_types=[*"ccq"])


@pytest.mark.parametrize(
    "option",
    [{}, {"min_cat_rows": 40}, {"min_cat_rows": 5, "max_cat_to_onehot": 30}],
    ids=str,
)
@pytest.mark.parametrize("n_levels", [20, 600])
def test_stumps_are_those_of_depthwise_growth(option, n_levels):
    """So sets, "other" and missing values follow the rules of a node's own search."""
    params = option | {"max_depth": 1, "max_bin": 1000, "cat_penalty": 0.2, "seed": 3}
    data = many_levels(n_levels)
    for drawn in ({}, {"random_thresholds": 3}):
        ours = fit(params | drawn | {"grow_policy": "symmetric"}, data, 25)
        assert ours.get_dump(with_stats=True) == fit(params | drawn, data, 25).get_dump(
            with_stats=True
        )


@pytest.mark.parametrize("option", [{}, {"min_cat_rows": 40, "max_cat_to_onehot": 30}], ids=str)
def test_leaves_hold_the_rows_that_reach_them(option):
    data = many_levels(600)
    booster = fit(SYMMETRIC | option | {"cat_penalty": 0}, data, 6)
    for tree, reached in zip(
        trees_of(booster), booster.predict(data, pred_leaf=True).T, strict=True
    ):
        counts = np.bincount(reached.astype(int), minlength=len(tree.nodes))
        assert list(counts[tree.nodes["feature"] == LEAF]) == list(leaves_of(tree)["cover"])
        assert len(distinct_splits(tree)) <= 5


OPTIONS = [
    {"subsample": 0.6, "colsample_bytree": 0.9, "colsample_bylevel": 0.8, "colsample_bynode": 0.6},
    {"interaction_constraints": [[0, 1], [1, 2, 5]]},
    {"random_thresholds": 3},
    {"monotone_constraints": SIGNS, "objective": "reg:quantileerror", "quantile_alpha": 0.8},
    {"num_parallel_tree": 3, "subsample": 0.5, "rate_drop": 0.5},
    {"tree_method": "approx"},
    {"min_child_weight": 30, "gamma": 2, "max_cat_to_onehot": 13},
    {"max_depth": 11},
]


@pytest.mark.parametrize("option", [{}, *OPTIONS], ids=str)
def test_same_bytes_on_cuda(cuda, option):
    assert_same_on_cuda(SYMMETRIC | option, mixed_matrix(*mixed(200)), 2)


@pytest.mark.parametrize("option", [{}, {"min_cat_rows": 40, "random_thresholds": 9}], ids=str)
def test_many_bins_and_levels_give_the_same_bytes_on_cuda(cuda, option):
    assert_same_on_cuda(SYMMETRIC | option | {"max_bin": 700}, many_levels(600), 2)


@pytest.mark.parametrize("option", OPTIONS, ids=str)
def test_each_level_has_one_split(option):
    params = SYMMETRIC | option
    trees = trees_of(fit(params, mixed_matrix(*mixed()), 10))
    assert max(len(distinct_splits(tree)) for tree in trees) <= params["max_depth"]
    assert max(len(tree.nodes) for tree in trees) > 12
    assert all((leaves_of(tree)["cover"] > 0).all() for tree in trees)


def test_a_level_draws_its_features_once():
    """With one feature drawn, leaves that drew for themselves could not all be split."""
    features = np.random.default_rng(0).normal(size=(4000, 5))
    params = SYMMETRIC | {"max_depth": 3, "colsample_bynode": 0.2, "lambda": 0, "eta": 0.01}
    trees = trees_of(fit(params, (features, features.sum(axis=1)), 20))
    paths = [paths_of(tree)[-1] for tree in trees]
    assert all(len(t.nodes) == 15 for t, p in zip(trees, paths, strict=True) if len(set(p)) == 3)
    assert {path[0] for path in paths} == set(range(5))
    assert {len(set(path)) for path in paths} >= {2, 3}


def test_a_path_stays_within_one_interaction_group():
    groups = [[0, 1], [1, 2, 5]]
    booster = fit(SYMMETRIC | {"interaction_constraints": groups}, mixed_matrix(*mixed()), 30)
    paths = {frozenset(path) for tree in trees_of(booster) for path in paths_of(tree)}
    assert all(len(path) == 1 or any(path <= set(group) for group in groups) for path in paths)
    assert {frozenset({0, 1}), frozenset({1, 2, 5})} <= paths


def test_threads_pages_resuming_and_little_room_change_nothing(device, monkeypatch):
    features, target = classification(3, 300 if device == "cuda" else 20_000)
    features = np.c_[features, np.random.default_rng(1).normal(size=(len(target), 14)).round(1)]
    params = SYMMETRIC | {"objective": "multi:softprob", "num_class": 3, "max_bin": 300}
    expected = fit(params | {"nthread": 1}, (features, target), 3).save_raw()
    params |= {"device": device, "nthread": 4}
    assert fit(params, (features, target), 3).save_raw() == expected
    earlier = fit(params, (features, target), 1).save_raw()
    assert fit(params, (features, target), 2, xgb_model=earlier).save_raw() == expected
    with gb.PagedDMatrix(lambda: [(features, target)], page_rows=len(target) // 3) as paged:
        assert fit(params, paged, 3).save_raw() == expected
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 3)
    assert fit(params, (features, target), 3).save_raw() == expected


def test_the_model_is_an_ordinary_one(tmp_path):
    xgboost = pytest.importorskip("xgboost")
    features, target = regression()
    data, log = gb.DMatrix(features, target), {}
    booster = fit(SYMMETRIC, data, 20, evals=[(gb.DMatrix(features, target), "")], evals_result=log)
    predictions = booster.predict(data)
    assert log[""]["rmse"][-1] == pytest.approx(rmse(predictions, target))
    assert log[""]["rmse"][-1] < 0.5
    contributions = booster.predict(data, pred_contribs=True)
    np.testing.assert_allclose(contributions.sum(axis=1), predictions, atol=1e-5)
    booster.save_model(tmp_path / "model.gpuboost")
    assert gb.Booster(model_file=tmp_path / "model.gpuboost").save_raw() == booster.save_raw()
    booster.save_model(tmp_path / "model.json", format="xgboost")
    theirs = xgboost.Booster(model_file=tmp_path / "model.json")
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(features)), predictions, atol=1e-4)


def test_adaboost_takes_two_classes():
    params = SYMMETRIC | {"booster": "adaboost", "max_depth": 3}
    assert all(len(distinct_splits(t)) <= 3 for t in trees_of(fit(params, classification())))
    with pytest.raises(ValueError, match="symmetric' with more than two classes"):
        fit(params | {"num_class": 3}, classification(3))


def test_nothing_to_split_gives_a_leaf(device):
    features, target = regression(50)
    for data in ((features, 0 * target), (0 * features, target), (features[:1], target[:1])):
        trees = trees_of(fit(SYMMETRIC | {"device": device, "verbosity": 0}, data, 2))
        assert [len(tree.nodes) for tree in trees] == [1, 1]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"max_depth": 0}, "max_depth from 1 to 11"),
        ({"max_depth": 12}, "max_depth from 1 to 11"),
        ({"max_leaves": 8}, "max_leaves"),
        ({"tree_method": "exact"}, "exact"),
        ({"multi_strategy": "multi_output_tree"}, "multi_output_tree"),
    ],
    ids=str,
)
def test_options_that_do_not_fit_are_refused(option, words):
    with pytest.raises(ValueError, match=f"symmetric.*{words}"):
        fit(SYMMETRIC | option, regression())


def test_very_sparse_data_is_refused():
    features, target = regression()
    with pytest.raises(ValueError, match="symmetric' does not apply to sparse data"):
        fit(SYMMETRIC, (csr_matrix(features * (features > 1.5)), target))


def test_a_level_must_fit_the_memory_budget(monkeypatch):
    monkeypatch.setattr(histogram, "HISTOGRAM_BYTES", 16 * 16 * 5 * 256)
    fit(SYMMETRIC, regression())
    with pytest.raises(ValueError, match=r"histograms of 32 leaves.*Lower max_depth"):
        fit(SYMMETRIC | {"max_depth": 6}, regression())
