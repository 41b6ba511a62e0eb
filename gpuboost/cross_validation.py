"""`cv`: cross-validation, with all the folds advancing a round at a time."""

from __future__ import annotations

import importlib.util
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.attributes import BEST
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.boosting.custom import for_user
from gpuboost.boosting.fit import Fit, device_for
from gpuboost.boosting.live import LiveModel
from gpuboost.boosting.loop import boost
from gpuboost.boosting.scoring import Scorer
from gpuboost.data.dmatrix import DMatrix
from gpuboost.layout import Array
from gpuboost.model import predict
from gpuboost.monitoring import Monitor, gather_callbacks
from gpuboost.params import ParamsLike, canonical, parse_params
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.custom import CustomMetric, CustomObjective
    from gpuboost.callback import TrainingCallback
    from gpuboost.data.dataset import Dataset

Preprocess = Callable[[DMatrix, DMatrix, dict[str, Any]], tuple[DMatrix, DMatrix, ParamsLike]]


class Fold(NamedTuple):
    """One fold's data and model, under XGBoost's names."""

    dtrain: DMatrix
    dtest: DMatrix
    bst: Booster


class Folds:
    """The `model` that callbacks get. What is set on it is set on every fold's Booster.

    The best round and its score wait here for `mark_best`, since a fold may have ended before it.
    """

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
        if key not in BEST:
            return self.cvfolds[0].bst.attr(key)
        return None if getattr(self, key) is None else str(getattr(self, key))

    def set_attr(self, **attributes: Any) -> None:
        for key in BEST.keys() & attributes.keys():
            value = attributes.pop(key)
            setattr(self, key, None if value is None else BEST[key](value))
        for fold in self.cvfolds:
            fold.bst.set_attr(**attributes)

    def mark_best(self) -> None:
        """Pass the best round, if one was chosen, on to the folds' Boosters."""
        for fold in self.cvfolds:
            if (
                self.best_iteration is not None
                and self.best_iteration < fold.bst.num_boosted_rounds()
            ):
                fold.bst.set_attr(best_iteration=self.best_iteration, best_score=self.best_score)


