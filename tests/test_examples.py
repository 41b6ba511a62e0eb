"""The examples run, and learn what they claim to."""

import re
import runpy
from pathlib import Path

import pytest

from gpuboost.cli import main

EXAMPLES = Path(__file__).parent.parent / "examples"


def last_numbers(text):
    return [float(number) for number in re.findall(r" (\d[\d.]*)$", text, re.MULTILINE)]


@pytest.mark.parametrize(
    ("name", "low", "high"), [("native", 0.85, 1), ("scikit_learn", 0.9, 1), ("own_loss", 0.2, 0.4)]
)
def test_script(name, low, high, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert low <= last_numbers(capsys.readouterr().out)[-1] <= high


def test_the_configuration_prints_a_held_out_score(tmp_path, capsys):
    pytest.importorskip("duckdb")
    words = [EXAMPLES / "penguins.csv", "--config", EXAMPLES / "penguins.toml"]
    assert main(["train", *map(str, words), "--output", str(tmp_path / "model.json")]) == 0
    error_rate, log_loss = last_numbers(capsys.readouterr().out)[-2:]
    assert error_rate < 0.1 and log_loss < 0.3


def test_the_demo_prints_a_held_out_score(tmp_path, capsys):
    pytest.importorskip("duckdb")
    words = [str(EXAMPLES / "penguins.csv"), "--target=species", "--drop=year", "--auto"]
    assert main(["train", *words, "--output", str(tmp_path / "model.json")]) == 0
    scores = re.search(
        r"mlogloss (\S+) by 5-fold .* constant scores (\S+)\.", capsys.readouterr().out
    )
    assert float(scores[1]) < 0.15 and float(scores[2]) > 1
