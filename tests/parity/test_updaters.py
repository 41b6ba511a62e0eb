"""process_type="update" beside XGBoost, on trees that both libraries hold."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gpuboost as gb

xgb = pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")

N_ROUNDS = 4
# Versions of XGBoost differ on whether min_child_weight applies to a refresh.
COMMON = {"device": "cpu", "nthread": 1, "eta": 0.4, "max_depth": 4, "min_child_weight": 0}
UPDATE = {"process_type": "update"}
REFRESH = UPDATE | {"updater": "refresh"}
LABELS = {
    "reg:squarederror": lambda score: score,
    "binary:logistic": lambda score: score > 1,
    "count:poisson": lambda score: np.floor(np.exp(score / 2)),
    "multi:softprob": lambda score: np.digitize(score, [0, 2]),
}
MODELS = {
    "regression": {},
    "penalties": {"lambda": 5, "alpha": 0.5},
    "logistic": {"objective": "binary:logistic"},
    "clipped": {"objective": "count:poisson"},
    "classes": {"objective": "multi:softprob", "num_class": 3},
    "forest": {"num_parallel_tree": 3, "colsample_bynode": 0.5},
}


def rows(seed, objective="reg:squarederror", n_rows=500):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.integers(0, 12, (n_rows, 3)) / 4, columns=[*"abc"])
    X["kind"] = pd.Categorical(random.permutation(n_rows) % 6)
    score = X.a - X.b * (X.c > 1) + X.kind.cat.codes % 3 + random.normal(seed / 4, 0.7, n_rows)
    X["b"] = X.b.mask(random.random(n_rows) < 0.1)
    label, weight = LABELS[objective](score.to_numpy()), random.integers(1, 4, n_rows)
    return {"data": X, "label": label, "weight": weight, "enable_categorical": True}


def shape_and_numbers(booster):
    """Depth first, since XGBoost leaves gaps among a pruned tree's node numbers."""
    shape, numbers = [], []

    def visit(node):
        shape.append(node.get("split"))
        numbers.extend([node.get("leaf", 0), node.get("gain", 0), node["cover"]])
        for child in sorted(node.get("children", ()), key=lambda child: child["nodeid"]):
            visit(child)

    for text in booster.get_dump(with_stats=True, dump_format="json"):
        visit(json.loads(text))
    return shape, numbers


def assert_same_trees(ours, theirs):
    (shape, numbers), (their_shape, their_numbers) = map(shape_and_numbers, (ours, theirs))
    assert shape == their_shape
    assert_allclose(numbers, their_numbers, rtol=2e-3, atol=2e-3)


def update_both(params, changes, n_rounds=N_ROUNDS, **arguments):
    """XGBoost's trees, as each library revises them on other rows."""
    params, objective = COMMON | params, params.get("objective", "reg:squarederror")
    first = xgb.train(params, xgb.DMatrix(**rows(0, objective)), N_ROUNDS)
    results = []
    for library in (gb, xgb):
        new, held = (library.DMatrix(**rows(seed, objective)) for seed in (1, 2))
        log, start = {}, library.Booster(model_file=first.save_raw())
        options = {"evals": [(held, "held")], "evals_result": log, "verbose_eval": False}
        booster = library.train(
            params | changes, new, n_rounds, xgb_model=start, **options, **arguments
        )
        results.append((booster, booster.predict(held), *log["held"].values()))
    (ours, *our_numbers), (theirs, *their_numbers) = results
    assert_same_trees(ours, theirs)
    for mine, other in zip(our_numbers, their_numbers, strict=True):
        assert_allclose(mine, other, rtol=1e-4, atol=1e-5)
    return first, ours


@pytest.mark.parametrize("params", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("refresh_leaf", [True, False])
def test_refresh(params, refresh_leaf):
    first, ours = update_both(params, REFRESH | {"refresh_leaf": refresh_leaf})
    leaves, old_leaves = (shape_and_numbers(model)[1][::3] for model in (ours, first))
    assert np.allclose(leaves, old_leaves, atol=1e-6) != refresh_leaf


@pytest.mark.parametrize("params", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("refresh_leaf", [True, False])
def test_refresh_and_then_prune(params, refresh_leaf):
    changes = {"updater": "refresh,prune", "gamma": 2, "refresh_leaf": refresh_leaf}
    first, ours = update_both(params, UPDATE | changes)
    assert len(shape_and_numbers(ours)[0]) < len(shape_and_numbers(first)[0])


@pytest.mark.parametrize("model", ["regression", "logistic", "classes", "forest"])
@pytest.mark.parametrize("limit", [{"gamma": 8}, {"max_depth": 2}, {"gamma": 1e9}], ids=str)
def test_prune(model, limit):
    first, ours = update_both(MODELS[model], UPDATE | {"updater": "prune"} | limit)
    assert len(shape_and_numbers(ours)[0]) < len(shape_and_numbers(first)[0])


def test_prune_under_penalties():
    """The trees are so small that alpha makes no leaf 0, which would hide that leaf's sum."""
    params = {"lambda": 20, "alpha": 5, "max_depth": 2}
    update_both(params, UPDATE | {"updater": "prune", "max_depth": 1}, n_rounds=2)


@pytest.mark.parametrize("updater", ["refresh", "prune", "refresh,prune", "prune,refresh"])
def test_each_library_revises_its_own_model_with_the_parameters_it_remembers(updater):
    boosters = []
    for library in (gb, xgb):
        old, new = (library.DMatrix(r["data"][["a", "c"]], r["label"]) for r in map(rows, (0, 1)))
        first = library.train(COMMON | {"lambda": 3}, old, N_ROUNDS)
        changes = UPDATE | {"updater": updater, "gamma": 5}
        boosters.append(library.train(changes, new, N_ROUNDS, xgb_model=first))
        assert library.train({}, new, 2, xgb_model=boosters[-1]).num_boosted_rounds() == 6
    assert_same_trees(*boosters)


def test_a_custom_objective_and_a_new_base_score():
    def pseudo_huber(margins, data):
        error = margins - data.get_label()
        return error / np.sqrt(1 + error**2), (1 + error**2) ** -1.5

    update_both({}, REFRESH | {"base_score": 2.0}, obj=pseudo_huber)


def test_fewer_rounds_give_a_shorter_model_and_more_are_an_error():
    first, ours = update_both({}, REFRESH, n_rounds=2)
    assert ours.num_boosted_rounds() == 2
    for library in (gb, xgb):
        with pytest.raises(ValueError, match="left for updating"):
            library.train(REFRESH, library.DMatrix(**rows(1)), 5, xgb_model=first.save_raw())


def test_by_hand_and_through_an_estimator():
    by_hand, fitted = [], []
    (X, y), (X_new, y_new) = ((r["data"][["a", "c"]], r["label"]) for r in map(rows, (0, 1)))
    for library in (gb, xgb):
        booster = library.train(COMMON, library.DMatrix(X, y), N_ROUNDS)
        # XGBoost's estimator cannot refresh from the quantised matrix that it makes for hist.
        model = library.XGBRegressor(n_estimators=N_ROUNDS, tree_method="approx")
        model.set_params(**COMMON, **REFRESH)
        fitted.append(model.fit(X_new, y_new, xgb_model=booster).get_booster())
        for name, value in REFRESH.items():
            booster.set_param(name, value)
        for iteration in range(N_ROUNDS):
            booster.update(library.DMatrix(X_new, y_new), iteration)
        by_hand.append(booster)
    assert_same_trees(*by_hand)
    assert_same_trees(*fitted)
