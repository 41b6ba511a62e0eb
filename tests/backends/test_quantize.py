"""Gradients as whole numbers: their scales, and the rows too large to pack."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends import select_backend
from gpuboost.backends.stages.growing import STATE
from gpuboost.backends.stages.quantize import EXPONENTS, LARGEST, OUTLIER, Gradients, Writer
from gpuboost.params import parse_params
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria.newton import Newton
from gpuboost.tree.grower import Grower
from tests.problems import regression

N_ROWS = 4000
NORMAL = np.random.default_rng(0).normal(size=N_ROWS)


def rounded(backend, g, h=None, min_child_weight=0):
    """g's scale, and which rows are outliers. Checks the packed rows and the sums on the way."""
    h, state = np.where(g == 0, 0, 0.25) if h is None else h, np.zeros(1, STATE)
    state["min_child_weight"] = min_child_weight
    state = backend.upload(state)
    counts, sums = backend.zeros(2 * EXPONENTS, np.int64), backend.empty(3, np.int64)
    packed = backend.empty(len(g), np.int32)
    gradients = Gradients(backend.upload(g), backend.upload(h), len(g), packed, counts, sums)
    backend.quantize.count_exponents(state, gradients)
    backend.quantize.round_gradients(state, gradients)

    [tree], packed = backend.download(state), backend.download(packed)
    whole_g, whole_h = np.rint(g * tree["g_scale"]), np.rint(h * tree["h_scale"])
    whole_g = np.where(
        np.abs(g * tree["g_scale"]) < 2**15, whole_g.clip(-LARGEST, LARGEST), whole_g
    )
    outliers = packed == OUTLIER
    assert (outliers == (np.abs(whole_g) > LARGEST)).all()
    assert (packed.view(np.int16).reshape(-1, 2) == np.c_[whole_g, whole_h])[~outliers].all()
    assert list(backend.download(sums)[:2]) == [sum(map(int, whole_g)), sum(map(int, whole_h))]
    assert not backend.download(counts).any()
    return tree["g_scale"], outliers


@portable
def _double(row, given, g, h):
    g[row], h[row] = 2.0 * given[row], 0.25


@pytest.mark.parametrize("n_rows", [1, N_ROWS])
def test_gradients_are_counted_as_they_are_written(backend, n_rows):
    g, h = backend.empty(n_rows, np.float64), backend.empty(n_rows, np.float64)
    counts, unused = backend.zeros(2 * EXPONENTS, np.int64), backend.empty(0, np.int32)
    gradients = Gradients(g, h, n_rows, unused, counts, counts[:0])
    writer = Writer(_double, (backend.upload(NORMAL), g, h), 1)
    backend.quantize.write_and_count(backend.zeros(1, STATE), gradients, writer)
    assert (backend.download(g) == 2 * NORMAL[:n_rows]).all()
    exponents = np.r_[np.frexp(2 * NORMAL[:n_rows])[1], np.full(n_rows, EXPONENTS - 1)] + 1022
    assert (backend.download(counts) == np.bincount(exponents, minlength=2 * EXPONENTS)).all()


@pytest.mark.parametrize("size", [1e-100, 1.0, 1e100])
def test_ordinary_gradients_fill_15_bits(backend, size):
    scale, outliers = rounded(backend, NORMAL * size)
    assert 2**14 <= np.quantile(np.abs(NORMAL), 0.999) * size * scale < 2**15
    assert outliers.mean() <= 0.001


@pytest.mark.parametrize("every", [2000, 50])
def test_outliers_leave_the_other_rows_their_precision(backend, every):
    g = NORMAL.copy()
    g[::every] = 1e9
    scale, outliers = rounded(backend, g)
    assert np.median(np.abs(g)) * scale >= 2**7
    assert outliers[::every].all()
    assert outliers.sum() <= N_ROWS // every + 4


def test_gradients_just_under_a_power_of_two_are_packed(backend):
    g = np.resize([0.5 - 1e-9, 1e-9 - 0.5], N_ROWS)
    assert not rounded(backend, g)[1].any()


def test_halves_round_to_even_and_large_hessians_are_outliers(backend):
    g = np.r_[np.arange(-9, 9) / 2, 32767.5, -32767.5, np.full(20_000, 20_000.0)]
    assert rounded(backend, g)[0] == 1
    h = np.where(np.arange(len(g)) % 9000 == 300, 1e3, 0.25)
    state, counts = backend.zeros(1, STATE), backend.zeros(2 * EXPONENTS, np.int64)
    packed, sums = backend.empty(len(g), np.int32), backend.empty(3, np.int64)
    gradients = Gradients(backend.upload(g), backend.upload(h), len(g), packed, counts, sums)
    backend.quantize.count_exponents(state, gradients)
    exponents = np.r_[g.view(np.int64) >> 52 & 2047, EXPONENTS + (h.view(np.int64) >> 52)]
    assert (backend.download(counts) == np.bincount(exponents, minlength=2 * EXPONENTS))[1:].all()
    backend.quantize.round_gradients(state, gradients)
    assert ((backend.download(packed) == OUTLIER) == (h > 1)).all()
    squares = (np.rint(g).clip(-LARGEST, LARGEST) ** 2).sum()
    assert list(backend.download(sums)[1:]) == [h.sum() * 2**16, squares]


def test_rows_too_light_for_a_leaf_do_not_make_outliers_of_the_others(backend):
    """As late in an easy classification, where most rows are far from the boundary."""
    sizes = np.exp(-1 - 15 * np.abs(NORMAL))
    shares = [rounded(backend, sizes, sizes, least)[1].mean() for least in (0, 1, 1e300)]
    assert shares[0] > 0.2
    assert max(shares[1:]) < 0.01


def test_zeros_do_not_count(backend):
    assert rounded(backend, np.r_[NORMAL, np.zeros(3 * N_ROWS)])[0] == rounded(backend, NORMAL)[0]
    assert rounded(backend, np.zeros(5))[0] == 1


def test_sums_cannot_overflow(backend):
    g = np.r_[NORMAL, np.full(N_ROWS // 4, 1e30)]
    assert np.abs(g).sum() * rounded(backend, g)[0] < 2**62


@pytest.mark.parametrize(
    ("which", "value", "subsample"), [(0, np.nan, 1), (1, np.inf, 1), (0, -np.inf, 0.1)]
)
def test_derivatives_that_are_not_finite_name_their_round(device, which, value, subsample):
    backend, dtrain = select_backend(device), gb.DMatrix(*regression(100))
    params = parse_params({"subsample": subsample, "max_depth": 2})
    derivatives = np.stack([NORMAL[None, :100], np.ones((1, 100))])
    g, h = (backend.upload(values) for values in derivatives)
    specs = [TreeSpec(params, 0.3)]
    batch = Batch(backend, params, dtrain, dtrain.schema, dtrain.targets(backend), specs)
    grower = Grower(batch, Newton(batch, g, h))
    for round in range(4):
        derivatives[which, 0, 17] = value if round in (1, 2) else 1
        backend.upload_into((g, h)[which], derivatives[which])
        grower.begin_round(round)
        grower.keep(grower.grow(specs))
    with pytest.raises(ValueError, match="NaN or infinite in round 1"):
        grower.take()
