"""process_type="update" and `refit`. tests/parity/test_updaters.py compares with XGBoost."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gpuboost as gb
from gpuboost.boosting.refit import refit_leaves
from gpuboost.callback import LearningRateScheduler
from gpuboost.training import train_together
from tests.objective_cases import on_workers
from tests.problems import fit, regression, rmse
from tests.trees import leaves_of, mixed, mixed_matrix, splits_of, trees_of

REFRESH = {"process_type": "update", "updater": "refresh"}
PRUNE = REFRESH | {"updater": "prune"}
CLASSES = {"objective": "multi:softprob", "num_class": 3}
RISING = {"monotone_constraints": (1, 0, 0, 0, 0, 0)}
MODELS = {
    "squared": {},
    "penalties": {"lambda": 8, "alpha": 2},
    "clipped": {"max_delta_step": 1.5},
    "stumps": {"max_depth": 1, "lambda": 30},
    "poisson": {"objective": "count:poisson"},
    "forest": CLASSES | {"num_parallel_tree": 2, "colsample_bynode": 0.5},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]},
    "gbdt": {"booster": "gbdt", "objective": "binary:logistic"},
    "vectors": CLASSES | {"multi_strategy": "multi_output_tree"},
    "monotone": RISING,
    "dart": {"booster": "dart", "rate_drop": 0.3, "seed": 5},
}
SHOWN_IN_A_FILE = [name for name in MODELS if name not in ("vectors", "monotone", "dart")]
N_ROUNDS = 15


def fields_for(params, seed=0, n_rows=400):
    features, target = mixed(n_rows, seed)
    label = {
        "multi:softprob": np.digitize(target, [0, 2]),
        "binary:logistic": target > 1,
        "count:poisson": np.floor(np.exp(target / 3)),
    }.get(params.get("objective"), target)
    return {"features": features, "labels": label, "weight": 1.0 + np.arange(n_rows) % 3}


def trained(params, n_rounds=N_ROUNDS, **arguments):
    data = mixed_matrix(**fields_for(params))
    return fit({"eta": 0.15} | params, data, n_rounds, **arguments), data


def reopened(booster):
    return gb.Booster({"device": "cpu"}, model_file=booster.save_raw())


def update(booster, changes, data, **arguments):
    n_rounds = booster.num_boosted_rounds()
    return gb.train(changes, data, n_rounds, xgb_model=booster, verbose_eval=False, **arguments)


def assert_same_margins(first, second, data):
    """Growing rounds the gradients, and revising does not."""
    assert_allclose(first.predict(data, True), second.predict(data, True), atol=1e-3)


# Both


@pytest.mark.parametrize("name", MODELS)
def test_the_training_rows_give_the_same_model_again(name):
    booster, data = trained(MODELS[name])
    assert_same_margins(booster.refit(data), booster, data)
    if name != "dart":
        refreshed = update(booster, REFRESH, data)
        assert_same_margins(refreshed, booster, data)
        for new, old in zip(trees_of(refreshed), trees_of(booster), strict=True):
            for field in ("cover", "gain", "value"):
                assert_allclose(new.nodes[field], old.nodes[field], rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("name", ["forest", "quantiles", "gbdt", "vectors", "monotone", "dart"])
def test_same_bytes_on_cuda_on_pages_and_on_workers(cuda, name):
    params = MODELS[name]
    booster, fields = trained(params, 2)[0], fields_for(params, seed=1, n_rows=150)
    changes = REFRESH | {"updater": "refresh,prune", "gamma": 1.0}

    def revise(backend, data):
        updated = train_together(backend, changes, data, 2, xgb_model=booster)
        refitted = refit_leaves(backend, booster._params, data, booster._model, 0.25)
        return updated.save_raw(), gb.Booster._from_model(refitted).save_raw()

    def part(rows):
        return mixed_matrix(**{name: values[rows] for name, values in fields.items()})

    halves, whole = [slice(60), slice(60, None)], part(slice(None))
    [alone] = on_workers(revise, [whole])
    assert on_workers(revise, [*map(part, halves)]) == [alone, alone]
    assert revise(cuda, whole) == alone
    names = {"data": "features", "label": "labels", "weight": "weight"}
    batches = [
        {"feature_types": whole.feature_types} | {k: fields[v][rows] for k, v in names.items()}
        for rows in halves
    ]
    with gb.PagedDMatrix(lambda: batches, page_rows=64) as paged:
        assert on_workers(revise, [paged]) == [alone]


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_monotone_constraints_hold_on_rows_that_go_against_them(objective):
    booster, _ = trained(RISING | {"objective": objective})
    fields = fields_for({}, seed=1, n_rows=60)  # So few leave some leaves empty.
    data = mixed_matrix(fields["features"], -fields["labels"])
    grid = np.repeat(fields["features"], 9, axis=0)
    grid[:, 0] = np.tile(np.linspace(-2, 2, 9), 60)

    def rises(model):
        return bool(np.diff(model.predict(mixed_matrix(grid)).reshape(60, 9)).min() > -1e-12)

    assert rises(booster.refit(data))
    assert rises(booster.refit(data, decay_rate=0.5))
    assert rises(update(booster, REFRESH | {"updater": "refresh,prune", "gamma": 1}, data))
    assert not rises(update(booster, REFRESH | {"monotone_constraints": ()}, data))


@pytest.mark.parametrize("booster", ["gblinear", "adaboost"])
def test_boosters_without_steps_in_leaves_are_refused(booster):
    X, y = regression(50)
    model, data = gb.train({"booster": booster}, gb.DMatrix(X, y > 0), 2), gb.DMatrix(X, y > 0)
    with pytest.raises(ValueError, match=f"refit .*'{booster}'"):
        model.refit(data)
    with pytest.raises(ValueError, match=f"process_type='update' .*'{booster}'"):
        update(model, REFRESH, data)


def test_the_best_round_stays_the_last_that_predicts():
    valid = mixed_matrix(**fields_for({}, seed=1))
    booster, data = trained({"eta": 1.0}, 50, evals=[(valid, "v")], early_stopping_rounds=2)
    assert booster.best_iteration + 1 < booster.num_boosted_rounds()
    for revised in (booster.refit(data), update(booster, REFRESH, data)):
        assert revised.best_iteration == booster.best_iteration
        assert revised.attr("best_score") is None
        assert_same_margins(revised, booster, data)


def test_an_imported_model_keeps_xgboosts_rules_for_sparse_rows():
    xgboost = pytest.importorskip("xgboost")
    X, y = regression()
    X = sparse.csr_matrix(X * (np.abs(X) > 0.5))
    theirs = xgboost.train({"eta": 0.1, "lambda": 6, "max_depth": 3}, xgboost.DMatrix(X, y), 10)
    booster, data = gb.Booster(model_file=theirs.save_raw()), gb.DMatrix(X, y)
    assert_same_margins(booster.refit(data), booster, data)
    assert_same_margins(update(booster, REFRESH | {"eta": 0.1, "lambda": 6}, data), booster, data)


# process_type="update"


@pytest.mark.parametrize("name", ["squared", "gbdt", "vectors", "dart"])
def test_pruning_nothing_changes_nothing_and_a_pruned_model_is_whole(name):
    booster, data = trained(MODELS[name], 4)
    assert update(booster, PRUNE, data).save_raw() == booster.save_raw()
    gamma = np.median([splits_of(tree)["gain"] for tree in trees_of(booster)][-1])
    pruned = update(booster, PRUNE | {"gamma": gamma}, data)
    sizes = [sum(len(tree.nodes) for tree in trees_of(model)) for model in (pruned, booster)]
    assert len(trees_of(pruned)) < sizes[0] < sizes[1]
    assert update(pruned, PRUNE, data).save_raw() == pruned.save_raw()
    assert_array_equal(reopened(pruned).predict(data), pruned.predict(data))
    contributions = pruned.predict(data, pred_contribs=True)
    assert_allclose(contributions.sum(axis=-1), pruned.predict(data, True), atol=1e-9)


@pytest.mark.parametrize(
    ("params", "updater"),
    [
        ({}, "prune"),
        ({"multi_strategy": "multi_output_tree"}, "prune"),
        ({"objective": "reg:absoluteerror"}, "refresh,prune"),
    ],
)
def test_a_tree_pruned_to_a_depth_is_the_tree_grown_to_it(params, updater):
    X, y = regression()
    data = gb.DMatrix(X, np.c_[y, X[:, 3]])
    pruned = update(fit(params, data, 1), PRUNE | {"updater": updater, "max_depth": 1}, data)
    assert_same_margins(pruned, fit(params | {"max_depth": 1}, data, 1), data)


def test_refreshed_leaves_lose_their_dropout_weights():
    booster, data = trained(MODELS["dart"])
    assert set(update(booster, REFRESH, data)._model.learner.weights) == {1.0}
    kept = update(booster, REFRESH | {"refresh_leaf": False}, data)
    assert_array_equal(kept.predict(data), booster.predict(data))


def test_callbacks_steer_an_update_and_the_earlier_model_is_left_alone():
    rates = [0.5, 0.1, 0.3, 0.2]
    booster, data = trained({}, 4, callbacks=[LearningRateScheduler(rates)])
    before, log = booster.save_raw(), {}
    arguments = {"evals": [(data, "train")], "evals_result": log}
    again = update(
        booster,
        REFRESH | {"eta": 0.15},
        data,
        callbacks=[LearningRateScheduler(rates)],
        **arguments,
    )
    assert_same_margins(again, booster, data)
    assert log["train"]["rmse"][-1] == float(again.eval(data).split(":")[-1])
    stopped = update(booster, REFRESH, data, early_stopping_rounds=1, maximize=True, **arguments)
    assert (stopped.num_boosted_rounds(), stopped.best_iteration) == (2, 0)
    assert booster.save_raw() == before


def test_by_hand_one_round_is_revised_and_the_others_stay():
    booster, _ = trained({}, 3)
    old, data = booster.get_dump(), mixed_matrix(**fields_for({}, seed=1))
    booster.set_param(REFRESH)
    booster.update(data, 1)
    assert np.equal(booster.get_dump(), old).tolist() == [True, False, True]
    with pytest.raises(ValueError, match="iteration must be a whole number from 0 to 2"):
        booster.update(data, 3)


@pytest.mark.parametrize(
    ("params", "has_model", "message"),
    [
        (REFRESH, False, "Pass that model as xgb_model"),
        ({"process_type": "update"}, True, "needs updater="),
        (REFRESH | {"updater": "grow_colmaker"}, True, "needs updater="),
        ({"updater": "prune"}, True, "cannot grow them"),
    ],
)
def test_half_an_update_is_refused(params, has_model, message):
    booster, data = trained({}, 1)
    with pytest.raises(ValueError, match=message):
        gb.train(params, data, 1, xgb_model=booster if has_model else None)


# Refitting


@pytest.mark.parametrize("name", SHOWN_IN_A_FILE)
def test_a_file_shows_the_eta_and_the_penalties(name):
    booster, _ = trained(MODELS[name])
    new = mixed_matrix(**fields_for(MODELS[name], seed=1))
    assert_same_margins(reopened(booster).refit(new), booster.refit(new), new)


def test_each_round_keeps_its_own_eta():
    booster, data = trained({}, callbacks=[LearningRateScheduler(lambda epoch: 0.8**epoch)])
    assert_same_margins(reopened(booster).refit(data), booster, data)


def test_what_a_file_does_not_show_is_asked_for():
    for params, message in [
        ({"objective": "reg:absoluteerror", "max_depth": 1}, "needs the learning rate"),
        (MODELS["vectors"], "needs the learning rate"),
        (MODELS["dart"], "trained with dropout"),
    ]:
        booster, data = trained(params)
        loaded = reopened(booster)
        with pytest.raises(ValueError, match=message):
            loaded.refit(data)
        loaded.set_param({"eta": 0.15} | params)
        assert_same_margins(loaded.refit(data), booster, data)


def test_a_booster_knows_that_it_was_trained_with_the_default_eta():
    X, y = regression()
    booster = fit({"objective": "reg:absoluteerror", "max_depth": 1}, (X, y))
    assert_same_margins(booster.refit(X, y), booster, X)


def test_a_loss_or_constraint_that_a_file_does_not_hold_draws_a_warning():
    X, y = regression()
    rising = reopened(fit({"monotone_constraints": (1,), "eta": 0.1}, (X, y), 20))
    with pytest.warns(UserWarning, match="was monotone in feature 'f0'"):
        rising.refit(X, y + np.sin(6 * X[:, 0]))

    def logistic(margins, data):
        probabilities = 1 / (1 + np.exp(-margins))
        return probabilities - data.get_label(), probabilities * (1 - probabilities)

    custom = fit({}, (X, y > 0), obj=logistic)
    with pytest.warns(UserWarning, match="custom objective"):
        custom.refit(X, y > 0)
    with warnings.catch_warnings(action="error"):
        assert_same_margins(reopened(custom).refit(X, y > 0, obj=logistic), custom, X)


def test_one_tree_against_the_formula():
    (X, y), (X_new, y_new) = regression(), regression(12, seed=1)
    booster = fit({"eta": 0.4, "lambda": 2}, (X, y), 1)
    refitted = booster.refit(X_new, y_new + 10, decay_rate=0.3)
    base = 0.3 * y.mean() + 0.7 * (y_new.mean() + 10)
    assert_allclose(refitted._model.base_margin, base)
    [old], [new] = trees_of(booster), trees_of(refitted)
    expected, leaves = old.nodes["value"].copy(), booster.predict(X_new, pred_leaf=True).ravel()
    assert len(set(leaves)) < len(leaves_of(old))  # The others keep their values.
    for leaf in set(leaves):
        residuals = y_new[leaves == leaf] + 10 - base
        expected[leaf] = 0.3 * expected[leaf] + 0.7 * 0.4 * residuals.sum() / (len(residuals) + 2)
    assert_allclose(leaves_of(new)["value"], expected[old.nodes["feature"] < 0])
    kept = ["feature", "threshold", "default_left", "gain", "cover"]
    assert_array_equal(splits_of(new)[kept], splits_of(old)[kept])


def test_a_refit_follows_drift_and_can_be_repeated_and_trained_further():
    (X, y), (X_new, y_new) = regression(), regression(seed=1)
    booster, y_new = fit({"eta": 0.2}, (X, y), 30), 5 - y_new
    assert rmse(booster.refit(X_new, y_new).predict(X_new), y_new) < 0.3 * y_new.std()
    assert_array_equal(booster.refit(X_new, y_new, decay_rate=1).predict(X), booster.predict(X))
    halfway = reopened(booster.refit(X_new, y_new, decay_rate=0.5))
    assert_same_margins(halfway.refit(X, y), booster, X)
    longer = fit({"eta": 0.05}, (X, y), 5, xgb_model=halfway.refit(X, y))
    assert_same_margins(reopened(longer).refit(X, y), longer, X)
    with pytest.raises(ValueError, match="decay_rate must be"):
        booster.refit(X, y, decay_rate=1.5)


def test_a_given_base_score_and_offsets_stay():
    X, y = regression()
    assert fit({"base_score": 3.0}, (X, y)).refit(X, y + 9)._model.base_margin == [3.0]
    data = gb.DMatrix(X, y, base_margin=X[:, 0])
    booster = fit({}, data)
    assert_same_margins(booster.refit(X, y, base_margin=X[:, 0]), booster, data)


@pytest.mark.parametrize("params", [CLASSES, {"objective": "binary:logistic"}])
def test_a_class_that_the_new_rows_lack_fades_only_as_far_as_the_decay_rate_says(params):
    booster, data = trained(params | {"eta": 0.0}, 1)
    fields = fields_for(params)
    last_class = fields["labels"].max()
    others = mixed_matrix(**fields | {"weight": fields["labels"] < last_class})
    old, new = (
        model.predict(data).flat[-1] for model in (booster, booster.refit(others, decay_rate=0.9))
    )
    assert new == pytest.approx(0.9 * old)


def test_a_loss_of_ones_own_is_given_again():
    X, y = regression()
    loss = gb.loss(lambda y, margin: (margin - y) ** 2 * gb.math.where(margin < y, 3.0, 1.0))
    booster = fit({"objective": loss, "eta": 0.1}, (X, y))
    loaded = reopened(booster)
    with pytest.raises(ValueError, match="pass that function as objective again"):
        loaded.refit(X, y)
    loaded.set_param("objective", loss)
    assert_same_margins(loaded.refit(X, y), booster, X)


def test_a_ranker():
    X, y = regression()
    data = gb.DMatrix(X, np.digitize(y, [-1, 0, 2]), qid=np.arange(len(y)) // 20)
    booster = fit({"objective": "rank:ndcg", "eta": 0.1, "min_child_weight": 0}, data)
    assert_same_margins(reopened(booster).refit(data), booster, data)


def test_each_member_of_an_automatic_blend_is_refitted_apart():
    X, y = regression(200)
    weights = 10.0 + np.arange(200) % 3
    booster = gb.AutoRegressor(effort="fast", device="cpu").fit(X, y, weights).get_booster()
    loaded = reopened(booster)
    assert len(set(loaded._model.history["member"])) > 1
    refitted = loaded.refit(X, y, weight=weights)
    assert_same_margins(refitted, booster, X)
    assert booster.attr("intervals")
    assert not refitted.attr("intervals")
    loaded._model.history.clear()  # As in a file from before they were noted.
    with pytest.raises(ValueError, match="earlier release's automatic fit"):
        loaded.refit(X, y)


def test_the_end_of_a_continued_blend_keeps_its_own_etas():
    X, y = regression()
    noted = fit({"eta": 0.4}, (X, y), 6).refit(X, y)
    end = fit({"eta": 0.05}, (X, y), 4, xgb_model=noted)[-5:]
    assert_allclose(end.refit(X, y)._model.history["eta"], [0.4, *[0.05] * 4])


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_outputs_that_go_against_a_constraint_are_bounded_as_in_training(objective, strategy):
    X, y = regression()
    data = gb.DMatrix(X, np.c_[y + 2 * np.sin(4 * X[:, 0]), X[:, 0] * X[:, 1]])
    params = {"objective": objective, "multi_strategy": strategy, "alpha": 0.5}
    booster = fit(params | {"monotone_constraints": (1, -1)}, data, 4)
    assert_same_margins(booster.refit(data), booster, data)
    assert_same_margins(update(booster, REFRESH, data), booster, data)


@pytest.mark.parametrize("params", [{}, PRUNE, REFRESH | {"refresh_leaf": False}])
def test_a_later_fits_default_eta_is_not_taken_for_that_of_a_files_leaves(params):
    booster, data = trained({"objective": "reg:absoluteerror", "max_depth": 1})
    later = update(reopened(booster), params | {"max_depth": 1}, data)
    with pytest.raises(ValueError, match="needs the learning rate"):
        later.refit(data)


def test_an_estimator_that_only_pruned_does_not_know_the_eta(tmp_path):
    X, y = regression()
    params = {"objective": "reg:absoluteerror", "max_depth": 1, "device": "cpu"}
    model, loaded = gb.GPUBoostRegressor(n_estimators=5, **params, **PRUNE), gb.GPUBoostRegressor()
    model.fit(X, y, xgb_model=fit(params | {"eta": 0.05}, (X, y), 5).save_raw())
    model.save_model(tmp_path / "model.json")
    loaded.load_model(tmp_path / "model.json")
    for estimator in (model, loaded):
        with pytest.raises(ValueError, match="needs the learning rate"):
            estimator.refit(X, y)


def test_refreshed_statistics_leave_the_scale_of_a_tree_alone():
    booster, data = trained({"max_depth": 3})
    refreshed = update(reopened(booster), REFRESH | {"refresh_leaf": False}, data)
    assert_same_margins(refreshed.refit(data), booster, data)
    pruned = (update(model, PRUNE | {"max_depth": 1}, data) for model in (refreshed, booster))
    assert_same_margins(*pruned, data)


def test_an_eta_that_the_trees_contradict_draws_a_warning():
    schedule = LearningRateScheduler(lambda epoch: 0.8**epoch)
    booster, data = trained({"alpha": 5}, callbacks=[schedule])
    with pytest.warns(UserWarning, match="do not agree with eta="):
        booster.refit(data)
    stump, data = trained({"alpha": 5, "max_depth": 1}, 1)
    with warnings.catch_warnings(action="error"):
        assert_same_margins(stump.refit(data), stump, data)


def test_a_file_that_was_not_clipped_does_not_get_the_default_clip_of_its_loss():
    X, _ = regression()
    data = gb.DMatrix(X, np.exp(X[:, 0]))
    booster = fit({"objective": "reg:gamma", "max_delta_step": 0, "eta": 0.1}, data)
    assert_same_margins(reopened(booster).refit(data), booster, data)
