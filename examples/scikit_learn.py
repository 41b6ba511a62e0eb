"""Tune a classifier on a data frame with text columns, text labels and gaps."""

from pathlib import Path

import pandas as pd
from sklearn.model_selection import GridSearchCV, train_test_split

import gpuboost as gb

X = pd.read_csv(Path(__file__).with_name("penguins.csv"))
y = X.pop("species")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

search = GridSearchCV(gb.GPUBoostClassifier(n_estimators=30), {"max_depth": [2, 4]}, cv=3)
search.fit(X_train, y_train)
print(f"{search.best_params_}: test accuracy {search.score(X_test, y_test):.3f}")
