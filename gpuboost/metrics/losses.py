"""One row's share of each pointwise metric: `f(label, prediction, parameter)`."""

from gpuboost.portable import portable
from gpuboost.portable.elementary import exp, lgamma, log, log1p, sigmoid
from gpuboost.portable.intrinsics import sqrt

_TINY = 1e-16  # XGBoost's floor under a probability or a mean.
_ZERO_SHIFT = 1e-6  # What XGBoost adds to keep the gamma deviance of a zero label finite.


@portable
def squared(label: float, prediction: float, parameter: float) -> float:
    return (label - prediction) * (label - prediction)


@portable
def squared_log(label: float, prediction: float, parameter: float) -> float:
    return squared(log1p(label), log1p(prediction), parameter)


@portable
def absolute(label: float, prediction: float, parameter: float) -> float:
    return abs(label - prediction)


@portable
def relative(label: float, prediction: float, parameter: float) -> float:
    return abs((label - prediction) / label)


@portable
def pseudo_huber(label: float, prediction: float, slope: float) -> float:
    """slope^2 (sqrt(1 + (error / slope)^2) - 1), written without the cancellation."""
    square = (label - prediction) * (label - prediction)
    return square / (sqrt(1.0 + square / (slope * slope)) + 1.0)


@portable
def huber(label: float, prediction: float, slope: float) -> float:
    size = abs(label - prediction)
    return 0.5 * size * size if size <= slope else slope * (size - 0.5 * slope)


@portable
def pinball(label: float, prediction: float, level: float) -> float:
    return (level if label > prediction else level - 1.0) * (label - prediction)


@portable
def expectile(label: float, prediction: float, level: float) -> float:
    return (level if label > prediction else 1.0 - level) * squared(label, prediction, level)


@portable
def _floored_log(x: float) -> float:
    return log(_TINY if x < _TINY else x)


@portable
def log_loss(label: float, probability: float, parameter: float) -> float:
    loss = 0.0
    if label != 0.0:
        loss -= label * _floored_log(probability)
    if label != 1.0:
        loss -= (1.0 - label) * _floored_log(1.0 - probability)
    return loss


@portable
def log_loss_of_margin(label: float, margin: float, parameter: float) -> float:
    return log_loss(label, sigmoid(margin), parameter)


@portable
def wrong_side(label: float, prediction: float, threshold: float) -> float:
    return 1.0 - label if prediction > threshold else label


@portable
def exponential(label: float, margin: float, parameter: float) -> float:
    loss = 0.0
    if label != 0.0:
        loss += label * exp(-margin)
    if label != 1.0:
        loss += (1.0 - label) * exp(margin)
    return loss


@portable
def _positive(mean: float) -> float:
    return _TINY if mean <= 0.0 else mean


@portable
def poisson(label: float, mean: float, parameter: float) -> float:
    return lgamma(label + 1.0) + _positive(mean) - label * log(_positive(mean))


@portable
def gamma(label: float, mean: float, parameter: float) -> float:
    return label / _positive(mean) + log(_positive(mean))


@portable
def gamma_deviance(label: float, mean: float, parameter: float) -> float:
    shift = _ZERO_SHIFT if label == 0.0 else 0.0
    share = (label + shift) / (_positive(mean) + shift)
    return 2.0 * (share - 1.0 - log(share))


@portable
def tweedie(label: float, mean: float, power: float) -> float:
    logarithm = log(_positive(mean))
    if power == 1.0:
        return _positive(mean) - label * logarithm
    scaled = exp((1.0 - power) * logarithm)
    return scaled * (_positive(mean) / (2.0 - power) - label / (1.0 - power))
