import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, KFold

import gpuboost as gb
from tests.problems import classification, fit, regression

PARAMS = {"device": "cpu", "max_depth": 3}
DATA = gb.DMatrix(*regression(240))


def folds_of(labels, **arguments):
    """The rows that each fold tests on, which ride along as base margins."""
    rows, tested = np.arange(len(labels)), []
    given = {name: arguments.pop(name, None) for name in ("qid", "weight")}
    data = gb.DMatrix(rows[:, None] * 1.0, labels, base_margin=rows, **given)

    def note(dtrain, dtest, params):
        assert not set(dtrain.get_base_margin()) & set(dtest.get_base_margin())
        tested.append(dtest.get_base_margin().astype(int))
        return dtrain, dtest, params

    gb.cv(PARAMS, data, 0, fpreproc=note, **arguments)
    return tested


def test_the_table_sums_up_a_fit_on_each_fold():
    splits, logs = list(KFold(4).split(range(240))), []
    for train, test in splits:
        evals = [(DATA.slice(train), "train"), (DATA.slice(test), "test")]
        logs.append({})
        fit({"eval_metric": "mae"}, evals[0][0], evals=evals, evals_result=logs[-1])
    expected = {
        f"{name}-mae-{summary.__name__}": summary([log[name]["mae"] for log in logs], axis=0)
        for name in ("train", "test")
        for summary in (np.mean, np.std)
    }
    for choice in ({"folds": iter(splits)}, {"folds": KFold(4)}, {"nfold": 4, "shuffle": False}):
        table = gb.cv(PARAMS, DATA, 5, metrics="mae", **choice)
        pd.testing.assert_frame_equal(table, pd.DataFrame(expected))


def test_plain_folds_follow_the_seed_and_cover_the_counted_rows():
    labels, weight = np.zeros(20), np.arange(20) % 5
    first, again, other = (folds_of(labels, seed=seed, weight=weight) for seed in (1, 1, 2))
    assert sorted(np.concatenate(first)) == np.flatnonzero(weight).tolist()
    assert first[0].tolist() == again[0].tolist() != other[0].tolist()


def test_stratified_folds_share_out_each_class():
    labels = np.repeat([0, 1, 2], [50, 5, 11])
    counts = [np.bincount(labels[rows]) for rows in folds_of(labels, nfold=5, stratified=True)]
    assert sorted(map(tuple, counts)) == [(10, 1, 2)] * 4 + [(10, 1, 3)]


@pytest.mark.parametrize("folds", [None, GroupKFold(3)])
def test_queries_stay_whole(folds):
    qid = np.repeat(np.arange(7), [3, 1, 4, 1, 5, 9, 2])
    tested = folds_of(np.zeros(25), qid=qid, folds=folds)
    assert sum(map(len, tested)) == 25
    assert sorted(query for rows in tested for query in set(qid[rows])) == list(range(7))


def test_early_stopping_watches_the_mean_and_ends_at_the_best_round(capsys):
    params = PARAMS | {"eta": 1}
    table = gb.cv(params, DATA, 99, early_stopping_rounds=3, verbose_eval=True, as_pandas=False)
    lines, means = capsys.readouterr().out.splitlines(), table["test-rmse-mean"]
    assert len(lines) == len(means) + 3 < 99
    assert lines[0].endswith(f"test-rmse:{means[0]:.5f}+{table['test-rmse-std'][0]:.5f}")
    assert gb.cv(params, DATA, len(lines))["test-rmse-mean"].argmin() == len(means) - 1


def test_folds_advance_together_under_callbacks():
    class Watch(gb.callback.TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            assert [len(fold.bst.get_dump()) for fold in model.cvfolds] == [epoch + 1] * 3
            if epoch == 3:
                raise KeyboardInterrupt

    frozen = gb.callback.LearningRateScheduler([0.3, 0, 0, 0])
    with pytest.raises(KeyboardInterrupt) as caught:
        gb.cv(PARAMS, DATA, 9, callbacks=[frozen, Watch()])
    means = caught.value.results["test-rmse-mean"].tolist()
    assert means[0] > means[1] == means[2] == means[3]


def test_same_table_on_cuda(cuda):
    data, params = gb.DMatrix(*classification(2, 150)), PARAMS | {"objective": "binary:logistic"}
    on_cpu, on_gpu = (
        gb.cv(params | {"device": device}, data, 2, stratified=True, as_pandas=False)
        for device in ("cpu", "cuda")
    )
    assert len(on_cpu["test-logloss-mean"]) == 2
    assert on_gpu == on_cpu


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"nfold": 1}, "nfold must be"),
        ({"nfold": 241}, "only 240 rows"),
        ({"folds": 5}, "use nfold="),
        ({"folds": [([0, 1], [])]}, "test rows in each"),
        ({"callbacks": [gb.callback.EarlyStopping(rounds=1, save_best=True)]}, "save_best"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gb.cv(PARAMS, DATA, **arguments)
