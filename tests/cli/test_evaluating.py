"""gpuboost evaluate, offsets from a column, and export to ONNX."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuboost as gb
from tests.cli.test_commands import FRAME, PENGUINS, run, table, train  # noqa: F401

# ruff: noqa: F811

metrics = pytest.importorskip("sklearn.metrics")

RNG = np.random.default_rng(0)
CLAIMS = pd.DataFrame({"age": RNG.integers(18, 80, 120), "years": RNG.integers(1, 9, 120) / 2})
CLAIMS["town"] = RNG.choice(["Oslo", "Rome"], 120)
CLAIMS["claims"] = RNG.poisson(CLAIMS.years * (1 + (CLAIMS.age < 40)))
FEATURES = CLAIMS[["age", "town"]]
POISSON = {"objective": "count:poisson", "device": "cpu"}


def scores(run, *words, model="model.json"):
    return json.loads(run("evaluate", model, *words, "--json").out)


def train_claims(run, *flags):
    CLAIMS.to_csv("claims.csv", index=False)
    return train(run, "-p", "objective=count:poisson", *flags, file="claims.csv", target="claims")


def test_classes_are_scored_by_their_names(run):
    train(run)
    FRAME[FRAME.species != "Adelie"].iloc[:, ::-1].to_csv("two.csv", index=False)
    truth, predicted = (
        pd.read_csv("two.csv").species,
        table(run("predict", "model.json", "two.csv")),
    )
    result = run("evaluate", "model.json", "two.csv")
    assert "Scored 192 rows against 'species'." in result.err
    loss = metrics.log_loss(truth, predicted.iloc[:, 1:], labels=sorted(set(FRAME.species)))
    expected = {"mlogloss": loss, "merror": (truth != predicted.prediction).mean()}
    assert dict(table(result).to_numpy()) == pytest.approx(expected)
    assert scores(run, "two.csv", "--paged") == dict(table(result).to_numpy())


def test_weights_are_remembered_and_rows_with_no_target_left_out(run, device):
    train(run, "--weight=year", target="sex")
    known = FRAME.sex.notna()
    chance, truth = (
        table(run("predict", "model.json", PENGUINS)).probability_male[known],
        FRAME.sex[known] == "male",
    )
    for flags, weights in [((), FRAME.year[known]), (("--drop=year",), None)]:
        assert scores(run, PENGUINS, f"--device={device}", *flags) == pytest.approx(
            {
                "logloss": metrics.log_loss(truth, chance, sample_weight=weights),
                "error": 1 - metrics.accuracy_score(truth, chance > 0.5, sample_weight=weights),
                "auc": metrics.roc_auc_score(truth, chance, sample_weight=weights),
            },
            rel=1e-9,
        )
    chosen = scores(run, PENGUINS, "--drop=year", "-m", "f1,recall", "--metric=aucpr")
    assert list(chosen) == ["f1", "recall", "aucpr"]
    assert chosen["f1"] == pytest.approx(metrics.f1_score(truth, chance > 0.5))


def test_queries_are_remembered(run):
    CLAIMS.to_csv("claims.csv", index=False)
    result = train(
        run, "--qid=town", "--validation=claims.csv", "--json", file="claims.csv", target="claims"
    )
    found = scores(run, "claims.csv")
    assert found.items() > json.loads(result.out)["validation"].items() and "ndcg@10" in found
    CLAIMS.drop(columns="town").to_csv("bare.csv", index=False)
    assert "--qid" in run("evaluate", "model.json", "bare.csv", status=1).err


def test_a_model_from_python_takes_the_one_other_column(run):
    model = gb.GPUBoostClassifier(n_estimators=3).fit(FRAME.drop(columns="island"), FRAME.island)
    model.save_model("model.json")
    error = 1 - model.score(FRAME.drop(columns="island"), FRAME.island)
    assert scores(run, PENGUINS)["merror"] == pytest.approx(error)
    FRAME.assign(id=1).to_parquet("more.parquet")
    assert "one of 'island', 'id'" in run("evaluate", "model.json", "more.parquet", status=1).err
    assert scores(run, "more.parquet", "-t", "island") == scores(run, PENGUINS)


@pytest.mark.parametrize(
    ("params", "names"),
    [
        ({}, ["rmse", "mae"]),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.8]}, ["quantile"]),
        ({"objective": "reg:pseudohubererror", "huber_slope": 0.2}, ["mphe", "rmse", "mae"]),
        ({"objective": "binary:logitraw"}, ["logloss", "error", "auc"]),
        ({"objective": "binary:hinge"}, ["error"]),
        ({"objective": "multi:softmax", "num_class": 3}, ["mlogloss", "merror"]),
        ({"booster": "adaboost"}, ["logloss", "error", "auc"]),
    ],
)
def test_default_metrics_suit_the_objective(run, params, names):
    X, y = CLAIMS[["age", "years"]].to_numpy(), (CLAIMS.claims > 2).astype(int)
    data, history = gb.DMatrix(X, y, missing=1), {}
    params = params | {"eval_metric": names}
    gb.train(params, data, 3, [(data, "a")], evals_result=history).save_model("model.json")
    run("info", "model.json")  # Drops what training printed.
    np.savetxt("rows.csv", np.c_[y, X], delimiter=",")
    expected = {name: values[-1] for name, values in history["a"].items()}
    assert scores(run, "rows.csv", "--no-header", "--target=f0") == expected
    with open("rows.svm", "w") as file:
        file.writelines(f"{label} 0:{a} 1:{b}\n" for label, (a, b) in zip(y, X, strict=True))
    assert scores(run, "rows.svm") == expected


@pytest.mark.parametrize("flags", [(), ("--paged",)])
def test_an_exposure_trains_pythons_model_and_is_read_later(run, flags):
    result = train_claims(run, "--exposure=years", "--validation=claims.csv", "--json", *flags)
    data = gb.DMatrix(FEATURES, CLAIMS.claims, base_margin=np.log(CLAIMS.years))
    predicted = table(run("predict", "model.json", "claims.csv", *flags)).prediction
    assert_allclose(predicted, gb.train(POISSON, data, 4).predict(data), rtol=1e-9)
    assert_array_equal(predicted, gb.Booster(model_file="model.json").predict(CLAIMS))
    assert scores(run, "claims.csv", *flags).items() > json.loads(result.out)["validation"].items()
    CLAIMS.assign(term=2 * CLAIMS.years).drop(columns="years").to_parquet("later.parquet")
    assert (
        "'years' (the model's exposure)"
        in run("predict", "model.json", "later.parquet", status=1).err
    )
    twice = table(run("predict", "model.json", "later.parquet", "--exposure=term")).prediction
    assert_allclose(twice, 2 * predicted)


def test_a_model_with_an_offset_is_resumed_and_cross_validated(run):
    train_claims(run, "--offset=years", "--rounds=8", "-o", "whole.json")
    train_claims(run, "--offset=years")
    train_claims(run, "--resume=model.json", "-o", "resumed.json")
    whole, resumed = (gb.Booster(model_file=f"{name}.json") for name in ("whole", "resumed"))
    assert whole.save_raw() == resumed.save_raw()
    other = "train", "claims.csv", "-t", "claims", "--resume=model.json", "--exposure=years"
    assert "was trained with --offset" in run(*other, status=1).err
    folds = table(
        run("cv", "claims.csv", "-t", "claims", "--task=regression", "--offset=years", "--rounds=2")
    )
    data = gb.DMatrix(FEATURES, CLAIMS.claims, base_margin=CLAIMS.years)
    assert_array_equal(folds["test-rmse-mean"], gb.cv({}, data, 2, nfold=5)["test-rmse-mean"])


def test_an_exposure_may_be_renamed_but_not_taken_for_an_offset(run):
    train_claims(run, "--exposure=years")
    for command in ("predict", "evaluate"):
        refused = run(command, "model.json", "claims.csv", "--offset=years", status=1)
        assert "'years' is the model's exposure" in refused.err
    CLAIMS.rename(columns={"years": "term"}).to_csv("later.csv", index=False)
    flags = "--resume=model.json", "--exposure=term", "--output=resumed.json"
    assert "ignores" not in run("train", "later.csv", "-t", "claims", *flags).err


@pytest.mark.parametrize(("name", "format"), [("m.onnx", "onnx"), ("m.ubj", "xgboost")])
def test_training_into_a_foreign_suffix_points_to_export(run, name, format):
    err = run("train", PENGUINS, "-t", "species", "--rounds=1", "-o", name).err
    assert f"convert it with gpuboost export --format {format}.\n" in err


@pytest.mark.parametrize("has_names", [True, False])
def test_a_model_from_python_is_given_its_offsets(run, has_names):
    X = CLAIMS[["age"]] if has_names else CLAIMS[["age"]].to_numpy()
    data = gb.DMatrix(X, CLAIMS.claims, base_margin=CLAIMS.years)
    booster = gb.train(POISSON, data, 3)
    booster.save_model("model.json")
    CLAIMS[["years", "age", "claims"]].to_csv("rows.csv", index=False)
    words = "model.json", "rows.csv", "--offset=years", "--drop=claims"
    result = run("predict", *words)
    assert not result.err
    assert_array_equal(table(result).prediction, booster.predict(data))
    assert_array_equal(table(run("explain", *words)), booster.predict(data, pred_contribs=True))
    found = scores(run, *words[1:3], "--target=claims")
    assert booster.eval(data).endswith(f"poisson-nloglik:{found['poisson-nloglik']}")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--offset=years", "--exposure=years"), "exclude each other"),
        (("--offset=claims",), "cannot also be dropped or have another role"),
        (("--offset=town",), "which is not a number"),
        (("--offset=years", "--missing=2.5"), "'years' of claims.csv is missing in data row"),
        (("--exposure=years", "--task=regression"), "needs the objective count:poisson"),
        (("--offset=years", "--task=classification"), "needs a model of one output"),
        (("--offset=years", "--drop=age", "--drop=town"), "no column left to learn from"),
    ],
)
def test_mistakes_with_offsets_are_named(run, flags, message):
    CLAIMS.to_csv("claims.csv", index=False)
    task = [] if "--task" in flags[-1] else ["--task=regression"]
    assert message in run("train", "claims.csv", "-t", "claims", *task, *flags, status=1).err


def test_mistakes_in_evaluating_are_named(run):
    def error(file, *flags):
        return run("evaluate", "model.json", file, *flags, status=1).err

    train(run)
    assert "Did you mean 'merror'" in error(PENGUINS, "--metric=merorr")
    assert "cannot score" in error(PENGUINS, "--metric=rmse")
    FRAME.drop(columns="species").to_csv("bare.csv", index=False)
    assert "no column 'species' (the target in training; --target" in error("bare.csv")
    FRAME.replace("Gentoo", "King").to_csv("new.csv", index=False)
    assert "the class 'King', which training does not have" in error("new.csv")
    gb.train({}, gb.DMatrix(FEATURES, CLAIMS[["years", "claims"]]), 1).save_model("model.json")
    assert "needs 2 targets" in error(PENGUINS)


def test_export_to_onnx(run):
    runtime = pytest.importorskip("onnxruntime")
    train(run, "--drop=sex")
    assert "(onnx)" in run("export", "model.json", "--format=onnx", "-o", "graph").err
    assert "(onnx)" in run("export", "model.json", "-o", "model.onnx").err
    session = runtime.InferenceSession("graph")
    kinds = {"tensor(string)": object, "tensor(double)": np.float64, "tensor(float)": np.float32}
    feeds = {
        column.name: FRAME[column.name]
        .to_numpy(kinds[column.type])
        .reshape(-1, *[1] * (len(column.shape) - 1))
        for column in session.get_inputs()
    }
    labels, probabilities = session.run(None, feeds)
    expected = table(run("predict", "model.json", PENGUINS))
    assert_array_equal(labels, expected.prediction)
    assert_allclose(probabilities, expected.iloc[:, 1:], atol=1e-5)
    assert "needs --output" in run("export", "model.json", "--format=onnx", status=1).err
