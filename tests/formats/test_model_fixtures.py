"""Files that earlier versions wrote still open, and predict what they did."""

import json

import numpy as np
import pytest

import gpuboost as gb
from tests.both_paths import predict_both_ways
from tests.fixtures.add_models import FOLDER, RECIPES, ROUNDS, add_missing, training_set

NAMES = sorted({str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.*")})


def test_every_recipe_has_a_file():
    assert set(RECIPES) <= {path.stem for path in FOLDER.rglob("*.json")}


@pytest.mark.filterwarnings("ignore:Feature .c. held dates")  # The rows hold seconds.
@pytest.mark.parametrize("name", NAMES)
def test_stored_predictions(name):
    booster = gb.Booster({"device": "cpu"}, model_file=FOLDER / f"{name}.json")
    expected = json.loads((FOLDER / f"{name}.expected").read_text())
    rows = np.array(expected["rows"])
    assert len(np.unique(expected["margins"])) > 1
    assert predict_both_ways(booster, rows, output_margin=True).tolist() == expected["margins"]
    np.testing.assert_allclose(
        predict_both_ways(booster, rows), expected["predictions"], rtol=1e-14
    )


def test_training_resumes_from_the_checkpoint():
    path, (_, data) = FOLDER / "checkpoint.json", training_set("checkpoint")
    resumed = gb.train({"device": "cpu"} | RECIPES["checkpoint"], data, 1, xgb_model=path)
    assert resumed.num_boosted_rounds() == ROUNDS + 1
    assert resumed[:ROUNDS].get_dump() == gb.Booster(model_file=path).get_dump()


def test_the_script_adds_what_is_missing_and_replaces_nothing(tmp_path):
    kept = [tmp_path / f"{name}.json" for name in RECIPES if name != "checkpoint"]
    for path in kept:
        path.write_text("old")
    add_missing(tmp_path)
    assert {path.read_text() for path in kept} == {"old"}
    assert gb.Booster(model_file=tmp_path / "checkpoint.json").num_boosted_rounds() == ROUNDS
