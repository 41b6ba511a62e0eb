"""What the round loop asks of a booster, and the state that a booster works on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.custom import CustomProblem
    from gpuboost.data.dataset import Dataset
    from gpuboost.layout import Array, Targets
    from gpuboost.model.forest import Forest
    from gpuboost.model.model import Model
    from gpuboost.objectives import Problem
    from gpuboost.params import Params


@dataclass(frozen=True, eq=False)
class Rows:
    """A data set, and the margins of the model so far on it: (n_outputs, n_rows)."""

    dataset: Dataset
    targets: Targets
    margins: Array


@dataclass(eq=False)
class State:
    """One fit. A callback may replace `params` between rounds, with another `eta`."""

    backend: Backend
    params: Params
    model: Model
    problem: Problem | CustomProblem
    train: Rows
    held_out: list[Rows]  # The evaluation sets, except the training set itself.
    mask: Array | None = None  # bool: the training rows that trees learn from. All get margins.
    earlier: Forest | None = None  # Trees to revise, round by round, in place of growing new ones.


class Step(ABC):
    """One booster's way to add a round.

    Every margin must depend on the model alone, to the bit, and not on the rounds that led to it.
    That is what lets a saved model resume as if it had never stopped.
    """

    def __init__(self, state: State, n_held: int | None = None) -> None:
        """All margins already hold the predictions of `state.model`.

        With `n_held`, there is room for the derivatives of only so many outputs.
        """
        self.state = state
        shape = state.train.margins[:n_held].shape
        self.gradients = state.backend.empty(shape, np.float64)
        self.hessians = state.backend.empty(shape, np.float64)

    def add_round(self, round: int, score: Callable[[], None]) -> bool:
        """Returns what `add_learner` does. `score` queues the metrics of the new margins."""
        self.differentiate(round)
        learned = self.add_learner(round)
        score()
        return learned

    def differentiate(self, round: int) -> None:
        """Fill `gradients` and `hessians`, which the next learner is fitted to."""
        state = self.state
        state.problem.gradients(state.train.margins, self.gradients, self.hessians, round)

    @abstractmethod
    def add_learner(self, round: int) -> bool:
        """Fit a round's learner and add it to the training and held-out margins.

        Returns False, having changed nothing, if there is nothing more to learn.
        """

    @abstractmethod
    def collect(self) -> None:
        """Bring the finished rounds from the back end into `state.model`.

        It is called only when someone looks at the model, so a round need not wait for the device.
        After Ctrl-C it is called with a round half done, and leaves that round out.
        """
