"""Boosting over an earlier model's trees, for process_type="update" and for `refit.py`.

No split is searched. A round differentiates the loss as ever, sends the rows down that round's old
trees, and sums g and h in each leaf, exactly. `tree/revising.py` works out the nodes from those.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.boosting.custom import CustomProblem
from gpuboost.boosting.leaf_steps import LeafSteps, needs_leaf_steps, row_weights
from gpuboost.boosting.shrinkage import Origin, note_origins, tree_etas
from gpuboost.boosting.start import begin_revising, refuse_offset_column
from gpuboost.boosting.step import State, Step
from gpuboost.layout import EVERY_OUTPUT, Array
from gpuboost.model import predict
from gpuboost.model.forest import Forest
from gpuboost.objectives.leaves import derivative_sums
from gpuboost.portable import portable
from gpuboost.tree import revising
from gpuboost.tree.revising import AnyTree, Floats, Penalties
from gpuboost.tree.state import monotone_signs

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.model import Model
    from gpuboost.params import Params

TREES_AT_ONCE = 16  # That the rows are sent down in one pass over the data.


class Sums(NamedTuple):
    """What the rows say of each node of a tree: float64 (n_nodes, width)."""

    g: Floats
    h: Floats
    leaf_steps: Floats | None  # For a loss that has its own. NaN where there are no rows.

    def steps(self, tree: AnyTree, penalties: Penalties) -> Floats:
        """Each node's value as a leaf, before eta and any monotone constraint."""
        if self.leaf_steps is None:
            return penalties.weights(self.g, self.h)
        return revising.merged(tree, penalties.clip(np.nan_to_num(self.leaf_steps)), self.h)


@portable
def _take_column(row: int, table: Array, width: int, column: int, leaves: Array) -> None:
    leaves[row] = table[row * width + column]


class RevisingStep(Step):
    """A step whose rounds have the shapes of `state.earlier`'s."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        assert state.earlier is not None
        self.earlier, self.forest = state.earlier, state.model.forest("Revising")
        self._leaves = state.backend.empty(state.train.targets.n_rows, np.int32)
        self._curvature = row_weights(state) if state.params.booster == "gbdt" else None
        self._leaf_steps = None
        if needs_leaf_steps(state.model, isinstance(state.problem, CustomProblem)):
            self._leaf_steps = LeafSteps(state, state.train.margins, self.gradients, self.hessians)
        self.signs: NDArray[np.int32] = monotone_signs(state.params, state.model.schema)

    def collect(self) -> None:
        """A round joins the forest as it ends."""

    def merged_values(self, tree: AnyTree, penalties: Penalties, eta: float) -> Floats:
        """Each node's value as a leaf. Vector trees and imported ones hold none in their splits."""
        values, covers = revising.values_of(tree), revising.covers_of(tree)
        if self._leaf_steps is None and values[~revising.is_leaf(tree)].any():
            return values
        if self._leaf_steps is not None or self.signs.any():  # A mean keeps the leaves in order.
            return revising.merged(tree, values, covers)
        alpha = eta * penalties.reg_alpha
        return revising.merged(tree, values, covers, penalties.reg_lambda, alpha)

    def sums(self, trees: Forest) -> Iterator[Sums]:
        """For each tree, from the latest derivatives."""
        backend, model, leaves = self.state.backend, self.state.model, self._leaves
        for first in range(0, len(trees.trees), TREES_AT_ONCE):
            some = trees.select(range(len(trees.trees))[first : first + TREES_AT_ONCE])
            table = predict.leaves(backend, replace(model, learner=some), self.state.train.dataset)
            for column, (tree, output) in enumerate(zip(some.trees, some.outputs, strict=True)):
                backend.for_each(_take_column, leaves.size, table, len(some.trees), column, leaves)
                yield self._sum_tree(tree, output)

    def _sum_tree(self, tree: AnyTree, own: int) -> Sums:
        backend, leaves, size = self.state.backend, self._leaves, len(tree.nodes)
        outputs = range(self.state.model.n_outputs) if own == EVERY_OUTPUT else [own]
        sums, steps = [], []
        for output in outputs:
            h = self.hessians[output] if self._curvature is None else self._curvature
            sums.append(derivative_sums(backend, self.gradients[output], h, leaves, size))
            if self._leaf_steps is not None:
                steps.append(self._leaf_steps.find(output, leaves, size))
        by_node = revising.summed_up(tree, np.stack(list(map(backend.download, sums)), axis=2))
        if not np.isfinite(by_node[0]).all():
            raise ValueError(
                "a gradient or hessian was NaN or infinite. Lower eta, or set max_delta_step, so "
                "that the margins cannot run away."
            )
        leaf_steps = np.stack(list(map(backend.download, steps)), axis=1) if steps else None
        return Sums(by_node[:, 0], by_node[:, 1], leaf_steps)


