"""A made-up raw table, whose signal is known."""

import numpy as np
import pandas as pd


def shops(n_rows, seed=0):
    """The columns, and the mean of a target. Only `size`, `town` and `day` matter."""
    random = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(0, 300, n_rows), "D")
    frame = pd.DataFrame(
        {
            "id": [f"r{seed}-{row}" for row in range(n_rows)],
            "size": random.uniform(-2, 2, n_rows),
            "town": random.choice(["Ayr", "Bath", "Cork", "Deal", "Ely"], n_rows),
            "day": days.strftime("%Y-%m-%d"),
            "luck": pd.Series(random.normal(size=n_rows)).mask(random.random(n_rows) < 0.1),
            "blank": np.nan,
        }
    )
    mean = frame["size"] + frame.town.isin(["Bath", "Ely"]) + 2.0 * (days.day_of_week >= 5)
    return frame, mean.to_numpy()


def with_noise(mean, scale=0.5, seed=0):
    return mean + scale * np.random.default_rng(1000 + seed).normal(size=len(mean))
