"""Our own exp, log and the rest: close to the C library's, and the same bits on each back end."""

import math

import numpy as np
import pytest
import scipy.special

from gpuboost.backends import select_backend
from gpuboost.portable import elementary, portable

RANDOM = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 5e-324, 1e308, 800, -800, np.inf, -np.inf, np.nan]
X = np.concatenate(
    [
        RANDOM.uniform(-6, 6, 1500),
        RANDOM.uniform(-720, 720, 500),
        RANDOM.normal(size=500) * 10.0 ** RANDOM.integers(-300, 300, 500),
        np.repeat(SPECIAL, len(SPECIAL)),
    ]
)
Y = np.concatenate([RANDOM.integers(-40, 40, 2500) / 4, np.tile(SPECIAL, len(SPECIAL))])

REFERENCES = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": scipy.special.expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": scipy.special.erf,
    "erfc": np.vectorize(math.erfc),
    "scaled_erfc": lambda x: scipy.special.erfcx(abs(x)),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x)),
    "power": lambda x: np.power(x, Y),
}


@portable
def evaluate(index, xs, ys, count, out):
    x = xs[index]
    out[index] = elementary.exp(x)
    out[count + index] = elementary.expm1(x)
    out[2 * count + index] = elementary.log(x)
    out[3 * count + index] = elementary.log1p(x)
    out[4 * count + index] = elementary.tanh(x)
    out[5 * count + index] = elementary.sigmoid(x)
    out[6 * count + index] = elementary.softplus(x)
    out[7 * count + index] = elementary.erf(x)
    out[8 * count + index] = elementary.erfc(x)
    out[9 * count + index] = elementary.scaled_erfc(abs(x))
    out[10 * count + index] = elementary.lgamma(x)
    out[11 * count + index] = elementary.power(x, ys[index])


def results(backend):
    out = backend.empty((len(REFERENCES), len(X)), np.float64)
    backend.for_each(evaluate, len(X), backend.upload(X), backend.upload(Y), len(X), out)
    return dict(zip(REFERENCES, backend.download(out), strict=True))


@pytest.mark.parametrize("name", REFERENCES)
def test_accuracy(name):
    with np.errstate(all="ignore"):
        expected = REFERENCES[name](X)
    found = results(select_backend("cpu"))[name]
    if name == "lgamma":  # SciPy overflows on the least float, and both are vague near the zeros.
        expected[X == 5e-324] = -math.log(5e-324)
        np.testing.assert_allclose(found, expected, rtol=1e-14, atol=1e-14)
    else:
        np.testing.assert_allclose(found, expected, rtol=2e-15, atol=1e-307)


def test_the_same_bits_on_both_back_ends(cuda):
    on_cpu, on_gpu = results(select_backend("cpu")), results(cuda)
    for name in REFERENCES:
        np.testing.assert_array_equal(on_gpu[name], on_cpu[name], err_msg=name)