def forget_measurements(model: Model) -> None:
    """Drop the attributes that were measured on the old leaves."""
    for name in ("intervals", "best_score"):
        model.attributes.pop(name, None)


def begin_update(
    backend: Backend, params: Params, dtrain: Dataset, earlier: Model | None, first_round: int
) -> Model:
    """The earlier model's rounds before `first_round`, which the revised ones are added to."""
    if earlier is None:
        raise ValueError("process_type='update' revises a model. Pass that model as xgb_model.")
    if not params.revisions:
        raise ValueError(
            "process_type='update' needs updater='refresh', 'prune' or 'refresh,prune'."
        )
    model = begin_revising(backend, params, dtrain, earlier, "process_type='update'")
    refuse_offset_column(earlier)
    if params.base_score is not None:
        model.base_margin = model.objective.margin_of(params.base_score)
    if params.refreshes_leaves:
        note_origins(model, [])  # The new leaves owe nothing to how the trees were grown.
        forget_measurements(model)
    model.learner = model.forest("Revising")[:first_round]
    return model


class UpdateStep(RevisingStep):
    """XGBoost's `refresh` and `prune` updaters, applied to each round in the order given."""

    def differentiate(self, round: int) -> None:
        if round >= self.earlier.n_rounds:
            raise ValueError(
                f"process_type='update' has no more trees left for updating: the model has "
                f"{self.earlier.n_rounds} round(s). Set num_boost_round or n_estimators to that."
            )
        if "refresh" in self.state.params.revisions:
            super().differentiate(round)

    def add_learner(self, round: int) -> bool:
        state, trees = self.state, self.earlier[round : round + 1]
        revisions = state.params.revisions
        if self._leaf_steps is not None and "refresh" in revisions[:-1]:
            revisions.append("refresh")  # The median of merged leaves does not follow from theirs.
        for name in revisions:
            trees = self._refresh(trees) if name == "refresh" else self._prune(trees)
        for rows in (state.train, *state.held_out):
            predict.add_trees(state.backend, state.model, trees, rows.dataset, rows.margins)
        self.forest.add_round(trees.trees, trees.outputs, trees.weights)
        return True

    def _refresh(self, trees: Forest) -> Forest:
        """A new leaf is a whole step, so it does not keep the weight that dropout gave its tree."""
        params, refreshed = self.state.params, []
        penalties, etas = Origin.of(params).penalties, tree_etas(trees, params.eta)
        is_last = params.revisions[-1] == "refresh"
        for tree, eta, sums in zip(trees.trees, etas, self.sums(trees), strict=True):
            shared = penalties.shared_weights(sums.g, sums.h)
            weights = revising.bounded(tree, penalties.weights(sums.g, sums.h), self.signs, shared)
            values, is_leaf = eta * weights, revising.is_leaf(tree)[:, None]
            if not params.refresh_leaf:  # A split's value changes only for `prune` to use.
                values = np.where(is_leaf | is_last, revising.values_of(tree), values)
            elif sums.leaf_steps is not None:
                steps = revising.bounded(tree, sums.steps(tree, penalties), self.signs, None)
                values = np.where(is_leaf, eta * steps, values)
            tree = revising.with_statistics(tree, sums.h, penalties.scores(sums.g, sums.h, weights))
            refreshed.append(revising.with_values(tree, values))
        tree_weights = [1.0] * len(refreshed) if params.refresh_leaf else trees.weights
        return replace(trees, trees=refreshed, weights=tree_weights)

    def _prune(self, trees: Forest) -> Forest:
        params, pruned = self.state.params, []
        for tree, eta in zip(trees.trees, tree_etas(trees, params.eta), strict=True):
            merged = self.merged_values(tree, Origin.of(params).penalties, eta)
            pruned.append(revising.pruned(tree, merged, params.gamma, params.max_depth))
        return replace(trees, trees=pruned)
