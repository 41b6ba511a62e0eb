"""The model that a fit starts from: a constant, or a copy of an earlier model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.boosting.features import extend_features, new_schema
from gpuboost.boosting.live import copy_model
from gpuboost.data.offsets import Offset
from gpuboost.layout import EVERY_OUTPUT, LEAF
from gpuboost.model.forest import Forest
from gpuboost.model.linear import Linear
from gpuboost.model.model import Model
from gpuboost.notices import warn
from gpuboost.objectives import Objective, Problem, make_objective
from gpuboost.params import ESTIMATOR_ATTRIBUTE, Params, ParamsLike, canonical, parse_params

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.data.schema import Schema

_REGRESSION_TREES = {"gbtree", "dart", "gbdt"}  # Any of these can carry on from another.


def inherit_params(params: ParamsLike, model: Model) -> Params:
    """The parameters, with the model's booster, objective and strategy where they name no other."""
    given = canonical(params)
    inherited: dict[str, Any] = {"booster": model.booster}
    settings = dict(model.objective.config)
    name, n_outputs = settings.pop("name"), settings.pop("n_outputs")
    settings.pop("link", None)
    if given.get("objective", name) == name:
        inherited |= canonical(settings) | {"objective": model.objective.params.objective}
        if name == "user" and isinstance(inherited["objective"], str):
            inherited["objective"] = name  # Not saved, which `make_objective` explains.
    if name.startswith("multi:"):
        inherited["num_class"] = n_outputs
    if isinstance(model.learner, Forest) and model.learner.outputs[-1:] == [EVERY_OUTPUT]:
        inherited["multi_strategy"] = "multi_output_tree"
    return parse_params(inherited | given)


def begin(
    backend: Backend,
    params: Params,
    dtrain: Dataset,
    earlier: Model | None,
    is_custom: bool,
    schema: Schema | None = None,
) -> tuple[Model, Problem | None]:
    """The model to add rounds to, and its loss on the training rows unless `is_custom`.

    A new model has `schema` if one is given, and otherwise that of the rows.
    """
    _check_rows(backend, dtrain)
    if is_custom and params.booster == "adaboost":
        raise ValueError("booster='adaboost' has its own loss. Leave obj out.")
    targets = dtrain.targets(backend)
    objective = make_objective(params, 1 if targets.labels is None else len(targets.labels))
    problem = None if is_custom else objective.bind(backend, targets)
    has_offset = targets.base_margin is not None
    if earlier is not None:
        model = _continued(earlier, params, objective, dtrain)
        extend_features(backend, params, dtrain, model)
        _note_offset(model, has_offset, "xgb_model", "dtrain")
        return model, problem

    if params.booster == "adaboost" and params.base_score is None:
        base_margin = np.zeros(objective.n_outputs)
    elif problem is None:  # The loss is not known, so XGBoost's default stands.
        base_margin = objective.margin_of(0.5 if params.base_score is None else params.base_score)
    else:
        base_margin = problem.starting_margin()
    schema = schema or new_schema(backend, params, dtrain)
    model = Model(schema, objective, base_margin, params.booster, missing=dtrain.missing)
    model.has_offset = has_offset
    if params.booster == "gblinear":
        shape = schema.n_features, objective.n_outputs
        model.learner = Linear(np.zeros(shape), np.zeros(objective.n_outputs))
    return model, problem


def begin_revising(
    backend: Backend, params: Params, dtrain: Dataset, earlier: Model, purpose: str
) -> Model:
    """A copy of a model whose trees are to be revised. No split is added, so its features stay."""
    _check_rows(backend, dtrain)
    earlier.forest(purpose)
    if earlier.booster == "adaboost":
        raise ValueError(
            f"{purpose} does not apply to booster='adaboost', whose leaves hold votes and not "
            "steps. Train a new model."
        )
    targets = dtrain.targets(backend)
    n_targets = earlier.n_outputs if targets.labels is None else len(targets.labels)
    objective = make_objective(params, n_targets)
    if objective.name == earlier.objective.name:  # An imported model may have a link of its own.
        objective = replace(objective, kind=earlier.objective.kind)
    model = _copy_for(earlier, params, objective, "The model")
    _note_offset(model, targets.base_margin is not None, "The model", "the new data")
    return model


