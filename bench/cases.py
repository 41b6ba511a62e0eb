"""Every case by name, with its shape, its settings and the speed it aims for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from bench import curves, races, raw_columns, real_races, records, vector_leaves
from bench.data import CATEGORY_LEVELS, ONE_HOT_LEVELS, Shape
from bench.libraries import Recipe
from bench.start_up import start_up

Case = Callable[[races.Session], None]


def _case(race: Any, shape: Shape, rounds: int, target: str, **params: Any) -> Case:
    return partial(race, shape=shape, recipe=Recipe(rounds, params), target=target)


TALL, MEDIUM, HUGE = Shape(1_000_000, 28), Shape(200_000, 28), Shape(10_000_000, 28)
WIDE, CLASSES = Shape(50_000, 500), Shape(500_000, 54, n_classes=7)
BEST_FIRST = {"max_depth": 0, "max_leaves": 255, "grow_policy": "lossguide"}
SYMMETRIC = {"max_depth": 8, "grow_policy": "symmetric"}
COLUMN_SAMPLE = {"max_depth": 8, "colsample_bytree": 0.3}
LINEAR = {"booster": "gblinear"}
STUMPS = {"booster": "adaboost", "objective": "binary:exponential", "eta": 1, "max_depth": 1}
TUNING = Recipe(400, {"max_depth": 5, "subsample": 0.8}, watched_rows=1750)
COUNTS = Shape(200_000, 100_000, sparse=True)
CATEGORIES = Shape(500_000, 100, levels=CATEGORY_LEVELS)
ONE_HOT = Shape(10_000_000, sum(ONE_HOT_LEVELS), sparse=True, levels=ONE_HOT_LEVELS)
STOPPING = Recipe(
    500, {"max_depth": 6, "eval_metric": "auc"}, watched_rows=100_000, stops_early=True
)
THREAD_WORKS = (  # Long steps, and steps so short that waiting for each other could outweigh them.
    (TALL, Recipe(20, {"max_depth": 8})),
    (Shape(50_000, 28), Recipe(100, {"max_depth": 6})),
)

CPU: dict[str, Case] = {
    "tall": _case(races.training, TALL, 100, "3x", max_depth=8),
    "best-first": _case(races.training, TALL, 100, "3x", **BEST_FIRST),
    "predict": _case(races.prediction, TALL, 100, "3x", max_depth=8),
    "predict-symmetric": _case(races.symmetric_prediction, TALL, 100, "1x", **SYMMETRIC),
    "one-row": _case(races.one_row, TALL, 100, "5x", max_depth=8),
    "records": records.race,
    "shap": _case(races.shap, TALL, 100, "1x", max_depth=8),
    "own-loss": _case(races.own_loss, TALL, 50, "0.91x", max_depth=8),
    "linear": _case(races.linear, TALL, 50, "1x", **LINEAR),
    "column-sample": _case(races.sampling, Shape(100_000, 500), 50, "3x", **COLUMN_SAMPLE),
    "linear-wide": _case(races.linear, WIDE, 50, "1x", **LINEAR),
    "wide": _case(races.training, WIDE, 50, "2x", max_depth=8),
    "predict-wide": _case(races.prediction, WIDE, 50, "", max_depth=8),
    "classes": _case(races.training, CLASSES, 30, "1.5x", max_depth=6),
    "tuning": partial(races.sampling, shape=Shape(7000, 25), recipe=TUNING, target="2x"),
    "vectors": vector_leaves.race,
    "vectors-best": vector_leaves.best_rounds,
    "sparse": _case(races.sparse, COUNTS, 50, "1x", max_depth=6),
    "linear-sparse": _case(races.linear, COUNTS, 20, "1x", **LINEAR),
    "exact": _case(races.exact, MEDIUM, 20, "1.5x", max_depth=8, tree_method="exact"),
    # scikit-learn needs seconds for each tree, so both sides get few rounds.
    "gbdt": _case(races.against_sklearn, MEDIUM, 10, "20x", max_depth=3, booster="gbdt"),
    "adaboost": _case(races.against_sklearn, MEDIUM, 20, "20x", **STUMPS),
    "real": real_races.real_tables,
    "flights": real_races.flights,
    "one-hot": real_races.one_hot,
    "curves": curves.loss_against_time,
    "id-column": raw_columns.id_column,
    "unseen": raw_columns.unseen_levels,
    "scaling": _case(races.scaling, HUGE, 20, "at most 11", max_depth=8),
    "threads": partial(races.thread_counts, works=THREAD_WORKS, counts=(1, 4, 16)),
    "start-up": start_up,
}

CUDA: dict[str, Case] = {
    "tall": _case(races.training, HUGE, 500, "4x", max_depth=8),
    "predict": _case(races.prediction, HUGE, 500, "1.5x", max_depth=8),
    "shap": _case(races.shap, HUGE, 500, "1.5x", max_depth=8),
    "best-first": _case(races.training, HUGE, 500, "3x", **BEST_FIRST),
    "wide": _case(races.training, Shape(400_000, 2000), 500, "6x", max_depth=8),
    "classes": _case(races.training, CLASSES._replace(n_classes=26), 500, "6x", max_depth=6),
    "categories": partial(races.training, shape=CATEGORIES, recipe=STOPPING, target="3x"),
    "one-hot": _case(races.training, ONE_HOT, 500, "1.5x", max_depth=10),
    "vectors": vector_leaves.race,
    "real": real_races.real_tables,
    "flights": real_races.flights,
    "start-up": start_up,
}
