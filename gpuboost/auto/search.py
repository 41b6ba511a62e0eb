"""The race of a plan's candidates, and the one model that is made of them.

repeat, until no candidate is left growing:
    each adds a few rounds to all its folds, and is scored out of fold
    one that has stopped improving is finished, and one that cannot catch up is dropped
weight the candidates on their out-of-fold margins
grow those that have weight again on all the rows, and put their trees into one forest
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.bag import Bag, Member, Task
from gpuboost.auto.blend import blend
from gpuboost.auto.validation import Score, Validation
from gpuboost.boosting.live import copy_model
from gpuboost.boosting.refit import with_mean_weight_1
from gpuboost.boosting.shrinkage import START, Origin, note_origins
from gpuboost.layout import LEAF, NODE, Array, Tree, VectorTree
from gpuboost.model.forest import Forest
from gpuboost.portable.intrinsics import as_signed
from gpuboost.portable.random import mix

if TYPE_CHECKING:
    from gpuboost.auto.folds import Folds
    from gpuboost.auto.plans import Plan
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.scoring import MetricFunctions
    from gpuboost.data.dmatrix import DMatrix
    from gpuboost.model.model import Model
    from gpuboost.params import Params

ROUNDS_PER_SCORE = 5
PATIENCE, PATIENCE_SHARE = 20, 0.2  # Rounds with no gain: so many, and this share of the rest.
# The final model has this many times the best rounds. It has more rows, and is a mean of several
# models, so it overfits later than the folds' do.
OVERSHOOT = 1.3
LEAST_GAIN = 1e-4  # Of what a candidate has gained on the constant: less is no improvement.
FIRST_DROP = 40  # Rounds
HOPELESS = 0.03  # A candidate's loss, above the leader's, at which it is dropped.
OFFSET_STEPS, FOLD_STEPS = 40, 2  # Towards the intercept.

Report = Callable[[str, float], None]
"""Takes a few words on the stage that a search is at, and the share of it that is done."""


class Best(NamedTuple):
    score: Score
    n_rounds: int
    margins: Array  # Out of fold.


class Candidate:
    """One kind of tree in the race. It has a `bag` while it is growing."""

    def __init__(self, params: Params, constant: Best) -> None:
        self.params, self.best = params, constant
        self.losses = [constant.score.loss]  # The lowest so far, at each score.
        self.last_round = PATIENCE
        self.bag: Bag | None = None
        self._forests: list[Forest] = []

    def advance(self, validation: Validation) -> None:
        assert self.bag is not None
        self.bag.add_rounds(ROUNDS_PER_SCORE)
        validation.gather(self.bag.margins)
        score, least = validation.score(), self.losses[-1]
        has_gained = score.loss < least - LEAST_GAIN * (self.losses[0] - least)
        is_watched_apart = score.watched != score.loss
        if has_gained or (is_watched_apart and score.watched < self.best.score.watched):
            self.last_round = int((1 + PATIENCE_SHARE) * self.bag.n_rounds) + PATIENCE
        self.losses.append(min(score.loss, least))
        if score < self.best.score:
            self.best = Best(score, self.bag.n_rounds, validation.copy())

    def hope(self) -> float:
        """The loss that it may yet reach: twice the gain of its last third of rounds, again."""
        return self.losses[-1] - 2 * (self.losses[2 * len(self.losses) // 3 - 1] - self.losses[-1])

    def stop(self) -> None:
        """Keep the trees, and free the rest."""
        if self.bag is not None:
            self._forests, self.bag = self.bag.forests(), None

    def forests(self) -> list[Forest]:
        """Each fold's trees, up to the best round."""
        self.stop()
        return [forest[: self.best.n_rounds] for forest in self._forests]


class Part(NamedTuple):
    """A candidate's share of the model."""

    params: Params
    weight: float
    forests: list[Forest]  # Their mean counts.


class Result(NamedTuple):
    model: Model
    parts: list[Part]
    margins: Array  # Out of fold.
    metrics: dict[str, float]  # Of those margins.


