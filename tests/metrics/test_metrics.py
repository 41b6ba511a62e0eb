"""Each metric against scikit-learn, SciPy or XGBoost, with the same bits on both back ends."""

import math

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics as sk

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.metrics import Evaluator, check_name, is_maximised, read
from gpuboost.objectives import make_objective
from gpuboost.params import parse_params

N = 300
RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(0, 5, N) / 4
MARGINS = RANDOM.integers(-24, 24, (3, N)) / 8  # They tie, and float32 holds them.
M = MARGINS[0]
POSITIVE = RANDOM.integers(1, 40, N) / 8
BINARY = (M + RANDOM.logistic(size=N) > 0) * 1.0
CLASSES = np.argmax(MARGINS + RANDOM.gumbel(size=(3, N)), axis=0)
QID = np.sort(RANDOM.integers(0, 30, N))
GRADES = RANDOM.integers(0, 4, N) * (QID % 7 > 0)  # Some queries have nothing relevant.
QUERY_WEIGHTS = RANDOM.integers(0, 4, 30) / 2


def evaluate(name, params, margins, backend=None, **rows):
    backend, params = backend or select_backend("cpu"), parse_params(params)
    margins = np.atleast_2d(margins)
    targets = gb.DMatrix(np.zeros((margins.shape[1], 1)), **rows).targets(backend)
    objective = make_objective(params, 1 if targets.labels is None else len(targets.labels))
    evaluator = Evaluator(backend, [name], objective, targets, params)
    evaluator.queue(backend.upload(margins))
    return read([evaluator])[0][name]


@pytest.fixture
def score(cuda):
    """`evaluate`, once both back ends are seen to agree to the bit."""

    def on_both(name, params, margins, **rows):
        value = evaluate(name, params, margins, **rows)
        assert evaluate(name, params, margins, cuda, **rows) == value
        return value

    return on_both


def by_xgboost(name, params, margins, **rows):
    margins = np.atleast_2d(margins)
    xgboost = pytest.importorskip("xgboost")
    data = xgboost.DMatrix(np.zeros((margins.shape[1], 1)), base_margin=margins.T, **rows)
    booster = xgboost.Booster(params | {"eval_metric": name}, [data])
    return pytest.approx(float(booster.eval(data).rpartition(":")[2]), rel=2e-5)


def close(value):
    return pytest.approx(value, rel=1e-12)


def mean(values):
    return np.average(values, weights=WEIGHTS)


P = np.exp(M)
ERRORS = POSITIVE - P
REGRESSION = {
    "rmse": sk.root_mean_squared_error(POSITIVE, P, sample_weight=WEIGHTS),
    "rmsle": sk.root_mean_squared_log_error(POSITIVE, P, sample_weight=WEIGHTS),
    "mae": sk.mean_absolute_error(POSITIVE, P, sample_weight=WEIGHTS),
    "mape": sk.mean_absolute_percentage_error(POSITIVE, P, sample_weight=WEIGHTS),
    "mphe": mean(special.pseudo_huber(2.0, ERRORS)),
    "huber": mean(special.huber(2.0, ERRORS)),
    "quantile": sk.mean_pinball_loss(POSITIVE, P, sample_weight=WEIGHTS, alpha=0.2),
    "expectile": mean(abs(0.2 - (ERRORS < 0)) * ERRORS**2),
    "poisson-nloglik": mean(special.gammaln(POSITIVE + 1) + P - POSITIVE * M),
    "gamma-nloglik": -mean(stats.expon.logpdf(POSITIVE, scale=P)),
    "gamma-deviance": sk.mean_gamma_deviance(POSITIVE, P, sample_weight=WEIGHTS),
    "tweedie-nloglik@1.2": mean(P**0.8 / 0.8 + POSITIVE * P**-0.2 / 0.2),
    "tweedie-nloglik@1": mean(P - POSITIVE * M),
}


@pytest.mark.parametrize("name", REGRESSION)
def test_regression(score, name):
    params = {"objective": "reg:gamma", "huber_slope": 2, "quantile_alpha": 0.2}
    params["expectile_alpha"] = 0.2
    rows = {"label": POSITIVE, "weight": WEIGHTS}
    value = score(name, params, M, **rows)
    assert value == close(REGRESSION[name])
    if "nloglik" in name and name != "tweedie-nloglik@1":
        assert value == by_xgboost(name, {"objective": "reg:gamma"}, M, **rows)


def test_several_targets_and_several_levels():
    labels = np.column_stack([POSITIVE, BINARY, CLASSES])
    assert evaluate("rmse", {}, MARGINS, label=labels) == by_xgboost(
        "rmse", {}, MARGINS, label=labels
    )
    levels, margins = [0.1, 0.5, 0.9], np.sort(MARGINS, axis=0)
    params = {"objective": "reg:quantileerror", "quantile_alpha": levels}
    each = [sk.mean_pinball_loss(POSITIVE, margins[k], alpha=levels[k]) for k in range(3)]
    assert evaluate("quantile", params, margins, label=POSITIVE) == close(np.mean(each))


