"""The check for real cards: its rehearsal on a bare machine, and stages that go wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bench import workloads
from bench.gpu_check import __main__ as gpu_check
from bench.gpu_check import checks, stages
from bench.gpu_check.job import Job
from bench.report import Report
from emulator import emulated_cuda
from tests import bare_environment
from tests.tables import write_data_folder

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    with emulated_cuda():  # Skips where there is no g++.
        return bare_environment.make(tmp_path_factory.mktemp("bare"))


def run(*command, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def summary(folder):
    return json.loads((folder / "summary.json").read_text())["stages"]


def statuses(folder):
    return {stage: result["status"] for stage, result in summary(folder).items()}


@pytest.mark.parametrize("package", ["duckdb", "dask", "xgboost", "polars", "matplotlib", "xdist"])
def test_the_bare_environment_is_bare(bare_python, package):
    assert "ModuleNotFoundError" in run(bare_python, "-c", f"import {package}").stderr


def test_the_rehearsal_passes_on_a_bare_machine(bare_python, tmp_path):
    chosen = [stage for stage in stages.STAGES if stage not in stages.SANITIZERS[1:]]
    out, data = tmp_path / "out", write_data_folder(tmp_path)
    options = "--rehearse", f"--out={out}", f"--data={data}"
    done = run(bare_python, "-m", "bench.gpu_check", *chosen, *options, CI="true")
    assert done.returncode == 0, done.stdout + done.stderr
    assert statuses(out) == dict.fromkeys(chosen, "passed") | {
        "pytorch": "skipped: torch is not installed",
        "jax": "skipped: jax is not installed",
    }
    assert sorted(path.name for path in out.iterdir()) == ["logs.txt", "report.md", "summary.json"]
    assert "1 passed" in (out / "logs.txt").read_text()

    def column(stage, name):
        rows = (record.get("row", {}) for record in summary(out)[stage]["records"])
        return [row[name] for row in rows if name in row]

    assert column("tables", "Table") == ["penguins.csv", "made_up"]
    assert len(column("race", "Work")) == 5
    assert len(column("race-more", "Work")) == 3
    assert "histogram" in column("kernel-times", "Kernel")
    assert len(column("race-tables", "gpuboost time")) == 1
    assert [work.rpartition("=")[2] for work in column("threads", "Work")] == ["1", "4", "16"] * 2
    assert len(column("first-fit", "Empty caches")) == 4  # The import and a fit, on each device


@pytest.mark.parametrize(("in_ci", "outcome"), [("", "1 skipped"), ("true", "1 error")])
def test_a_missing_package_skips_a_test_except_in_ci(bare_python, in_ci, outcome):
    assert outcome in run(bare_python, "-m", "pytest", "tests/dask/test_dask.py", CI=in_ci).stdout


def stand_in(monkeypatch, **programs):
    """Replace some stages with short programs, whose argument is the file for their figures."""
    monkeypatch.setattr(gpu_check.devices, "why_unusable", lambda: None)
    monkeypatch.setattr(gpu_check, "LAST_WORDS_SECONDS", 1)
    monkeypatch.setattr(stages, "STAGES", dict.fromkeys(programs))
    monkeypatch.setattr(
        stages, "command", lambda stage, file, *_: [sys.executable, "-c", programs[stage], file]
    )


HANG = """
import signal, sys
open(sys.argv[1], "w").write("[7]")
print("so far")
def deaf_as_a_driver_call():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.pause()
deaf_as_a_driver_call()
"""


def test_a_stage_that_fails_crashes_or_hangs_does_not_stop_the_rest(tmp_path, monkeypatch):
    reader = f"import json; print(json.load(open({str(tmp_path / 'summary.json')!r}))['stages'])"
    crash = "import os; os.kill(os.getpid(), 9)"
    stand_in(monkeypatch, fails="1 / 0", crashes=crash, hangs=HANG, last=reader)
    phases = [stages.Phase(3, dict.fromkeys(["fails", "crashes", "hangs"]))]
    monkeypatch.setattr(stages, "PHASES", [*phases, stages.Phase(60, {"last": None})])
    assert gpu_check.main(["fails", "crashes", "hangs", "last", "--out", str(tmp_path)]) == 1
    assert list(statuses(tmp_path).values()) == [
        "failed",
        "failed: Killed",
        "out of time",
        "passed",
    ]
    assert summary(tmp_path)["hangs"]["records"] == [7]
    report = (tmp_path / "report.md").read_text()
    assert "ZeroDivisionError" in report and "so far" in report
    assert "in deaf_as_a_driver_call" in report
    assert "'hangs': {'status': 'out of time'" in report  # Saved before the last stage began.
    assert "bench.gpu_check compile fails crashes hangs`" in report


def test_the_whole_check_keeps_to_its_minutes(tmp_path, monkeypatch):
    stand_in(monkeypatch, devices=HANG, race="")
    assert gpu_check.main(["--out", str(tmp_path), "--minutes=0.01"]) == 1
    assert statuses(tmp_path) == {"devices": "out of time", "race": "not run"}
    assert (
        "the rest: `python -m bench.gpu_check compile race`" in (tmp_path / "report.md").read_text()
    )
    assert gpu_check.MINUTES < 10


def test_a_checkout_that_is_not_installed_is_refused_at_once(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gpuboost.kernels", None)
    with pytest.raises(SystemExit):
        gpu_check.main(["--rehearse"])
    assert "pip install --no-index" in capsys.readouterr().err


def test_the_workloads_are_compiled_before_anything_else_runs_them():
    assert [list(phase.stages) for phase in stages.PHASES[:2]] == [["devices"], ["compile"]]


def test_a_workload_that_differs_is_named_and_the_others_still_run(monkeypatch, capsys):
    monkeypatch.setattr(checks, "WORKLOADS", {"differs": str.encode, "same": lambda device: b""})
    job = Job(Report())
    checks.same_bytes(job)
    assert job.failed == ["differs"]
    assert "same: same bytes" in capsys.readouterr().out


def test_sanitizers_see_every_allocation_and_no_api_noise(tmp_path, monkeypatch):
    tool = tmp_path / "compute-sanitizer"
    tool.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    command = " ".join(stages.command("initcheck", tmp_path / "figures", None, rehearse=False))
    assert command.startswith(f"{tool} --tool initcheck --error-exitcode 1 --report-api-errors no")

    monkeypatch.setattr(checks, "WORKLOADS", {"paged": workloads.WORKLOADS["paged"]})
    with emulated_cuda() as gpu:  # It fails a download of unwritten bytes, as initcheck does.
        job = Job(Report())
        stages.STAGES["initcheck"](job)
        assert (job.failed, gpu.card().pooled_bytes) == ([], 0)
        assert gpu.peak_bytes > 0
