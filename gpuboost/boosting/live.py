"""The model that callbacks see while it is being trained."""

from __future__ import annotations

import copy
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Protocol

from gpuboost.model.forest import Forest
from gpuboost.model.model import Model

if TYPE_CHECKING:
    from gpuboost.boosting.step import State


class FitLike(Protocol):
    """What a live model reads from its `Fit`."""

    state: State
    n_rounds: int

    def collect(self) -> Model: ...


def copy_model(model: Model) -> Model:
    """A plain model that later rounds do not change. The trees themselves are shared."""
    values = {field.name: getattr(model, field.name) for field in fields(Model) if field.init}
    learner = values["learner"]
    values["learner"] = learner[:] if isinstance(learner, Forest) else copy.deepcopy(learner)
    values["attributes"] = dict(model.attributes)
    values["history"] = {name: list(series) for name, series in model.history.items()}
    return Model(**values)


class LiveModel(Model):
    """A view of a fit's model, which fetches the newest rounds only if its learner is read.

    Counting rounds or noting the best one therefore never waits for the device.
    """

    def __init__(self, fit: FitLike) -> None:
        self.__dict__ = vars(fit.state.model)  # Shared, so that changes reach the fit's model.
        self._fit = fit

    __slots__ = ("_fit",)

    @property
    def learner(self) -> Any:  # type: ignore[override]
        self._fit.collect()
        return self._fit.state.model.learner

    @property
    def n_rounds(self) -> int:
        return self._fit.n_rounds

    def __getitem__(self, rounds: slice) -> Model:
        return copy_model(self)[rounds]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy_model, (copy_model(self),)
