"""The benchmarks run at toy sizes."""

import json
import sys

import numpy as np
import pytest
from sklearn import metrics

from bench import cases, curves, data, paged, real_races
from bench.__main__ import main
from bench.data import Data, Rows, held_out_loss
from bench.libraries import Gpuboost
from bench.measure import take_turns
from bench.workloads import WORKLOADS
from tests.tables import write_data_folder

# The first two are in gpu_check's rehearsal.
TESTED_APART = ("start-up", "threads", "predict-symmetric", "flights", "one-hot", "curves")


def test_every_race_runs(tmp_path):
    for peer in ("xgboost", "lightgbm"):
        pytest.importorskip(peer)
    write_data_folder(tmp_path)
    names = [name for name in cases.CPU if name not in TESTED_APART]
    options = ["--toy", "--repeats=2", "--threads=1", f"--data={tmp_path}"]
    assert main([*names, *options, f"--json={tmp_path / 'out.json'}"]) == 0
    records = json.loads((tmp_path / "out.json").read_text())
    ours = [record for record in records if record.get("speed") and "work" in record]
    assert len(ours) == len(names) - 7  # Scaling, vectors, records and real tables have their own.
    callers = {record["caller"] for record in records if "caller" in record}
    assert callers >= {"gpuboost", "gpuboost, `predict_proba`", "XGBoost", "LightGBM"}
    assert len([record for record in records if "form" in record]) == 4 + 3
    assert all(len(record["seconds"]) == 2 for record in ours)
    [real] = [record for record in records if record.get("set") == "made_up"]
    assert set(real["losses"]) == {"gpuboost", "XGBoost", "LightGBM", "LightGBM, quantised"}
    assert [record["id_loss_ratio"] for record in records if "id_loss_ratio" in record] == [1]
    assert [record["column"] for record in records if "column" in record] == ["c"]


def run_toy(folder, *arguments):
    out = folder / "out.json"
    assert main([*arguments, "--toy", "--repeats=1", "--threads=1", f"--json={out}"]) == 0
    return json.loads(out.read_text())


def test_the_races_on_flights_run_and_the_chart_names_each_curve(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    made_up = data.real(write_data_folder(tmp_path), "made_up", "binary")
    monkeypatch.setattr(real_races, "ONE_HOT_SET", "made_up")
    for module in (real_races, curves):
        monkeypatch.setattr(module, "joined_flights", lambda session: made_up)
    chart = tmp_path / "chart.svg"
    names = "predict-symmetric", "flights", "one-hot", "curves"
    records = run_toy(tmp_path, *names, "--no-peers", f"--data={tmp_path}", f"--chart={chart}")
    works = [record["work"] for record in records if "work" in record]
    assert [work.split()[0] for work in works] == ["Predict", "Predict", "Joined", "One-hot"]
    assert "150 x 11" in works[-1]  # A number and ten levels
    drawn = [record["curve"] for record in records if "curve" in record]
    assert drawn == ["gpuboost"] * 2 + ["gpuboost, automatic"] * 2
    assert all(f">{name}<" in chart.read_text() for name in (*drawn, "fast", "default"))


def test_losses_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels, scores = random.integers(0, 3, 60), random.uniform(0.1, 0.9, 60)
    shares = random.dirichlet([1, 1, 1], 60)

    def loss(task, labels, predictions):
        rows = Rows(None, labels, np.arange(60) // 20)
        return pytest.approx(held_out_loss(Data(task, rows, rows), predictions))

    assert loss("binary", labels > 0, scores) == metrics.log_loss(labels > 0, scores)
    assert loss("multiclass", labels, shares) == metrics.log_loss(labels, shares)
    assert loss("regression", labels, scores) == metrics.root_mean_squared_error(labels, scores)
    assert loss("count", labels, scores) == metrics.mean_poisson_deviance(labels, scores)
    ndcg = metrics.ndcg_score(2 ** labels.reshape(3, 20) - 1, scores.reshape(3, 20), k=10)
    assert loss("ranking", labels, scores) == 1 - ndcg


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_rivals_take_turns_and_have_their_own_peaks():
    order = []

    def rival(megabytes):
        return lambda: order.append(np.ones(megabytes * 10**6, np.uint8).size // 10**6)

    runs = take_turns({"large": rival(200), "small": rival(50)}, repeats=2, patience=np.inf)
    assert order == [200, 50, 200, 50]
    assert max(runs["large"].host_bytes) == pytest.approx(200e6, rel=0.2)
    assert max(runs["small"].host_bytes) == pytest.approx(50e6, rel=0.2)


def test_a_workload_gives_the_same_bytes(cuda):
    assert WORKLOADS["squared"]("cuda") == WORKLOADS["squared"]("cpu")


def test_bytes_that_depend_on_the_threads_are_an_error(monkeypatch):
    params = Gpuboost.params
    monkeypatch.setattr(Gpuboost, "params", lambda own, *a: params(own, *a) | {"eta": own.threads})
    with pytest.raises(AssertionError, match="depend on the number of threads"):
        main(["threads", "--toy", "--repeats=1", "--no-peers"])


def test_the_paged_benchmark_runs(tmp_path, capsys):
    sizes = ["--rows=3000", "--large-rows=3000", "--rounds=1", "--large-rounds=1", "--repeats=1"]
    small = ["--features=8", "--depth=2", "--threads=1"]
    paged.main([*sizes, *small, f"--folder={tmp_path}"])
    printed = capsys.readouterr().out
    assert "byte for byte" in printed and "Peak memory" in printed
    assert not list(tmp_path.iterdir())
