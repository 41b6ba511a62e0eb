"""The smooth pointwise losses. In the formulas, y is the label and m the margin."""

from __future__ import annotations

import math

from gpuboost.objectives import labels
from gpuboost.objectives.links import logit
from gpuboost.objectives.pointwise import Pointwise, Rows, weigh, weight_of
from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, expm1, log, log1p, sigmoid

LEAST_HESSIAN = 1e-16
LEAST_SHARE = 1e-12  # Stands for a mean of 0, whose best constant is infinite.
_LARGEST_EXPONENT = 300.0  # Squares of gradients stay finite.


@portable
def _bounded_exp(x: float) -> float:
    return exp(_LARGEST_EXPONENT if x > _LARGEST_EXPONENT else x)


def _log_odds(share: float) -> float:
    return logit(LEAST_SHARE if share <= 0 else 1 - LEAST_SHARE if share >= 1 else share)


@portable
def _squared(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    return margin - rows.labels[row], 1.0


class Squared(Pointwise):
    """(m - y)² / 2"""

    derivatives = staticmethod(_squared)
    cost = 1

    def constant(self, output: int) -> float:
        return self.mean(output)


@portable
def _squared_log(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    margin = max(margin, -1.0 + 1e-6)
    error = log1p(margin) - log1p(rows.labels[row])
    inverse = 1.0 / (1.0 + margin)
    return error * inverse, (1.0 + abs(error)) * inverse * inverse


@portable
def _weighted_log_label(row: int, rows: Rows) -> tuple[float, float]:
    weight = weight_of(rows, row)
    return weigh(weight, log1p(rows.labels[row])), weight


class SquaredLog(Pointwise):
    """e² / 2, where e = log(1 + m) - log(1 + y).

    The hessian has 1 + |e| for the true 1 - e. It stays positive, and no step passes m = -1.
    """

    derivatives = staticmethod(_squared_log)
    label_range = labels.LabelRange(math.nextafter(-1.0, 0.0), math.inf, "above -1")

    def constant(self, output: int) -> float:
        return expm1(self.mean(output, _weighted_log_label))


@portable
def _expectile(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    error = margin - rows.labels[row]
    hessian = 2.0 * (rows.setting if error < 0.0 else 1.0 - rows.setting)
    return hessian * error, hessian


class Expectile(Pointwise):
    """(m - y)², times the level where m < y and times 1 - level elsewhere."""

    derivatives = staticmethod(_expectile)


class _LogLink(Pointwise):
    """A loss whose best constant is the logarithm of the mean label."""

    label_range = labels.NOT_NEGATIVE

    def constant(self, output: int) -> float:
        return log(self.mean(output) or LEAST_SHARE)


@portable
def _poisson(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    mean = _bounded_exp(margin)
    return mean - rows.labels[row], mean * rows.setting


class Poisson(_LogLink):
    """exp(m) - y m. As in XGBoost, the hessian is multiplied by exp(max_delta_step)."""

    derivatives = staticmethod(_poisson)

    def setting(self, output: int) -> float:
        return _bounded_exp(self.params.max_delta_step)


@portable
def _gamma(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    ratio = rows.labels[row] * _bounded_exp(-margin)
    return 1.0 - ratio, ratio


class Gamma(_LogLink):
    """y exp(-m) + m"""

    derivatives = staticmethod(_gamma)
    label_range = labels.POSITIVE._replace(advice="Fix or drop that row. reg:tweedie allows 0.")


@portable
def _tweedie(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    power = rows.setting
    observed = rows.labels[row] * _bounded_exp((1.0 - power) * margin)
    expected = _bounded_exp((2.0 - power) * margin)
    return expected - observed, (2.0 - power) * expected + (power - 1.0) * observed


class Tweedie(_LogLink):
    """exp((2 - p) m) / (2 - p) - y exp((1 - p) m) / (1 - p), for the variance power p."""

    derivatives = staticmethod(_tweedie)

    def setting(self, output: int) -> float:
        return self.params.tweedie_variance_power


@portable
def _logistic(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    probability = sigmoid(margin)
    return probability - rows.labels[row], max(probability * (1.0 - probability), LEAST_HESSIAN)


class Logistic(Pointwise):
    """log(1 + exp(m)) - y m"""

    derivatives = staticmethod(_logistic)
    label_range = labels.PROBABILITY

    def constant(self, output: int) -> float:
        return _log_odds(self.mean(output))


@portable
def _exponential(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    growth = _bounded_exp(max(margin, -_LARGEST_EXPONENT))
    positive = rows.labels[row] / growth
    negative = (1.0 - rows.labels[row]) * growth
    return negative - positive, negative + positive


class Exponential(Pointwise):
    """y exp(-m) + (1 - y) exp(m), which AdaBoost minimises."""

    derivatives = staticmethod(_exponential)
    label_range = labels.PROBABILITY

    def constant(self, output: int) -> float:
        return 0.5 * _log_odds(self.mean(output))


@portable
def _hinge(rows: Rows, row: int, margin: float) -> tuple[float, float]:
    sign = 2.0 * rows.labels[row] - 1.0
    inside = sign * margin < 1.0
    return (-sign if inside else 0.0), (1.0 if inside else LEAST_HESSIAN)


class Hinge(Pointwise):
    """max(0, 1 - (2y - 1) m). As in XGBoost, the hessian is 1 wherever the loss is not 0."""

    derivatives = staticmethod(_hinge)
    label_range = labels.BINARY

    def constant(self, output: int) -> float:
        share = self.mean(output)
        return float((share > 0.5) - (share < 0.5))
