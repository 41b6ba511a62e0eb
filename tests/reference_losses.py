"""Every objective's loss, written in NumPy from its definition, with rows to try it on.

A new objective needs an entry in CASES, or else one in EXCUSED. The tests fail until it has one.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from tests.objective_cases import bind

RANDOM = np.random.default_rng(0)
N = 101
REAL, POSITIVE = RANDOM.normal(size=N), RANDOM.gamma(2.0, size=N)
SHARES, BINARY = RANDOM.random(N), (RANDOM.random(N) < 0.3) * 1.0
MARGINS = RANDOM.uniform(-0.9, 2, N)
WEIGHTS = RANDOM.integers(0, 4, N) * 0.7
GRADES = RANDOM.integers(0, 4, N) * 1.0

NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}


class StandIn(NamedTuple):
    """A hessian that is not the second derivative. docs/objectives.md lists them."""

    reason: str
    value: Callable  # Of the margins and the true second derivatives, which include the weights.


class Case(NamedTuple):
    settings: dict
    targets: dict  # Fields of `Targets`.
    loss: Callable  # From margins to terms, in any shape, that add up to the weighted loss.
    stand_in: StandIn | None = None
    margins: np.ndarray = MARGINS


def by_row(labels, loss, stand_in=None, **settings):
    """The case of a `loss(y, m)` that each row has to itself."""
    targets = {"labels": labels, "weights": WEIGHTS}
    return Case(settings, targets, lambda m: WEIGHTS * loss(labels, m), stand_in)


def huber(y, m):
    return np.where(abs(m - y) < 0.6, (m - y) ** 2 / 2, 0.6 * (abs(m - y) - 0.3))


def logistic(y, m):
    return np.logaddexp(0, m) - y * m


def softmax_case():
    def loss(m):
        return -WEIGHTS * special.log_softmax(m, axis=0)[GRADES.astype(int), np.arange(N)]

    bound = StandIn("bounds the full matrix", lambda m, second: 2 * second)
    margins = np.stack([MARGINS, REAL, -SHARES, POSITIVE / 2])
    return Case({"num_class": 4}, {"labels": GRADES, "weights": WEIGHTS}, loss, bound, margins)


def ranking_metric(name, ranked, top):
    """Of one query's labels, from the first place down."""
    ranks = np.arange(len(ranked))
    if name == "rank:map":
        return (ranked * ranked.cumsum() / (ranks + 1)).sum() / ranked.sum()
    gains, discounts = 2**ranked - 1, 1 / np.log2(ranks + 2)
    return gains @ discounts / (np.sort(gains)[::-1] * discounts)[:top].sum()


def ranking_case(name, labels):
    """A pair's weight depends only on the ranks, which a small step leaves as they are."""
    starts, query_weights, pairs = np.array([0, 20, 50, 70, N]), [0.5, 1.5, 0.75, 1.25], []
    for (start, stop), weight in zip(itertools.pairwise(starts), query_weights, strict=True):
        order = start + np.argsort(-MARGINS[start:stop])
        ranked = labels[order]
        for better, worse in np.argwhere(ranked[:, None] > ranked):
            swapped = ranked.copy()
            swapped[[better, worse]] = ranked[[worse, better]]
            change = abs(ranking_metric(name, swapped, N) - ranking_metric(name, ranked, N))
            change = 1.0 if name == "rank:pairwise" else change
            pairs.append((order[better], order[worse], weight * change))
    better, worse, weights = map(np.array, zip(*pairs, strict=True))
    row_weights = np.repeat(query_weights, np.diff(starts))
    return Case(
        {"lambdarank_normalization": False, "lambdarank_score_normalization": False},
        {"labels": labels, "query_starts": starts, "weights": row_weights},
        lambda m: weights * np.logaddexp(0, m[worse] - m[better]),
        StandIn("as in XGBoost", lambda m, second: 2 * second),
    )


def cox_loss(times, weights, margins):
    at_risk = abs(times) >= abs(times)[:, None]
    events = (times > 0) & (weights > 0)
    logarithms = special.logsumexp(margins, axis=1, b=(at_risk * weights)[events])
    return weights[events] * (logarithms - margins[events])


