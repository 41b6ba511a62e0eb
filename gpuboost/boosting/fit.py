"""One model in training: its data, its margins and its booster's step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from gpuboost.boosting.custom import CustomObjective, CustomProblem
from gpuboost.boosting.start import begin, inherit_params
from gpuboost.boosting.step import Rows, State, Step
from gpuboost.data.dataset import Dataset
from gpuboost.layout import Tree, VectorTree
from gpuboost.model import predict
from gpuboost.model.forest import Forest
from gpuboost.notices import warn
from gpuboost.params import Params, lasting_params, parse_params

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.model.model import Model
    from gpuboost.objectives import Problem

# What a callback may set between rounds. The step is built again for any but `eta`.
_ADJUSTABLE = frozenset(
    """eta gamma max_depth max_leaves min_child_weight max_delta_step reg_lambda reg_alpha subsample
    sampling_method colsample_bytree colsample_bylevel colsample_bynode grow_policy max_bin seed
    max_cat_to_onehot max_cat_threshold cat_smooth cat_penalty sketch_size rate_drop skip_drop
    one_drop sample_type normalize_type feature_selector top_k tolerance verbosity random_thresholds
    multi_strategy refresh_leaf given""".split()  # noqa: SIM905
)
_READ_BY_LOSSES = frozenset({"reg_lambda", "max_delta_step", "seed"})
_NAMES = tuple(field.name for field in fields(Params))


class Fit:
    """Starts a new model, or carries on from a copy of `model`, or revises that copy's trees.

    `iteration` is what an `Objective` is told in the first round, and the first round to revise.
    """

    def __init__(
        self,
        backend: Backend,
        params: Params,
        dtrain: Dataset,
        *,
        evals: Iterable[tuple[Dataset, str]] | None = None,
        model: Model | None = None,
        obj: CustomObjective | None = None,
        iteration: int = 0,
    ) -> None:
        _check_dataset("dtrain", dtrain)
        params = dtrain._with_max_bin(params)
        if model is not None:
            dtrain = dtrain._as_wide_as(model.schema)
        if obj is not None and dtrain.grouped_by_query() is not dtrain:
            warn(
                "The rows of a query are not adjacent, so obj gets a copy of them that is grouped "
                "by query. It must read labels from its arguments, or else sort the rows by qid."
            )
        dtrain, named = dtrain.grouped_by_query(), _read_evals(evals)
        if model is not None:
            params = inherit_params(params, model)
        self._revised = model if params.process_type == "update" else None
        model, problem = _begin(backend, params, dtrain, model, obj is not None, iteration)
        self.n_rounds = self.first_round = model.n_rounds

        def rows(dataset: Dataset) -> Rows:
            dataset.expect_fit(backend)
            # Before the first tree, the training set's raw features need not be read or uploaded.
            is_blank = dataset is dtrain and model.n_rounds == 0 and model.booster != "gblinear"
            margins = predict.base_margins if is_blank else predict.margins
            return Rows(dataset, dataset.targets(backend), margins(backend, model, dataset))

        distinct = {id(dataset): dataset for dataset in (dtrain, *named.values())}
        by_identity = {identity: rows(dataset) for identity, dataset in distinct.items()}
        train, *held_out = by_identity.values()
        self.evals = {name: by_identity[id(dataset)] for name, dataset in named.items()}
        for name, part in self.evals.items():
            _check_offsets(name, train, part)
        loss: Problem | CustomProblem | None = problem
        if obj is not None:
            start = self.first_round - (iteration or 0)
            loss = CustomProblem(backend, dtrain, train.targets, obj, params.reg_lambda, start)
        assert loss is not None
        earlier = None if self._revised is None else self._revised.forest("Revising")
        self.state = State(backend, params, model, loss, train, held_out, earlier=earlier)
        self.step = _make_step(self.state)
        self.queue_scores: Callable[[], None] = lambda: None  # Ends each round, in the same graph.

    def adjust(self, params: Params) -> None:
        """Use these parameters from the next round on."""
        state = self.state
        if params is state.params:
            return
        changed = {name for name in _NAMES if getattr(params, name) != getattr(state.params, name)}
        if fixed := sorted(changed - _ADJUSTABLE):
            raise ValueError(
                f"{fixed[0]} cannot change during training. Finish this fit, then start another "
                "with xgb_model=."
            )
        state.params = params
        if changed - {"eta", "given"}:
            self.collect()
            for rows in (state.train, *state.held_out):
                fresh = predict.margins(state.backend, state.model, rows.dataset)
                state.backend.copy_into(rows.margins, fresh)
            if isinstance(state.problem, CustomProblem):
                state.problem.penalty = params.reg_lambda
            elif changed & _READ_BY_LOSSES:
                state.model.objective = replace(state.model.objective, params=params)
                state.problem = state.model.objective.bind(state.backend, state.train.targets)
            self.step = _make_step(state)

    def collect(self) -> Model:
        """The model, with every finished round in it."""
        self.step.collect()
        if isinstance(self.state.problem, CustomProblem):
            self.state.problem.check()
        return self.state.model

    def finish(self) -> Model:
        """The model, with a warning if `min_child_weight` kept it from learning."""
        model, params = self.collect(), self.state.params
        self.state.backend.synchronize()  # So that deleting the training data frees it.
        if self._revised is not None:
            _keep_best_round(self._revised, model)
            model.history = {name: of[: model.n_rounds] for name, of in model.history.items()}
        elif isinstance(model.learner, Forest) and params.verbosity > 0:
            trees = model.learner.trees[model.learner.round_starts[self.first_round] :]
            if trees and all(len(tree.nodes) == 1 for tree in trees):
                cover = max(map(_root_hessians, trees))
                if cover < 2 * params.min_child_weight and self.state.train.targets.n_rows > 1:
                    warn(
                        f"No tree could split: each child needs hessians that sum to "
                        f"min_child_weight={params.min_child_weight:g}, and all the rows together "
                        f"have {cover:.3g}. Lower min_child_weight, or scale the weights up."
                    )
        return model

    def final_params(self) -> Params:
        """Those that the Booster keeps. For a refit, they name the eta that set all its leaves."""
        params = self.state.params
        has_old_leaves = self.first_round > 0 or (
            self._revised is not None and not params.refreshes_leaves
        )
        return parse_params(
            lasting_params(params) | ({} if has_old_leaves else {"eta": params.eta})
        )


def _begin(
    backend: Backend,
    params: Params,
    dtrain: Dataset,
    earlier: Model | None,
    is_custom: bool,
    iteration: int,
) -> tuple[Model, Problem | None]:
    """As `begin`, for either process type."""
    if params.process_type == "update":
        from gpuboost.boosting.update import begin_update

        model = begin_update(backend, params, dtrain, earlier, iteration)
        return model, None if is_custom else model.objective.bind(backend, dtrain.targets(backend))
    if params.revisions:
        raise ValueError(
            f"updater={params.updater!r} revises trees and cannot grow them. Set "
            "process_type='update' and pass the model as xgb_model, or leave updater out."
        )
    if _grows_from_histograms(params) and not dtrain.is_sparse:
        backend.expect_histograms(max(params.num_class, params.num_parallel_tree) > 1)
    return begin(backend, params, dtrain, earlier, is_custom)


def _keep_best_round(earlier: Model, revised: Model) -> None:
    """Predictions end with the same round as before, unless early stopping has chosen another."""
    best = earlier.best_iteration
    if revised.best_iteration is None and best is not None and best < revised.n_rounds:
        revised.best_iteration = best


def _grows_from_histograms(params: Params) -> bool:
    is_scalar = params.multi_strategy != "multi_output_tree"
    is_newton = params.booster not in ("gblinear", "adaboost")
    return is_scalar and is_newton and params.tree_method != "exact"


def _root_hessians(tree: Tree | VectorTree) -> float:
    """What `min_child_weight` is compared with: for a vector tree, the mean over its outputs."""
    n_outputs = tree.values.shape[1] if isinstance(tree, VectorTree) else 1
    return float(tree.nodes["cover"][0]) / n_outputs


def device_for(params: Params, dtrain: Dataset) -> str:
    """`device`, where "auto" and "cuda" mean the card that already holds the data, if one does."""
    _check_dataset("dtrain", dtrain)
    return (dtrain.device or params.device) if params.device in ("auto", "cuda") else params.device


def _check_dataset(argument: str, data: Any) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(
            f"{argument} must be a DMatrix, not {type(data).__module__}.{type(data).__name__}. "
            "Make one with gpuboost.DMatrix(X, label=y)."
        )


def _check_offsets(name: str, train: Rows, held_out: Rows) -> None:
    in_training, in_set = (rows.targets.base_margin is not None for rows in (train, held_out))
    if in_training != in_set:
        given, lacking = "The training set", f"the evaluation set {name!r}"
        if in_set:
            given, lacking = f"The evaluation set {name!r}", "the training set"
        warn(
            f"{given} has a base_margin, but {lacking} has none, so the scores will be off. Give "
            "each its offsets (in an estimator's fit, base_margin and base_margin_eval_set)."
        )


def _read_evals(evals: Iterable[tuple[Dataset, str]] | None) -> dict[str, Dataset]:
    named: dict[str, Dataset] = {}
    entries: list[Any] = [evals] if isinstance(evals, Dataset) else list(evals or ())
    for entry in entries:
        if not (isinstance(entry, tuple | list) and len(entry) == 2 and isinstance(entry[1], str)):
            raise TypeError('evals must be a list of pairs, such as [(dvalid, "valid")].')
        dataset, name = entry
        _check_dataset(f"The evaluation set {name!r}", dataset)
        if name in named:
            raise ValueError(f"Two sets in evals are named {name!r}. Give each its own name.")
        named[name] = dataset.grouped_by_query()
    return named


def _make_step(state: State) -> Step:
    """Steps are imported on demand, so that a fit loads no other booster's code."""
    if state.earlier is not None:
        from gpuboost.boosting.update import UpdateStep

        return UpdateStep(state)
    if state.params.booster == "gblinear":
        from gpuboost.boosting.linear import LinearStep

        return LinearStep(state)
    if state.params.booster == "adaboost":
        from gpuboost.boosting.adaboost import AdaBoostStep

        return AdaBoostStep(state)
    if state.params.booster == "gbdt":
        from gpuboost.boosting.first_order import FirstOrderStep

        return FirstOrderStep(state)
    if state.params.drops_trees:
        from gpuboost.boosting.dropout import DropoutStep

        return DropoutStep(state)
    from gpuboost.boosting.newton import NewtonStep

    return NewtonStep(state)
