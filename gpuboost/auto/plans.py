"""Which kinds of tree compete, and on how many folds. Only the effort and the table's size count.

docs/automatic.md says what each kind is good at, and docs/benchmarks.md what each adds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Recipe: TypeAlias = dict[str, Any]
"""Fields of `Params`."""

EFFORTS = ("fast", "default", "best")
MOST_FOLDED_WORK = {"fast": 200_000, "default": 1_500_000, "best": 12_000_000}
FEWEST_HELD_ROWS = 3000  # Past that work, so many rows are enough to judge by.
LARGE_ROWS = 100_000
MANY_OUTPUTS = 8
WIDE_FEATURES = 200


class Size(NamedTuple):
    n_rows: int  # Of positive weight.
    n_features: int
    n_outputs: int
    is_sparse: bool = False  # So much so that trees grow on sorted columns, and not on bins.
    is_monotone: bool = False

    @property
    def work(self) -> int:
        """About the nanoseconds of one round of one model. A row costs what ten features do."""
        return self.n_rows * (self.n_features + 10) * self.n_outputs


class Plan(NamedTuple):
    recipes: Sequence[Recipe]
    n_parts: int  # That the rows are dealt into.
    n_folds: int  # Of those parts, that are held out in turn.
    n_refits: int  # Models of each chosen recipe on all the rows. With 0, the folds' are kept.
    most_rounds: int


def _by_depth(depth: int, eta: float, **others: Any) -> Recipe:
    return {"max_depth": depth, "eta": eta, "min_child_weight": 0.05, **others}


def _best_first(n_leaves: int, eta: float, **others: Any) -> Recipe:
    return _by_depth(0, eta, grow_policy="lossguide", max_leaves=n_leaves, **others)


def _recipes(size: Size) -> list[Recipe]:
    """The most useful first. They differ in their mistakes, so their mean is better than each."""
    n_leaves = min(max(math.isqrt(size.n_rows // 20), 16), 128)
    sharp = _by_depth(4, 0.08, colsample_bynode=0.4)
    bushy = _best_first(n_leaves, 0.1, random_thresholds=4, colsample_bynode=0.8)
    smooth = _by_depth(3, 0.12, random_thresholds=2, colsample_bynode=0.5, **_SAMPLED)
    wary = _by_depth(5, 0.08, colsample_bynode=0.3, **_SAMPLED | {"min_child_weight": 10.0})
    deep = _by_depth(6, 0.12, random_thresholds=3, colsample_bynode=0.6, reg_lambda=30.0)
    narrow = _best_first(8, 0.08, colsample_bynode=0.5, subsample=0.8)
    random = _by_depth(4, 0.1, random_thresholds=1, colsample_bynode=0.6, **_SAMPLED)
    return [bushy, sharp, smooth, wary, deep, narrow, random]


_SAMPLED = {"subsample": 0.8, "reg_lambda": 3.0, "min_child_weight": 1.0}


def choose_plan(effort: str, size: Size) -> Plan:
    n_recipes, speed, n_parts, n_refits = {
        "fast": (2, 2.5, 3, 1),
        "default": (4, 1.0, 5, 1),
        "best": (7, 0.7, 5, 2),
    }[effort]
    n_folds = n_parts
    if size.work > MOST_FOLDED_WORK[effort]:
        n_parts = min(max(size.n_rows // FEWEST_HELD_ROWS, n_parts), 10)
        n_folds = min(-(-FEWEST_HELD_ROWS * n_parts // size.n_rows), n_parts)
    recipes = [recipe | {"eta": speed * recipe["eta"]} for recipe in _recipes(size)[:n_recipes]]
    return Plan([_fitted_to(size, recipe) for recipe in recipes], n_parts, n_folds, n_refits, 2000)


def plan_for_spread(size: Size) -> Plan:
    """How large the errors are is a faint signal, so one quick and wary kind of tree will do."""
    recipe = _by_depth(3, 0.25, colsample_bynode=0.5, random_thresholds=8, min_child_weight=20.0)
    return Plan([_fitted_to(size, recipe)], 3, 3, 1, 100)


def _fitted_to(size: Size, recipe: Recipe) -> Recipe:
    return recipe | {"random_thresholds": 0} if size.is_sparse else recipe
