"""Small matrices that use all that a DMatrix holds. tests/fixtures/matrices has their files."""

import datetime

import numpy as np
import pandas as pd
import scipy.sparse

import gpuboost as gb

N = 24
ROWS = np.arange(N)
LABEL = (ROWS * 7 % 5).astype(float)
CELLS = (ROWS[:, None] * [3, 5, 7] % [4, 11, 6]).astype(np.float32)


def frame():
    table = pd.DataFrame(
        {
            "town": ["Oslo", "Malmö", None] * 8,
            "size": pd.Categorical(["L", "S", "M", "S"] * 6, ["S", "M", "L", "XL"], ordered=True),
            "zip": ROWS % 3 * 1000,
            "count": pd.array([1, None, 3] * 8, "Int32"),
            "id": pd.array([2**60 + 1, None, 2**60] * 8, "Int64"),
            "at": pd.date_range("2024-03-29", periods=N, freq="7h", tz="Europe/Oslo"),
            "day": [datetime.date(2024, 1, 1 + row) for row in range(N)],
            "wait": pd.to_timedelta(ROWS % 4, "h"),
            "blank": np.nan,
        }
    )
    return gb.DMatrix(
        table,
        LABEL,
        weight=1 + ROWS % 3,
        base_margin=ROWS / 64,
        categorical_features=["zip", "id"],
        feature_weights=1 + np.arange(9),
        unseen_categories="error",
    )


def sparse():
    return gb.DMatrix(
        scipy.sparse.csr_matrix(CELLS), LABEL, qid=ROWS % 3, weight=[1, 2, 3], missing=0
    )


def array():
    return gb.QuantileDMatrix(
        CELLS,
        np.c_[LABEL, ROWS],
        missing=3,
        feature_names=["a", "b", "c"],
        max_bin=4,
        label_lower_bound=np.where(ROWS % 2, LABEL, -np.inf),
        label_upper_bound=np.where(ROWS % 3, LABEL + 1, np.inf),
    )


MATRICES = {
    "frame": (frame, {"calendar_parts": True, "use_category_order": True, "colsample_bytree": 0.7}),
    "sparse": (sparse, {"objective": "rank:pairwise", "min_child_weight": 0}),
    "array": (array, {}),
}
