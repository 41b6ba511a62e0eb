"""Compute exact SHAP values with gpuboost, and draw them with the shap package.

python examples/explain_with_shap.py [FOLDER] writes the pictures there, or to a new temporary one.
"""

import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import shap

import gpuboost as gb

penguins = pd.read_csv(Path(__file__).with_name("penguins.csv")).dropna(subset="body_mass_g")
X, y = penguins.drop(columns="body_mass_g"), penguins["body_mass_g"]
booster = gb.train({"max_depth": 3, "eta": 0.1}, gb.DMatrix(X, label=y), 60)

# A value for each feature in each row. With the base value, they add up to the prediction.
explanation = booster.explain(X)
totals = explanation.values.sum(axis=1) + explanation.base_values
print(f"Largest gap to a prediction: {abs(totals - booster.predict(X)).max():.1e} g")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else tempfile.mkdtemp())
folder.mkdir(parents=True, exist_ok=True)
for plot, shown in [(shap.plots.beeswarm, explanation), (shap.plots.waterfall, explanation[0])]:
    plot(shown, show=False)
    plt.savefig(folder / f"{plot.__name__}.png", bbox_inches="tight")
    plt.close()
print(f"Wrote beeswarm.png and waterfall.png to {folder}")
