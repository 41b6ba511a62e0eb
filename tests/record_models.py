"""A table with every kind of column, and models of it that read their columns differently."""

import functools
import warnings
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

import gpuboost as gb

N_ROWS = 400
OSLO = ZoneInfo("Europe/Oslo")
MISSING = -999.9  # Another number in float32.


def make_table():
    random = np.random.default_rng(0)
    moments = pd.to_datetime(1.7e9 // 1 + random.integers(0, 4 * 10**7, N_ROWS), unit="s")
    table = pd.DataFrame(
        {
            "x": np.where(random.random(N_ROWS) < 0.2, np.nan, random.normal(size=N_ROWS)),
            "count": random.integers(0, 9, N_ROWS),
            "flag": random.random(N_ROWS) < 0.5,
            "city": [*random.choice(["Oslo", "Rome", "Lima", "7", None], N_ROWS - 1), "Rare"],
            "zip": pd.Categorical(random.choice([1, 3, 90210, 2**40], N_ROWS)),
            "share": pd.Categorical(random.choice([0.1, 0.25, 2.0], N_ROWS)),
            "day": moments.normalize(),
            "moment": moments[::-1].tz_localize("UTC").tz_convert(OSLO),
            "wait": pd.to_timedelta(random.integers(0, 5000, N_ROWS), unit="s"),
            "nothing": np.nan,
            "years": random.uniform(0.1, 2, N_ROWS),
        }
    )
    terms = [table[name].rank(pct=True).fillna(2) for name in ("x", "count", "day", "wait")]
    terms += [np.sin(3 * table[name].factorize()[0]) for name in ("city", "zip", "share", "flag")]
    terms += [table.moment.dt.hour % 3, table.moment.dt.day_of_week % 2, table.day.dt.month % 2]
    labels = np.asarray(sum(terms))
    return table, labels - labels.min()


TABLE, LABELS = make_table()
RECORDS = TABLE.to_dict("records")
CLASSES = np.digitize(LABELS, np.quantile(LABELS, [0.3, 0.7]))
NUMBERS = ["x", "count", "flag"]


def train(params, table=TABLE, labels=LABELS, **arguments):
    params = {"device": "cpu", "max_depth": 5} | params
    return gb.train(params, gb.DMatrix(table, labels, **arguments), 12)


def imported(category_names):
    exported = train({}, TABLE[["x", "city", "zip"]])
    with warnings.catch_warnings(action="ignore"):
        raw = exported.save_raw(format="xgboost", category_names=category_names)
    return gb.Booster({"device": "cpu"}, model_file=raw)


def automatic(labels, **arguments):
    estimator = gb.AutoRegressor("fast", device="cpu", verbose=False, **arguments)
    return estimator.fit(TABLE, labels).get_booster()


MODELS = {
    "plain": lambda: train({}),
    "calendar": lambda: train({"calendar_parts": True, "objective": "count:poisson"}),
    "missing": lambda: train({}, missing=MISSING),
    "missing is 3": lambda: train({"objective": "multi:softprob", "num_class": 3}, TABLE, CLASSES),
    "ordered": lambda: train(
        {"use_category_order": True},
        TABLE.astype({"city": pd.CategoricalDtype(["Rome", "Oslo", "7", "Lima", "Rare"], True)}),
    ),
    "dates as categories": lambda: train(
        {},
        TABLE.assign(day=TABLE.day.dt.strftime("%Y-%m-01"), moment=TABLE.moment.dt.floor("90D")),
        categorical_features=["moment"],
    ),
    "linear": lambda: train({"booster": "gblinear"}, TABLE[[*NUMBERS, "nothing"]]),
    "no names": lambda: train({}, TABLE[NUMBERS].to_numpy(float)),
    "base margin": lambda: train({}, base_margin=TABLE.years),
    "imported": lambda: imported(True),
    "imported codes": lambda: imported(False),
    "offset": lambda: automatic(LABELS + TABLE.years, offset="years"),
    "exposure": lambda: automatic(
        LABELS * TABLE.years, exposure="years", objective="count:poisson"
    ),
}


@functools.cache
def model(name):
    booster = MODELS[name]()
    if name == "missing is 3":
        booster._model.missing = 3.0
    return booster
