"""Each loss from end to end: beside XGBoost, and on the labels that trip other libraries."""

import numpy as np
import pytest

import gpuboost as gb

RANDOM = np.random.default_rng(0)
N = 4000
X = RANDOM.integers(0, 50, (N, 5)) / 25 - 1
SIGNAL = X[:, 0] + np.sin(3 * X[:, 1]) + X[:, 2] * X[:, 3]
REAL = SIGNAL + RANDOM.standard_t(4, N) / 4
POSITIVE = RANDOM.gamma(5, np.exp(SIGNAL) / 5)
COUNTS = RANDOM.poisson(np.exp(SIGNAL))
OBSERVED = RANDOM.random(N) < 0.7
QUERIES = {"qid": np.arange(N) // 20}
GRADES = np.digitize(REAL, [0, 0.8, 1.5])
BOUNDS = {"label_lower_bound": POSITIVE, "label_upper_bound": np.where(OBSERVED, POSITIVE, np.inf)}
TRAIN, TEST = slice(0, N // 2), slice(N // 2, N)
SETTINGS = {"device": "cpu", "nthread": 1, "max_depth": 4, "eta": 0.2}


def matrix(library, rows, fields):
    return library.DMatrix(X[rows], **{name: values[rows] for name, values in fields.items()})


def fit(params, label, rounds=40, **fields):
    return gb.train(SETTINGS | params, matrix(gb, TRAIN, {"label": label} | fields), rounds)


def scores(library, params, fields):
    history, evals = {}, [(matrix(library, TEST, fields), "test")]
    train = matrix(library, TRAIN, fields)
    library.train(
        SETTINGS | params, train, 40, evals=evals, evals_result=history, verbose_eval=False
    )
    [(name, values)] = history["test"].items()
    return name, np.array(values)


@pytest.mark.parametrize(
    ("params", "fields"),
    [
        ({"objective": "reg:squarederror"}, {"label": np.c_[REAL, POSITIVE]}),
        ({"objective": "reg:squaredlogerror"}, {"label": POSITIVE}),
        ({"objective": "reg:pseudohubererror"}, {"label": REAL}),
        ({"objective": "reg:absoluteerror"}, {"label": REAL}),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.9]}, {"label": REAL}),
        ({"objective": "reg:gamma"}, {"label": POSITIVE}),
        ({"objective": "reg:tweedie"}, {"label": POSITIVE * OBSERVED}),
        ({"objective": "count:poisson"}, {"label": COUNTS, "base_margin": X[:, 0]}),
        ({"objective": "binary:logistic"}, {"label": np.c_[REAL > 0, COUNTS > 1]}),
        ({"objective": "binary:logistic", "scale_pos_weight": 4}, {"label": REAL > 1}),
        ({"objective": "binary:hinge"}, {"label": COUNTS > 1}),
        ({"objective": "multi:softprob", "num_class": 4}, {"label": GRADES}),
        ({"objective": "rank:ndcg"}, {"label": GRADES} | QUERIES),
        ({"objective": "rank:map"}, {"label": COUNTS > 1} | QUERIES),
        (
            {"objective": "rank:pairwise", "lambdarank_pair_method": "mean"},
            {"label": GRADES} | QUERIES,
        ),
        ({"objective": "survival:cox"}, {"label": np.where(OBSERVED, POSITIVE, -POSITIVE)}),
        ({"objective": "survival:aft", "aft_loss_distribution": "logistic"}, BOUNDS),
    ],
    ids=lambda value: value.get("objective", ""),
)
def test_held_out_loss_is_close_to_xgboosts(params, fields):
    seeds = range(8 if "lambdarank_pair_method" in params else 1)
    names, curves = zip(
        *(
            scores(library, params | {"seed": seed}, fields)
            for library in (gb, pytest.importorskip("xgboost"))
            for seed in seeds
        ),
        strict=True,
    )
    assert len(set(names)) == 1
    ours, theirs = np.reshape(curves, (2, len(seeds), -1)).mean(axis=1)
    sign = -1 if "rank" in params["objective"] else 1
    # Measured against what boosting gains, since some metrics carry a large constant.
    assert sign * (ours[-1] - theirs[-1]) < 0.05 * sign * (theirs[0] - theirs[-1])


