"""Objectives and base scores, to and from XGBoost's format."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.formats.fields import Fields
from gpuboost.formats.xgboost_trees import single
from gpuboost.model.model import Model
from gpuboost.objectives import Objective, from_config
from gpuboost.portable.elementary import exp, log

_BALANCE = ("reg_loss_param", "scale_pos_weight")
_CLASSES = ("softmax_multiclass_param", "num_class")
_RANKING = (
    "lambdarank_param",
    "lambdarank_bias_norm",
    "lambdarank_normalization",
    "lambdarank_num_pair_per_sample",
    "lambdarank_pair_method",
    "lambdarank_score_normalization",
    "lambdarank_unbiased",
    "ndcg_exp_gain",
)
# XGBoost's objectives: the key under which each keeps its settings, then their names.
_SECTIONS: dict[str, tuple[str, ...]] = {
    "reg:squarederror": _BALANCE,
    "reg:squaredlogerror": (),
    "reg:pseudohubererror": ("pseudo_huber_param", "huber_slope"),
    "reg:absoluteerror": (),
    "reg:quantileerror": ("quantile_loss_param", "quantile_alpha"),
    "reg:expectileerror": ("expectile_loss_param", "expectile_alpha"),
    "reg:gamma": _BALANCE,
    "reg:tweedie": ("tweedie_regression_param", "tweedie_variance_power"),
    "count:poisson": ("poisson_regression_param", "max_delta_step"),
    "reg:logistic": _BALANCE,
    "binary:logistic": _BALANCE,
    "binary:logitraw": _BALANCE,
    "binary:hinge": (),
    "multi:softmax": _CLASSES,
    "multi:softprob": _CLASSES,
    "rank:ndcg": _RANKING,
    "rank:map": _RANKING,
    "rank:pairwise": _RANKING,
    "survival:cox": (),
    "survival:aft": ("aft_loss_param", "aft_loss_distribution", "aft_loss_distribution_scale"),
}
_UNSET = str(2**32 - 1)
# For a loss that XGBoost or Treelite lacks, the objective that predicts in the same way.
_BY_LINK = {
    "identity": "reg:squarederror",
    "sorted": "reg:squarederror",
    "log": "count:poisson",
    "logit": "binary:logistic",
    "half_logit": "binary:logistic",
}
# The margins whose base score survives float32. A probability near 1 keeps few digits.
_SAFE_MARGINS = {"log": (-80.0, 80.0), "logit": (-12.0, 2.0)}
_LEAST = 1e-6  # The least probability, and the least gap between expectiles, in XGBoost.
_NEGLIGIBLE = 5e-7
_LEAST_SETTING, _LARGEST_SETTING = 1e-37, 1e38


class StoredObjective(NamedTuple):
    section: dict[str, Any]
    base_score: str
    scale: float  # XGBoost's margins are this many times ours.
    remainder: NDArray[np.float64]  # The part of each base margin that base_score leaves out.


def read_objective(section: Fields, n_outputs: int, version: tuple[int, ...]) -> Objective:
    """The objective that predicts as XGBoost's did, with its settings."""
    name = section.choice("name", [*_SECTIONS, "reg:linear"]).replace("linear", "squarederror")
    config: dict[str, Any] = {"name": name, "n_outputs": n_outputs}
    key, *settings = _SECTIONS[name] or ("",)
    if section.has(key) and _SECTIONS[name] != _CLASSES:
        stored = section.string_map(key)
        config |= {s: stored[s] for s in settings if stored.get(s, _UNSET) != _UNSET}
    objective = from_config(config)
    if len(objective.levels) <= 1:
        return objective
    if name == "reg:expectileerror":
        return from_config(config | {"link": "gaps"})
    # XGBoost sorts a row's quantiles only since 3.4.
    return from_config(config | {"link": "identity"}) if version < (3, 4) else objective


