"""A GPU's rows reach the CPU's leaves, however their nodes are stored and looked up."""

import re

import numpy as np
import pytest

import gpuboost as gb
from emulator import emulated_cuda
from gpuboost.backends.cuda import histogram, partition
from tests.trees import trees_of

TILE = partition.THREADS * partition.ROWS_PER_THREAD


def table(n_rows):
    """A wide, a narrow and a categorical column, with holes, outliers and rows of no weight."""
    random = np.random.default_rng(n_rows)
    features = random.integers(0, [300, 20, 6], (n_rows, 3)).astype(float)
    labels = np.sin(features / [50, 3, 1]).sum(axis=1) + random.normal(0, 0.3, n_rows)
    labels[features[:, 0] >= 290] = 5000
    features[random.random(features.shape) < 0.05] = np.nan
    return features, labels, (np.arange(n_rows) % 10 < 9).astype(float)


def assert_same_model(params, matrix):
    """The second round shows whether the first added the right leaves."""
    params = {"base_score": 0, "max_bin": 400} | params
    expected = gb.train(params | {"device": "cpu"}, matrix, 2)
    with emulated_cuda("T4", multiprocessors=1):
        assert gb.train(params | {"device": "cuda"}, matrix, 2).save_raw() == expected.save_raw()
    return trees_of(expected)


def matrix_of(features, labels, weights):
    return gb.DMatrix(features, labels, weight=weights, feature_types=[*"qqc"])


@pytest.mark.parametrize("n_rows", [1, TILE, partition.ROUTING_BLOCKS * TILE + 1])
def test_blocks_stride_over_whole_and_partial_tiles(n_rows):
    assert_same_model({"max_depth": 3}, matrix_of(*table(n_rows)))


@pytest.mark.parametrize(
    "params",
    [
        {"max_depth": 10},  # The last step is routed as the leaves are added,
        {"max_depth": 0, "max_leaves": 150},  # and here before.
    ],
)
def test_node_numbers_outgrow_a_byte(params):
    first, _ = assert_same_model(params | {"lambda": 0}, matrix_of(*table(700)))
    assert len(first.nodes) > 256


def test_old_nodes_are_looked_up_in_the_tree(monkeypatch):
    sources = {module: histogram.histogram_source(module) for module in histogram.MODULES}
    sources["routing"], n_changed = re.subn(r"(NEWEST_NODES =)[^;]+", r"\1 3", sources["routing"])
    assert n_changed == 1
    monkeypatch.setattr(histogram, "histogram_source", sources.get)
    monkeypatch.setattr(partition, "NEWEST_NODES", 3)
    assert_same_model({"max_depth": 5}, matrix_of(*table(700)))


@pytest.mark.parametrize(
    "params",
    [
        {"gamma": 1e12},
        {"max_leaves": 1},
        {"num_parallel_tree": 2, "colsample_bytree": 0.7},
        {"objective": "reg:absoluteerror"},  # The leaves are needed before their values are.
    ],
)
@pytest.mark.parametrize("is_paged", [False, True])
def test_the_last_step_is_taken_once(params, is_paged):
    features, labels, weights = table(300)
    matrix = matrix_of(features, labels, weights)
    if is_paged:
        parts = np.array_split(features, 3), np.array_split(labels, 3)
        matrix = gb.PagedDMatrix(lambda: zip(*parts, strict=True), page_rows=128)
    assert_same_model({"max_depth": 2} | params, matrix)
