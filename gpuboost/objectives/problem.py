"""A loss bound to the rows it is trained on."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuboost.layout import Array, Targets
from gpuboost.objectives.labels import ANY, LabelRange, check_labels
from gpuboost.objectives.leaves import newton_steps

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.backends.stages.quantize import Writer
    from gpuboost.objectives.tracing import Traced
    from gpuboost.params import Params


class ObjectiveLike(Protocol):
    """What a problem reads from its `Objective`, whose module imports every problem."""

    @property
    def name(self) -> str: ...

    @property
    def n_outputs(self) -> int: ...

    @property
    def params(self) -> Params: ...

    @property
    def traced(self) -> Traced | None: ...

    @property
    def levels(self) -> tuple[float, ...]: ...

    @property
    def scales_positives(self) -> bool: ...

    def margin_of(self, base_score: ArrayLike) -> NDArray[np.float64]: ...


class Problem(ABC):
    """Margins, gradients and hessians are float64 (n_outputs, n_rows) on the back end.

    Every process of the back end's communicator must make the same calls.
    """

    label_range: ClassVar[LabelRange] = ANY
    refits_leaves: ClassVar[bool] = False
    step_scale = 1.0

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        self.objective = objective
        self.params = objective.params
        self.backend = backend
        self.targets = targets
        self.n_rows = targets.n_rows
        self.weighted = targets.weights is not None
        self.weights = targets.weights if self.weighted else backend.zeros(1, np.float64)
        if self.params.scale_pos_weight != 1 and not objective.scales_positives:
            warnings.warn(
                f"scale_pos_weight has no effect on {objective.name}; use weight= instead.",
                stacklevel=2,
            )

    @classmethod
    def check(cls, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        """Raise ValueError unless the labels suit the loss. By default they are one column."""
        check_labels(backend, targets, objective.name, cls.label_range, n_columns=1)
        if objective.n_outputs != 1:
            raise ValueError(f"{objective.name} has one output. Leave num_class out.")

    def starting_margin(self) -> NDArray[np.float64]:
        """(n_outputs,): that of `base_score` if it is set, and otherwise the best constant."""
        if self.params.base_score is not None:
            return self.objective.margin_of(self.params.base_score)
        if not self.params.boost_from_average:
            return self.objective.margin_of(0.5)
        return self.best_constant()

    @abstractmethod
    def best_constant(self) -> NDArray[np.float64]:
        """The (n_outputs,) margins that give the least loss if every row gets them."""

    @abstractmethod
    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int = 0) -> None:
        """Write the first and second derivatives of each row's loss, times its weight.

        The launches may be replayed, so a loss that reads `round` must take a `host_turn`.
        """

    def writers(self, margins: Array, gradients: Array, hessians: Array) -> list[Writer]:
        """For each output, a program that does for one row all that `gradients` does; or none."""
        return []

    def leaf_steps(
        self,
        margins: Array,
        output: int,
        leaves: Array,
        capacity: int,
        gradients: Array,
        hessians: Array,
    ) -> Array:
        """Float64 (capacity,): the step that suits the loss itself in each leaf, or NaN if empty.

        `leaves` is int32 (n_rows,), with -1 for rows to leave out. `gradients` and `hessians` are
        the derivatives at `margins`. The default is a Newton step on them.
        """
        rows = gradients[output], hessians[output], leaves
        return newton_steps(self.backend, *rows, capacity, self.params.reg_lambda, self.step_scale)
