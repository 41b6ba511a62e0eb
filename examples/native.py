"""Train with early stopping, save the model, load it and predict."""

import tempfile
from pathlib import Path

import numpy as np

import gpuboost as gb

random = np.random.default_rng(0)
X = random.normal(size=(20_000, 10))
y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + random.normal(0, 0.3, len(X)) > 0

dtrain = gb.DMatrix(X[:12_000], label=y[:12_000])
dvalid = gb.DMatrix(X[12_000:16_000], label=y[12_000:16_000])
booster = gb.train(
    {"objective": "binary:logistic", "max_depth": 5},  # On a GPU if there is one.
    dtrain,
    num_boost_round=500,
    evals=[(dvalid, "valid")],
    early_stopping_rounds=10,
    verbose_eval=20,
)

with tempfile.TemporaryDirectory() as folder:
    booster.save_model(Path(folder, "model.json"))
    loaded = gb.Booster(model_file=Path(folder, "model.json"))

accuracy = np.mean((loaded.predict(X[16_000:]) > 0.5) == y[16_000:])
print(f"Best round {loaded.best_iteration}, test accuracy {accuracy:.3f}")
