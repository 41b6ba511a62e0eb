"""Tiny fits and predictions that between them run every built-in loop, with every type of argument.

Running them is how code is compiled ahead of time, so a new feature needs a place here. The tests
fail on a wheel that has to compile anything built in. Only NumPy is needed. Each rehearsal stands
alone, and shares little code with the others, so that several processes can take one each.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices
from gpuboost.auto.fit import AutoFit
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import packing
from gpuboost.backends.cpu.predict import FEWEST_CODED_ROWS
from gpuboost.booster import Booster
from gpuboost.boosting.linear_columns import make_blocks
from gpuboost.cross_validation import cv
from gpuboost.data import class_weights
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.inputs.sparse import SparseTable
from gpuboost.data.numbering import numbered
from gpuboost.data.paging.paged import PagedDMatrix
from gpuboost.data.schema import Schema
from gpuboost.interpret import shap_values
from gpuboost.metrics.names import POINTWISE, RANKING
from gpuboost.objective import TreeObjective
from gpuboost.objectives import links
from gpuboost.objectives.objective import NAMES
from gpuboost.objectives.softmax import Softmax
from gpuboost.training import train, train_together

N_ROWS, N_COLUMNS = 320, 8
ROWS = np.arange(N_ROWS)
VALUES = np.sin(np.outer(ROWS + 1, np.arange(1, N_COLUMNS + 1)) ** 1.5)
SHARES = (VALUES[:, 0] + VALUES[:, 1] + 2.5) / 5  # Labels that suit every regression.
FLAGS, CLASSES = SHARES > 0.5, np.digitize(SHARES, [0.4, 0.6])
WEIGHTS = 1.0 + ROWS % 3
CATEGORIES: dict[str, Any] = {"feature_types": [*"q" * (N_COLUMNS - 2), "c", "c"]}

QUIET = {"device": "cpu", "nthread": 1, "verbosity": 0}
BASE = QUIET | {"max_depth": 3, "min_child_weight": 0.0}
SOFTMAX: dict[str, Any] = {"objective": "multi:softprob", "num_class": 3}
VECTORS = SOFTMAX | {"multi_strategy": "multi_output_tree"}
MONOTONE_VECTORS: dict[str, Any] = VECTORS | {"monotone_constraints": [1]}
ADABOOST: dict[str, Any] = {"booster": "adaboost", "num_class": 3}
LINEAR = {"booster": "gblinear"}


def _sparse(values: NDArray[Any]) -> SparseTable:
    """Only the largest values, so that the methods for sparse data are chosen."""
    is_kept = values > 0.98
    starts = np.r_[0, is_kept.sum(axis=1).cumsum()]
    return SparseTable(values[is_kept], is_kept.nonzero()[1], starts, values.shape[1])


def _with_categories(values: NDArray[Any]) -> NDArray[Any]:
    return np.c_[values[:, :-2], ROWS % 3, CLASSES * 4 + ROWS % 4].astype(values.dtype)


def _in_memory(label: Any) -> list[DMatrix]:
    """Every form in which the back end sees a table."""
    return [
        matrix
        for values in (VALUES, VALUES.astype(np.float32))
        for matrix in (
            DMatrix(values, label),
            DMatrix(_with_categories(values), label, weight=WEIGHTS, **CATEGORIES),
            DMatrix(_sparse(values), label),
            DMatrix(_sparse(values), label, weight=WEIGHTS),
        )
    ]


def _fit(data: Any, params: dict[str, Any], **options: Any) -> Booster:
    """Scores a second set as well, whose margins come from walking the new trees."""
    held = data.slice(ROWS) if isinstance(data, DMatrix) else data
    params = (QUIET if params.get("booster") == "gblinear" else BASE) | params
    return train(params, data, 3, [(held, "held")], verbose_eval=False, **options)


def _apply(model: Booster, data: DMatrix, has_trees: bool = True) -> None:
    """Few rows or few trees are walked in other ways than many."""
    for rows, rounds in itertools.product((data, data.slice([0, 1])), [(0, 0), (0, 1)]):
        model.predict(rows, iteration_range=rounds if has_trees else (0, 0))
        if has_trees:
            model.predict(rows, iteration_range=rounds, pred_leaf=True)
    few = data.slice([0, 1])
    model.predict(few, pred_contribs=True)
    model.predict(few, pred_interactions=True)
    shap_values(model, few, X_background=few)


def trees() -> None:
    for values in (VALUES, VALUES.astype(np.float32)):  # These are too full to be kept sparse.
        _fit(DMatrix(_sparse(values + 1), SHARES), {})
        _fit(DMatrix(_sparse(values), SHARES), {"max_bin": 3})  # So few bins get histograms.
    many_levels = DMatrix(ROWS[:, None], SHARES, feature_types=["c"])  # Its bins are wide.
    _fit(many_levels, {"min_cat_rows": 1})
    for data in _in_memory(SHARES):
        for method in ("hist", "approx", "exact"):
            if not (method == "exact" and "c" in (data.feature_types or ())):
                _fit(data, {"tree_method": method, "gamma": 1e-3})


def tree_options() -> None:
    data = DMatrix(_with_categories(VALUES), CLASSES, weight=WEIGHTS, **CATEGORIES)
    columns = {f"colsample_by{part}": 0.9 for part in ("tree", "level", "node")}
    options: list[dict[str, Any]] = [
        columns | {"subsample": 0.8, "interaction_constraints": [[0, 1]]},
        {"subsample": 0.5, "sampling_method": "gradient_based"},
        {"grow_policy": "symmetric", "random_thresholds": 2},
        {"booster": "gbdt", "objective": "reg:absoluteerror", "monotone_constraints": [1]},
        {"rate_drop": 0.9, "num_parallel_tree": 2},
    ]
    for params in options:
        _fit(data, params)
    data.set_info(feature_weights=np.arange(1.0, N_COLUMNS + 1))
    _fit(data, columns | {"booster": "gbdt", "objective": "count:poisson", "subsample": 0.8})
    _fit(data, {}, obj=lambda margins, _: (margins - CLASSES, WEIGHTS))
    cv(BASE, data, 2, as_pandas=False, return_predictions=True)


def channels() -> None:
    for data in _in_memory(CLASSES):
        _fit(data, VECTORS)
        _fit(data, MONOTONE_VECTORS)
        _fit(data, ADABOOST)
        if "c" not in (data.feature_types or ()):
            _fit(data, ADABOOST | {"tree_method": "exact"})
    rows = np.tile(ROWS, 8)  # With more rows than bins, histograms have a place for every bin.
    kinds = VECTORS, MONOTONE_VECTORS, ADABOOST
    for data, params in itertools.product(_in_memory(CLASSES)[:3], kinds):
        _fit(data.slice(rows), params | {"max_bin": 300})
        _fit(data.slice(rows), params | {"max_bin": 8})
    data = DMatrix(VALUES, CLASSES)
    _fit(data, VECTORS | {"sketch_size": 2, "subsample": 0.8, "tree_method": "approx"})
    _fit(data, VECTORS | {"subsample": 0.5, "sampling_method": "gradient_based"})
    _fit(data, VECTORS | {"rate_drop": 0.9})
    _fit(data, MONOTONE_VECTORS | {"booster": "gbdt"})
    _fit(data, VECTORS, obj=_SplitOnMeans())
    _fit(DMatrix(VALUES, FLAGS), {"booster": "adaboost"})


class _SplitOnMeans(TreeObjective):
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        return y_pred - VALUES[:, :3], np.ones_like(y_pred)

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any]:
        return grad.mean(axis=1), hess.mean(axis=1)


def revisions() -> None:
    for data, params in itertools.product(_in_memory(CLASSES), (BASE, VECTORS)):
        _fit(data, params).refit(data)
    data = DMatrix(VALUES, CLASSES, weight=WEIGHTS)
    update = {"process_type": "update", "updater": "refresh,prune"}
    for params in ({"objective": "reg:absoluteerror"}, SOFTMAX | {"booster": "gbdt"}):
        _fit(data, update, xgb_model=_fit(data, params))


def linear() -> None:
    for data in _in_memory(SHARES):
        if "c" not in (data.feature_types or ()):
            _apply(_fit(data, LINEAR | {"feature_selector": "shuffle"}), data, has_trees=False)
    _fit(DMatrix(VALUES + 10, SHARES), LINEAR | {"updater": "coord_descent"})
    _fit(DMatrix(_sparse(VALUES + 1.8), SHARES), LINEAR)
    backend = select_backend("cpu", 1)
    for dtype, n_entries in itertools.product((np.float32, np.float64), (9, 2**12)):
        row = (np.arange(2**15 + 1)[None] < n_entries).astype(dtype)  # Its features share blocks.
        for data in (DMatrix(row), DMatrix(_sparse(row))):
            make_blocks(backend, data.features(backend, Schema(row.size)), None, [], True)


def _convert_as_xgboost() -> None:
    """The link of XGBoost's expectiles, which no fit here has."""
    links.predict(select_backend("cpu", 1), "gaps", (0.2, 0.8), np.zeros((2, 2)), None)
    links.predict_row("gaps", (0.2, 0.8), np.zeros(2))


