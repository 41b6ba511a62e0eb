"""The estimators and the command line hold out the same rows."""

import json

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.cli import main
from tests.problems import regression

pytest.importorskip("sklearn")
pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")

X, Y = regression(200)
FEATURES = pd.DataFrame(X[:, :2].round(2), columns=["a", "b"])
ROWS = np.arange(200)


@pytest.mark.parametrize(
    ("kind", "y", "columns"),
    [
        ("GPUBoostRegressor", Y.round(2), {"weight": ROWS % 4}),
        ("GPUBoostClassifier", np.where(ROWS < 2, "rare", np.where(Y > 0, "up", "down")), {}),
        ("GPUBoostRanker", np.digitize(Y, [-1, 1]), {"qid": (200 - ROWS) % 13}),
    ],
    ids=["rows", "classes", "queries"],
)
def test_both_train_the_same_model(kind, y, columns, tmp_path, capsys):
    table, saved = tmp_path / "table.csv", tmp_path / "model.json"
    FEATURES.assign(y=y, **columns).to_csv(table, index=False)
    flags = "--target=y --validation-fraction=0.2 --seed=5 --rounds=3 --device=cpu --json".split()  # noqa: SIM905
    flags += [f"--{name}={name}" for name in columns]
    assert main(["train", str(table), "--output", str(saved), *flags]) == 0
    reported = json.loads(capsys.readouterr().out)["validation"]

    model = getattr(gb, kind)(
        n_estimators=3, validation_fraction=0.2, early_stopping_rounds=20, seed=5, device="cpu"
    )
    model.fit(FEATURES, y, **{k.replace("weight", "sample_weight"): v for k, v in columns.items()})
    assert gb.Booster(model_file=saved).get_dump() == model.get_booster().get_dump()
    assert list(reported.values())[-1] == model.best_score
