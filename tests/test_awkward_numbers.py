"""Numbers that trip boosting libraries, from input to prediction, on both back ends."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from tests import problems
from tests.both_paths import predict_both_ways
from tests.problems import regression, rmse

FEATURES, LABELS = regression(400)
ROWS = np.arange(400)


@pytest.fixture
def fit(device):
    """Trains on each back end, and holds CUDA to the CPU's bytes."""

    def train(data, n_rounds=6, **params):
        booster = problems.fit(params | {"eta": 0.5, "device": device}, data, n_rounds)
        on_cpu = problems.fit(params | {"eta": 0.5}, data, n_rounds)
        assert booster.save_raw() == on_cpu.save_raw()
        return booster

    return train


@pytest.fixture(scope="module")
def tame_error():
    return rmse(problems.fit({"eta": 0.5}, (FEATURES, LABELS), 6).predict(FEATURES), LABELS)


@pytest.mark.parametrize("first", [1_700_000_000.0, 20_240_101])
def test_large_close_values_stay_distinct(fit, first):
    features, labels = (first + ROWS % 31)[:, None], ROWS % 31 == 17
    predictions = fit((features, labels)).predict(features)
    assert predictions[labels].min() > 0.9
    assert predictions[~labels].max() < 0.1


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e20, 0), (1, 1e9)])
def test_targets_of_any_scale(fit, tame_error, scale, offset):
    predictions = fit((FEATURES, LABELS * scale + offset)).predict(FEATURES)
    assert rmse((predictions - offset) / scale, LABELS) == pytest.approx(tame_error, rel=0.02)


@pytest.mark.parametrize("n_outliers", [2, 4])
def test_outlying_targets_leave_the_rest_fitted(fit, tame_error, n_outliers):
    outlying, signs = n_outliers > ROWS, np.where(ROWS % 2, 1, -1)
    features = np.column_stack([FEATURES, outlying * signs])
    labels = np.where(outlying, 1e6 * signs, LABELS)
    predictions = fit((features, labels), max_depth=5).predict(features)
    assert rmse(predictions[~outlying], LABELS[~outlying]) < 1.1 * tame_error


def test_one_huge_weight_leaves_the_rest_fitted(fit, tame_error):
    booster = fit(gb.DMatrix(FEATURES, LABELS, weight=np.where(ROWS == 0, 1e7, 1)), 10)
    assert rmse(booster.predict(FEATURES), LABELS) < 1.1 * tame_error


@pytest.mark.parametrize(
    "params", [{"subsample": 0.7, "max_bin": 16}, {"objective": "reg:absoluteerror"}]
)
def test_weight_zero_is_the_same_as_no_row(fit, params):
    kept = ROWS % 3 > 0
    whole = gb.DMatrix(FEATURES, np.where(kept, LABELS, 1e30), weight=kept)
    part = FEATURES[kept], LABELS[kept]
    assert fit(whole, 2, **params).save_raw() == fit(part, 2, **params).save_raw()


@pytest.mark.parametrize(
    ("field", "value", "objective"),
    [
        ("weight", -1, "reg:squarederror"),
        ("weight", np.nan, "reg:squarederror"),
        ("label", np.nan, "reg:squarederror"),
        ("label", np.inf, "reg:squarederror"),
        ("label", 2, "binary:logistic"),
        ("label", -1, "count:poisson"),
    ],
)
def test_the_first_bad_row_is_named(fit, field, value, objective):
    given = {"label": np.ones(400), field: np.where(ROWS % 100 == 37, value, 1)}
    with pytest.raises(ValueError, match=rf"(?s)(?=.*{field})(?=.*row 37\b)"):
        fit(gb.DMatrix(FEATURES, **given), objective=objective)


def test_weights_that_are_all_zero_are_refused(fit):
    with pytest.raises(ValueError, match="weight"):
        fit(gb.DMatrix(FEATURES, LABELS, weight=np.zeros(400)))


def test_weights_that_block_every_split_get_a_warning(fit, recwarn):
    data = gb.DMatrix(FEATURES, LABELS, weight=np.full(400, 1 / 400))
    fit(data, 2, min_child_weight=0.01)
    fit((FEATURES, LABELS), 2, gamma=1e9)
    assert not [warning for warning in recwarn if "min_child_weight" in str(warning.message)]
    with pytest.warns(UserWarning, match="min_child_weight=1,"):
        fit(data, 2)


def test_infinities_are_ordered_values(fit):
    features = np.array([-np.inf, -1, 1, np.inf, np.nan])[ROWS % 5, None]
    booster = fit((features, ROWS % 5), 8)
    np.testing.assert_allclose(predict_both_ways(booster, features[:5]), range(5), atol=0.05)


def test_any_present_value_goes_with_the_present_ones(fit):
    features = np.where(ROWS % 2, np.nan, FEATURES[:, 0])[:, None]
    predictions = predict_both_ways(
        fit((features, ROWS % 2)), [[-np.inf], [-1e30], [1e30], [np.inf], [np.nan]]
    )
    np.testing.assert_allclose(predictions, [0, 0, 0, 0, 1], atol=0.05)


def test_a_sparse_model_predicts_the_dense_form_alike(fit):
    dense = np.where(abs(FEATURES) > 0.7, FEATURES, 0)
    booster = fit((sparse.csr_matrix(dense), LABELS), 3)
    predictions = booster.predict(dense)
    assert (predictions == booster.predict(sparse.csr_matrix(dense))).all()
    assert rmse(predictions, LABELS) < 0.7 * LABELS.std()


@pytest.mark.parametrize(
    ("data", "objective", "expected"),
    [
        ((np.ones((400, 5)), LABELS), "reg:squarederror", LABELS.mean()),
        ((FEATURES[:1], [3.0]), "reg:squarederror", 3),
        ((FEATURES, np.ones(400)), "binary:logistic", 1),
    ],
)
@pytest.mark.filterwarnings("ignore:No tree could split")
def test_nothing_to_learn_gives_a_constant(fit, data, objective, expected):
    predictions = fit(data, 2, objective=objective).predict(FEATURES)
    assert np.ptp(predictions) == 0
    assert predictions[0] == pytest.approx(expected, abs=1e-3)


def test_pseudo_huber_far_from_zero(fit, tame_error):
    booster = fit((FEATURES, 500 + 100 * LABELS), objective="reg:pseudohubererror")
    assert rmse((booster.predict(FEATURES) - 500) / 100, LABELS) < 1.5 * tame_error


def test_quantiles_never_cross(fit):
    levels = [0.4, 0.5, 0.6]
    booster = fit((FEATURES, LABELS), 3, objective="reg:quantileerror", quantile_alpha=levels)
    steps = np.diff(booster.predict(regression(seed=1)[0]))
    assert steps.min() >= 0
    assert steps.mean() > 0


@pytest.mark.parametrize("objective", ["reg:absoluteerror", "reg:quantileerror"])
def test_refitted_leaves_keep_monotone_constraints(fit, objective):
    labels = LABELS + 2 * np.sin(3 * FEATURES[:, 0])
    grid = np.repeat(FEATURES[:20], 50, axis=0)
    grid[:, 0] = np.tile(np.linspace(-3, 3, 50), 20)
    free, held = (
        fit((FEATURES, labels), 4, objective=objective, quantile_alpha=0.7, monotone_constraints=c)
        for c in ([0], [1])
    )
    assert np.diff(free.predict(grid).reshape(20, 50)).min() < 0
    steps = np.diff(held.predict(grid).reshape(20, 50))
    assert steps.min() >= 0 < steps.max()
