"""What the plots hold once they are rendered."""

import itertools

import numpy as np
import pandas as pd
import pytest

import gpuboost as gb
from gpuboost.data.schema import Schema
from gpuboost.params import parse_params
from tests.reference_trees import model_of, random_tree, with_vectors

pyplot = pytest.importorskip("matplotlib.pyplot")

MARKUP = r"$\nothing^$"  # Rendering this as mathematics fails.
NAMES = [MARKUP, "_age", "a name so long that it would crowd out the picture itself", "city"]


@pytest.fixture(autouse=True)
def figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def booster_of(n_splits):
    model = model_of([random_tree(np.random.default_rng(1), 4, n_splits, {3: 3})], 4)
    model.schema = Schema(4, NAMES, categories=[None, None, None, [MARKUP, "Lyon", "Oslo"]])
    return gb.Booster._from_model(model, parse_params({}))


def rendered(ax, texts):
    ax.figure.canvas.draw()
    return [text.get_text() for text in texts]


def test_importance_has_the_largest_bar_on_top():
    booster = booster_of(30)
    scores = booster.get_score(importance_type="gain")
    ax = gb.plot_importance(booster, importance_type="gain")
    assert MARKUP in rendered(ax, ax.get_yticklabels())
    bars = sorted(ax.patches, key=lambda bar: -bar.get_window_extent().y0)
    assert [bar.get_width() for bar in bars] == sorted(scores.values(), reverse=True)

    ax = gb.plot_importance({"a": 1, "b": [-2, 1], "c": -2}, max_num_features=2, title=MARKUP)
    assert rendered(ax, [*ax.get_yticklabels(), *ax.texts]) == ["b", "c", "3", "-2"]


@pytest.mark.parametrize("own_axes", [False, True])
def test_a_trees_boxes_are_all_there_and_do_not_overlap(own_axes):
    ax = pyplot.figure(figsize=(12, 6)).add_subplot() if own_axes else None
    ax = gb.plot_tree(booster_of(14), ax=ax, max_depth=None, with_stats=True)
    boxes = [text for text in ax.texts if text.get_bbox_patch()]
    labels = rendered(ax, boxes)
    assert len(labels) == 29
    assert any(label.startswith(f"{MARKUP} <") for label in labels)
    assert any(label.startswith("city") and "Lyon" in label for label in labels)
    extents = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


@pytest.mark.parametrize(
    ("vector", "label"),
    [
        ([0.5, -2.0], "[+0.5, -2]"),
        ([0.1, 3.0, 0.0, -7.0, 0.2, 1.0], "3: -7, 1: +3, 5: +1\nand 3 more outputs"),
    ],
)
def test_a_vector_leaf_shows_its_largest_values(vector, label):
    rng = np.random.default_rng(0)
    tree = with_vectors(rng, random_tree(rng, 4, 9), len(vector))
    tree.values[-1] = vector
    booster = gb.Booster._from_model(model_of([tree], 4, len(vector)))
    ax = gb.plot_tree(booster, max_depth=None, with_stats=True)
    assert any(text.startswith(f"{label}\ncover") for text in rendered(ax, ax.texts))
    extents = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))


def test_a_tree_says_where_it_is_cut():
    ax = gb.plot_tree(booster_of(14), max_depth=1, rankdir="LR")
    assert ax.get_title().startswith("Tree 0, to depth 1 of ")
    assert sum(text.get_bbox_patch() is not None for text in ax.texts) == 3
    assert len(gb.plot_tree(booster_of(0)).texts) == 1


def test_learning_curves_from_training_and_from_cv():
    log = {"_fit": {"mae": [5, 4], MARKUP: [3, 2]}, MARKUP: {"mae": [7, 6], MARKUP: [4, 5]}}
    ax = gb.plot_learning_curves(log)
    assert rendered(ax, ax.get_legend().get_texts()) == ["_fit", MARKUP]
    assert [line.get_ydata().tolist() for line in ax.lines] == [[3, 2], [4, 5]]

    folds = {"test-aft-nloglik-mean": [2.0, 1.0], "test-aft-nloglik-std": [0.5, 0.25]}
    for results in (folds, pd.DataFrame(folds)):
        ax = gb.plot_learning_curves(results, metric="aft-nloglik")
        band = ax.collections[0].get_paths()[0].vertices[:, 1]
        assert set(band) == {0.75, 1.25, 1.5, 2.5}


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: gb.plot_importance(booster_of(0)), "no splits"),
        (lambda: gb.plot_importance("model.json"), "booster must be"),
        (lambda: gb.plot_importance(dict.fromkeys(range(501), 1)), "Set max_num_features"),
        (lambda: gb.plot_importance({"a": 1}, max_num_features=0), "max_num_features must be"),
        (lambda: gb.plot_tree(booster_of(1), tree_idx=1), "has 1 trees"),
        (lambda: gb.plot_tree(booster_of(200), max_depth=None), "Lower max_depth"),
        (lambda: gb.plot_learning_curves({}), "holds no metrics"),
        (lambda: gb.plot_learning_curves(booster_of(1)), "results must be"),
        (lambda: gb.plot_learning_curves({"a": {"mae": [1]}}, metric="auc"), "must be one of"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(plot, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plot()
    assert not pyplot.get_fignums()
