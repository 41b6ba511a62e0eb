"""Which rows are held out, and what their models may learn from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpuboost.auto import folds, plans

ALL = np.ones(100, bool)


def test_each_fold_has_its_share_of_a_rare_class():
    labels = (np.arange(100) < 10).astype(float)
    dealt = folds.deal(5, 5, 0, labels, ALL, None)
    assert np.bincount(dealt.held).tolist() == [20] * 5
    assert np.bincount(dealt.held, labels).tolist() == [2] * 5
    for fold, learns in enumerate(dealt.learns):
        assert_array_equal(learns, dealt.held != fold)
    assert (folds.deal(5, 5, 1, labels, ALL, None).held != dealt.held).any()


def test_rows_of_weight_0_move_no_others():
    labels, counted = np.arange(100.0) % 7, np.arange(100) % 3 > 0
    with_them = folds.deal(5, 2, 0, labels, counted, None)
    without = folds.deal(5, 2, 0, labels[counted], ALL[counted], None)
    assert_array_equal(with_them.held[counted], without.held)


@given(st.lists(st.integers(0, 12), min_size=100, max_size=100).filter(lambda g: len(set(g)) > 1))
def test_no_group_is_on_both_sides(groups):
    groups = np.array(groups)
    dealt = folds.deal(5, 5, 0, np.arange(100.0), ALL, groups)
    for fold, learns in enumerate(dealt.learns):
        held = set(groups[dealt.held == fold])
        assert held and learns.any() and held.isdisjoint(groups[learns])


@given(st.integers(0, 99), st.integers(2, 100), st.booleans())
def test_in_time_a_fold_learns_only_from_earlier_rows(seed, n_moments, has_groups):
    moments = np.random.default_rng(seed).permutation(np.arange(100) % n_moments)
    groups = moments // 3 * 2 + np.arange(100) % 2 if has_groups and n_moments > 3 else None
    dealt = folds.deal_in_time(5, 5, moments, ALL, groups)
    for fold, learns in enumerate(dealt.learns):
        assert moments[learns].max() < moments[dealt.held == fold].min()
        assert groups is None or set(groups[learns]).isdisjoint(groups[dealt.held == fold])


def shape(**changes):
    return plans.Shape(1000, 10, 0, 1, False, False, False)._replace(**changes)


@pytest.mark.parametrize("effort", plans.EFFORTS)
def test_large_data_holds_out_one_part_and_takes_longer_steps(effort):
    small, large = (plans.choose_plan(effort, shape(n_rows=n)) for n in (1000, 2_000_000))
    assert small.n_folds == small.n_parts > 1
    assert (large.n_folds, large.n_parts) == (1, 10)
    assert large.recipes[0]["eta"] > small.recipes[0]["eta"]


def test_more_effort_tries_more_kinds():
    for n_outputs in (1, 20):
        own = shape(n_outputs=n_outputs, is_classification=True)
        fast, default, best = (len(plans.choose_plan(e, own).recipes) for e in plans.EFFORTS)
        assert fast < default < best
