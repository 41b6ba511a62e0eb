"""The benchmark of untuned models runs, on a made-up table."""

import json

import numpy as np
import pandas as pd
import pytest

from bench import quality


def test_ratios_are_to_the_first_entrant(tmp_path, capsys):
    pytest.importorskip("xgboost")
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    frame = pd.DataFrame({"x": x, "c": [*"ab"] * 300, "target": x + noise, "is_test": False})
    frame.to_parquet(tmp_path / "california_housing.parquet")
    entrants = ["XGBoost", "fast", "default", "no-random-thresholds"]
    options = [f"--data={tmp_path}", f"--json={tmp_path / 'out.json'}"]
    assert quality.main([*entrants, *options, "--only", "california_housing"]) == 0
    table, *summaries = json.loads((tmp_path / "out.json").read_text())
    losses = [table["runs"][name]["loss"] for name in entrants]
    assert [summary["ratios"] for summary in summaries] == [[loss / losses[0]] for loss in losses]
    assert len(set(losses)) == 4 and max(losses[1:]) < losses[0]
    assert table["runs"]["fast"]["coverages"] == pytest.approx(quality.COVERAGES, abs=0.1)

    assert quality.main(["fast", "--only", "adult"]) == 0
    assert "adult is left out, since it needs --data" in capsys.readouterr().out
