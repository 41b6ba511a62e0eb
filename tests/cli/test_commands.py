"""The commands, from arguments to output."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("duckdb")

import gpuboost as gb
from gpuboost.cli import inputs, main
from tests.sample_models import booster_of, stump, vector_stump

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
FRAME = pd.read_csv(PENGUINS)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        code = main(list(map(str, words)))
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


def table(result):
    return pd.read_csv(io.StringIO(result.out), engine="pyarrow")  # It parses floats exactly.


def train(run, *flags, file=PENGUINS, target="species"):
    return run("train", file, "--target", target, "--rounds=4", "--device=cpu", *flags)


def test_vector_trees_are_trained_and_applied(run):
    train(run, "-p", "multi_strategy=multi_output_tree", "-p", "sketch_size=2", "--output=v.json")
    assert len(gb.Booster(model_file="v.json").get_dump()) == 4
    predicted = table(run("predict", "v.json", PENGUINS))
    assert (predicted.iloc[:, 0] == FRAME.species).mean() > 0.9
    assert run("info", "v.json").out
    assert (
        "sketch_size needs"
        in run("train", PENGUINS, "--target=species", "-p", "sketch_size=2", status=1).err
    )


def test_calendar_parts_are_trained_and_applied(run):
    days = pd.date_range("2024-01-01", periods=200)
    frame = pd.DataFrame({"day": days.strftime("%Y-%m-%d"), "sold": 2.5 * days.day_of_week})
    frame.to_csv("days.csv", index=False)
    train(run, "-p", "calendar_parts=true", "--output=d.json", file="days.csv", target="sold")
    booster = gb.Booster(model_file="d.json")
    assert "weekday(day)" in booster.get_dump()[0]
    assert (table(run("predict", "d.json", "days.csv")).prediction == booster.predict(frame)).all()
    assert list(table(run("explain", "d.json", "days.csv"))) == ["day", "(bias)"]


def test_the_model_is_the_one_that_python_trains(run):
    assert "multiclass classification" in train(run, "-p", "max_depth=2").err
    features, classes = FRAME.drop(columns="species"), sorted(set(FRAME.species))
    params = {"objective": "multi:softprob", "num_class": 3, "max_depth": 2, "device": "cpu"}
    booster = gb.train(params, gb.DMatrix(features, FRAME.species.map(classes.index)), 4)
    result = table(run("predict", "model.json", PENGUINS, "--keep", "year"))
    assert list(result) == ["year", "prediction", *(f"probability_{name}" for name in classes)]
    np.testing.assert_array_equal(result.iloc[:, 2:], booster.predict(features))
    assert (result.prediction == FRAME.species).mean() > 0.9
    assert result.year.equals(FRAME.year)


def test_info_counts_vector_trees(run):
    trees = [stump(), stump(), vector_stump([1, 2], [3, 4])]
    booster_of(trees, base=(0.0, 0.0)).save_model("mixed.json")
    booster_of(trees[:2], base=(0.0, 0.0)).save_model("scalar.json")
    assert "rounds: 2\nvector trees: 1\n" in run("info", "mixed.json").out
    assert "vector" not in run("info", "scalar.json").out


def test_both_devices_write_the_same_file(run, cuda):
    train(run, target="body_mass_g")
    train(run, "--device=cuda", "-o", "gpu.json", target="body_mass_g")
    assert Path("gpu.json").read_bytes() == Path("model.json").read_bytes()
    assert json.loads(run("info", "--json").out)["gpus"][0]["total_bytes"] > 0
    assert "GiB free" in run("info").out


@pytest.mark.parametrize(
    ("target", "flags", "task", "classes"),
    [
        ("sex", [], "binary", ["female", "male"]),
        ("year", [], "multiclass", [2007, 2008, 2009]),
        ("year", ["--task=regression"], "regression", None),
        ("year", ["-p", "objective=reg:squarederror"], "regression", None),
        ("body_mass_g", [], "regression", None),
    ],
)
def test_the_task_is_inferred_and_stated(run, target, flags, task, classes):
    result = train(run, "--json", *flags, target=target)
    facts = json.loads(result.out)
    assert (facts["task"], facts["classes"]) == (task, classes)
    assert facts["rows"] == FRAME[target].count()
    assert f"Task: {task}" in result.err
    assert ("are left out" in result.err) == FRAME[target].hasnans
    assert json.loads(run("info", "model.json", "--json").out)["classes"] == classes


@pytest.mark.parametrize(
    ("labels", "in_csv", "in_json"),
    [
        (["-1", "1"], ["-1", "1"], [-1, 1]),
        (["FALSE", "TRUE"], ["FALSE", "TRUE"], ["FALSE", "TRUE"]),
        (["=1+1", "@a,b"], ["'=1+1", "'@a,b"], ["=1+1", "@a,b"]),
    ],
)
def test_labels_come_back_as_they_were_and_stay_text(run, labels, in_csv, in_json):
    pd.DataFrame({"=x": [0, 1] * 20, "y": labels * 20}).to_csv("t.csv", index=False)
    train(run, file="t.csv", target="y")
    rows = list(csv.reader(io.StringIO(run("predict", "model.json", "t.csv", "--keep==x").out)))
    assert [rows[0][0], rows[1][1], rows[2][1]] == ["'=x", *in_csv]
    records = json.loads(run("predict", "model.json", "t.csv", "--json").out)
    assert [record["prediction"] for record in records[:2]] == in_json


def test_prediction_matches_columns_and_categories_by_name(run, monkeypatch):
    FRAME.fillna({"body_mass_g": -999}).to_csv("sentinel.csv", index=False)
    train(run, "--missing=-999", file="sentinel.csv")
    expected = run("predict", "model.json", PENGUINS).out
    other = pd.read_csv("sentinel.csv").iloc[:, ::-1].assign(island=FRAME.island.str.upper())
    other.rename(columns=str.title).to_csv("other.csv", sep=";", decimal=",")
    monkeypatch.setattr(inputs, "BATCH_CELLS", 3000)
    run("predict", "model.json", "other.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == expected
    FRAME.assign(island="Atlantis").to_csv("new.csv")
    assert "'Atlantis'" in run("predict", "model.json", "new.csv").err


def test_validation_stops_early_and_reports_the_best_round(run):
    flags = "--validation-fraction=0.25", "--early-stopping=3", "--rounds=500", "--json"
    facts = json.loads(train(run, *flags, target="body_mass_g").out)
    assert facts["rounds"] == facts["best_round"] + 3 < 500
    assert (facts["rows"], facts["validation_rows"]) == (256, 86)
    assert facts["validation"]["rmse"] == gb.Booster(model_file="model.json").best_score


def test_a_validation_file_with_fewer_classes(run):
    FRAME[FRAME.species == "Gentoo"].to_csv("gentoo.csv", index=False)
    result = train(run, "--validation=gentoo.csv", "--json", "--log-every=1")
    assert json.loads(result.out)["validation"]["merror"] < 0.05
    assert "validation-mlogloss" in result.err


def test_flags_override_the_configuration(run):
    Path("c.toml").write_text('target = "sex"\nrounds = 2\n[params]\neta = 0.1\nmax_depth = 1\n')
    run("train", PENGUINS, "--config=c.toml", "--rounds=4", "-p", "learning_rate=0.5", "-o=a.json")
    train(run, "-p", "eta=0.5", "-p", "max_depth=1", target="sex")
    assert Path("a.json").read_bytes() == Path("model.json").read_bytes()


def test_an_interrupted_run_resumes_to_the_same_model(run, monkeypatch):
    train(run, "-o", "whole.json")

    class Interrupt(gb.callback.TrainingCallback):
        def before_iteration(self, model, epoch, evals_log):
            if epoch == 3:
                raise KeyboardInterrupt

    real = gb.train
    with monkeypatch.context() as patch:
        patch.setattr(gb, "train", lambda *a, **k: real(*a, **k, callbacks=[Interrupt()]))
        run("train", PENGUINS, "--target=species", status=130)
    train(run, "--resume=model.interrupted.json", "--rounds=1")
    assert Path("model.json").read_bytes() == Path("whole.json").read_bytes()


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_paged_training_gives_the_same_model_and_leaves_no_files(run, monkeypatch, name):
    FRAME.to_csv(name, index=False) if name.endswith("csv") else FRAME.to_parquet(name)
    flags = "--validation-fraction=0.2", "--weight=year"
    train(run, *flags, "-o", "memory.json", target="sex")
    monkeypatch.setattr(inputs, "BATCH_CELLS", 300)
    train(run, *flags, "--paged", "--cache-dir=a", "--cache-dir=b", file=name, target="sex")
    assert Path("model.json").read_bytes() == Path("memory.json").read_bytes()
    assert not [*Path("a").iterdir(), *Path("b").iterdir()]


def test_ranking_gathers_each_query(run):
    rows = pd.DataFrame({"q": np.arange(200) % 10, "x": np.arange(200) % 7})
    rows = rows.assign(y=rows.x // 3)
    rows.to_csv("mixed.csv", index=False)
    rows.sort_values("q", kind="stable").to_csv("sorted.csv", index=False)
    assert "Task: ranking" in train(run, "--qid=q", file="mixed.csv", target="y").err
    train(run, "--qid=q", "-o", "sorted.json", file="sorted.csv", target="y")
    assert Path("model.json").read_bytes() == Path("sorted.json").read_bytes()


def test_libsvm_is_read_as_scikit_learn_reads_it(run):
    from sklearn.datasets import dump_svmlight_file, load_svmlight_file

    dense = np.random.default_rng(0).normal(size=(100, 5)).clip(0)
    dump_svmlight_file(dense, dense[:, 0] - dense[:, 4], "t.svm", comment="made up")
    features, labels = load_svmlight_file("t.svm", zero_based=True)
    run("train", "t.svm", "--rounds=3")
    expected = gb.train({}, gb.DMatrix(features, labels), 3).predict(features)
    np.testing.assert_array_equal(table(run("predict", "model.json", "t.svm")).prediction, expected)
    Path("bad.svm").write_text("1 0:1\n0 3:x\n")
    assert "line 2" in run("train", "bad.svm", status=1).err


def test_cv_writes_each_round(run):
    result = table(run("cv", PENGUINS, "--target=species", "--folds=3", "--rounds=5"))
    assert result["round"].tolist() == [1, 2, 3, 4, 5]
    assert result["test-mlogloss-mean"].is_monotonic_decreasing


def test_explanations_sum_to_the_margins(run):
    train(run)
    shap = table(run("explain", "model.json", PENGUINS))
    margins = table(run("predict", "model.json", PENGUINS, "--margin"))
    assert shap.pop("(output)")[:3].tolist() == ["Adelie", "Chinstrap", "Gentoo"]
    np.testing.assert_allclose(shap.sum(axis=1), margins.to_numpy().ravel(), atol=1e-9)
    summary = table(run("explain", "model.json", PENGUINS, "--summary")).set_index("feature")
    np.testing.assert_allclose(summary.iloc[:, 0], shap.abs().sum()[summary.index] / len(FRAME))
    gains = table(run("explain", "model.json")).set_index("feature").total_gain
    booster = gb.Booster(model_file="model.json")
    assert gains.to_dict() == booster.get_score(importance_type="total_gain")


def test_export(run):
    xgboost = pytest.importorskip("xgboost")
    train(run, "--drop=species", "--drop=island", target="sex")
    run("export", "model.json", "-o", "x.json")
    theirs = xgboost.Booster(model_file="x.json")
    features = FRAME[theirs.feature_names]
    ours = table(run("predict", "model.json", PENGUINS)).probability_male
    np.testing.assert_allclose(theirs.predict(xgboost.DMatrix(features)), ours, atol=1e-5)
    assert table(run("export", "model.json", "--format=table")).Tree.max() == 3
    assert "booster[3]" in run("export", "model.json", "--format=text").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train absent.csv -t y", "absent.csv: No such file"),
        ("train P", "--target"),
        ("train P -t specis", "Did you mean 'species'"),
        ("train P -t sex -p max_dept=3", "Did you mean 'max_depth'"),
        ("train P -t sex -p eta=fast", "eta must be"),
        ("train P -t sex -p eval_metric=auc,bogus", "'bogus'"),
        ("train P -t sex -p n_estimators=3", "--rounds"),
        ("train P -t sex --task regression", "'male' in data row 1"),
        ("train P -t species -p objective=binary:logistic", "needs 2 classes"),
        ("train P -t sex --early-stopping 3", "--validation"),
        ("train P -t sex --weight body_mass_g", "data row 4"),
        ("train P -t year --task ranking", "--qid"),
        ("train P -t sex -o nowhere/m.json", "folder that exists"),
        ("train P -t sex -o P", "overwrite"),
        ("train P -t sex --format parquet", "cannot be read"),
        ("train P --config P", "not TOML"),
        ("train P --config c.toml", "[params]"),
        ("predict P P", "t.csv"),
        ("train P --rounds many", "whole number"),
    ],
)
def test_a_mistake_gets_one_line(run, words, message):
    Path("t.csv").write_bytes(PENGUINS.read_bytes())
    Path("c.toml").write_text("eta = 0.1")
    words = ["t.csv" if word == "P" else word for word in words.split()]
    result = run(*words, status=2 if "many" in words else 1)
    last = result.err.splitlines()[-1]
    assert last.startswith("gpuboost: error: ") and message in last
    assert not result.out and not Path("model.json").exists()


def test_it_needs_no_optional_package_and_reads_a_pipe(tmp_path):
    program = (
        "import runpy, sys;"
        "sys.modules.update(dict.fromkeys(['pandas', 'pyarrow', 'polars', 'sklearn', 'cupy']));"
        "runpy.run_module('gpuboost', run_name='__main__')"
    )
    for words in (["train", "-", "-t", "sex", "--rounds=2"], ["predict", "model.json", "-"]):
        command = [sys.executable, "-c", program, *words]
        done = subprocess.run(
            command, input=PENGUINS.read_bytes(), capture_output=True, cwd=tmp_path
        )
        assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == len(FRAME) + 1


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_that_stores_no_labels_predicts_numbered_classes(run, n_classes):
    features = FRAME.drop(columns="species")
    model = gb.GPUBoostClassifier(n_estimators=2, device="cpu")
    model.fit(features, FRAME.species.factorize()[0] % n_classes).save_model("model.json")
    found = table(run("predict", "model.json", PENGUINS))
    assert found.prediction.tolist() == model.predict(features).tolist()
    assert found.probability_1.tolist() == model.predict_proba(features)[:, 1].tolist()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_redirected_output_is_utf8(run, monkeypatch, encoding):
    Path("t.csv").write_text("größe,y\n" + "1,低\n2,高\n" * 20, encoding="utf-8")

    def redirected(*words):
        streams = [io.TextIOWrapper(io.BytesIO(), encoding, write_through=True) for _ in range(2)]
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", streams[0])
            patch.setattr(sys, "stderr", streams[1])
            assert main(words) == 0
        return [stream.buffer.getvalue().decode() for stream in streams]

    assert all("高" in text for text in redirected("train", "t.csv", "-t", "y", "--json"))
    assert "probability_高" in redirected("predict", "model.json", "t.csv")[0]
    assert "größe" in redirected("explain", "model.json")[0]
    assert "größe" in redirected("info", "model.json")[0]


def test_codes_stay_text_in_a_file_that_holds_only_numbers(run):
    pd.DataFrame({"zip": ["02134", "10001", "SW1A 1AA"] * 40, "y": [0.5, 9, 4] * 40}).to_csv(
        "t.csv"
    )
    train(run, file="t.csv", target="y")
    expected = table(run("predict", "model.json", "t.csv")).prediction[:2].tolist()
    assert expected[0] < expected[1]
    Path("new.csv").write_text("zip\n02134\n10001\n")
    pd.DataFrame({"zip": [2134.0, 10001.0]}).to_parquet("new.parquet")
    for name in ("new.csv", "new.parquet"):
        assert table(run("predict", "model.json", name)).prediction.tolist() == expected


def test_a_warning_keeps_the_users_own_column_name(run):
    FRAME.assign(dtrain_id=[f"p{row}x" for row in range(len(FRAME))]).to_csv("ids.csv", index=False)
    assert "feature 'dtrain_id' are distinct" in train(run, file="ids.csv").err


@pytest.mark.parametrize(
    ("name", "flag"), [("iterations", "--rounds"), ("cat_features", "--categorical")]
)
def test_another_librarys_parameter_points_to_the_flag(run, name, flag):
    assert flag in run("train", PENGUINS, "--target=species", "-p", f"{name}=3", status=1).err