def cox_case():
    times = (GRADES + POSITIVE.round() + 1) * (1 - 2 * BINARY)
    return Case({}, {"labels": times, "weights": WEIGHTS}, lambda m: cox_loss(times, WEIGHTS, m))


def aft_loss(noise, scale, lower, upper, margins):
    with np.errstate(divide="ignore"):
        low, high = ((np.log(bound) - margins) / scale for bound in (lower, upper))
        mass = np.log(NOISES[noise].sf(low) - NOISES[noise].sf(high))
    return -np.where(low == high, NOISES[noise].logpdf(high.clip(max=50)), mass)


def aft_case():
    """Times that are known, censored on the right, on the left, and within an interval."""
    lower = (1 + POSITIVE) * np.resize([1, 1, 0, 1], N)
    upper = (1 + POSITIVE) * np.resize([1, np.inf, 1, 1.7], N)
    return Case(
        {"aft_loss_distribution_scale": 1.3},
        {"lower_bounds": lower, "upper_bounds": upper, "weights": WEIGHTS},
        lambda m: WEIGHTS * aft_loss("normal", 1.3, lower, upper, m),
    )


ONE = StandIn("the curvature is 0, or vanishes far from the label", lambda m, second: WEIGHTS)

CASES = {
    "reg:squarederror": by_row(REAL, lambda y, m: (m - y) ** 2 / 2),
    "reg:squaredlogerror": by_row(
        POSITIVE,
        lambda y, m: (np.log1p(m) - np.log1p(y)) ** 2 / 2,
        StandIn(
            "stays positive, and no step passes -1",
            lambda m, second: WEIGHTS * (1 + abs(np.log1p(m) - np.log1p(POSITIVE))) / (1 + m) ** 2,
        ),
    ),
    "reg:pseudohubererror": by_row(
        POSITIVE, lambda y, m: 4 * (np.hypot(1, (m - y) / 2) - 1), ONE, huber_slope=2
    ),
    "reg:huber": by_row(POSITIVE, huber, ONE, huber_slope=0.6),
    "reg:absoluteerror": by_row(REAL, lambda y, m: abs(m - y), ONE),
    "reg:quantileerror": by_row(
        REAL, lambda y, m: abs(m - y) * np.where(m < y, 0.8, 0.2), ONE, quantile_alpha=0.8
    ),
    "reg:expectileerror": by_row(
        REAL, lambda y, m: (m - y) ** 2 * np.where(m < y, 0.8, 0.2), expectile_alpha=0.8
    ),
    "reg:gamma": by_row(POSITIVE, lambda y, m: y * np.exp(-m) + m),
    "reg:tweedie": by_row(
        POSITIVE * BINARY,
        lambda y, m: np.exp(0.7 * m) / 0.7 + y * np.exp(-0.3 * m) / 0.3,
        tweedie_variance_power=1.3,
    ),
    "count:poisson": by_row(
        POSITIVE.round(),
        lambda y, m: np.exp(m) - y * m,
        StandIn("damps early steps", lambda m, second: second * np.exp(0.7)),
    ),
    "reg:logistic": by_row(SHARES, logistic),
    "binary:logistic": by_row(BINARY, logistic),
    "binary:logitraw": by_row(BINARY, logistic),
    "binary:exponential": by_row(BINARY, lambda y, m: np.exp((1 - 2 * y) * m)),
    "binary:hinge": by_row(
        BINARY,
        lambda y, m: np.maximum(0, 1 - (2 * y - 1) * m),
        StandIn("as in XGBoost", lambda m, second: WEIGHTS * ((2 * BINARY - 1) * m < 1)),
    ),
    "multi:softmax": softmax_case(),
    "multi:softprob": softmax_case(),
    "rank:ndcg": ranking_case("rank:ndcg", GRADES),
    "rank:map": ranking_case("rank:map", GRADES // 2),
    "rank:pairwise": ranking_case("rank:pairwise", GRADES),
    "survival:cox": cox_case(),
    "survival:aft": aft_case(),
}

# Objectives whose gradient is not the slope of any loss. Each name maps to the reason, which
# should name the test that checks it instead.
EXCUSED: dict[str, str] = {}


def problem_of(name, backend=None):
    """The objective, bound to its case's rows."""
    case = CASES[name]
    return bind({"objective": name} | case.settings, backend=backend, **case.targets)
