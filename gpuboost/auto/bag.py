"""Models of one kind of tree that differ only in their rows and seeds, and grow side by side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.queue import Replay
from gpuboost.boosting.live import copy_model
from gpuboost.boosting.newton import NewtonStep
from gpuboost.boosting.step import Rows, State
from gpuboost.layout import Array, Targets
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import as_signed
from gpuboost.portable.random import mix

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.forest import Forest
    from gpuboost.model.model import Model
    from gpuboost.objectives import Problem
    from gpuboost.params import Params

LONGEST_LOG_STEP = 2.0  # Towards an intercept, where margins are logarithms.


class Member(NamedTuple):
    mask: Array | None  # bool (n_rows,): the rows that it learns from. None stands for all.
    start: NDArray[np.float64]  # (n_outputs,): its margin before any tree, besides the offset


@dataclass(frozen=True)
class Task:
    """What every model of a search shares. `blank` is a model of no trees."""

    backend: Backend
    dataset: Dataset
    targets: Targets
    blank: Model

    def write_margins(self, start: NDArray[np.float64], out: Array) -> None:
        """(n_outputs, n_rows): the start, plus the rows' offsets if they have any."""
        offsets, n_rows = self.targets.base_margin, self.targets.n_rows
        arguments = offsets is not None, out if offsets is None else offsets, out
        self.backend.for_each(_start, out.size, n_rows, self.backend.upload(start), *arguments)

    def intercept(
        self, problem: Problem, start: NDArray[np.float64], mask: Array | None, n_steps: int
    ) -> NDArray[np.float64]:
        """`start` after so many rounds of trees of one leaf, on the rows of the mask."""
        backend, n_rows, outputs = self.backend, self.targets.n_rows, range(len(start))
        leaves = backend.zeros(n_rows, np.int32)
        if mask is not None:
            backend.for_each(_leave_out, n_rows, mask, leaves)
        margins, g, h = (backend.empty((len(start), n_rows), np.float64) for _ in range(3))
        reach = LONGEST_LOG_STEP if self.blank.objective.has_log_margins else np.inf
        for _ in range(n_steps):
            self.write_margins(start, margins)
            problem.gradients(margins, g, h)
            steps = [problem.leaf_steps(margins, output, leaves, 1, g, h) for output in outputs]
            found = np.nan_to_num(np.concatenate([backend.download(step) for step in steps]))
            start = start + np.clip(found / problem.step_scale, -reach, reach)
        return start


class Bag:
    """`margins` is (n_members, n_outputs, n_rows), for the rows outside each mask too."""

    def __init__(self, task: Task, params: Params, members: Sequence[Member]) -> None:
        backend, targets, self.n_rounds = task.backend, task.targets, 0
        shape = len(members), task.blank.n_outputs, targets.n_rows
        self.margins, self._steps = backend.empty(shape, np.float64), []
        for number, member in enumerate(members):
            own = replace(params, seed=mix(as_signed(params.seed), number) % 2**63)
            problem = replace(task.blank.objective, params=own).bind(backend, targets)
            rows = Rows(task.dataset, targets, self.margins[number])
            task.write_margins(member.start, rows.margins)
            state = State(backend, own, copy_model(task.blank), problem, rows, [], member.mask)
            self._steps.append(NewtonStep(state))
        self._replay = Replay(backend.queue)

    def add_rounds(self, n_rounds: int) -> None:
        for _ in range(n_rounds):
            NewtonStep.add_round_to_each(self._steps, self.n_rounds, self._replay)
            self.n_rounds += 1

    def forests(self) -> list[Forest]:
        """Each member's finished rounds."""
        for step in self._steps:
            step.collect()
        return [step.forest for step in self._steps]


@portable
def _start(
    index: int, n_rows: int, start: Array, has_offsets: bool, offsets: Array, out: Array
) -> None:
    out[index] = start[index // n_rows] + (offsets[index] if has_offsets else 0.0)


@portable
def _leave_out(row: int, mask: Array, leaves: Array) -> None:
    leaves[row] = 0 if mask[row] else -1