def read_base_margin(
    settings: Fields, objective: Objective, version: tuple[int, ...]
) -> NDArray[np.float64]:
    """base_score is one number, or since XGBoost 3.1 a list, in a string."""
    text = settings.typed("base_score", str)
    try:
        scores = single(np.array([float(item) for item in text.strip("[]").split(",")]))
    except ValueError:
        raise settings.mismatch("base_score", "one or more numbers", text) from None
    if len(scores) not in (1, objective.n_outputs):
        raise settings.mismatch("base_score", f"1 or {objective.n_outputs} numbers", text)
    link = objective.kind.link
    if objective.name == "binary:logitraw" and version < (1, 3, 1):
        link = "logit"  # Its base_score was a probability then, and is a margin since.
    low, high = {"log": (0.0, np.inf), "logit": (0.0, 1.0)}.get(link, (-np.inf, np.inf))
    if not (np.isfinite(scores) & (scores >= low) & (scores <= high)).all():
        raise settings.mismatch("base_score", f"finite and from {low} to {high}", text)
    if link == "gaps":
        scores = np.resize(scores, objective.n_outputs)
    return np.resize(_margins_of(link, scores), objective.n_outputs)


def _margins_of(link: str, scores: NDArray[Any]) -> NDArray[np.float64]:
    """XGBoost's arithmetic, whose float32 rounding shows in probabilities near 1."""
    if link == "logit":
        one, least = np.float32(1), np.float32(_LEAST)
        odds_against = one / np.clip(scores.astype(np.float32), least, one - least) - one
        return np.array([-log(odds) for odds in odds_against.tolist()])
    if link == "gaps":  # The inverse of softplus, of each expectile's distance from the last.
        gaps = np.maximum(np.diff(scores.astype(np.float64)) - _LEAST, _LEAST).tolist()
        return np.array([scores[0], *(gap + log(1.0 - exp(-gap)) for gap in gaps)], np.float64)
    if link == "log":
        return np.array([log(score) for score in scores.tolist()])
    return scores.astype(np.float64)


def write_objective(model: Model) -> StoredObjective:
    objective = model.objective
    name, link, levels = objective.name, objective.kind.link, objective.levels
    if len(levels) > 1 and link == "sorted":
        warnings.warn(
            "gpuboost sorts the levels' predictions within each row, and XGBoost's format cannot "
            "ask for that. Where they cross, sort them after predicting.",
            stacklevel=5,
        )
    if name == "reg:quantileerror":
        is_known = link == "sorted" and list(levels) == sorted(levels)
    else:
        is_known = link == "gaps" if levels else name in _SECTIONS
    if not is_known:
        name = _BY_LINK[link]
    section: dict[str, Any] = {"name": name}
    if _SECTIONS[name]:
        key, *settings = _SECTIONS[name]
        defaults = from_config({"name": name}).config if name != objective.name else {}
        values = defaults | objective.config | {"num_class": model.n_outputs}
        # When true, XGBoost wants the positions' biases beside it, and Treelite refuses those.
        values["lambdarank_unbiased"] = False
        section[key] = {setting: _text(values[setting]) for setting in settings}

    scale, link = (2.0, "logit") if link == "half_logit" else (1.0, link)
    margins = scale * model.base_margin
    largest = float(np.finfo(np.float32).max)
    scores = np.clip(margins, *_SAFE_MARGINS.get(link, (-largest, largest)))
    if link in _SAFE_MARGINS:
        scores = np.exp(scores) if link == "log" else 1 / (1 + np.exp(-scores))
    elif link == "gaps":
        scores = objective.predict_row(scores)
    scores = scores.astype(np.float32)
    stored = _margins_of(link, scores)
    # XGBoost's linear models start every output from the first base margin.
    remainder = margins - (stored[0] if model.booster == "gblinear" else stored)
    remainder[np.abs(remainder) < _NEGLIGIBLE * np.maximum(np.abs(margins), 1)] = 0.0
    # A single number is what XGBoost before 3.1 can read, too.
    listed = ",".join(map(str, scores))
    base_score = str(scores[0]) if (scores == scores[0]).all() else f"[{listed}]"
    return StoredObjective(section, base_score, scale, remainder)


def _text(value: Any) -> str:
    """XGBoost refuses a setting beyond float32's normal range. None of them affects predictions."""
    if isinstance(value, float) and value > 0:
        value = min(max(value, _LEAST_SETTING), _LARGEST_SETTING)
    return str(int(value) if isinstance(value, bool) else value)
