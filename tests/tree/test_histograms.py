"""One model from the histogram method, whatever the threads, the card and the order of the rows."""

from pathlib import Path

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from tests.problems import fit
from tests.trees import trees_of

hypothesis = pytest.importorskip("hypothesis")
strategies = hypothesis.strategies

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


def assert_one_model(params, features, labels, n_rounds=2, weights=None, **arguments):
    def result(rows, **where):
        part = features.iloc[rows] if hasattr(features, "iloc") else features[rows]
        weight = None if weights is None else weights[rows]
        booster = fit(
            params | where, gb.DMatrix(part, labels[rows], weight=weight, **arguments), n_rounds
        )
        return booster, booster.save_raw(), booster.predict(probes).tobytes()

    rows, probes = np.arange(len(labels)), gb.DMatrix(features[:300], **arguments)
    shuffled = np.random.default_rng(0).permutation(rows)
    booster, *expected = result(rows, nthread=1)
    for order, nthread in ((rows, 2), (rows, 5), (shuffled, 2)):
        assert list(result(order, nthread=nthread)[1:]) == expected
    for order, profile in ((rows, "T4"), (shuffled, "H100")):
        with emulated_cuda(profile):
            assert list(result(order, device="cuda")[1:]) == expected
    return booster


def test_penguins():
    table = pytest.importorskip("pandas").read_csv(PENGUINS)
    species = table.pop("species").astype("category").cat.codes.to_numpy()
    assert_one_model({"objective": "multi:softprob", "num_class": 3}, table, species)


def test_breast_cancer():
    features, labels = pytest.importorskip("sklearn.datasets").load_breast_cancer(return_X_y=True)
    assert_one_model({"objective": "binary:logistic", "max_depth": 4}, features, labels)


def test_digits():
    features, labels = pytest.importorskip("sklearn.datasets").load_digits(return_X_y=True)
    assert_one_model({"max_depth": 5}, features, labels, 1)


COLUMNS = {
    "normal": lambda random, n: random.normal(size=n),
    "few": lambda random, n: random.integers(0, 4, n),
    "constant": lambda random, n: np.full(n, 7.0),
    "missing": lambda random, n: np.full(n, np.nan),
    "holes": lambda random, n: np.where(random.random(n) < 0.6, np.nan, random.normal(size=n)),
    "categories": lambda random, n: np.where(
        random.random(n) < 0.1, np.nan, random.integers(0, 9, n)
    ),
}


@hypothesis.settings(max_examples=12)
@hypothesis.given(
    n_rows=strategies.integers(1, 400),
    n_features=strategies.sampled_from([1, 2, 4, 5, 9, 17, 32, 33]),
    kinds=strategies.lists(strategies.sampled_from(list(COLUMNS)), min_size=1, max_size=4),
    outliers=strategies.booleans(),
    depth=strategies.integers(1, 4),
)
@hypothesis.example(1, 1, ["normal"], False, 3)
@hypothesis.example(1, 33, ["categories"], False, 1)
@hypothesis.example(50, 3, ["missing"], False, 3)
@hypothesis.example(50, 3, ["constant"], True, 3)
@hypothesis.example(300, 1, ["holes"], True, 4)
@hypothesis.example(300, 33, list(COLUMNS), True, 3)
def test_drawn_tables(n_rows, n_features, kinds, outliers, depth):
    random, kinds = np.random.default_rng(n_rows), np.resize(kinds, n_features)
    features = np.column_stack([COLUMNS[kind](random, n_rows) for kind in kinds]).astype(float)
    labels = np.nansum(features[:, ::-3], axis=1) + random.normal(size=n_rows)
    if outliers:
        labels[::11] *= 10.0 ** random.uniform(2, 9, len(labels[::11]))
    types = ["c" if kind == "categories" else "q" for kind in kinds]
    assert_one_model({"max_depth": depth, "base_score": 0}, features, labels, feature_types=types)


def test_a_bin_of_more_rows_than_32_bits_can_sum():
    """Each row's derivatives round to nearly the most that can be packed."""
    n_rows, random = 140_000, np.random.default_rng(0)
    features = (random.random((n_rows, 2)) < 0.01).astype(float)
    weights = np.full(n_rows, 2 - 2**-13)
    labels = np.where(features.any(axis=1), 0.5, 1.0)
    params = {"max_depth": 2, "base_score": 0, "eta": 1, "lambda": 0}
    booster = assert_one_model(params, features, labels, 1, weights)
    assert trees_of(booster)[0].nodes["cover"][0] == weights.sum()
    np.testing.assert_allclose(booster.predict(features), labels, rtol=1e-4)


def test_threads_share_wide_narrow_and_categorical_columns():
    """Large enough that five threads each get rows, and sum some nodes together."""
    n_rows, random = 50_000, np.random.default_rng(0)
    features = random.integers(0, [2000, 700, 30, *[100] * 9], (n_rows, 12)).astype(float)
    labels = np.sin(features[:, :4] / [300, 1, 1, 20]).sum(axis=1) + random.standard_t(1, n_rows)
    features[random.random(features.shape) < 0.05] = np.nan
    dtrain = gb.DMatrix(features, labels, feature_types=["q", "c", "c"] + ["q"] * 9)
    params = {"max_depth": 7, "max_bin": 1000, "subsample": 0.9}
    assert len({bytes(fit(params | {"nthread": n}, dtrain, 3).save_raw()) for n in (1, 2, 5)}) == 1


def test_histograms_too_large_for_the_card_are_explained():
    features = np.random.default_rng(0).normal(size=(2000, 40))
    message = r"[\d,]+ bytes needed, [\d,]+ bytes free.*max_depth"
    with emulated_cuda(memory_bytes=2**25), pytest.raises(MemoryError, match=message):
        fit({"device": "cuda", "max_depth": 10}, (features, features[:, 0]))