def predictions() -> None:
    plain = DMatrix(VALUES, CLASSES)
    for params in (SOFTMAX, VECTORS):
        model = train(BASE | params, plain, 30)
        model.inplace_predict(VALUES[:1])
        model.inplace_predict(np.resize(VALUES, (FEWEST_CODED_ROWS, N_COLUMNS)))
        for data in _in_memory(CLASSES):
            if "c" not in (data.feature_types or ()):
                _apply(model, data)
    _convert_as_xgboost()
    names = "binary:logistic", "binary:exponential", "count:poisson"
    for params in [SOFTMAX, *({"objective": name} for name in names)]:
        model = train(BASE | params, DMatrix(VALUES, FLAGS), 1)
        shap_values(model, VALUES[:2], X_background=VALUES[:2], scale="prediction")


def objectives(names: list[str]) -> None:
    for name in names:
        fields: dict[str, Any] = {"label": FLAGS if name.startswith(("binary", "rank")) else SHARES}
        variants: list[dict[str, Any]] = [{}]
        if name.startswith("multi"):
            fields, variants = {"label": CLASSES}, [{"num_class": 3}]
        elif name.startswith("rank"):
            fields |= {"qid": ROWS // 16, "weight": 1.0 + ROWS // 16}
            variants += [{"lambdarank_pair_method": "mean"}, {"lambdarank_unbiased": True}]
        elif name in ("reg:quantileerror", "reg:expectileerror"):
            setting = name[4:].replace("error", "_alpha")
            variants = [{setting: [0.2, 0.8]}, {setting: [0.8, 0.2]}]
        elif name == "reg:huber":
            variants += [{"huber_alpha": 0.9}]
        elif name == "survival:aft":
            fields = {"label_lower_bound": SHARES, "label_upper_bound": SHARES + FLAGS}
            variants = [{"aft_loss_distribution": d} for d in ("normal", "logistic", "extreme")]
        for variant, booster in itertools.product(variants, ("gbtree", "gbdt")):
            if booster == "gbtree" or not name.startswith(("rank", "survival:cox")):
                params = {"objective": name, "booster": booster} | variant
                model = _fit(DMatrix(VALUES, **fields), params)
                model.inplace_predict(VALUES[:1])
                model.inplace_predict(VALUES)
                model._model.objective.predict_row(np.zeros(model._model.n_outputs))


def many_classes() -> None:
    """Where there is no room for every class's derivatives, they are written one at a time."""
    data, backend = DMatrix(VALUES, CLASSES), select_backend("cpu", 1)
    objective = train(BASE | SOFTMAX, data, 0)._model.objective
    softmax = Softmax(objective, backend, data.targets(backend))
    margins, *derivatives = np.zeros((3, 3, N_ROWS))
    softmax.begin_round(margins)
    softmax.gradients_of(0, margins, *derivatives)


def metrics() -> None:
    settings = {"quantile_alpha": 0.5, "expectile_alpha": 0.5, "tweedie_variance_power": 1.5}
    areas, binary = ["auc", "aucpr"], {"objective": "binary:logistic"}
    _fit(DMatrix(VALUES, FLAGS), binary | settings | {"eval_metric": [*POINTWISE, *areas]})
    _fit(DMatrix(VALUES, FLAGS), {"objective": "binary:logitraw", "eval_metric": ["logloss", "f1"]})
    _fit(DMatrix(VALUES, np.c_[FLAGS, ~FLAGS]), binary | {"eval_metric": ["f1", "f1_samples"]})
    _fit(DMatrix(VALUES, CLASSES), SOFTMAX | {"eval_metric": ["merror", "mlogloss", "f1", *areas]})
    _fit(DMatrix(VALUES, FLAGS, qid=ROWS // 16), binary | {"eval_metric": [*RANKING, *areas]})
    long_query = DMatrix(np.tile(VALUES, (2, 1)), np.tile(FLAGS, 2), group=[2 * N_ROWS])
    train(BASE | {"objective": "rank:ndcg"}, long_query, 1)
    bounds = DMatrix(VALUES, label_lower_bound=SHARES, label_upper_bound=SHARES + FLAGS)
    _fit(bounds, {"objective": "survival:aft", "eval_metric": "interval-regression-accuracy"})


class _OneOfTwo:
    """A communicator whose other worker has the same rows."""

    rank, size = 0, 2

    def allreduce(self, array: NDArray[np.int64]) -> None:
        words = np.empty(packing.most_words(array.size), np.int32)
        packing.pack(array, words)
        packing.add_packed(words, array)

    def allgather(self, item: Any) -> list[Any]:
        return [item, item]


def pages_and_workers() -> None:
    for values in (VALUES, VALUES.astype(np.float32)):
        batches = partial(iter, [{"data": values, "label": SHARES, "weight": WEIGHTS}] * 2)
        _fit(PagedDMatrix(batches, page_rows=N_ROWS), {})
    backend = select_backend("cpu", 1, _OneOfTwo())
    for data in _in_memory(SHARES):
        if not data.is_sparse:
            train_together(backend, BASE, data, 1)
        numbered(backend, data.targets(backend), [0], [N_ROWS])
    class_weights.count_classes(CLASSES, None, 3)
    class_weights.weigh_rows(CLASSES, WEIGHTS, np.ones((1, 3)))


def automatic() -> None:
    days = np.datetime64("2000-01-01T00") + ROWS * 7
    table = np.array([days.tolist(), WEIGHTS, *VALUES.T[:2]], object).T
    counts = DMatrix(table, np.round(9 * SHARES + 3 * (ROWS % 24 < 12)), weight=WEIGHTS)
    fit = AutoFit(QUIET | {"objective": "count:poisson"}, counts, "fast", exposure=1)
    model = fit.run().booster
    _apply(model, counts)
    model.refit(counts)
    AutoFit(QUIET, DMatrix(VALUES, SHARES), "fast", groups=ROWS // 80).run()
    many = DMatrix(VALUES, CLASSES * 3 + ROWS % 3)
    AutoFit(QUIET | SOFTMAX | {"num_class": 9}, many, "fast", time=ROWS).run()


REHEARSALS: dict[str, Callable[[], None]] = {
    "trees": trees,
    "channels": channels,
    "predictions": predictions,
    "regression": partial(objectives, [name for name in NAMES if name.startswith("reg")]),
    "other objectives": partial(objectives, [name for name in NAMES if not name.startswith("reg")]),
    "tree options": tree_options,
    "revisions": revisions,
    "metrics": metrics,
    "many classes": many_classes,
    "linear": linear,
    "automatic": automatic,
    "pages and workers": pages_and_workers,
}


def rehearse(*names: str) -> None:
    """Run those rehearsals, or all of them."""
    with notices.once(silent=True):
        for name in names or REHEARSALS:
            REHEARSALS[name]()
