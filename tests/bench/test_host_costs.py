"""The recording device counts what the emulator counts, and host_costs reports it."""

import json
import sys

import pytest

from bench import host_costs
from bench.recording_device import recording_device
from emulator import emulated_cuda
from gpuboost.backends.cuda import binning
from gpuboost.layout import NODE


@pytest.mark.parametrize("name", host_costs.WORKLOADS)
def test_the_recording_device_agrees_with_the_emulator(name):
    workload = host_costs.WORKLOADS[name]
    shape = workload.shape._replace(n_rows=200, n_features=min(workload.shape.n_features, 24))
    shape = shape._replace(n_features=sum(shape.levels)) if shape.sparse else shape
    small = {"max_depth": 0, "max_leaves": 4} if name == "best-first" else {"max_depth": 2}
    small["min_cat_rows"] = 1  # Or so few rows would give no set of categories to download.
    fit = host_costs.make_fit(workload._replace(shape=shape, params=workload.params | small))
    with recording_device() as recorder:
        made_up = fit(2)
    with emulated_cuda() as gpu:
        learned = fit(2)
        emulated = gpu.launches, gpu.graph_launches, gpu.host_syncs
    counts = recorder.costs()
    launches = counts.launches + counts.graph_kernels
    assert (launches, counts.graph_launches, counts.syncs + counts.buffer_waits) == emulated
    if not shape.levels:  # Others have fewer bins or categories than are made up.
        more_nodes = len(made_up.trees_to_dataframe()) - len(learned.trees_to_dataframe())
        moved = gpu.bytes_to_device, gpu.bytes_to_host + more_nodes * NODE.itemsize
        assert (counts.uploaded_bytes, counts.downloaded_bytes) == moved


def test_a_round_is_told_from_the_set_up_at_full_size(tmp_path, capsys):
    before = sys.modules.get("cupy"), sys.modules.get("pynvml")
    options = "--rounds=10", "--repeats=2", f"--json={tmp_path / 'costs.json'}"
    assert host_costs.main(["small", *options]) == 0
    assert (sys.modules.get("cupy"), sys.modules.get("pynvml")) == before
    *timed, again = json.loads((tmp_path / "costs.json").read_text())
    rounds, set_up = (record["runs"] for record in timed)
    assert again["Second fit"] < 50_000 * 30 < again["First fit"]  # Labels, and tables of cuts
    assert again["Second prediction"] == 0 < again["First prediction"]
    assert [(run["graph_launches"], run["uploads"]) for run in rounds] == [(10, 0)] * 2
    assert all(run["host_seconds"] > 0 for run in rounds)
    assert set_up[0]["graph_launches"] == 1
    assert set_up[0]["uploaded_bytes"] > 2 * 50_000 * 30 * 4  # The evaluation set too
    assert "| 50,000 x 30, depth 6, evaluation set |" in capsys.readouterr().out


@pytest.mark.parametrize("name", host_costs.WORKLOADS)
def test_the_set_up_waits_four_times_at_most_however_many_sorts_it_takes(name, monkeypatch):
    monkeypatch.setattr(binning, "GROUP_CELLS", 2**19)
    workload = host_costs.WORKLOADS[name]
    shape = workload.shape._replace(n_rows=2**21 // max(workload.shape.n_features, 100))
    params = workload.params | {"max_bin": 16, "max_depth": 2}
    found = host_costs.measure(
        host_costs.make_fit(workload._replace(shape=shape, params=params)), 3
    )
    assert found.first_syncs <= 4
    assert found.set_up.sorts > 1 or shape.sparse
    assert found.set_up.pageable_bytes < found.set_up.uploaded_bytes / 2
