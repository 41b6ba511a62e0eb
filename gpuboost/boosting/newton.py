"""Second-order boosting: each tree is a Newton step on the loss, as in XGBoost."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gpuboost.backends.queue import Replay
from gpuboost.backends.stages.quantize import Writer
from gpuboost.boosting.custom import CustomProblem
from gpuboost.boosting.leaf_steps import LeafSteps, needs_leaf_steps
from gpuboost.boosting.step import State, Step
from gpuboost.layout import EVERY_OUTPUT, Array
from gpuboost.model.predict import add_tree
from gpuboost.objectives.softmax import Softmax
from gpuboost.tree import leaves
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria import Criterion
from gpuboost.tree.criteria.newton import Newton
from gpuboost.tree.grower import Grower, Trees
from gpuboost.tree.state import GrowingTree, monotone_signs

# Past so many rows times classes, if the classes cannot all grow together, their derivatives are
# written just before their trees, over the last group's. That costs one more exp and changes no
# result.
MOST_HELD_DERIVATIVES = 2**20
ROW_BYTES = 64  # Of a class that is growing: its derivatives, and the grower's arrays.


class NewtonStep(Step):
    """A round is `num_parallel_tree` trees for each output, or as many vector trees.

    All are grown on the same derivatives, and parallel trees are averaged.
    """

    def __init__(self, state: State) -> None:
        self.state, problem = state, state.problem
        backend, params, model, train = state.backend, state.params, state.model, state.train
        self.forest = model.forest("Boosting trees")
        self._refits = needs_leaf_steps(model, isinstance(problem, CustomProblem))
        is_vector = params.multi_strategy == "multi_output_tree" and model.n_outputs > 1
        outputs = [EVERY_OUTPUT] if is_vector else range(model.n_outputs)
        self.outputs = [output for output in outputs for _ in range(params.num_parallel_tree)]
        specs = [
            TreeSpec(params, params.eta / params.num_parallel_tree, output, number, state.mask)
            for number, output in enumerate(self.outputs)
        ]
        self._batch = Batch(backend, params, train.dataset, model.schema, train.targets, specs)

        n_held, self._softmax = model.n_outputs, None
        is_large = train.margins.size > MOST_HELD_DERIVATIVES
        if is_large and isinstance(problem, Softmax) and not (self._refits or is_vector):
            n_held = self._batch.room_for(n_held, ROW_BYTES * train.targets.n_rows)
            self._softmax = problem if n_held < model.n_outputs else None
        super().__init__(state, n_held)
        self._reduced: tuple[Array, Array] | None = (
            None  # What splits are searched on, if not g, h.
        )
        self._writers = self._find_writers()
        self.grower = Grower(self._batch, self._criterion())
        self._replay, self._uncollected_rounds = Replay(backend.queue), 0

        self._round_margins = train.margins  # As they were when the round began.
        if self._refits:
            if len(self.outputs) > 1:
                self._round_margins = backend.empty(train.margins.shape, np.float64)
            self._leaf_steps = LeafSteps(state, self._round_margins, self.gradients, self.hessians)

    def _find_writers(self) -> list[Writer]:
        """Where only one tree reads an output's derivatives, it writes them in its first pass."""
        state, first = self.state, self._batch.specs[0]
        is_shared = first.output == EVERY_OUTPUT or state.params.num_parallel_tree > 1
        is_read_early = state.params.tree_method == "approx" or not first.takes_every_row
        if is_shared or is_read_early or isinstance(state.problem, CustomProblem):
            return []
        return state.problem.writers(state.train.margins, self.gradients, self.hessians)

    def _criterion(self) -> Criterion:
        batch, derivatives = self._batch, (self.gradients, self._curvatures())
        if self.outputs[0] != EVERY_OUTPUT:
            return Newton(batch, *derivatives, self._writers)
        from gpuboost.tree.criteria import monotone, reduced, vector

        if not monotone_signs(batch.params, batch.schema).any():
            if self._reduced is None:
                return vector.Vector(batch, *derivatives)
            return reduced.Reduced(batch, self._reduced, (self.gradients, self.hessians))
        if self._reduced is not None or 0 < batch.params.sketch_size < len(self.gradients):
            raise ValueError(
                "Monotonic constraints are not supported with reduced gradients, from sketch_size "
                "or split_grad: those do not show which way each output goes. Leave out "
                "monotone_constraints, or search on the full gradients."
            )
        return monotone.MonotoneVector(batch, *derivatives)

    def _curvatures(self) -> Array:
        """What the grower takes for hessians."""
        return self.hessians

    def add_round(self, round: int, score: Callable[[], None]) -> bool:
        """From the gradients to the metrics, a round is one replay unless it needs the host."""
        self._begin_round(round)
        self._replay.run(lambda: Step.add_round(self, round, score))
        self._uncollected_rounds += 1
        return True

    @staticmethod
    def add_round_to_each(steps: Sequence[NewtonStep], round: int, replay: Replay) -> None:
        """A round for each of several models on one back end, side by side and as one replay."""

        def add_one(step: NewtonStep) -> None:
            step.differentiate(round)
            step.add_learner(round)

        for step in steps:
            step._begin_round(round)
        replay.run(lambda: steps[0].state.backend.queue.together(add_one, steps))
        for step in steps:
            step._uncollected_rounds += 1

    def _begin_round(self, round: int) -> None:
        eta = self.state.params.eta / self.state.params.num_parallel_tree
        for spec in self._batch.specs:
            spec.eta = eta
        self.grower.begin_round(round)

    def differentiate(self, round: int) -> None:
        if self._writers:
            return
        if self._softmax is None:
            super().differentiate(round)
        else:
            self._softmax.begin_round(self.state.train.margins)
        if isinstance(self.state.problem, CustomProblem):
            self._search_on(self.state.problem.reduced_gradients(), round)

    def _search_on(self, reduced: tuple[Array, Array] | None, round: int) -> None:
        """Each number of reduced columns needs its own grower, and any round may change it."""
        if reduced is self._reduced:
            return
        if self.outputs[0] != EVERY_OUTPUT:
            raise ValueError(
                "split_grad returned reduced gradients, which need vector leaves. Set "
                "multi_strategy='multi_output_tree' for a model of several outputs, or return None."
            )
        self.collect()
        self._reduced = reduced
        del self.grower  # To free its arrays first.
        self.grower = Grower(self._batch, self._criterion())
        self.grower.begin_round(round)

    def add_learner(self, round: int) -> bool:
        for trees in self.grow_groups():
            by_output = itertools.groupby(trees, lambda tree: tree.spec.output)
            self.state.backend.queue.together(self._add, [list(own) for _, own in by_output])
        return True

    def _add(self, trees: Trees) -> None:
        """Add one output's trees to every set's margins, in their order."""
        state = self.state
        for tree in trees:
            part = slice(None) if tree.spec.output == EVERY_OUTPUT else tree.spec.output
            leaves.add_to(state.backend, tree, state.train.margins[part])
            for rows in state.held_out:
                add_tree(state.backend, state.model, tree.arrays, rows.dataset, rows.margins[part])

    def grow_groups(self) -> Iterator[Trees]:
        """Grow and keep the round's trees, a group at a time."""
        backend, margins = self.state.backend, self.state.train.margins
        if self._round_margins is not margins:
            backend.copy_into(self._round_margins, margins)
        for specs in self.grower.groups:
            if self._softmax is not None:
                backend.queue.together(self._differentiate_class, specs)
            trees = self.grower.grow(specs)
            if self._refits:
                backend.queue.together(self._refit, trees)
            self.grower.keep(trees)
            yield trees

    def _differentiate_class(self, spec: TreeSpec) -> None:
        assert self._softmax is not None
        if spec.number % self.state.params.num_parallel_tree == 0:
            held, margins = spec.output % len(self.gradients), self.state.train.margins[spec.output]
            self._softmax.gradients_of(
                spec.output, margins, self.gradients[held], self.hessians[held]
            )

    def _refit(self, tree: GrowingTree) -> None:
        """Give the leaves the steps that suit the loss itself."""
        state, capacity, own = self.state, tree.capacity, tree.spec.output
        sampled = leaves.of_sample(state.backend, tree, self.grower.criterion)
        for output in range(state.model.n_outputs) if own == EVERY_OUTPUT else [own]:
            steps = self._leaf_steps.find(output, sampled, capacity)
            leaves.set_steps(state.backend, tree, output, steps)

    def collect(self) -> None:
        if not self._uncollected_rounds:
            return
        trees, size = self.grower.take(), len(self.outputs)
        n_rounds, self._uncollected_rounds = min(self._uncollected_rounds, len(trees) // size), 0
        for first in range(0, n_rounds * size, size):
            self.forest.add_round(trees[first : first + size], self.outputs)
