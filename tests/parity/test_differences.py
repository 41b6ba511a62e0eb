"""Small differences that docs/xgboost.md lists, each shown beside XGBoost."""

import numpy as np
import pytest

import gpuboost as gb

xgb = pytest.importorskip("xgboost")
pd = pytest.importorskip("pandas")
model_selection = pytest.importorskip("sklearn.model_selection")

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 20, (300, 3)).astype(float)
Y = X[:, 0] + 5 * RANDOM.normal(size=300)
FLAGS = (Y > 13).astype(float)
CPU = {"device": "cpu", "max_depth": 2}


def margins(library, params, label):
    data = library.DMatrix(X, label)
    return library.train(CPU | params, data, 3).predict(data, output_margin=True)


def test_an_array_holds_integer_categories_by_value():
    frame = pd.DataFrame({"c": pd.Categorical(np.tile([10, 20, 30], 50))})
    label = (frame["c"] == 20).to_numpy(float)
    for library, cells in ((gb, [10, 20, 30]), (xgb, [0, 1, 2])):
        booster = library.train(CPU, library.DMatrix(frame, label, enable_categorical=True), 20)
        predictions = booster.inplace_predict(np.array(cells, float)[:, None])
        assert predictions.round().tolist() == [0, 1, 0]


def test_cv_ends_at_the_best_round_though_it_never_stopped():
    def scores(library):
        table = library.cv({"device": "cpu"}, library.DMatrix(X, Y), 20, early_stopping_rounds=50)
        return table["test-rmse-mean"]

    ours = scores(gb)
    assert ours.argmin() == len(ours) - 1 < 19 == len(scores(xgb)) - 1


def test_a_splitter_gives_xgboosts_stratified_folds():
    def score(library, **options):
        table = library.cv(CPU | {"base_score": 0.5}, library.DMatrix(X, FLAGS), 1, **options)
        return table["train-rmse-mean"][0]

    theirs = pytest.approx(score(xgb, stratified=True), rel=1e-5)
    assert (
        score(gb, folds=model_selection.StratifiedKFold(3, shuffle=True, random_state=0)) == theirs
    )
    assert score(gb, stratified=True) != theirs


def test_the_intercept_is_a_margin():
    ours, theirs = (library.XGBClassifier(**CPU).fit(X, FLAGS).intercept_ for library in (gb, xgb))
    np.testing.assert_allclose(1 / (1 + np.exp(-ours)), theirs, rtol=1e-5)


@pytest.mark.parametrize(("library", "has_effect"), [(gb, True), (xgb, False)])
def test_scale_pos_weight_and_the_hinge_loss(library, has_effect):
    plain = {"objective": "binary:hinge"}
    weighted = margins(library, plain | {"scale_pos_weight": 5}, FLAGS)
    assert (weighted != margins(library, plain, FLAGS)).any() == has_effect


def test_lambda_does_not_shrink_an_absolute_leaf():
    rows, label = np.repeat([0.0, 1.0], 51)[:, None], np.repeat([0.0, 10.0], 51)
    params = CPU | {"objective": "reg:absoluteerror", "eta": 1, "lambda": 50, "base_score": 5}
    assert gb.train(params, gb.DMatrix(rows, label), 1).predict(rows).tolist() == label.tolist()
    theirs = xgb.train(params, xgb.DMatrix(rows, label), 1).inplace_predict(rows)
    is_recent = tuple(map(int, xgb.__version__.split(".")[:2])) >= (3, 4)
    assert (theirs != label).all() == is_recent
