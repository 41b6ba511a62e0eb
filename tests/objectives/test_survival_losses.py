"""Cox and accelerated failure time, against likelihoods written with SciPy."""

import numpy as np
import pytest

from tests import reference_losses
from tests.objective_cases import bind, coupled_differences, derivatives, differences, on_workers
from tests.reference_losses import NOISES

RANDOM = np.random.default_rng(0)
N = 40
MARGINS, WEIGHTS = RANDOM.normal(size=N), RANDOM.integers(0, 4, N) * 0.7
TIMES = RANDOM.integers(1, 12, N) * RANDOM.choice([1.0, 1.0, -1.0], N)
COX = {"objective": "survival:cox"}

# Known, censored on the right, on the left, and within an interval.
LOWER = abs(TIMES) / 4 * np.tile([1, 1, 0, 1], N // 4)
UPPER = abs(TIMES) / 4 * np.tile([1, np.inf, 1, 1.7], N // 4)


def cox_loss(margins):
    return reference_losses.cox_loss(TIMES, WEIGHTS, margins)


def test_cox_matches_finite_differences_on_both_back_ends(cuda):
    found = derivatives(bind(COX, TIMES, weights=WEIGHTS), MARGINS + 900)
    np.testing.assert_allclose(found, coupled_differences(cox_loss, MARGINS, 1e-3), atol=1e-5)
    on_cuda = derivatives(bind(COX, TIMES, cuda, weights=WEIGHTS), MARGINS + 900)
    assert on_cuda.tobytes() == found.tobytes()


def test_cox_keeps_its_precision_over_widely_spread_hazards():
    margins = -4.5 * abs(TIMES)
    gradients, _ = derivatives(bind(COX, TIMES, weights=WEIGHTS), margins)
    np.testing.assert_allclose(gradients, coupled_differences(cox_loss, margins)[0], atol=1e-6)


def test_cox_ignores_row_order_and_rows_of_weight_zero():
    rows = np.random.default_rng(1).permutation(np.flatnonzero(WEIGHTS))
    whole = derivatives(bind(COX, TIMES, weights=WEIGHTS), MARGINS)
    part = derivatives(bind(COX, TIMES[rows], weights=WEIGHTS[rows]), MARGINS[rows])
    assert whole[:, rows].tobytes() == part.tobytes()


def test_cox_refuses_workers():
    with pytest.raises(ValueError, match="cannot be spread over workers"):
        on_workers(lambda backend, labels: bind(COX, labels, backend), [TIMES, TIMES])


def aft(noise, backend=None, lower=LOWER, upper=UPPER):
    params = {"objective": "survival:aft", "aft_loss_distribution": noise}
    params["aft_loss_distribution_scale"] = 1.3
    return bind(params, None, backend, lower_bounds=lower, upper_bounds=upper, weights=WEIGHTS)


def aft_loss(noise, margins):
    return WEIGHTS * reference_losses.aft_loss(noise, 1.3, LOWER, UPPER, margins)


@pytest.mark.parametrize("noise", NOISES)
def test_aft_matches_finite_differences_on_both_back_ends(noise, cuda):
    found = derivatives(aft(noise), MARGINS)
    expected = differences(lambda m: aft_loss(noise, m), MARGINS, 1e-3)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert derivatives(aft(noise, cuda), MARGINS).tobytes() == found.tobytes()


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("margin", [-2000.0, -60.0, 60.0, 2000.0])
def test_aft_pulls_far_off_margins_back(noise, margin):
    gradients, hessians = derivatives(aft(noise), np.full(N, margin))
    outside = (WEIGHTS > 0) & (LOWER > 0 if margin < 0 else np.isfinite(UPPER))
    assert np.isfinite([gradients, hessians]).all()
    assert (gradients[outside] * np.sign(margin) > 0.1).all()
    np.testing.assert_allclose(gradients[~outside], 0, atol=1e-12)


@pytest.mark.parametrize("bounds", [(2, 1), (-1, 1), (0, 0), (np.inf, np.inf)])
def test_aft_names_bad_bounds(bounds):
    lower, upper, row = LOWER.copy(), UPPER.copy(), np.flatnonzero(WEIGHTS)[3]
    lower[row], upper[row] = bounds
    with pytest.raises(ValueError, match=f"in row {row}, but survival:aft needs"):
        aft("normal", None, lower, upper)
