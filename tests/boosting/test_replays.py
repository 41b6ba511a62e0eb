"""A fit with lanes and replays gives the bytes and the log of one whose launches run one by one."""

import collections
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends.queue import Replay
from gpuboost.boosting.step import Step
from gpuboost.metrics.names import CONFUSION, KINDS, RANKING
from gpuboost.objectives import NAMES
from tests.problems import fit
from tests.queues import plain_queues
from tests.reference_losses import CASES
from tests.trees import mixed, mixed_matrix

N_ROUNDS = 4
VECTOR = {"multi_strategy": "multi_output_tree"}
CLASSES = {"objective": "multi:softprob", "num_class": 4}
QUANTILES = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.7]}


def matrix(objective, seed, n_rows=240, form="mixed"):
    """Rows with labels that suit the objective."""
    features, target = mixed(n_rows, seed)
    grades, positive = np.digitize(target, [0, 1, 2]), np.exp(target / 3)
    fields = {"label": positive, "weight": 1 + np.arange(n_rows) % 3}
    if objective.startswith("rank:"):
        fields = {"label": grades > 1, "qid": np.arange(n_rows) // 12}
    elif objective.startswith("multi:"):
        fields["label"] = grades
    elif objective.startswith(("binary:", "reg:logistic")):
        fields["label"] = grades > 1
    elif objective == "survival:aft":
        fields = {"label_lower_bound": positive, "label_upper_bound": positive * (1 + grades % 2)}
    if form == "several labels":
        fields["label"] = grades[:, None] > np.arange(3)
    if form == "sparse":
        return gb.DMatrix(sparse.csr_matrix(features * (abs(features) == 2)), **fields)
    if form == "numbers":
        return gb.DMatrix(features, **fields)
    if form == "weighted features":
        fields["feature_weights"] = np.arange(1.0, 7)
    return mixed_matrix(features, fields.pop("label", None), **fields)


def check(params, device="cpu", n_rounds=N_ROUNDS, form="mixed", arguments=dict):
    """Gives the booster, and the number of rounds whose Python ran."""
    objective = params.get("objective", "")
    name = objective if isinstance(objective, str) else ""
    dtrain, held = matrix(name, 0, form=form), matrix(name, 1, 60, form)

    def result(**where):
        log, evals = {}, [(dtrain, "train"), (held, "held")]
        booster = fit(
            params | where, dtrain, n_rounds, evals=evals, evals_result=log, **arguments()
        )
        return booster, booster.save_raw(), log

    with plain_queues():
        _, *expected = result(nthread=1)
    with mock.patch.object(Step, "add_round", autospec=True, side_effect=Step.add_round) as python:
        booster, *found = result(device=device, nthread=3)
    assert found == expected
    assert all(len(set(series)) > 1 for series in expected[1]["train"].values())
    return booster, python.call_count


@pytest.mark.parametrize("name", NAMES)
def test_every_objective(name):
    check({"objective": name, "subsample": 0.8} | (CASES[name].settings if name in CASES else {}))


def suited_to(metric):
    """An objective whose labels and predictions the metric can read."""
    if metric in RANKING:
        return {"objective": "rank:ndcg"}
    if metric in ("logloss", "error", "exponential", "auc", "aucpr", *CONFUSION):
        return {"objective": "binary:logistic"}
    if metric in ("aft-nloglik", "interval-regression-accuracy"):
        return {"objective": "survival:aft"}
    others = {"merror": CLASSES, "mlogloss": CLASSES, "cox-nloglik": {"objective": "survival:cox"}}
    return others.get(
        metric, {"objective": "reg:gamma", "quantile_alpha": 0.7, "expectile_alpha": 0.7}
    )


@pytest.mark.parametrize("metric", KINDS)
def test_every_metric(metric):
    name = f"{metric}@5" if metric in RANKING else metric
    form = "several labels" if metric.endswith("_samples") else "mixed"
    check(suited_to(metric) | {"eval_metric": name}, form=form)


@gb.loss
def log_cosh(y, margin):
    return gb.math.log(gb.math.exp(margin - y) + gb.math.exp(y - margin))


REPLAYED = {
    "squared": {},
    "auc": {"objective": "binary:logistic", "eval_metric": ["auc", "aucpr", "logloss"]},
    "classes": CLASSES | {"eval_metric": ["auc", "merror"], "subsample": 0.7},
    "absolute": {"objective": "reg:absoluteerror", "subsample": 0.7},
    "quantiles": QUANTILES | {"num_parallel_tree": 2, "colsample_bynode": 0.5},
    "vector": CLASSES | VECTOR | {"colsample_bytree": 0.7},
    "sketch": CLASSES | VECTOR | {"sketch_size": 2, "num_parallel_tree": 2},
    "vector quantiles": QUANTILES | VECTOR,
    "by gradient": CLASSES | {"subsample": 0.5, "sampling_method": "gradient_based"},
    "by level": CLASSES | {"colsample_bytree": 0.9, "colsample_bylevel": 0.6},
    "constraints": {"monotone_constraints": [1, -1], "interaction_constraints": [[0, 1], [2, 5]]},
    "best first": CLASSES | {"grow_policy": "lossguide", "max_leaves": 6, "max_depth": 0},
    "symmetric": CLASSES | {"grow_policy": "symmetric", "random_thresholds": 4},
    "gbdt": CLASSES | {"booster": "gbdt"},
    "ranking": {"objective": "rank:ndcg"},
    "unbiased": {"objective": "rank:map", "lambdarank_unbiased": True},
    "own loss": {"objective": log_cosh},
}
OTHERS = {
    "no depth": CLASSES | {"max_depth": 0, "min_child_weight": 0.1, "colsample_bynode": 0.7},
    "vector of no depth": CLASSES | VECTOR | {"max_depth": 0, "tree_method": "exact"},
    "exact": CLASSES | {"tree_method": "exact", "gamma": 2, "subsample": 0.8},
    "approx": CLASSES | {"tree_method": "approx", "max_bin": 8},
    "dart": CLASSES | {"rate_drop": 0.5, "subsample": 0.8},
    "vector dart": CLASSES | VECTOR | {"rate_drop": 0.5},
    "adaboost": CLASSES | {"booster": "adaboost", "subsample": 0.8, "colsample_bytree": 0.7},
    "linear": CLASSES | {"booster": "gblinear", "feature_selector": "shuffle"},
    "monotone refits": QUANTILES | {"monotone_constraints": [1, -1]},
    "moving huber": {"objective": "reg:huber", "huber_alpha": 0.8, "booster": "gbdt"},
    "gbdt poisson": {"objective": "count:poisson", "booster": "gbdt", "num_parallel_tree": 2},
    "gbdt cox": {"objective": "survival:cox", "booster": "gbdt"},
    "drawn pairs": {"objective": "rank:pairwise", "lambdarank_pair_method": "mean"},
    "falling quantiles": QUANTILES | {"quantile_alpha": [0.7, 0.2]},
    "auc by query": {"objective": "rank:map", "eval_metric": ["auc", "aucpr"]},
}


@pytest.mark.parametrize("name", REPLAYED)
def test_ordinary_rounds_are_replayed(name):
    assert check(REPLAYED[name])[1] == 1


@pytest.mark.parametrize("name", OTHERS)
def test_other_rounds(name):
    check(OTHERS[name], form="numbers" if name in ("exact", "linear") else "mixed")


@pytest.mark.parametrize("name", ["auc", "classes", "absolute", "vector", "unbiased"])
def test_a_round_is_one_graph(name):
    with emulated_cuda() as gpu:
        assert check(REPLAYED[name], "cuda", 3)[1] == 1
        assert gpu.graph_launches == 2


@pytest.mark.parametrize("name", ["drawn pairs", "moving huber", "gbdt cox", "dart"])
def test_other_rounds_on_cuda(cuda, name):
    check(OTHERS[name], "cuda", 3)


@pytest.mark.parametrize("form", ["sparse", "weighted features"])
@pytest.mark.parametrize("params", [{}, VECTOR], ids=["scalar", "vector"])
def test_other_data(form, params):
    check(CLASSES | params | {"colsample_bytree": 0.8, "colsample_bynode": 0.8}, form=form)


@pytest.mark.parametrize("name", ["classes", "absolute", "vector"])
def test_a_schedule_of_eta_keeps_the_replay(name):
    def arguments():
        return {"callbacks": [gb.callback.LearningRateScheduler([0.5, 0.5, 0.1, 0.9])]}

    booster, n_in_python = check(REPLAYED[name], arguments=arguments)
    assert n_in_python == 1
    assert booster.save_raw() != check(REPLAYED[name] | {"eta": 0.5})[0].save_raw()


def test_early_stopping():
    booster, n_in_python = check(
        REPLAYED["auc"] | {"eta": 1}, n_rounds=50, arguments=lambda: {"early_stopping_rounds": 2}
    )
    assert n_in_python == 1
    assert booster.num_boosted_rounds() == booster.best_iteration + 3 < 50


class Meddler(gb.callback.TrainingCallback):
    """Reads the model in one round, and changes a parameter in another."""

    def after_iteration(self, model, epoch, evals_log):
        if epoch == 1:
            model.predict(matrix("", 2, 10))
        if epoch == 2:
            model.set_param({"max_depth": 2})
        return False


def test_callbacks_may_use_the_model_between_replays():
    assert check(CLASSES, n_rounds=6, arguments=lambda: {"callbacks": [Meddler()]})[1] == 2


def test_custom_functions_are_called_every_round():
    def objective(margins, data):
        return margins - data.get_label(), np.ones(len(margins))

    def metric(predictions, data):
        return "spread", predictions.std()

    assert check({}, arguments=lambda: {"obj": objective})[1] == N_ROUNDS
    assert check({}, arguments=lambda: {"custom_metric": metric})[1] == 1


@pytest.mark.parametrize(("log_bytes", "round_bytes"), [(1, 1), (9000, 2**26)])
def test_trees_are_fetched_before_the_log_overflows(monkeypatch, log_bytes, round_bytes):
    roomy, _ = check(CLASSES, n_rounds=9)
    monkeypatch.setattr("gpuboost.tree.log.LOG_BYTES", log_bytes)
    monkeypatch.setattr("gpuboost.tree.log.ROUND_BYTES", round_bytes)
    assert check(CLASSES, n_rounds=9)[0].save_raw() == roomy.save_raw()


def test_ctrl_c_at_the_end_of_a_replay_leaves_its_round_out(monkeypatch, device):
    dtrain, run, counts = matrix("multi:", 0), Replay.run, collections.Counter()
    expected = fit(CLASSES, dtrain, 2).save_raw()

    def interrupted(self, work):
        run(self, work)
        counts[self] += 1
        if counts[self] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Replay, "run", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        fit(CLASSES | {"device": device}, dtrain, 9)
    assert caught.value.booster.save_raw() == expected


def test_folds_replay_their_own_rounds():
    def history():
        return gb.cv(CLASSES | {"device": "cpu"}, matrix("multi:", 0), N_ROUNDS, as_pandas=False)

    with plain_queues():
        expected = history()
    assert history() == expected
