"""The ranker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from gpuboost.notices import warn
from gpuboost.sklearn.calls import also_by_position, with_advice
from gpuboost.sklearn.docstrings import with_parameters
from gpuboost.sklearn.estimator import XGBModel, as_booster, eval_parts
from gpuboost.sklearn.functions import take_functions


@with_parameters
class GPUBoostRanker(XGBModel):
    """Learning to rank, with XGBoost's arguments. `XGBRanker` is this class.

    Queries come from `qid`, from `group`, or from a column of X named "qid", which is then not a
    feature. An argument that is None takes the default that is given here.

    Parameters
    ----------
    objective : str, loss or function, default "rank:ndcg"
        Usually "rank:ndcg", "rank:map" or "rank:pairwise".
    eval_metric : str, function or a list of them, optional
        What to score on each evaluation set, such as "ndcg@10". A function
        `(y_true, y_pred) -> float` is called for each query. By default, the objective's own.
    validation_fraction : float, optional
        The share of the queries to hold out as an evaluation set, when `fit` gets no `eval_set`.
    """

    _kind = "GPUBoostRanker"
    _scores_each_query = True

    @also_by_position
    def __init__(self, *, objective: Any = None, **kwargs: Any) -> None:
        super().__init__(objective=objective, **kwargs)

    @with_parameters
    @also_by_position
    @with_advice
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        group: Any = None,
        qid: Any = None,
        sample_weight: Any = None,
        base_margin: Any = None,
        eval_set: Sequence[tuple[Any, Any]] | None = None,
        eval_group: Sequence[Any] | None = None,
        eval_qid: Sequence[Any] | None = None,
        verbose: bool | int | None = False,
        xgb_model: Any = None,
        sample_weight_eval_set: Sequence[Any] | None = None,
        base_margin_eval_set: Sequence[Any] | None = None,
        feature_weights: Any = None,
    ) -> Self:
        """Train a new model, or continue `xgb_model`, and return the estimator.

        Parameters
        ----------
        y : array (rows,)
            Each row's relevance. Higher is better.
        sample_weight : array (queries,) or (rows,), optional
            Each query's weight, in the order in which they first appear, or repeated in its rows.
        """
        X, queries = self._with_queries(X, group, qid)
        data = self._training_matrix(
            X, y, feature_weights, weight=sample_weight, base_margin=base_margin, **queries
        )
        evals = []
        for features, labels, sizes, ids, weights, margins in eval_parts(
            eval_set,
            eval_group=eval_group,
            eval_qid=eval_qid,
            sample_weight_eval_set=sample_weight_eval_set,
            base_margin_eval_set=base_margin_eval_set,
        ):
            features, queries = self._with_queries(features, sizes, ids)
            evals.append(
                self._matrix(features, labels, weight=weights, base_margin=margins, **queries)
            )
        return self._fit(data, evals, verbose, as_booster(xgb_model))

    def _with_queries(self, X: Any, group: Any, qid: Any) -> tuple[Any, dict[str, Any]]:
        return _with_queries(X, group, qid)

    def _task(self, params: dict[str, Any], n_classes: int = 0) -> dict[str, Any]:
        return {"objective": "rank:ndcg"} | params

    @with_parameters
    def refit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        decay_rate: float = 0.0,
        group: Any = None,
        qid: Any = None,
    ) -> Self:
        """A new ranker with the same splits, whose leaves are fitted to these queries.

        Parameters
        ----------
        sample_weight : array (queries,) or (rows,), optional
            Each query's weight, as in `fit`.
        """
        X, queries = self._with_queries(X, group, qid)
        return self._refit(
            X, y, decay_rate, weight=sample_weight, base_margin=base_margin, **queries
        )

    @with_parameters
    def score(self, X: Any, y: Any, *, group: Any = None, qid: Any = None) -> float:
        """The last `eval_metric`, or else the objective's own metric, on these queries."""
        X, queries = self._with_queries(X, group, qid)
        self._check_width(X)
        booster, data = self.get_booster(), self._matrix(X, y, **queries).grouped_by_query()
        _, functions = take_functions(self._params(), by_query=True)
        if functions is not None and functions.order[-1] in functions.directions:
            return functions.means(booster.predict(data, True), data)[functions.order[-1]]
        return float(booster.eval(data).rpartition(":")[2])


def _with_queries(X: Any, group: Any, qid: Any) -> tuple[Any, dict[str, Any]]:
    """The features, and the DMatrix arguments that say which query each row is in."""
    if hasattr(X, "columns"):
        import narwhals

        frame = narwhals.from_native(X, eager_only=True)
        if "qid" in frame.columns:
            X = frame.drop("qid").to_native()
            qid = frame.get_column("qid").to_numpy() if qid is None and group is None else qid
    if group is None and qid is None:
        warn(
            "No queries were given, so all rows are ranked as one. Pass qid or group (eval_qid or "
            'eval_group for an eval_set), or put a column named "qid" in X.'
        )
    return X, {"group": group, "qid": qid}