def _check_rows(backend: Backend, dtrain: Dataset) -> None:
    if backend.comm.size == 1 and dtrain.num_row() == 0:
        raise ValueError("dtrain has no rows.")


def _note_offset(model: Model, has_offset: bool, name: str, data_name: str) -> None:
    if model.has_offset and not has_offset:
        warn(
            f"{name} was trained with a base_margin, but {data_name} has none, so its rows start "
            "from base_score. Pass their offsets as base_margin."
        )
    model.has_offset |= has_offset


def _copy_for(earlier: Model, params: Params, objective: Objective, name: str) -> Model:
    """A copy with this booster and loss, and no best round. Errors call the model `name`."""
    if earlier.booster != params.booster and {earlier.booster, params.booster} - _REGRESSION_TREES:
        raise ValueError(
            f"{name} was trained with booster={earlier.booster!r}, so it cannot carry on with "
            f"booster={params.booster!r}."
        )
    if objective.n_outputs != earlier.n_outputs:
        raise ValueError(
            f"{name} has {earlier.n_outputs} output(s), but the parameters and labels ask for "
            f"{objective.n_outputs}."
        )
    model = copy_model(earlier)
    model.objective, model.booster = objective, params.booster
    model.best_iteration = model.best_score = None
    return model


def refuse_offset_column(earlier: Model) -> None:
    if offset := Offset.stored(earlier.attributes, earlier.schema):
        raise ValueError(
            f"xgb_model takes its {offset.kind} from {earlier.schema.name(offset.column)!r}, which "
            "an ordinary fit would read as a feature. Train it again, or continue it with "
            "gpuboost train --resume."
        )


def _continued(earlier: Model, params: Params, objective: Objective, dtrain: Dataset) -> Model:
    model = _copy_for(earlier, params, objective, "xgb_model")
    refuse_offset_column(earlier)
    model.attributes.pop(ESTIMATOR_ATTRIBUTE, None)  # They describe the earlier fit.
    if model.xgboost_rules:
        _adopt_own_rules(model, dtrain)
    return model


def _adopt_own_rules(model: Model, dtrain: Dataset) -> None:
    """Give an imported model thresholds that split float64 values as its float32 ones did."""
    if isinstance(model.learner, Forest):
        if dtrain.is_sparse and dtrain.missing != 0:
            raise ValueError(
                "xgb_model comes from XGBoost, where an absent sparse entry is missing. To carry "
                "on with sparse data, build the DMatrix with missing=0."
            )
        trees = []
        for tree in model.learner.trees:
            nodes = tree.nodes.copy()
            numeric = (nodes["feature"] != LEAF) & (nodes["category_count"] == 0)
            nodes["threshold"][numeric] = _float32_boundaries(nodes["threshold"][numeric])
            trees.append(tree._replace(nodes=nodes))
        model.learner = replace(model.learner, trees=trees)
    model.xgboost_rules, model.missing = False, dtrain.missing


def _float32_boundaries(thresholds: NDArray[np.float64]) -> NDArray[np.float64]:
    """For each threshold t, the float64 b such that `x < b` exactly when `float32(x) < t`."""
    with np.errstate(over="ignore", invalid="ignore"):
        above = thresholds.astype(np.float32)
        above = np.where(above < thresholds, np.nextafter(above, np.float32(np.inf)), above)
        below = np.nextafter(above, np.float32(-np.inf))
        # Rounding treats infinity as the value one step past the largest float32.
        low, high = np.clip(np.array([below, above], np.float64), -(2.0**128), 2.0**128)
        middle = (low + high) / 2
        boundaries = np.where(
            middle.astype(np.float32) < above, np.nextafter(middle, np.inf), middle
        )
    return np.where(thresholds == -np.inf, thresholds, boundaries)