class Search:
    """`params` has the objective, the metrics and the constraints. `blank` has no trees."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        data: DMatrix,
        blank: Model,
        plan: Plan,
        folds: Folds,
        functions: MetricFunctions | None = None,
        report: Report = lambda stage, share: None,
    ) -> None:
        self.plan, self.folds, self._report = plan, folds, report
        # The recipes' penalties are meant for rows of weight 1.
        targets = with_mean_weight_1(backend, data.targets(backend))
        self.task = task = Task(backend, data, targets, blank)
        self.validation = Validation(backend, params, blank.objective, data, folds, functions)
        problem, self._start = blank.objective.bind(backend, task.targets), blank.base_margin
        if blank.has_offset:
            self._start = task.intercept(problem, 0 * self._start, None, OFFSET_STEPS)
        self._members = [
            Member(mask, task.intercept(problem, self._start, mask, FOLD_STEPS))
            for mask in map(backend.upload, folds.learns)
        ]
        starts = backend.empty((len(self._members), blank.n_outputs, data.num_row()), np.float64)
        for number, member in enumerate(self._members):
            task.write_margins(member.start, starts[number])
        self.validation.gather(starts)
        self._constant = Best(self.validation.score(), 0, self.validation.copy())
        self.constant_metrics = self._score_constant()
        self.candidates = [
            Candidate(
                replace(params, **recipe, seed=mix(as_signed(params.seed), number) % 2**63),
                self._constant,
            )
            for number, recipe in enumerate(plan.recipes)
        ]

    def _score_constant(self) -> dict[str, float]:
        """Each fold has its own constant. An AUC would rank rows by that, so it is given one."""
        metrics = self.validation.metrics()
        held = replace(self.task, targets=self.validation.targets)
        held.write_margins(self._start, self.validation.margins)
        of_one = self.validation.metrics()
        return metrics | {name: of_one[name] for name in metrics if "auc" in name}

    def race(self) -> None:
        for candidate in self.candidates:
            candidate.bag = Bag(self.task, candidate.params, self._members)
        while growing := [candidate for candidate in self.candidates if candidate.bag is not None]:
            for candidate in growing:
                candidate.advance(self.validation)
                best = min(each.best.score for each in self.candidates).watched
                stage = f"{self.validation.metric} {self.validation.sign * best:.5g}"
                self._report(stage, self._share_done())
            self._stop_some(growing)

    def _share_done(self) -> float:
        """A guess, since no one knows when a candidate will stop improving."""
        shares = [
            1.0 if each.bag is None else math.sqrt(each.bag.n_rounds / self.plan.most_rounds)
            for each in self.candidates
        ]
        return sum(shares) / len(shares)

    def _stop_some(self, growing: Sequence[Candidate]) -> None:
        leader = min(candidate.losses[-1] for candidate in self.candidates)
        # Some losses have a large part that no model can remove, and others fall to nearly 0.
        margin = HOPELESS * min(abs(leader), 2 * (self._constant.score.loss - leader))
        for candidate in growing:
            n_rounds = ROUNDS_PER_SCORE * (len(candidate.losses) - 1)
            is_hopeless = n_rounds >= FIRST_DROP and candidate.hope() > leader + margin
            if is_hopeless or n_rounds >= min(candidate.last_round, self.plan.most_rounds):
                candidate.stop()

    def finish(self, may_refit: bool = True) -> Result:
        """The model of the race so far. Without a refit, it is made of the folds' own trees."""
        useful = [candidate for candidate in self.candidates if candidate.best.n_rounds]
        weights, margins = blend(
            self.validation, self._constant.margins, [each.best.margins for each in useful]
        )
        self.task.backend.copy_into(self.validation.margins, margins)
        chosen = [pair for pair in zip(useful, weights, strict=True) if pair[1] > 0]
        metrics, start = self.validation.metrics() if chosen else self.constant_metrics, self._start
        if may_refit:
            refits = self._refit([own for own, _ in chosen], self.plan.n_refits)
            parts = [
                Part(own.params, weight, forests)
                for (own, weight), forests in zip(chosen, refits, strict=True)
            ]
        else:
            kept = slice(-1 if self.folds.by_time else 0, None)  # The last has seen the most.
            parts = [Part(own.params, weight, own.forests()[kept]) for own, weight in chosen]
            starts = [member.start for member in self._members[kept]]
            start = start + math.fsum(weights) * (sum(starts) / len(starts) - start)
        return Result(_assemble(self.task.blank, start, parts), parts, margins, metrics)

    def _refit(self, candidates: Sequence[Candidate], n_models: int) -> Iterator[list[Forest]]:
        """For each candidate, so many models of all the rows."""
        rounds = [int(OVERSHOOT * candidate.best.n_rounds) for candidate in candidates]
        for number, candidate in enumerate(candidates):
            bag = Bag(self.task, candidate.params, [Member(None, self._start)] * n_models)
            while bag.n_rounds < rounds[number]:
                bag.add_rounds(min(ROUNDS_PER_SCORE, rounds[number] - bag.n_rounds))
                self._report("refitting", (sum(rounds[:number]) + bag.n_rounds) / sum(rounds))
            yield bag.forests()


def _assemble(blank: Model, start: NDArray[np.float64], parts: Sequence[Part]) -> Model:
    """One forest, in which the members' rounds take turns, so that its first rounds are useful."""
    model, forest = copy_model(blank), Forest()
    model.base_margin, model.learner = start, forest
    origins = []  # Of each round, so that a refit can take the blend apart.
    if blank.has_offset:  # Offsets take the place of the base margin, so trees must hold it.
        model.base_margin = np.zeros_like(start)
        forest.add_round([_one_leaf(value) for value in start], range(len(start)))
        origins.append(START)
    owners = [(own, part) for part in parts for own in part.forests]
    members = [
        (own, Origin.of(part.params, member, part.weight / len(part.forests)))
        for member, (own, part) in enumerate(owners)
    ]
    for round in itertools.count():
        if not (members := [member for member in members if round < member[0].n_rounds]):
            break
        for own, origin in members:
            places = own.trees_of((round, round + 1))
            trees = [_scaled(own.trees[place], origin.share) for place in places]
            forest.add_round(trees, [own.outputs[place] for place in places])
            origins.append(origin)
    note_origins(model, origins)
    return model


def _one_leaf(value: float) -> Tree:
    nodes = np.zeros(1, NODE)
    nodes["feature"], nodes["parent"], nodes["cover"], nodes["value"] = LEAF, -1, 1.0, value
    return Tree(nodes, np.empty(0, np.int32))


def _scaled(tree: Tree | VectorTree, weight: float) -> Tree | VectorTree:
    """Gains are scaled too, so that importance follows each tree's share of the model."""
    nodes = tree.nodes.copy()
    nodes["value"] *= weight
    nodes["gain"] *= weight
    if isinstance(tree, VectorTree):
        return VectorTree(nodes, tree.categories, tree.values * weight)
    return Tree(nodes, tree.categories)
