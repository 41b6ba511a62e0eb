"""Second-order boosting: each tree is a Newton step on the loss, as in XGBoost."""

from __future__ import annotations

import numpy as np

from gpuboost.boosting.custom import CustomProblem
from gpuboost.boosting.step import State, Step
from gpuboost.layout import Array
from gpuboost.model.predict import add_tree
from gpuboost.objectives.softmax import Softmax
from gpuboost.objectives.step_limits import StepLimit
from gpuboost.tree.grower import Grower

# Past so many rows times classes, each class's derivatives are written just before its trees, over
# those of the last. That takes a third of the memory and one more exp, and changes no result.
MOST_HELD_DERIVATIVES = 2**20


class NewtonStep(Step):
    """A round is `num_parallel_tree` trees for each output, all grown on the same derivatives."""

    def __init__(self, state: State) -> None:
        self.state, problem = state, state.problem
        self._refits = self._refits_leaves()
        by_class = state.train.margins.size > MOST_HELD_DERIVATIVES and not self._refits
        self._softmax = problem if by_class and isinstance(problem, Softmax) else None
        super().__init__(state, by_output=self._softmax is not None)
        backend, params, train = state.backend, state.params, state.train
        self.forest = state.model.forest("Boosting trees")
        self.grower = Grower(
            backend,
            params,
            train.dataset,
            state.model.schema,
            train.targets,
            self.gradients,
            self._curvatures(),
        )
        self.outputs = np.arange(state.model.n_outputs).repeat(params.num_parallel_tree).tolist()
        self._uncollected_rounds = 0

        self._round_margins = train.margins  # As they were when the round began.
        if self._refits:
            self._leaves = backend.empty(train.targets.n_rows, np.int32)
            objective = state.model.objective
            is_custom, self._limit = isinstance(problem, CustomProblem), None
            if objective.has_log_margins or is_custom:
                self._limit = StepLimit(backend, train.targets, objective, is_custom)
            if len(self.outputs) > 1:
                self._round_margins = backend.empty(train.margins.shape, np.float64)

    def _curvatures(self) -> Array:
        """What the grower takes for hessians."""
        return self.hessians

    def _refits_leaves(self) -> bool:
        """Whether each leaf minimises the loss itself, as it must where the hessian is 0."""
        is_custom = isinstance(self.state.problem, CustomProblem)
        return self.state.model.objective.refits_leaves and not is_custom

    def differentiate(self, round: int) -> None:
        if self._softmax is None:
            super().differentiate(round)
        else:
            self._softmax.begin_round(self.state.train.margins)

    def add_learner(self, round: int) -> bool:
        state, grower = self.state, self.grower
        self.begin_trees()
        for index, output in enumerate(self.outputs):
            self.grow(round, index)
            grower.add_to(state.train.margins[output])
            for rows in state.held_out:
                margins = rows.margins[output]
                add_tree(state.backend, state.model, grower.tree, rows.dataset, margins)
        self._uncollected_rounds += 1
        return True

    def begin_trees(self) -> None:
        if self._round_margins is not self.state.train.margins:
            self.state.backend.copy_into(self._round_margins, self.state.train.margins)

    def grow(self, round: int, index: int) -> None:
        """Grow and keep one of a round's trees. Parallel trees are averaged."""
        params, grower = self.state.params, self.grower
        output, parallel_index = divmod(index, params.num_parallel_tree)
        if self._softmax is not None and parallel_index == 0:
            margins = self.state.train.margins[output]
            self._softmax.gradients_of(output, margins, self.gradients[0], self.hessians[0])
        grower.grow(round, output, parallel_index, params.eta / params.num_parallel_tree)
        if self._refits:
            grower.set_leaves(self._leaf_steps(output))
        grower.keep()

    def _leaf_steps(self, output: int) -> Array:
        """The steps that suit the loss itself in the leaves of the tree just grown."""
        state, leaves = self.state, self._leaves
        self.grower.sampled_leaves(leaves)
        where = self._round_margins, output, leaves, self.grower.capacity
        steps = state.problem.leaf_steps(*where, self.gradients, self.hessians)
        if self._limit is not None:
            self._limit.apply(
                steps, leaves, self.gradients[output], output, state.params.min_child_weight
            )
        return steps

    def collect(self) -> None:
        if not self._uncollected_rounds:
            return
        trees, size = self.grower.take(), len(self.outputs)
        n_rounds, self._uncollected_rounds = min(self._uncollected_rounds, len(trees) // size), 0
        for first in range(0, n_rounds * size, size):
            self.forest.add_round(trees[first : first + size], self.outputs)