@notices.once()
def cv(
    params: ParamsLike,
    dtrain: DMatrix,
    num_boost_round: int = 10,
    nfold: int = 3,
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
    callbacks: Sequence[Any] | None = None,
    shuffle: bool = True,
    custom_metric: CustomMetric | None = None,
    *,
    return_models: bool = False,
    return_predictions: bool = False,
) -> Any:
    """Cross-validate: train a model for each fold, and score it on the rows that it left out.

    The folds advance a round at a time, so early stopping and callbacks see their mean score. The
    arguments up to `custom_metric`, and their order, are XGBoost's.

    Parameters
    ----------
    params : dict, or list of (name, value)
        As for `train`.
    dtrain : DMatrix
        The rows, in memory. If they have queries, each query is kept whole.
    num_boost_round : int, default 10
        The number of rounds.
    nfold : int, default 3
        The number of folds. Rows of weight 0 go into none.
    stratified : bool, default False
        Whether each fold gets its share of every label.
    folds : list of (training rows, test rows), or a scikit-learn splitter, optional
        Your own folds, in place of `nfold`, `stratified`, `seed` and `shuffle`. Rows are given by
        number or by mask. A splitter gets the labels, and the queries as its groups.
    metrics : str or list of str, optional
        Replaces the parameter `eval_metric`.
    obj : callable, optional
        Your own objective, as for `train`.
    maximize : bool, optional
        Whether early stopping takes a higher score as better. By default the metric says.
    early_stopping_rounds : int, optional
        Stop when the mean of the last metric on the test rows has not improved for this many
        rounds. The table, the models' predictions and those out of fold end at the best round.
    fpreproc : callable, optional
        `fpreproc(dtrain, dtest, params)` returns the same three, to be used for that fold. With
        `return_predictions` it must keep the test rows, in their order.
    as_pandas : bool, default True
        Whether the table is a DataFrame, if pandas is installed. Otherwise it is a dict of lists.
    verbose_eval : bool or int, optional
        Print the scores every round (True), or every so many rounds.
    show_stdv : bool, default True
        Whether the printed means are followed by their standard deviations.
    seed : int, default 0
        The seed with which rows are shuffled into folds.
    callbacks : list, optional
        As for `train`. Their scores are pairs (mean, standard deviation).
    shuffle : bool, default True
        Whether to shuffle. If not, each fold is a run of adjacent rows.
    custom_metric : callable, optional
        Your own score, as for `train`.
    return_models : bool, default False
        Whether to return the folds' models too.
    return_predictions : bool, default False
        Whether to return the out-of-fold predictions too.

    Returns
    -------
    table : DataFrame or dict
        A row for each round, and columns such as "train-rmse-mean" and "test-rmse-std". It is
        returned alone, or as the first of a tuple with whichever of the others were asked for.
    models : list of Booster
        With `return_models`, each fold's model.
    predictions : array
        With `return_predictions`, what `predict` gives for each row of `dtrain`, in that order,
        from the model that was tested on the row. It is NaN if none was. If several were, their
        margins are averaged. For data on a GPU it is a CuPy array.

    Raises
    ------
    KeyboardInterrupt
        After Ctrl-C. Its `results` attribute holds the table so far.

    Examples
    --------
    >>> table = gb.cv(params, data, 500, nfold=5, early_stopping_rounds=20)
    >>> table, models, predictions = gb.cv(
    ...     params, data, 100, return_models=True, return_predictions=True
    ... )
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

    fits, scorers, tested, model = [], [], [], Folds([])
    for train_rows, test_rows in splits:
        train, test, own = dtrain.slice(train_rows), dtrain.slice(test_rows), shared
        if fpreproc is not None:
            train, test, changed = fpreproc(train, test, _as_given(params, given))
            own = parse_params(canonical(changed) | ({"eval_metric": metrics} if metrics else {}))
        fit = Fit(backend, own, train, evals=[(train, "train"), (test, "test")], obj=obj)
        own, objective = fit.state.params, fit.state.model.objective
        if return_predictions:
            tested.append(_tested_rows(dtrain, test_rows, test))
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
    monitor.collect()
    monitor.finish()
    model.mark_best()
    results = [_table(monitor.log, model.best_iteration, as_pandas)]
    if return_models:
        results.append([fold.bst for fold in model.cvfolds])
    if return_predictions:
        results.append(_out_of_fold(backend, dtrain, model.cvfolds, tested))
    return tuple(results) if len(results) > 1 else results[0]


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


def _tested_rows(data: DMatrix, rows: Any, test: Dataset) -> NDArray[np.intp]:
    """The numbers in `data` of a fold's test rows, which may have been given as a mask."""
    numbers = np.arange(data.num_row())[rows]
    if test.num_row() != len(numbers):
        raise ValueError(
            f"fpreproc turned {len(numbers)} test rows into {test.num_row()}, so their predictions "
            "cannot be put back in place. Keep the test rows, or leave return_predictions out."
        )
    return numbers


def _out_of_fold(
    backend: Backend, data: DMatrix, folds: Sequence[Fold], tested: Sequence[NDArray[np.intp]]
) -> Any:
    """Each row's prediction from the mean margin of the models that were tested on it."""
    n_rows, objective = data.num_row(), folds[0].bst._model.objective
    means = backend.zeros((objective.n_outputs, n_rows), np.float64)
    counts = backend.zeros(means.shape, np.int64)
    for fold, rows in zip(folds, tested, strict=True):
        model = fold.bst._model
        if (model.objective.kind.link, model.n_outputs) != (objective.kind.link, len(means)):
            raise ValueError(
                "fpreproc gave the folds objectives that predict different things, so their "
                "predictions do not fit one array. Use return_models instead."
            )
        margins = predict.margins(backend, model, fold.dtest, model.resolve_rounds(None))
        places = np.full(n_rows, -1)
        places[rows] = np.arange(len(rows))
        arguments = backend.upload(places), n_rows, margins, len(rows), means, counts
        backend.for_each(_add_to_mean, means.size, *arguments, cost=4)
    predictions = objective.predictions(backend, means)
    backend.for_each(_blank_untested, predictions.size, counts, predictions)
    result = for_user(backend, data, predictions)
    backend.synchronize()  # So that deleting the data frees it.
    return result


@portable
def _add_to_mean(
    index: int,
    places: Array,
    n_rows: int,
    margins: Array,
    n_tested: int,
    means: Array,
    counts: Array,
) -> None:
    """`places` holds each row's position among one fold's test rows, or -1."""
    output, place = index // n_rows, places[index % n_rows]
    if place >= 0:
        counts[index] += 1
        means[index] += (margins[output * n_tested + place] - means[index]) / float(counts[index])


@portable
def _blank_untested(index: int, counts: Array, predictions: Array) -> None:
    if counts[index] == 0:
        predictions[index] = math.nan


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
