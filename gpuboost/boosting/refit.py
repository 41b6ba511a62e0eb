"""New leaf values from new rows: what boosting would give, were it bound to these trees' splits.

The rounds are taken in order, each with the eta and penalties that it was grown with, and dropout
drops the same rounds again. Splits, covers and gains stay as they are.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost import notices, param_values
from gpuboost.boosting import dropout
from gpuboost.boosting.custom import CustomObjective, CustomProblem
from gpuboost.boosting.leaf_steps import needs_leaf_steps
from gpuboost.boosting.shrinkage import (
    ORDINARY,
    START,
    Origin,
    find_origins,
    note_origins,
    tree_etas,
)
from gpuboost.boosting.start import begin_revising, inherit_params
from gpuboost.boosting.step import Rows, State
from gpuboost.boosting.update import RevisingStep, Sums, forget_measurements
from gpuboost.layout import Array, Targets
from gpuboost.model import predict
from gpuboost.model.forest import Forest
from gpuboost.params import Params, lasting_params
from gpuboost.portable import portable
from gpuboost.portable.elementary import log
from gpuboost.tree import revising
from gpuboost.tree.revising import AnyTree, Floats

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.model import Model

FEWEST_ORDERED = 10  # So many splits on a feature that all go one way suggest a constraint.


@notices.once()
def refit_leaves(
    backend: Backend,
    params: Params,
    dataset: Dataset,
    model: Model,
    decay_rate: float = 0.0,
    obj: CustomObjective | None = None,
) -> Model:
    """A copy of the model whose leaves and base score keep `decay_rate` of their old values.

    The loss is the model's own, or `obj`. A leaf that no row reaches keeps its whole value.
    """
    decay_rate = param_values.number(0, 1)("decay_rate", decay_rate)
    dataset = dataset._as_wide_as(model.schema).grouped_by_query()
    params = _own_params(params, model)
    result = begin_revising(backend, params, dataset, model, "A refit")
    earlier, targets = model.forest("A refit"), dataset.targets(backend)
    if obj is None:
        _warn_of_custom_loss(model, params)
    has_leaf_steps = needs_leaf_steps(result, is_custom=obj is not None)
    origins = find_origins(model, params, has_leaf_steps)
    if any(origin.member >= 0 for origin in origins):
        targets = with_mean_weight_1(backend, targets)
    if origins:  # The loss's own leaf steps read it from here.
        params = replace(params, reg_lambda=origins[-1].reg_lambda)

    problem = (
        replace(result.objective, params=params).bind(backend, targets)
        if obj is None
        else CustomProblem(backend, dataset, targets, obj, params.reg_lambda)
    )
    is_fixed = result.has_offset or params.base_score is not None or not params.boost_from_average
    if not (is_fixed or isinstance(problem, CustomProblem)):
        result.base_margin = _decayed_start(result, problem.best_constant(), decay_rate)
    rows = Rows(dataset, targets, predict.base_margins(backend, result, dataset))
    state = State(backend, params, result, problem, rows, [], earlier=earlier)
    result.learner = _RefitStep(state, origins, decay_rate).run()
    if isinstance(problem, CustomProblem):
        problem.check()

    result.best_iteration = model.best_iteration
    forget_measurements(result)
    note_origins(result, origins)
    if not params.given & {"eta", "monotone_constraints"}:  # Then it came from a file.
        _warn_of_lost_order(model, result)
    return result


def _own_params(params: Params, model: Model) -> Params:
    """The model's booster and loss come before any that the Booster's parameters name."""
    own = {"booster", *model.objective.config, *(["objective"] * (model.objective.name != "user"))}
    return inherit_params({k: v for k, v in lasting_params(params).items() if k not in own}, model)


def _decayed(old: Floats, new: Floats, decay_rate: float) -> Floats:
    return np.where(old == new, old, decay_rate * old + (1.0 - decay_rate) * new)


def _decayed_start(model: Model, new: Floats, decay_rate: float) -> Floats:
    """Scores are mixed and not margins, or a class that the new rows lack would be wiped out."""
    objective, old = model.objective, model.base_margin
    if decay_rate in (0, 1):
        return old if decay_rate else new
    if objective.name.startswith("multi:"):
        old, new = (objective.predict_row(start, probabilities=True) for start in (old, new))
        logarithms = [log(share) for share in _decayed(old, new, decay_rate).tolist()]
        return np.array(logarithms) - math.fsum(logarithms) / len(logarithms)
    return objective.margin_of(
        _decayed(objective.score_of(old), objective.score_of(new), decay_rate)
    )


class _Drop(NamedTuple):
    """What dropout did in one round."""

    rounds: list[int]
    shrink: float  # The factor on their weights.
    weight: float  # The new round's.


class _RefitStep(RevisingStep):
    """The training margins are those of one member of a blend at a time, before its share."""

    def __init__(self, state: State, origins: list[Origin], decay_rate: float) -> None:
        super().__init__(state)
        self._origins, self._decay_rate = origins, decay_rate
        self._drops = _replay_dropout(state.params, self.earlier)
        self._rounds = [self.earlier[round : round + 1] for round in range(len(origins))]
        self._weights = [1.0] * len(origins)  # From dropout, so far.

    def run(self) -> Forest:
        state, members = self.state, [origin.member for origin in self._origins]
        start = {r: 1.0 for r, member in enumerate(members) if member == START.member}
        for member in dict.fromkeys(m for m in members if m != START.member):
            own = [round for round, other in enumerate(members) if other == member]
            base = predict.base_margins(state.backend, state.model, state.train.dataset)
            state.backend.copy_into(state.train.margins, base)
            self._add(dict.fromkeys(range(own[0]), 1.0) if member == ORDINARY else start)
            for round in own:
                self.add_round(round, lambda: None)
        return replace(self.earlier, trees=[tree for own in self._rounds for tree in own.trees])

    def differentiate(self, round: int) -> None:
        self._add({r: -self._weights[r] for r in self._drops[round].rounds})
        super().differentiate(round)

    def add_learner(self, round: int) -> bool:
        old, origin, drop = self._rounds[round], self._origins[round], self._drops[round]
        parts = zip(old.trees, self.sums(old), tree_etas(old, origin.eta), strict=True)
        trees = [self._refit(tree, sums, origin, eta * origin.share) for tree, sums, eta in parts]
        self._rounds[round] = replace(old, trees=trees)
        self._weights[round] = drop.weight / origin.share
        for dropped in drop.rounds:
            self._weights[dropped] *= drop.shrink
        self._add({r: self._weights[r] for r in (*drop.rounds, round)})
        return True

    def _refit(self, tree: AnyTree, sums: Sums, origin: Origin, eta: float) -> AnyTree:
        old = self.merged_values(tree, origin.penalties, eta)
        new, shared = np.where(sums.h > 0, eta * sums.steps(tree, origin.penalties), old), None
        if sums.leaf_steps is None:
            shared = eta * origin.penalties.shared_weights(sums.g, sums.h)
        new = revising.bounded(tree, new, self.signs, shared)
        return revising.with_values(tree, _decayed(old, new, self._decay_rate))

    def _add(self, weights: Mapping[int, float]) -> None:
        """Add some rounds, each with a weight, to the training margins."""
        state, forest = self.state, Forest()
        for round, weight in weights.items():
            own = self._rounds[round]
            forest.add_round(own.trees, own.outputs, [weight] * len(own.trees))
        if forest.trees:
            rows = state.train
            predict.add_trees(state.backend, state.model, forest, rows.dataset, rows.margins)


def _replay_dropout(params: Params, forest: Forest) -> list[_Drop]:
    """Its draws depend on the parameters alone, and the trees' weights show if those are right."""
    if all(weight == 1 for weight in forest.weights):
        return [_Drop([], 1.0, 1.0)] * forest.n_rounds
    drops, weights = [], np.ones(forest.n_rounds)
    for round in range(forest.n_rounds):
        rounds = dropout.choose_rounds(params, weights[:round], round)
        drops.append(drop := _Drop(rounds, *dropout.shares(params, len(rounds))))
        weights[rounds] *= drop.shrink
        weights[round] = drop.weight
    if not np.allclose(np.repeat(weights, np.diff(forest.round_starts)), forest.weights, atol=0):
        raise ValueError(
            "This model was trained with dropout, which a refit repeats, and the Booster's "
            "parameters do not give its trees' weights. Pass its eta, seed, rate_drop and other "
            "dropout parameters to set_param(). If it was sliced or comes from XGBoost, use "
            "process_type='update' with updater='refresh' instead."
        )
    return drops