def error(booster, scale=1.0, offset=0.0):
    return np.abs((booster.predict(X[TEST]) - offset) / scale - SIGNAL[TEST]).mean()


@pytest.mark.parametrize("name", ["reg:squarederror", "reg:absoluteerror", "reg:pseudohubererror"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e20, 0), (1, 1e9), (200, 500)])
def test_labels_of_any_scale_fit(name, scale, offset):
    params = {"objective": name}
    wild = fit(params, REAL * scale + offset)
    assert error(wild, scale, offset) < 1.15 * error(fit(params, REAL))


@pytest.mark.parametrize("name", ["reg:quantileerror", "reg:expectileerror"])
def test_close_levels_never_cross(name):
    levels = [0.4, 0.5, 0.6]
    booster = fit({"objective": name, "quantile_alpha": levels, "expectile_alpha": levels}, REAL)
    assert (np.diff(booster.predict(X, output_margin=True)) < 0).any()
    assert (np.diff(booster.predict(X)) >= 0).all()
    if name == "reg:quantileerror":
        covered = (REAL[TEST, None] < booster.predict(X[TEST])).mean(axis=0)
        np.testing.assert_allclose(covered, levels, atol=0.04)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.8]},
    ],
)
def test_monotone_constraints_hold_for_refitted_leaves(params):
    grid = X[:30].repeat(50, axis=0)
    grid[:, 1] = np.tile(np.linspace(-1, 1, 50), 30)

    def least_rise(booster):
        return np.diff(booster.predict(grid).reshape(30, 50, -1), axis=1).min()

    assert least_rise(fit(params, REAL)) < 0
    assert least_rise(fit(params | {"monotone_constraints": (0, 1, 0, 0, 0)}, REAL)) >= 0


@pytest.mark.parametrize(
    ("params", "label"),
    [
        ({"objective": "reg:huber", "huber_alpha": 0.9}, REAL),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.8], "subsample": 0.7}, REAL),
        ({"objective": "multi:softprob", "num_class": 4, "booster": "gbdt"}, GRADES),
    ],
)
def test_one_model_on_cuda_after_a_resume_and_without_rows_of_weight_zero(params, label, cuda):
    params, weight = SETTINGS | params, np.arange(300) % 3 * 0.7
    data = gb.DMatrix(X[:300], label=label[:300], weight=weight)
    expected = gb.train(params, data, 2).save_raw()
    assert gb.train(params | {"device": "cuda"}, data, 2).save_raw() == expected
    half = gb.Booster(model_file=gb.train(params, data, 1).save_raw())
    assert gb.train(params, data, 1, xgb_model=half).save_raw() == expected
    assert gb.train(params, data.slice(np.flatnonzero(weight)), 2).save_raw() == expected


def test_a_traced_loss_trains_like_the_built_in_one_and_loads_without_its_function():
    @gb.loss(link="logit")
    def logistic(y, margin):
        return gb.math.softplus(margin) - y * margin

    own, built_in = (fit({"objective": o}, REAL > 0) for o in (logistic, "binary:logistic"))
    loaded = gb.Booster(model_file=own.save_raw())
    np.testing.assert_allclose(loaded.predict(X), built_in.predict(X), atol=1e-4)
    data = matrix(gb, TRAIN, {"label": REAL > 0})
    with pytest.raises(ValueError, match="pass that function as objective again"):
        gb.train(SETTINGS, data, 1, xgb_model=loaded)
    resumed = gb.train(SETTINGS | {"objective": logistic}, data, 1, xgb_model=loaded)
    assert resumed.save_raw() == fit({"objective": logistic}, REAL > 0, 41).save_raw()


def test_a_traced_loss_with_no_curvature_fits_by_line_search():
    @gb.loss
    def pinball(y, margin):
        return gb.math.maximum(0.75 * (y - margin), 0.25 * (margin - y))

    boosters = (
        fit(params, REAL * 1000, 20)
        for params in (
            {"objective": pinball},
            {"objective": "reg:quantileerror", "quantile_alpha": 0.75},
        )
    )
    own, built_in = (pinball(REAL[TEST] * 1000, b.predict(X[TEST])).mean() for b in boosters)
    assert own == pytest.approx(built_in, rel=0.03)
