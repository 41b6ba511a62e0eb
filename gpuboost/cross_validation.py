"""`cv`: cross-validation, with all the folds advancing a round at a time."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.boosting.fit import Fit, device_for
from gpuboost.boosting.live import LiveModel
from gpuboost.boosting.loop import boost
from gpuboost.boosting.scoring import Scorer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.monitoring import Monitor, gather_callbacks
from gpuboost.params import ParamsLike, canonical, parse_params

if TYPE_CHECKING:
    from gpuboost.boosting.custom import CustomMetric, CustomObjective
    from gpuboost.callback import TrainingCallback

Preprocess = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, ParamsLike]]


class Fold(NamedTuple):
    """One fold's data and model, under XGBoost's names."""

    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster


class Folds:
    """The `model` that callbacks get. What is set on it is set on every fold's Booster."""

    def __init__(self, cvfolds: list[Fold]) -> None:
        self.cvfolds = cvfolds
        self.best_iteration: int | None = None
        self.best_score: float | None = None

    def num_boosted_rounds(self) -> int:
        return max(fold.bst.num_boosted_rounds() for fold in self.cvfolds)

    def set_param(self, params: Any, value: Any = None) -> None:
        for fold in self.cvfolds:
            fold.bst.set_param(params, value)

    def attr(self, key: str) -> str | None:
        return self.cvfolds[0].bst.attr(key)

    def set_attr(self, **attributes: Any) -> None:
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)


@notices.once()
def cv(
    params: ParamsLike,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
    *,
    stratified: bool = False,
    folds: Any = None,
    metrics: str | Sequence[str] = (),
    obj: CustomObjective | None = None,
    maximize: bool | None = None,
    early_stopping_rounds: int | None = None,
    fpreproc: Preprocess | None = None,
    as_pandas: bool = True,
    verbose_eval: bool | int | None = None,
    show_stdv: bool = True,
    seed: int = 0,
    callbacks: Sequence[TrainingCallback] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
) -> Any:
    """Each round's mean and standard deviation of the scores over the folds.

    The columns are named like "test-rmse-mean": a DataFrame if `as_pandas` and pandas is
    installed, and otherwise a dict of lists. With early stopping they end at the best round.

    Queries are kept whole. `stratified` gives each fold its share of every label. `folds` replaces
    both: pairs of (training rows, test rows), or a scikit-learn splitter. `metrics` replaces
    `eval_metric`, and `fpreproc(dtrain, dtest, params)` may return other data and parameters for
    each fold. The other arguments are those of `train`.
    """
    if not isinstance(dtrain, DMatrix):
        raise TypeError(
            f"cv needs dtrain in memory, as a DMatrix(X, label=y), not {type(dtrain).__name__}."
        )
    n_rounds = param_values.integer(0)("num_boost_round", num_boost_round)
    callbacks = gather_callbacks(
        callbacks, early_stopping_rounds, maximize, verbose_eval, show_stdv
    )
    given = canonical(params)
    if metrics:
        given["eval_metric"] = metrics
    shared = parse_params(given)
    backend = select_backend(device_for(shared, dtrain), shared.nthread)
    if folds is None:
        random = np.random.RandomState(param_values.seed("seed", seed) % 2**32)
        splits = _make_splits(dtrain, nfold, stratified, random if shuffle else None)
    else:
        splits = _read_splits(dtrain, folds)

    fits, scorers, model = [], [], Folds([])
    for train_rows, test_rows in splits:
        train, test, own = dtrain.slice(train_rows), dtrain.slice(test_rows), shared
        if fpreproc is not None:
            train, test, changed = fpreproc(train, test, _as_given(params, given))
            own = parse_params(canonical(changed) | ({"eval_metric": metrics} if metrics else {}))
        fit = Fit(backend, own, train, evals=[(train, "train"), (test, "test")], obj=obj)
        objective = fit.state.model.objective
        fits.append(fit)
        scorers.append(Scorer(backend, own, objective, fit.evals, custom_metric, obj is not None))
        model.cvfolds.append(Fold(train, test, Booster._from_model(LiveModel(fit), own)))

    monitor = Monitor(model, [fold.bst for fold in model.cvfolds], fits, scorers, callbacks)
    try:
        monitor.start(shared, n_rounds)
        boost(fits, n_rounds, monitor)
    except KeyboardInterrupt as interrupt:
        interrupt.results = _table(monitor.log, None, as_pandas)  # type: ignore[attr-defined]
        interrupt.add_note("The scores so far are in the `results` attribute of this exception.")
        raise
    finally:
        monitor.close()
    for fold, fit in zip(model.cvfolds, fits, strict=True):
        fold.bst._model = fit.finish()
        if model.best_iteration is not None and model.best_iteration < fit.n_rounds:
            fold.bst.best_iteration = model.best_iteration
    monitor.finish()
    return _table(monitor.log, model.best_iteration, as_pandas)


