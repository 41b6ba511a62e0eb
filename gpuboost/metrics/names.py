"""Metric names: which exist, what may follow `@`, and which way is better."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from gpuboost.other_libraries import metric_advice
from gpuboost.param_values import LARGEST_INTEGER, suggest

RANKING = ("ndcg", "map", "pre")
POINTWISE = (
    *("rmse", "rmsle", "mae", "mape", "mphe", "huber", "quantile", "expectile"),
    *("logloss", "error", "exponential"),
    *("poisson-nloglik", "gamma-nloglik", "gamma-deviance", "tweedie-nloglik"),
)
CONFUSION = tuple(
    measure + average
    for measure in ("f1", "precision", "recall")
    for average in ("", "_macro", "_micro", "_weighted", "_samples")
)
KINDS = (
    *POINTWISE,
    *("merror", "mlogloss", "auc", "aucpr"),
    *CONFUSION,
    *RANKING,
    *("cox-nloglik", "aft-nloglik", "interval-regression-accuracy"),
)

_MAXIMISED = re.compile(r"(aucpr|auc|map|ndcg|pre|interval-regression-accuracy)(?![a-z])")
# XGBoost goes by the first letters, so it also maximises these.
_MAXIMISED_BY_XGBOOST = re.compile(r"auc|ndcg|mapk|mapat|precision|prec(?![a-z])")
_MINIMISED_WORDS = re.compile(r"loss|err|deviance|nloglik|(?<![a-z])(r?msl?e|mae|s?mape)(?![a-z])")


class Name(NamedTuple):
    """`ndcg@5-` is ("ndcg", 5.0, True)."""

    kind: str
    argument: float | None = None
    minus: bool = False


def parse_name(name: str) -> Name:
    minus = name.endswith("-")
    kind, at, text = name.removesuffix("-").partition("@")
    if kind not in KINDS:
        if advice := metric_advice(kind):
            raise ValueError(f"Unknown eval_metric {name!r}. {advice}")
        word = kind.partition(":")[0].lower()  # CatBoost writes NDCG:top=5.
        word = word.removesuffix("_score")  # And scikit-learn f1_score.
        hint = suggest(word, KINDS, 0.75) or f" The metrics are {', '.join(KINDS)}."
        raise ValueError(f"Unknown eval_metric {name!r}.{hint}")
    if minus and kind not in RANKING:
        raise ValueError(f"eval_metric {name!r}: only ndcg, map and pre may end in '-'.")
    if not at:
        return Name(kind, None, minus)
    try:
        argument = float(text)
    except ValueError:
        argument = math.nan
    if kind in RANKING:
        valid = 1 <= argument <= LARGEST_INTEGER and argument % 1 == 0
        wanted = f"a number of top positions, as in '{kind}@10'"
    elif kind == "error" or kind in CONFUSION:
        valid, wanted = math.isfinite(argument), f"a threshold, as in '{kind}@0.7'"
    elif kind == "tweedie-nloglik":
        valid, wanted = 1 <= argument < 2, "a variance power of at least 1 and below 2"
    else:
        raise ValueError(f"eval_metric {name!r}: {kind} takes nothing after '@'. Write {kind!r}.")
    if not valid:
        raise ValueError(f"eval_metric {name!r}: '@' must be followed by {wanted}.")
    return Name(kind, argument, minus)


def check_name(name: str) -> None:
    """Raise ValueError unless a built-in metric has this name."""
    parse_name(name)


def direction_of(name: str) -> bool | None:
    """Whether higher is better, or None if the name does not say.

    A custom metric is judged by its first word, as in `auc_top`. A name such as `f1` says nothing:
    scripts for XGBoost, which minimises it, return the negated score under that name. For a metric
    that is known to be built in, ask `is_maximised`.
    """
    if name.startswith("neg"):
        return None
    if _MINIMISED_WORDS.search(name.lower()):
        return False
    if _MAXIMISED.match(name) or _MAXIMISED_BY_XGBOOST.match(name):
        return True
    kind = name.partition("@")[0]
    return False if kind in KINDS and kind not in CONFUSION else None


def is_maximised(name: str) -> bool:
    """Whether early stopping maximises the built-in metric of this name, unless told otherwise."""
    return name.partition("@")[0] in CONFUSION or bool(direction_of(name))