LOGISTIC = {"objective": "binary:logistic"}
TWO_CLASSES = {
    "logloss": sk.log_loss(BINARY, special.expit(M), sample_weight=WEIGHTS),
    "error": sk.zero_one_loss(BINARY, M > 0, sample_weight=WEIGHTS),
    "error@0.7": sk.zero_one_loss(BINARY, special.expit(M) > 0.7, sample_weight=WEIGHTS),
    "exponential": mean(np.exp((1 - 2 * BINARY) * M)),
    "auc": sk.roc_auc_score(BINARY, M, sample_weight=WEIGHTS),
}


@pytest.mark.parametrize("name", TWO_CLASSES)
def test_two_classes(score, name):
    assert score(name, LOGISTIC, M, label=BINARY, weight=WEIGHTS) == close(TWO_CLASSES[name])


@pytest.mark.parametrize("name", ["logloss", "error", "auc"])
def test_raw_logits_score_as_their_probabilities_do(name):
    params = {"objective": "binary:logitraw"}
    assert evaluate(name, params, M, label=BINARY, weight=WEIGHTS) == close(TWO_CLASSES[name])


def test_precision_recall_area(score):
    rows = {"label": BINARY, "weight": WEIGHTS}
    assert score("aucpr", LOGISTIC, M, **rows) == by_xgboost("aucpr", LOGISTIC, M, **rows)


@pytest.mark.parametrize("name", ["auc", "aucpr"])
def test_areas_at_the_extremes(name):
    assert evaluate(name, LOGISTIC, BINARY, label=BINARY) == 1.0
    tied = 0.5 if name == "auc" else BINARY.mean()
    assert evaluate(name, LOGISTIC, np.zeros(N), label=BINARY) == close(tied)
    with pytest.warns(UserWarning, match="only one class"):
        assert math.isnan(evaluate(name, LOGISTIC, M, label=np.ones(N)))


@pytest.mark.parametrize("name", ["logloss", "auc", "aucpr"])
def test_row_order_and_rows_of_weight_zero_change_nothing(name):
    weights = WEIGHTS * np.random.default_rng(1).lognormal(0, 3, N)
    kept = np.random.default_rng(1).permutation(np.flatnonzero(weights))
    labels, margins = np.where(weights > 0, BINARY, 7), np.where(weights > 0, M, np.inf)
    assert evaluate(name, LOGISTIC, margins, label=labels, weight=weights) == evaluate(
        name, LOGISTIC, M[kept], label=BINARY[kept], weight=weights[kept]
    )


@pytest.mark.parametrize("name", ["merror", "mlogloss", "auc", "aucpr"])
def test_many_classes(score, name):
    margins = MARGINS + np.random.default_rng(2).random((3, N), np.float32) / 8
    rows = {"label": CLASSES, "weight": WEIGHTS}
    value = score(name, {"objective": "multi:softmax", "num_class": 3}, margins, **rows)
    assert value == by_xgboost(
        name, {"objective": "multi:softprob", "num_class": 3}, margins, **rows
    )


def test_auc_leaves_out_a_class_that_is_absent():
    labels, chances = CLASSES % 2, special.softmax(MARGINS + M * M / 99, axis=0)
    expected = sum(np.mean(labels == k) * sk.roc_auc_score(labels == k, chances[k]) for k in (0, 1))
    value = evaluate("auc", {"num_class": 3}, np.log(chances), label=labels)
    assert value == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["ndcg@3", "ndcg@50-", "map@3-", "map@50", "pre@3", "pre@50"])
def test_ranking(score, name):
    labels = GRADES if "ndcg" in name else GRADES // 2
    # XGBoost's ndcg gives a query with nothing relevant 1 point whatever its weight.
    rows = {"label": labels, "qid": QID, "weight": None if name == "ndcg@3" else QUERY_WEIGHTS}
    assert score(name, {}, M, **rows) == by_xgboost(name, {"objective": "rank:ndcg"}, M, **rows)


def test_ndcg_with_linear_gains_and_no_queries_covers_the_whole_list():
    margins = np.random.default_rng(3).normal(size=N)
    value = evaluate("ndcg", {"ndcg_exp_gain": False}, margins, label=POSITIVE * 100)
    assert value == close(sk.ndcg_score([POSITIVE * 100], [margins]))


