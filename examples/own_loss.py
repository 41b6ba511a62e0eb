"""A loss for which too low a forecast costs more than too high a one.

gpuboost differentiates the function and compiles it into its gradient kernel.
"""

import numpy as np

import gpuboost as gb


@gb.loss
def linex(y, margin):
    shortfall = y - margin
    return gb.math.exp(shortfall) - shortfall - 1


random = np.random.default_rng(0)
X = random.normal(size=(10_000, 5))
y = X[:, 0] + random.normal(size=len(X))
dtrain = gb.DMatrix(X[:8000], label=y[:8000])

for name, objective in (("Squared error", "reg:squarederror"), ("Linex", linex)):
    booster = gb.train({"objective": objective, "max_depth": 3}, dtrain, 30)
    too_low = np.mean(booster.predict(X[8000:]) < y[8000:])
    print(f"{name}: the share of forecasts too low is {too_low:.2f}")
