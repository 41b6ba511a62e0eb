"""Which kinds of tree compete, and on how many folds. Only the effort and the table's shape count.

docs/automatic.md describes the result, and docs/benchmarks.md what the options add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Recipe: TypeAlias = dict[str, Any]
"""Fields of `Params`."""

FEWEST_HELD_ROWS = 3000  # Of a table that is too much work for all its folds.
LARGE_ROWS, LARGE_SPEED = 100_000, 2.0  # So many rows bear longer steps.
MANY_CLASSES = 8  # From here, one tree for all is both quicker and better than one for each.
WIDE_FEATURES = 200  # Drawing from more at every node takes longer than the search.
MOST_BINS = 50_000  # Of numeric features, while 32 each allow it. A search takes time for each.
MOST_SYMMETRIC_BINS = 200_000  # A symmetric level keeps and searches every leaf's histogram.
# A rare class has a small hessian, so the Newton step for a leaf full of it is far too long.
LONGEST_LOG_ODDS_STEP = 2.0
MOST_ROUNDS = 2000


class Effort(NamedTuple):
    kinds: tuple[str, ...]  # From `_scalar_recipes`.
    n_vector_kinds: int
    speed: float  # A factor on each recipe's eta.
    n_parts: int
    n_refits: int
    most_folded_work: int  # Past this `Shape.work`, only some of the parts are held out.


_USUAL = ("bushy", "few features", "smooth", "symmetric")
EFFORTS = {
    "fast": Effort(("bushy", "sharp"), 1, 2.5, 3, 1, 200_000),
    "default": Effort(_USUAL, 2, 1.0, 5, 1, 1_500_000),
    "best": Effort((*_USUAL, "sharp", "wary", "deep", "random"), 4, 0.7, 5, 2, 12_000_000),
}


class Shape(NamedTuple):
    n_rows: int  # Of positive weight.
    n_features: int
    n_categories: int  # Of all the features together.
    n_outputs: int
    is_classification: bool
    is_sparse: bool  # So much so that trees grow on sorted columns, and not on bins.
    is_monotone: bool

    @property
    def work(self) -> int:
        """About the nanoseconds of one round of one model. A row costs what ten features do."""
        return self.n_rows * (self.n_features + 10) * self.n_outputs


class Plan(NamedTuple):
    recipes: Sequence[Recipe]
    n_parts: int  # That the rows are dealt into.
    n_folds: int  # Of those parts, that are held out in turn.
    n_refits: int  # Models of each chosen recipe on all the rows.
    most_rounds: int


def choose_plan(effort_name: str, shape: Shape) -> Plan:
    effort = EFFORTS[effort_name]
    n_parts = n_folds = effort.n_parts
    if shape.work > effort.most_folded_work:
        n_parts = min(max(shape.n_rows // FEWEST_HELD_ROWS, n_parts), 10)
        n_folds = min(-(-FEWEST_HELD_ROWS * n_parts // shape.n_rows), n_parts)

    takes_vectors = shape.is_classification and not (shape.is_sparse or shape.is_monotone)
    if takes_vectors and shape.n_outputs >= MANY_CLASSES:
        recipes, speed = _vector_recipes(shape)[: effort.n_vector_kinds], min(effort.speed, 1.5)
    else:
        recipes, speed = [_scalar_recipes(shape)[kind] for kind in effort.kinds], effort.speed
        if shape.n_rows >= LARGE_ROWS:
            speed = min(LARGE_SPEED * speed, 3.0)
    recipes = [_adapted(recipe | {"eta": speed * recipe["eta"]}, shape) for recipe in recipes]
    return Plan(recipes, n_parts, n_folds, effort.n_refits, MOST_ROUNDS)


def plan_for_spread(shape: Shape) -> Plan:
    """How large the errors are is a faint signal, so one quick and wary kind of tree will do."""
    recipe = _by_depth(3, 0.25, colsample_bynode=0.5, random_thresholds=8, min_child_weight=20.0)
    return Plan([_adapted(recipe, shape)], 3, 3, 1, 100)


def _by_depth(depth: int, eta: float, **others: Any) -> Recipe:
    return {"max_depth": depth, "eta": eta, "min_child_weight": 0.05, **others}


def _best_first(n_leaves: int, eta: float, **others: Any) -> Recipe:
    return _by_depth(0, eta, grow_policy="lossguide", max_leaves=n_leaves, **others)


def _scalar_recipes(shape: Shape) -> dict[str, Recipe]:
    """They differ in their mistakes, so their mean is better than each."""
    n_leaves = min(max(math.isqrt(shape.n_rows // 20), 16), 128)
    sampled = {"subsample": 0.8, "reg_lambda": 3.0, "min_child_weight": 1.0}
    return {
        "bushy": _best_first(n_leaves, 0.1, random_thresholds=4, colsample_bynode=0.8),
        "few features": _by_depth(4, 0.08, colsample_bytree=0.5),
        "smooth": _by_depth(3, 0.12, random_thresholds=2, colsample_bynode=0.5, **sampled),
        "symmetric": _by_depth(
            6, 0.1, grow_policy="symmetric", colsample_bynode=0.6, reg_lambda=3.0
        ),
        "sharp": _by_depth(4, 0.08, colsample_bynode=0.4),
        "wary": _by_depth(5, 0.08, colsample_bynode=0.3, **sampled | {"min_child_weight": 10.0}),
        "deep": _by_depth(6, 0.12, random_thresholds=3, colsample_bynode=0.6, reg_lambda=30.0),
        "random": _by_depth(4, 0.1, random_thresholds=1, colsample_bynode=0.6, **sampled),
    }


def _vector_recipes(shape: Shape) -> list[Recipe]:
    """Their hessians are means over the classes, and so are small."""
    depth = 8 if shape.n_rows >= 10_000 else 6
    vector = {"multi_strategy": "multi_output_tree", "min_child_weight": 0.01, "reg_lambda": 0.2}
    sketched = vector | {"sketch_size": 6}
    return [
        _by_depth(depth, 0.3, random_thresholds=2, **sketched),
        _by_depth(depth - 2, 0.3, random_thresholds=4, colsample_bytree=0.5, **sketched),
        _by_depth(depth - 1, 0.2, colsample_bynode=0.4, **sketched),
        _by_depth(depth - 2, 0.2, random_thresholds=2, **vector),
    ]


def _adapted(recipe: Recipe, shape: Shape) -> Recipe:
    """The recipe with what the table calls for, and without what it rules out."""
    max_bin = min(max(MOST_BINS // shape.n_features, 32), 256)
    recipe = recipe | {"max_bin": max_bin}
    if shape.is_classification:
        recipe["max_delta_step"] = LONGEST_LOG_ODDS_STEP
    if shape.n_features > WIDE_FEATURES and "colsample_bynode" in recipe:
        recipe["colsample_bytree"] = recipe.pop("colsample_bynode")
    if shape.is_sparse:
        recipe["random_thresholds"] = 0
    has_many_bins = max_bin * shape.n_features + shape.n_categories > MOST_SYMMETRIC_BINS
    if recipe.get("grow_policy") == "symmetric" and (shape.is_sparse or has_many_bins):
        recipe["grow_policy"] = "depthwise"
    return recipe
