"""`gpuboost compile`, and what `gpuboost info` says of compiled code."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("duckdb")

from emulator import emulated_cuda
from gpuboost.backends import code_cache
from gpuboost.backends.cpu.runtime import built, loading
from gpuboost.cli import compiling, main
from tests.problems import fit, regression

PROGRAM = """
import sys
from gpuboost.precompile.rehearsals import rehearse
rehearse()
assert "numba" not in sys.modules
"""


def test_after_compile_no_built_in_feature_needs_the_compiler():
    command = [sys.executable, "-m", "gpuboost", "compile"]
    assert "CPU code: " in subprocess.check_output(command, text=True)
    later = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (later.returncode, later.stderr) == (0, "")


@pytest.mark.parametrize(
    ("flags", "names"),
    [([], ["sm_90"]), (["--arch", "SM_90, sm_80", "--arch=sm_75"], ["sm_75", "sm_80", "sm_90"])],
)
def test_architectures_are_named_or_those_of_the_cards(flags, names, monkeypatch, capsys):
    monkeypatch.setattr(compiling.cpu, "fill_cache", lambda: None)
    monkeypatch.setattr(compiling, "rehearse", lambda: fit({}, regression(50), 1))
    with emulated_cuda():
        assert main(["compile", "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["architectures"] == names


def test_a_bad_architecture_is_refused_before_any_work(monkeypatch, capsys):
    monkeypatch.setattr(compiling.cpu, "fill_cache", pytest.fail)
    with emulated_cuda():
        assert main(["compile", "--arch", "h100"]) == 1
    assert "'h100' is not an architecture" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_an_error_here(tmp_path, monkeypatch, capsys):
    (tmp_path / "cpu").touch()
    monkeypatch.setenv(code_cache.VARIABLE, str(tmp_path))
    monkeypatch.setenv(built.VARIABLE, built.JUST_IN_TIME)
    monkeypatch.setattr(compiling.cpu, "REHEARSALS", ["trees"])
    assert main(["compile"]) == 1
    assert f"{tmp_path / 'cpu'} cannot be written" in capsys.readouterr().err


def test_info_says_which_code_is_in_use_and_why(monkeypatch, capsys):
    monkeypatch.setenv(built.VARIABLE, built.JUST_IN_TIME)
    monkeypatch.setattr(loading, "chosen", built.choose)
    assert main(["info"]) == 0
    expected = "cpu code: compiled just in time\nwhy that code: GPUBOOST_CPU_CODE asks for it\n"
    assert expected in capsys.readouterr().out