def test_areas_by_query(score):
    queries = [query == QID for query in range(30)]
    areas = [
        (stats.somersd(GRADES[rows], M[rows]).statistic + 1) / 2 if np.ptp(GRADES[rows]) else None
        for rows in queries
    ]
    valid = [query for query, area in enumerate(areas) if area is not None]
    expected = np.average([areas[query] for query in valid], weights=QUERY_WEIGHTS[valid])
    assert score("auc", {}, M, label=GRADES, qid=QID, weight=QUERY_WEIGHTS) == close(expected)
    rows = {"label": GRADES // 2, "qid": QID}
    assert score("aucpr", {}, M, **rows) == by_xgboost(
        "aucpr", {"objective": "rank:ndcg"}, M, **rows
    )


def test_cox(score):
    labels, params = POSITIVE * (2 * BINARY - 1), {"objective": "survival:cox"}
    at_risk = np.array([np.sum((WEIGHTS * P)[time <= POSITIVE]) for time in POSITIVE])
    expected = np.average(np.log(at_risk) - M, weights=WEIGHTS * BINARY)
    assert score("cox-nloglik", params, M, label=labels, weight=WEIGHTS) == close(expected)
    assert evaluate("cox-nloglik", params, M, label=labels) == by_xgboost(
        "cox-nloglik", params, M, label=labels
    )


@pytest.mark.parametrize(
    ("name", "distribution"),
    [("aft-nloglik", noise) for noise in ("normal", "logistic", "extreme")]
    + [("interval-regression-accuracy", "normal")],
)
def test_censored_times(score, name, distribution):
    params = {"objective": "survival:aft", "aft_loss_distribution": distribution}
    params["aft_loss_distribution_scale"] = 2.5
    kind = np.arange(N) % 5  # Exact, within bounds, no upper, no lower, neither.
    rows = {
        "label_lower_bound": np.where(kind >= 3, 0, POSITIVE),
        "label_upper_bound": np.choose(kind, [POSITIVE, POSITIVE + 2, np.inf, POSITIVE, np.inf]),
        "weight": WEIGHTS,
    }
    assert score(name, params, M, **rows) == by_xgboost(name, params, M, **rows)


def test_a_users_loss_is_its_own_metric(score):
    @gb.loss
    def quartic(y, margin):
        return (y - margin) ** 4

    name = make_objective(parse_params({"objective": quartic})).default_metric
    value = score(name, {"objective": quartic}, M, label=POSITIVE, weight=WEIGHTS)
    assert value == close(mean((POSITIVE - M) ** 4))


def test_several_sets_and_metrics_are_read_together():
    backend, objective = select_backend("cpu"), make_objective(parse_params(LOGISTIC))
    targets = gb.DMatrix(np.zeros((N, 1)), BINARY, weight=WEIGHTS).targets(backend)
    lists = ["auc", "error"], [], ["logloss"]
    evaluators = [Evaluator(backend, names, objective, targets) for names in lists]
    for evaluator in evaluators:
        evaluator.queue(MARGINS[:1])
    assert read(evaluators) == [{n: close(TWO_CLASSES[n]) for n in names} for names in lists]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("RMSE", "Did you mean 'rmse'"),
        ("ndcg@0", "number of top positions"),
        ("error@high", "threshold"),
        ("tweedie-nloglik@2", "variance power"),
        ("auc@3", "nothing after"),
        ("rmse-", "only ndcg, map and pre"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(ValueError, match=message):
        check_name(name)


@pytest.mark.parametrize(
    ("name", "params", "rows", "message"),
    [
        ("logloss", LOGISTIC, {"label": np.arange(N)}, "2.0 in row 2.*from 0 to 1"),
        ("map", {}, {"label": np.arange(N)}, "row 2.*ndcg takes graded"),
        ("ndcg", {}, {"label": np.arange(N)}, "row 32.*ndcg_exp_gain"),
        ("ndcg", {}, {"label": BINARY, "weight": WEIGHTS}, "qid"),
        ("mlogloss", {"num_class": 3}, {"label": np.arange(N)}, "row 3.*from 0 to 2"),
        ("mlogloss", LOGISTIC, {"label": BINARY}, "use 'logloss'"),
        ("error", {"num_class": 3}, {"label": CLASSES}, "Use 'merror'"),
        ("quantile", {}, {"label": POSITIVE}, "quantile_alpha"),
        ("rmse", {}, {}, "needs labels"),
        ("aft-nloglik", {}, {"label": POSITIVE}, "'aft-nloglik' needs label_lower_bound"),
    ],
)
def test_a_metric_that_cannot_score_the_data_says_why(name, params, rows, message):
    with pytest.raises(ValueError, match=message):
        evaluate(name, params, M, **rows)


def test_which_way_is_better():
    higher = ["auc", "aucpr", "ndcg@5-", "map", "pre@3", "interval-regression-accuracy", "auc_top"]
    assert all(map(is_maximised, higher))
    assert not any(map(is_maximised, ["mape", "rmse", "error@0.3", "prediction_error"]))