def _as_given(params: ParamsLike, checked: dict[str, Any]) -> dict[str, Any]:
    """A copy for `fpreproc`, with the caller's own spellings where there are any."""
    return dict(params if isinstance(params, dict) else checked)


def _make_splits(
    data: DMatrix, nfold: int, stratified: bool, random: np.random.RandomState | None
) -> Iterable[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Deal rows, or whole queries, into folds. Rows of weight 0 go into none."""
    nfold = param_values.integer(2)("nfold", nfold)
    sizes = data.get_group()
    by_query = len(sizes) > 0
    if by_query and stratified:
        raise ValueError("stratified=True would split queries. Leave it out, or pass folds=.")
    n_units = len(sizes) if by_query else data.num_row()
    weights = data.get_weight()
    units = np.flatnonzero(weights) if len(weights) == n_units else np.arange(n_units)
    if nfold > len(units):
        kind = "queries" if by_query else "rows"
        raise ValueError(f"nfold is {nfold}, but the data has only {len(units)} {kind}.")
    if random is not None:
        units = random.permutation(units)

    assigned = np.full(n_units, -1)
    if stratified:
        labels = data.get_label()
        if labels.shape != (n_units,):
            raise ValueError("stratified=True needs one label for each row.")
        assigned[units[np.argsort(labels[units], kind="stable")]] = np.arange(len(units)) % nfold
    else:
        for fold, members in enumerate(np.array_split(units, nfold)):
            assigned[members] = fold
    if by_query:
        assigned = assigned[data._rows.queries()]
    for fold in range(nfold):
        yield np.flatnonzero((assigned != fold) & (assigned >= 0)), np.flatnonzero(assigned == fold)


def _read_splits(data: DMatrix, folds: Any) -> list[tuple[Any, Any]]:
    if hasattr(folds, "split") and not isinstance(folds, str):
        labels, queries = data.get_label(), data._rows.queries()
        folds = folds.split(np.empty((data.num_row(), 0)), labels if len(labels) else None, queries)
    try:
        splits = [(np.asarray(train), np.asarray(test)) for train, test in folds]
    except (TypeError, ValueError):
        raise TypeError(
            "folds must be pairs of (training rows, test rows) or a scikit-learn splitter. "
            "For a number of folds, use nfold=."
        ) from None
    if not splits or not all(train.size and test.size for train, test in splits):
        raise ValueError("folds needs at least one fold, and training and test rows in each.")
    return splits


def _table(log: TrainingCallback.EvalsLog, best_iteration: int | None, as_pandas: bool) -> Any:
    rounds = slice(None if best_iteration is None else best_iteration + 1)
    columns = {
        f"{data}-{metric}-{statistic}": [pair[position] for pair in scores[rounds]]
        for data, metrics in log.items()
        for metric, scores in metrics.items()
        for position, statistic in enumerate(("mean", "std"))
    }
    if as_pandas and importlib.util.find_spec("pandas"):
        import pandas

        shortest = min(map(len, columns.values()), default=0)  # Ctrl-C can split a round.
        return pandas.DataFrame({name: values[:shortest] for name, values in columns.items()})
    return columns
