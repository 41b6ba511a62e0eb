"""The ranker."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, Self

from gpuboost.sklearn.estimator import Estimator, as_booster, eval_parts
from gpuboost.sklearn.fit_arguments import with_advice
from gpuboost.sklearn.functions import take_functions


class GPUBoostRanker(Estimator):
    """Learning to rank, with `XGBRanker`'s arguments. The objective is rank:ndcg by default.

    Queries come from `qid`, from `group`, or from a column of X named "qid", which is then not a
    feature. `validation_fraction` holds out whole queries. A function in `eval_metric` is called
    for each query.
    """

    _scores_each_query = True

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
        """Train on relevance labels. `sample_weight` holds a weight for each query."""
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
        warnings.warn(
            "No queries were given, so all rows are ranked as one. Pass qid or group (eval_qid or "
            'eval_group for an eval_set), or put a column named "qid" in X.',
            stacklevel=5,
        )
    return X, {"group": group, "qid": qid}
