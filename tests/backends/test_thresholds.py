"""Thresholds lie between values, where float32 and float64 rows agree on the side."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuboost as gb
from gpuboost.backends.stages.thresholds import threshold_between
from gpuboost.data.binning import refining
from gpuboost.layout import LEAF
from gpuboost.portable import portable
from tests.both_paths import predict_both_ways
from tests.problems import fit
from tests.reference_cuts import reference_threshold

SAMME = {"booster": "adaboost", "num_class": 3}
ROUTES = {
    "hist": ({}, "dense"),
    "few bins": ({"max_bin": 8}, "dense"),
    "approx": ({"tree_method": "approx", "max_bin": 8}, "dense"),
    "exact": ({"tree_method": "exact"}, "dense"),
    "samme": (SAMME, "dense"),
    "sparse": ({"max_bin": 8}, "sparse"),
    "sparse exact": ({"tree_method": "exact"}, "sparse"),
    "sparse samme": (SAMME, "sparse"),
    "pages": ({"max_bin": 8}, "pages"),
}
every_route = pytest.mark.parametrize(("params", "form"), ROUTES.values(), ids=ROUTES)


@portable
def _write_threshold(index, below, above, thresholds):
    thresholds[index] = threshold_between(below[index], above[index])


def data_in(form, X, y, weights=None):
    if form == "pages":
        runs = np.array_split(np.arange(len(X)), 3)
        columns = {"data": X, "label": y} | ({} if weights is None else {"weight": weights})
        return gb.PagedDMatrix(
            lambda: ({name: whole[run] for name, whole in columns.items()} for run in runs),
            page_rows=len(X) // 2,
        )
    if form == "sparse":  # The empty columns make it sparse enough for sorted columns.
        X = scipy.sparse.csr_array(np.pad(X, [(0, 0), (0, 9 * X.shape[1])]))
    return gb.DMatrix(X, y, weight=weights)


def predict(booster, X):
    X = np.pad(X, [(0, 0), (0, booster.num_features() - X.shape[1])])
    return predict_both_ways(booster, X, output_margin=True)


def decimals():
    """Odd hundredths and zeros, so that the even ones lie where thresholds do."""
    random = np.random.default_rng(0)
    X = (2 * random.integers(-20, 20, (240, 2)) + 1) / 100 * (random.random((240, 2)) < 0.8)
    return X, np.digitize(np.sin(20 * X[:, 0]) + 4 * X[:, 1], [-0.5, 0.5])


def test_the_rule_follows_the_reference_on_awkward_neighbours(backend):
    random, single = np.random.default_rng(0), np.finfo(np.float32)
    marks = [0, single.smallest_subnormal, single.tiny, 0.1, 0.5, 1, 3, 2**24, 1.7e9, single.max]
    nudges = 1 + np.r_[0, np.outer([-1, 1], [2.0**-52, 2.0**-25, 2.0**-24, 2.0**-23]).ravel()]
    values = np.r_[np.outer(marks, nudges).ravel(), 5e-324, 1e-300, 2.0**-150, 1.7e308, np.inf]
    values = np.unique(np.r_[values, -values, random.normal(size=20)])
    below, above = (values[places] for places in np.triu_indices(len(values), 1))
    found = backend.empty(len(below), np.float64)
    backend.for_each(_write_threshold, len(below), *map(backend.upload, (below, above)), found)
    found = backend.download(found)
    assert ((below < found) & (found <= above)).all()
    assert found.tobytes() == np.array(list(map(reference_threshold, below, above))).tobytes()


@settings(max_examples=300)
@given(st.lists(st.floats(width=32, allow_nan=False), min_size=2, max_size=2, unique=True))
def test_whatever_rounds_to_a_neighbour_goes_its_way(pair):
    below, above = sorted(pair)
    threshold = threshold_between(below, above)
    assert below < threshold <= above
    if np.isfinite(pair).all():
        assert np.float32(threshold) > below
        assert np.float32(np.nextafter(threshold, -np.inf)) < above


@pytest.mark.parametrize(
    ("below", "above", "expected"),
    [(0, 1, 0.5), (-3, 3, 0), (-0.3, 0.3, 0), (1.5, 2, 1.75), (1.7e9, 1.7e9 + 1, 1.7e9 + 0.5)],
)
def test_plain_midpoints(below, above, expected):
    assert threshold_between(float(below), float(above)) == expected


@every_route
def test_precision_changes_neither_the_model_nor_a_prediction(device, params, form):
    X, y = decimals()
    double, single = (
        fit(params | {"device": device}, data_in(form, X.astype(dtype), y), 2)
        for dtype in (np.float64, np.float32)
    )
    assert double.save_raw() == single.save_raw()
    grid = np.arange(-45, 46) * 0.01
    rows = np.r_[X, np.column_stack([grid.repeat(len(grid)), np.tile(grid, len(grid))])]
    np.testing.assert_array_equal(predict(double, rows), predict(double, rows.astype(np.float32)))


@every_route
def test_rows_of_weight_zero_in_a_gap_move_no_threshold(device, params, form):
    X, y = decimals()
    params, weights = params | {"device": device}, np.repeat([1.0, 0.0], len(X))
    whole = fit(params, data_in(form, np.r_[X, X + 0.013], np.r_[y, y], weights), 2)
    assert whole.save_raw() == fit(params, data_in(form, X, y, weights[: len(X)]), 2).save_raw()
    nodes = np.concatenate([tree.nodes for tree in whole._model.learner.trees])
    assert not np.isin(nodes["threshold"][nodes["feature"] != LEAF], X[X != 0]).any()


@pytest.mark.parametrize("form", ["dense", "sparse", "pages"])
def test_values_that_float32_merges_stay_apart(device, form):
    tiny, huge = [-5e-324, 0, 5e-324, 1e-300], [1e300, 1.7e308, np.inf]
    values = [-np.inf, -1e300, *tiny, 1, np.nextafter(1, 2), 20240131, 20240132, 1.7e9, 1.7e9 + 1]
    X = np.array(values + huge)[:, None]
    params = {"device": device, "max_depth": 6, "eta": 1, "lambda": 0}
    booster = fit(params, data_in(form, X, np.arange(len(X))), 1)
    np.testing.assert_allclose(predict(booster, X), np.arange(len(X)), atol=1e-3)


def test_the_value_before_a_cut_costs_no_pass_of_its_own(monkeypatch):
    """With weights of 0, many sampled edges hold no row, so gaps lie next to gaps."""
    fetches, fetch = [], refining._Refinement._fetch
    monkeypatch.setattr(refining._Refinement, "_fetch", lambda *a: fetches.append(0) or fetch(*a))
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(200_000, 2)), random.integers(0, 2, 200_000)
    paged = fit({"max_bin": 32}, data_in("pages", X, X[:, 0], weights), 1)
    assert len(fetches) == 1
    whole = fit({"max_bin": 32}, data_in("dense", X, X[:, 0], weights), 1)
    assert paged.save_raw() == whole.save_raw()
