"""An automatic fit from end to end: from a DMatrix to one Booster and an account of it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.auto import account, folds, intervals, plans
from gpuboost.auto.search import Result, Search
from gpuboost.backends import select_backend
from gpuboost.booster import Booster
from gpuboost.boosting.fit import device_for
from gpuboost.boosting.start import begin
from gpuboost.callback import keep_rounds
from gpuboost.data import named_columns
from gpuboost.data.dmatrix import DMatrix
from gpuboost.data.offsets import Offset, check_objective
from gpuboost.params import Params, ParamsLike, canonical, parse_params
from gpuboost.tree.finders.presorted import is_mostly_absent

if TYPE_CHECKING:
    from gpuboost.boosting.scoring import MetricFunctions
    from gpuboost.model.model import Model

# The parameters that a user may give. The fit chooses the others.
ACCEPTED = frozenset(
    """objective num_class eval_metric device nthread seed verbosity monotone_constraints
    interaction_constraints calendar_parts use_category_order quantile_alpha expectile_alpha
    huber_slope tweedie_variance_power""".split()  # noqa: SIM905
)
MOST_CALIBRATION_ROWS = 30_000
LARGEST_FOR_SQUARED_LOG = 10.0  # A typical label. Its hessian is about 1 / label squared.


class Outcome(NamedTuple):
    booster: Booster
    out_of_fold: NDArray[np.float64]  # (n_rows, n_outputs) predictions; NaN if not held out
    metric: str
    scores: dict[str, float]  # Out of fold, by metric.
    constant_scores: dict[str, float]
    ignored: list[str]
    summary: str


def read_params(params: ParamsLike) -> Params:
    given = canonical(params)
    for name in sorted(set(given) - ACCEPTED):
        raise ValueError(
            f"The automatic fit chooses {name} itself. Leave it out, or set every parameter in an "
            "ordinary fit."
        )
    parsed = parse_params({"calendar_parts": True, "use_category_order": True} | given)
    if str(parsed.objective).startswith(("rank:", "survival:")):
        raise ValueError(
            f"The automatic fit classifies and regresses. For {parsed.objective}, use an ordinary "
            "fit with early stopping."
        )
    return parsed


class AutoFit:
    """`groups` and `time` have a value for each row, or name a column. So may one offset.

    `run` sets `outcome`, even if it then raises the KeyboardInterrupt that cut it short.
    """

    def __init__(
        self,
        params: ParamsLike,
        data: DMatrix,
        effort: str = "default",
        *,
        groups: Any = None,
        time: Any = None,
        offset: str | int | None = None,
        exposure: str | int | None = None,
        functions: MetricFunctions | None = None,
        is_regression: bool = False,
    ) -> None:
        self.outcome: Outcome | None = None
        self._effort = param_values.choice(*plans.EFFORTS)("effort", effort)
        self._params, self._functions = read_params(params), functions
        self._is_regression = is_regression
        self._backend = select_backend(device_for(self._params, data), self._params.nthread)
        if data.get_group().size:
            raise ValueError("The automatic fit does not rank. Pass the queries as groups.")
        self._groups = self._moments = None
        self._roles: dict[int, str] = {}  # Of the columns that no tree may read.
        if groups is not None:
            self._groups = folds.read_groups(named_columns.named_or_given("groups", groups, data))
        if isinstance(groups, str):  # What trees learned of it would be no use in a new group.
            self._roles[named_columns.find("groups", groups, data)] = "groups"
        if time is not None:
            self._moments = folds.read_moments(named_columns.named_or_given("time", time, data))
        self._offset = _read_offset(offset, exposure, data)
        if self._offset is not None:
            data = self._offset.applied(data)
            self._roles[self._offset.column] = self._offset.kind
        self._data = named_columns.emptied(data, self._roles).sharing_bins()

    @notices.once()
    def run(self) -> Outcome:
        progress, search = account.Progress(self._params.verbosity > 0), None
        try:
            search = self._search(progress)
            search.race()
            self.outcome = self._conclude(search, is_interrupted=False)
        except KeyboardInterrupt as interrupt:
            if search is not None:
                self.outcome = self._conclude(search, is_interrupted=True)
            keep_rounds(interrupt, self.outcome and self.outcome.booster)
            raise
        finally:
            progress.bar.close()
        return self.outcome

    def _search(self, progress: account.Progress) -> Search:
        backend, params, data = self._backend, self._params, self._data
        blank, _ = begin(backend, params, data, None, is_custom=False)
        if self._offset is not None:
            check_objective(self._offset.kind, blank.objective)
            blank.attributes |= self._offset.attributes
        if params.objective == "reg:squaredlogerror":
            _check_size(blank)
        counted = _counted(data)
        plan = plans.choose_plan(self._effort, self._shape(blank, data, counted))
        if self._moments is None:
            labels = data.get_label().reshape(data.num_row(), -1)[:, 0]
            dealt = folds.deal(
                plan.n_parts, plan.n_folds, params.seed, labels, counted, self._groups
            )
        else:
            dealt = folds.deal_in_time(
                plan.n_parts, plan.n_folds, self._moments, counted, self._groups
            )
        return Search(backend, params, data, blank, plan, dealt, self._functions, progress)

    def _shape(self, blank: Model, data: DMatrix, counted: NDArray[np.bool_]) -> plans.Shape:
        schema = blank.schema
        return plans.Shape(
            int(counted.sum()),
            schema.n_features,
            int(schema.n_categories.sum()),
            blank.n_outputs,
            is_classification=blank.objective.default_metric in ("logloss", "mlogloss"),
            is_sparse=is_mostly_absent(self._backend, data, schema),
            is_monotone=bool(self._params.monotone(schema.feature_names, schema.n_columns).any()),
        )

    def _conclude(self, search: Search, is_interrupted: bool) -> Outcome:
        result, held = search.finish(may_refit=not is_interrupted), search.validation
        model, predictions = result.model, self._predictions(result)
        if self._is_regression and model.n_outputs == 1:
            self._calibrate(search, model, predictions[:, 0], is_interrupted)
        out_of_fold = np.full((self._data.num_row(), model.n_outputs), np.nan)
        out_of_fold[held.rows] = predictions
        ignored = account.ignored_columns(search, model, self._roles)
        return Outcome(
            Booster._from_model(model, self._params),
            out_of_fold,
            held.metric,
            result.metrics,
            search.constant_metrics,
            [name for names in ignored.values() for name in names],
            account.describe(search, result, ignored, is_interrupted),
        )

    def _predictions(self, result: Result) -> NDArray[np.float64]:
        objective, backend = result.model.objective, self._backend
        return backend.download(
            objective.predictions(backend, result.margins, probabilities=True)
        ).T

    def _calibrate(
        self, search: Search, model: Model, predictions: NDArray[np.float64], is_hurried: bool
    ) -> None:
        """Give the model its intervals. In a hurry, the spread is the same in every row."""
        backend, held = self._backend, search.validation
        rows = np.flatnonzero(_counted(held.data))
        rows = rows[:: -(-len(rows) // MOST_CALIBRATION_ROWS)]
        if len(rows) < 2:
            return
        params = parse_params({"objective": "reg:gamma", "seed": self._params.seed})

        def learn(data: DMatrix) -> tuple[Model, NDArray[np.float64]]:
            data, counted = data.sharing_bins(), np.ones(len(rows), np.bool_)
            blank, _ = begin(backend, params, data, None, False, model.schema)
            plan = plans.plan_for_spread(self._shape(blank, data, counted))
            groups = search.folds.related(held.rows[rows], plan.n_parts)
            dealt = folds.deal(
                plan.n_parts, plan.n_folds, params.seed, data.get_label(), counted, groups
            )
            spread = Search(backend, params, data, blank, plan, dealt)
            if not is_hurried:
                spread.race()
            result = spread.finish()
            return result.model, self._predictions(result)[:, 0]

        with notices.once(silent=True):  # They have been given for the whole table.
            intervals.calibrate(model, held.data.slice(rows), predictions[rows], learn).store(model)


def _counted(data: DMatrix) -> NDArray[np.bool_]:
    weights = data.get_weight()
    return weights > 0 if weights.size else np.ones(data.num_row(), np.bool_)


def _check_size(blank: Model) -> None:
    if blank.base_margin.max() > LARGEST_FOR_SQUARED_LOG:
        notices.warn(
            "reg:squaredlogerror learns little from labels this large, since its hessians are "
            "tiny. Fit log(1 + y) with the default objective, which is the same loss."
        )


def _read_offset(
    offset: str | int | None, exposure: str | int | None, data: DMatrix
) -> Offset | None:
    if offset is not None and exposure is not None:
        raise ValueError("offset and exposure exclude each other. Add log(exposure) to the offset.")
    kind, column = ("exposure", exposure) if offset is None else ("offset", offset)
    return None if column is None else Offset(kind, named_columns.find(kind, column, data))
