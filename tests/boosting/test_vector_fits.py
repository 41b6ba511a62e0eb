"""Whole fits of vector trees: every task and option gives one model, however it is computed."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.boosting.fit import Fit
from gpuboost.boosting.loop import add_round
from gpuboost.layout import VectorTree
from gpuboost.params import parse_params
from gpuboost.tree import grower
from gpuboost.tree.finders.channels import finder
from gpuboost.tree.finders.channels.binned import BinnedRows
from tests.problems import assert_same_on_cuda, fit, log_loss
from tests.trees import mixed, mixed_matrix, trees_of

VECTOR = {"multi_strategy": "multi_output_tree"}
CLASSES = VECTOR | {"objective": "multi:softprob", "num_class": 4}
QUANTILES = VECTOR | {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.5, 0.9]}
FAMILIES = {
    "classes": CLASSES,
    "labels": VECTOR | {"objective": "binary:logistic", "lambda": 3, "alpha": 0.5},
    "targets": VECTOR | {"max_delta_step": 1, "max_bin": 300},
    "quantiles": QUANTILES,
    "absolute": VECTOR | {"objective": "reg:absoluteerror", "subsample": 0.8, "sketch_size": 2},
    "gbdt": CLASSES | {"booster": "gbdt"},
    "dart": CLASSES | {"rate_drop": 0.5},
    "parallel": CLASSES | {"num_parallel_tree": 2, "subsample": 0.7, "colsample_bynode": 0.7},
    "lossguide": CLASSES | {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0},
    "no depth": VECTOR | {"max_depth": 0, "min_child_weight": 8},
    "approx": CLASSES | {"tree_method": "approx", "max_bin": 8},
    "exact": VECTOR | {"tree_method": "exact", "max_depth": 5, "gamma": 1},
    "by gradient": CLASSES | {"subsample": 0.5, "sampling_method": "gradient_based"},
    "columns": VECTOR | {"colsample_bytree": 0.9, "interaction_constraints": [[0, 1], [1, 2, 5]]},
    "sketch": CLASSES | {"sketch_size": 2, "min_cat_rows": 17},
}
pytestmark = pytest.mark.filterwarnings("ignore:Nearly all values")  # Of the pooled categories
families = pytest.mark.parametrize("params", FAMILIES.values(), ids=FAMILIES)


def table(params, n_rows=400, seed=0):
    """Features with missing values and categories, labels to suit, and weights that include 0."""
    features, target = mixed(n_rows, seed)
    features[:, 0] += np.random.default_rng(seed).uniform(0, 0.2, n_rows)
    labels = np.c_[target, features[:, 2] * features[:, 3], np.sin(target)]
    if "num_class" in params:
        labels = np.digitize(target, [0, 1, 2])
    elif "quantile_alpha" in params:
        labels = target
    elif params.get("objective") == "binary:logistic":
        labels = labels > 0.3
    return features, labels, np.resize([1, 2, 0, 0.5, 1, 1, 3], n_rows)


def matrix(params, n_rows=400, seed=0, rows=slice(None)):
    features, labels, weights = (part[rows] for part in table(params, n_rows, seed))
    return mixed_matrix(features, labels, weight=weights)


def model(params, dtrain, n_rounds=3, **arguments):
    return fit(params, dtrain, n_rounds, **arguments).save_raw()


@families
def test_a_fit_learns_about_as_well_as_one_tree_for_each_output(params):
    def losses(params):
        log, evals = {}, [(gb.DMatrix(*table(params, seed=1)[:2]), "held")]
        booster = fit(params, table(params, 1000)[:2], 30, evals=evals, evals_result=log)
        return trees_of(booster), *log["held"].values()

    trees, found = losses(params)
    _, expected = losses(params | {"multi_strategy": None, "sketch_size": None})
    assert len(trees) == 30 * params.get("num_parallel_tree", 1)
    assert all(isinstance(tree, VectorTree) for tree in trees)
    assert found[0] - found[-1] > 0.6 * (expected[0] - expected[-1]) > 0


@families
def test_margins_are_the_predictions_to_the_bit(params):
    dtrain, held, cpu = matrix(params), matrix(params, 90, 1), select_backend("cpu")
    own = Fit(cpu, parse_params(params), dtrain, evals=[(held, "held")])
    for _ in range(4):
        add_round(own)
    booster = gb.train(params | {"device": "cpu"}, dtrain, 4)
    for rows in (own.state.train, *own.state.held_out):
        predicted = booster.predict(rows.dataset, output_margin=True)
        grid = 1e-12 if "rate_drop" in params else 0  # To which dropout rounds its leaves.
        np.testing.assert_allclose(rows.margins.T, predicted, rtol=0, atol=grid)


@families
def test_a_saved_model_resumes_as_if_it_had_never_stopped(params):
    dtrain = matrix(params)
    saved = gb.Booster(model_file=model(params, dtrain, 2))
    assert model(params, dtrain, 2, xgb_model=saved) == model(params, dtrain, 4)


@families
def test_same_bytes_on_cuda(cuda, params):
    evals = [(matrix(params, 40, 1), "held")]
    assert_same_on_cuda(params, matrix(params, 150), 2, evals=evals)


@families
def test_rows_of_weight_zero_count_nowhere(params):
    kept = table(params)[2] > 0
    assert model(params, matrix(params, rows=kept)) == model(params, matrix(params))


@families
def test_layouts_subtraction_and_room_change_nothing(monkeypatch, params):
    params = params | {"max_depth": params.get("max_depth", 5)}
    dtrain = matrix(params)
    expected = model(params, dtrain)
    monkeypatch.setattr(BinnedRows, "is_compact", lambda self, n_slots: True)
    assert model(params, dtrain) == expected
    monkeypatch.setattr(BinnedRows, "is_compact", lambda self, n_slots: False)
    for n_bytes in (2**29, 100_000, 0):
        monkeypatch.setattr(finder, "CACHE_BYTES", n_bytes)
        assert model(params, dtrain) == expected
    monkeypatch.setattr(finder, "CACHE_BYTES", 100_000)
    monkeypatch.setattr(finder, "STEP_BYTES", 1)
    monkeypatch.setattr("gpuboost.backends.cpu.growing.MOST_SPARE_BYTES", 1)
    monkeypatch.setattr(grower, "FIRST_CAPACITY", 3)
    assert model(params, dtrain) == expected


@pytest.mark.parametrize("name", ["classes", "targets", "quantiles", "exact", "sketch"])
def test_threads_and_the_order_of_rows_change_nothing(name):
    params, n_rows = FAMILIES[name] | {"max_depth": 5}, 20_000
    dtrain = matrix(params, n_rows)
    shuffled = matrix(params, n_rows, rows=np.random.default_rng(0).permutation(n_rows))
    expected = model(params | {"nthread": 1}, dtrain, 2)
    assert model(params | {"nthread": 5}, dtrain, 2) == expected
    assert model(params | {"nthread": 2}, shuffled, 2) == expected


@pytest.mark.parametrize("name", ["classes", "quantiles", "parallel", "lossguide", "sketch"])
def test_pages_give_the_model_of_the_whole_table(name, device):
    params = FAMILIES[name]
    features, labels, weights = table(params, 200)
    arguments = {"feature_types": [*"qqqqcc"]}

    def batches():
        for rows in np.array_split(np.arange(200), 4):
            yield {
                "data": features[rows],
                "label": labels[rows],
                "weight": weights[rows],
            } | arguments

    paged = gb.PagedDMatrix(batches, page_rows=70)
    assert model(params | {"device": device}, paged, 2) == model(params, matrix(params, 200), 2)


def mostly_zeros(params, n_rows=400):
    features, labels, weights = table(params, n_rows)
    is_stored = np.random.default_rng(0).random(features.shape) < 0.08
    return np.where(is_stored, features, 0), labels, weights


@pytest.mark.parametrize("missing", [np.nan, 0.0])
@pytest.mark.parametrize("name", ["classes", "exact", "approx", "parallel", "sketch"])
def test_sparse_rows_give_the_dense_model(monkeypatch, name, missing):
    params = FAMILIES[name]
    features, labels, weights = mostly_zeros(params)
    dense, stored = (
        gb.DMatrix(data, labels, weight=weights, missing=missing)
        for data in (features, sparse.csr_matrix(features))
    )
    expected = model(params, dense)
    for cells_per_entry, is_compact in ((0, False), (0, True), (1000, False)):
        monkeypatch.setattr("gpuboost.tree.finders.presorted.CELLS_PER_ENTRY", cells_per_entry)
        monkeypatch.setattr(BinnedRows, "is_compact", lambda *_, answer=is_compact: answer)
        assert model(params, stored) == expected


@pytest.mark.parametrize("is_compact", [False, True])
def test_sparse_rows_on_cuda(cuda, monkeypatch, is_compact):
    monkeypatch.setattr("gpuboost.tree.finders.presorted.CELLS_PER_ENTRY", 0)
    monkeypatch.setattr(BinnedRows, "is_compact", lambda *_: is_compact)
    features, labels, _ = mostly_zeros(CLASSES, 200)
    assert_same_on_cuda(CLASSES, (sparse.csr_matrix(features), labels), 2)


def test_many_categories_on_cuda(cuda):
    random = np.random.default_rng(0)
    codes = random.permutation(900) % 300
    labels = random.normal(size=(300, 3))[codes]
    dtrain = gb.DMatrix(codes[:, None], labels, feature_types=["c"])
    assert_same_on_cuda(VECTOR | {"min_cat_rows": 1, "cat_penalty": 0, "max_depth": 2}, dtrain, 2)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (2, 3), (50, 1)], ids=str)
@pytest.mark.parametrize("fill", [None, 1.0, np.nan])
def test_tiny_and_constant_tables(cuda, shape, fill):
    random = np.random.default_rng(0)
    features = random.normal(size=shape) if fill is None else np.full(shape, fill)
    assert_same_on_cuda(VECTOR, (features, random.normal(size=(shape[0], 2))), 2)


def test_each_quantile_covers_its_share():
    features, labels, _ = table(QUANTILES, 3000)
    dtrain = mixed_matrix(features, labels)
    shares = (labels[:, None] <= fit(QUANTILES, dtrain, 40).predict(dtrain)).mean(axis=0)
    np.testing.assert_allclose(shares, QUANTILES["quantile_alpha"], atol=0.02)


@pytest.mark.parametrize("sketch_size", [0, 2])
def test_refitted_leaves_hold_each_outputs_median(sketch_size):
    features, labels, _ = table(VECTOR)
    params = VECTOR | {"objective": "reg:absoluteerror", "eta": 1, "sketch_size": sketch_size}
    booster = fit(params, (features, labels), 1)
    leaves, predicted = booster.predict(features, pred_leaf=True).ravel(), booster.predict(features)
    for rows in (leaves == leaf for leaf in np.unique(leaves)):
        medians = np.median(labels[rows], axis=0)
        assert abs(labels - predicted)[rows].sum(0) == pytest.approx(
            abs(labels - medians)[rows].sum(0)
        )


def test_one_output_gets_ordinary_trees():
    data = mixed()
    assert model(VECTOR | {"sketch_size": 2}, data) == model({}, data)


def test_a_custom_objective_gives_the_built_in_trees(device):
    features, labels, _ = table(VECTOR, 150)
    params, dtrain = VECTOR | {"base_score": 0}, mixed_matrix(features, labels)
    own = fit(params | {"device": device}, dtrain, 2, obj=lambda m, _: (m - labels, 0 * m + 1))
    np.testing.assert_array_equal(own.predict(dtrain), fit(params, dtrain, 2).predict(dtrain))


@gb.loss
def root_loss(y, margin):
    return gb.math.sqrt(margin) + (margin - y) ** 2


@pytest.mark.parametrize("params", [{}, {"subsample": 0.1, "sketch_size": 1}], ids=str)
def test_derivatives_that_are_not_finite_are_named(device, params):
    features, labels, _ = table(VECTOR, 100)
    params = VECTOR | params | {"device": device}
    with pytest.raises(ValueError, match=r"NaN or infinite .* row 0"):
        fit(params, (features, labels), obj=lambda m, _: (m * [1, np.nan, 1], 0 * m + 1))
    params |= {"objective": root_loss, "base_score": 1, "eta": 1}
    with pytest.raises(ValueError, match="NaN or infinite in round 1"):
        fit(params, (features, labels - [0, 9, 0]), 3)


def test_monotone_constraints_are_refused_with_a_sketch():
    with pytest.raises(ValueError, match="not supported with reduced gradients"):
        fit(CLASSES | {"monotone_constraints": [1], "sketch_size": 2}, matrix(CLASSES))
    assert model(CLASSES | {"monotone_constraints": [0]}, matrix(CLASSES))


def test_the_warning_that_no_tree_could_split_counts_the_mean_hessian():
    features, labels, _ = table(VECTOR, 100)
    with pytest.warns(UserWarning, match=r"No tree could split.* have 100\."):
        fit(VECTOR | {"min_child_weight": 51}, (features, labels), 1)


def test_histograms_too_large_for_the_card_are_explained():

    random = np.random.default_rng(0)
    data = random.normal(size=(600, 100)), random.normal(size=(600, 200))
    with emulated_cuda(memory_bytes=2**25), pytest.raises(MemoryError, match="sketch_size"):
        fit(VECTOR | {"device": "cuda"}, data, 1)


def test_the_two_kinds_of_tree_may_follow_each_other():
    dtrain, scalar = matrix(CLASSES), CLASSES | {"multi_strategy": "one_output_per_tree"}
    booster, losses = None, []
    for params in (CLASSES, scalar, CLASSES | {"rate_drop": 0.3}):
        booster = fit(params, dtrain, 2, xgb_model=booster)
        losses.append(log_loss(booster.predict(dtrain), dtrain.get_label()))
    assert len(trees_of(booster)) == 2 + 8 + 2
    assert losses == sorted(losses, reverse=True)


def test_training_continues_from_xgboosts_vector_trees():
    xgboost = pytest.importorskip("xgboost")
    features, labels, _ = table(CLASSES, 2000)
    features, params = features[:, 1:4], CLASSES | {"max_depth": 3, "nthread": 1}
    theirs = xgboost.train(params, xgboost.DMatrix(features, labels), 4)
    imported = gb.Booster(model_file=theirs[:2].save_raw("json"))
    ours = fit(params, (features, labels), 2, xgb_model=imported)
    assert len(trees_of(ours)) == 4
    expected = theirs.predict(xgboost.DMatrix(features))
    np.testing.assert_allclose(ours.predict(features), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:gpuboost sorts the levels")
@pytest.mark.parametrize("name", ["classes", "dart", "parallel", "quantiles"])
def test_a_fit_can_be_explained_and_exported(name):
    xgboost = pytest.importorskip("xgboost")
    features, labels, _ = table(FAMILIES[name])
    features = features.astype(np.float32)
    booster = fit(FAMILIES[name], (features, labels), 3)
    margins = booster.predict(features, output_margin=True)
    np.testing.assert_allclose(booster.predict(features, pred_contribs=True).sum(-1), margins)
    assert len(booster.get_dump(with_stats=True)) == len(trees_of(booster))
    theirs = xgboost.Booster(model_file=booster.save_raw(format="xgboost"))
    found = theirs.predict(xgboost.DMatrix(features), output_margin=True)
    np.testing.assert_allclose(found, margins, atol=1e-5)


def test_the_estimators_train_vector_trees():
    pytest.importorskip("sklearn")
    (features, targets, _), classes = table(VECTOR), table(CLASSES)[1]
    settings = VECTOR | {"n_estimators": 3, "max_depth": 3, "device": "cpu"}
    for kind, labels, params in (
        (gb.GPUBoostClassifier, classes, CLASSES | {"sketch_size": 2}),
        (gb.GPUBoostClassifier, targets > 0.3, VECTOR | {"objective": "binary:logistic"}),
        (gb.GPUBoostRegressor, targets, VECTOR),
    ):
        own = kind(**settings, sketch_size=params.get("sketch_size")).fit(features, labels)
        own = pickle.loads(pickle.dumps(own))
        expected = fit(params, (features, labels), 3).predict(features)
        np.testing.assert_array_equal(
            getattr(own, "predict_proba", own.predict)(features), expected
        )
        assert own.predict(features).shape == labels.shape
        assert own.feature_importances_.sum() == pytest.approx(1)
        assert own.apply(features).shape == (len(features), 3)


def test_a_saved_vector_model_carries_on_with_vector_trees(tmp_path):
    features, target = mixed(200)
    dtrain = mixed_matrix(features, np.digitize(target, [-1, 0, 2]))
    fit(CLASSES, dtrain, 2).save_model(tmp_path / "model.json")
    resumed = fit({}, dtrain, 2, xgb_model=tmp_path / "model.json")
    assert resumed.save_raw() == fit(CLASSES, dtrain, 4).save_raw()
