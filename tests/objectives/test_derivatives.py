"""Every objective in the library's own table, against finite differences of its loss."""

import numpy as np
import pytest

from gpuboost.objectives import NAMES, objective
from tests.objective_cases import coupled_differences, derivatives
from tests.reference_losses import CASES, EXCUSED, problem_of


def check_derivatives(name):
    if EXCUSED.get(name):
        pytest.skip(f"{name}: {EXCUSED[name]}")
    assert name in CASES, (
        f"Write the loss of {name} into CASES in tests/reference_losses.py. If it has none, give "
        "the reason in EXCUSED there."
    )
    case = CASES[name]
    gradients, hessians = derivatives(problem_of(name), case.margins)
    first, second = coupled_differences(case.loss, case.margins)
    second = case.stand_in.value(case.margins, second) if case.stand_in else second
    np.testing.assert_allclose(gradients, first, rtol=1e-5, atol=1e-7, err_msg="gradients")
    np.testing.assert_allclose(hessians, second, rtol=1e-5, atol=1e-5, err_msg="hessians")


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_match_finite_differences(name):
    check_derivatives(name)


@pytest.mark.parametrize("name", CASES)
def test_cuda_gives_the_same_derivatives(name, cuda):
    on_cpu, on_cuda = (derivatives(problem_of(name, b), CASES[name].margins) for b in (None, cuda))
    assert on_cpu.tobytes() == on_cuda.tobytes()


def test_each_case_or_excuse_is_for_a_different_objective():
    assert sorted([*CASES, *EXCUSED]) == sorted(NAMES)


@pytest.mark.parametrize("wrong", ["gradients", "hessians"])
@pytest.mark.parametrize("name", CASES)
def test_an_error_of_a_thousandth_is_caught(name, wrong, monkeypatch):
    kind = objective._KINDS[name]

    class Wrong(kind.problem):
        def gradients(self, margins, gradients, hessians, round=0):
            super().gradients(margins, gradients, hessians, round)
            (gradients if wrong == "gradients" else hessians)[...] *= 1.001

    monkeypatch.setitem(objective._KINDS, name, kind._replace(problem=Wrong))
    with pytest.raises(AssertionError, match=wrong):
        check_derivatives(name)


def test_a_new_objective_fails_until_it_has_a_case_or_a_reason(monkeypatch):
    monkeypatch.setitem(EXCUSED, "reg:new", "")
    with pytest.raises(AssertionError, match="Write the loss of reg:new"):
        check_derivatives("reg:new")
    monkeypatch.setitem(EXCUSED, "reg:new", "it has no loss")
    with pytest.raises(pytest.skip.Exception, match="it has no loss"):
        check_derivatives("reg:new")