def _warn_of_custom_loss(model: Model, params: Params) -> None:
    """Such a model says "squared error", but starts at 0.5, and its hessians change each round."""
    covers = {float(tree.nodes["cover"][0]) for tree in model.forest("A refit").trees}
    is_default = model.objective.name == "reg:squarederror" and (model.base_margin == 0.5).all()
    if is_default and len(covers) > 1 and params.base_score is None:
        notices.warn(
            "This model looks as if it was trained with a custom objective, which it does not "
            "hold, so the refit is to squared error. Pass that function as obj."
        )


def _warn_of_lost_order(old: Model, new: Model) -> None:
    """A file does not hold monotone constraints, so they would be broken in silence."""
    before, after = _count_ordered(old), _count_ordered(new)
    was_monotone = (before[1:] == before[0]) & (before[0] >= FEWEST_ORDERED)
    for feature in np.flatnonzero((was_monotone & (after[1:] < after[0])).any(axis=0))[:1]:
        notices.warn(
            f"The model was monotone in feature {old.schema.name(feature)!r}, and may not be after "
            "this refit. If it was trained with monotone_constraints, pass them to set_param() "
            "first: a model file does not hold them."
        )


def _count_ordered(model: Model) -> NDArray[np.int64]:
    """(3, n_features): the numeric splits, those whose leaves all rise, and those that all fall."""
    counts = np.zeros((3, model.schema.n_features), np.int64)
    for tree in model.forest("A refit").trees:
        least, most = revising.values_of(tree), revising.values_of(tree)
        for splits, left in reversed(revising.levels(tree)):
            least[splits] = np.minimum(least[left], least[left + 1])
            most[splits] = np.maximum(most[left], most[left + 1])
        splits = tree.nodes[~revising.is_leaf(tree) & (tree.nodes["category_count"] == 0)]
        left, right = splits["left"], splits["left"] + 1
        rises, falls = most[left] <= least[right], least[left] >= most[right]
        kinds = slice(None), rises.all(axis=1), falls.all(axis=1)
        for count, is_of_kind in zip(counts, kinds, strict=True):
            np.add.at(count, splits["feature"][is_of_kind], 1)
    return counts


def with_mean_weight_1(backend: Backend, targets: Targets) -> Targets:
    """The automatic fit's penalties are meant for rows of weight 1."""
    if targets.weights is None:
        return targets
    sums = backend.reduce.sum(_weight_and_count, targets.n_rows, targets.weights, width=2)
    total, count = backend.reduce.totals(sums).tolist()
    weights = backend.empty(targets.n_rows, np.float64)
    mean = total / count if count else 1.0
    backend.for_each(_divide, targets.n_rows, targets.weights, mean, weights)
    return replace(targets, weights=weights)


@portable
def _weight_and_count(row: int, weights: Array) -> tuple[float, float]:
    return weights[row], float(weights[row] > 0.0)


@portable
def _divide(row: int, values: Array, divisor: float, out: Array) -> None:
    out[row] = values[row] / divisor
