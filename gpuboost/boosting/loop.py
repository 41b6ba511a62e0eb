"""The round loop that every booster shares.

F starts at a constant. Each round differentiates the loss at F, fits a base learner f to the
derivatives, and sets F = F + eta f. Boosters differ only in their `Step`, whose `add_round` is
those lines.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from gpuboost import param_values
from gpuboost.boosting.fit import Fit

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.boosting.custom import CustomObjective
    from gpuboost.data.dataset import Dataset
    from gpuboost.model.model import Model
    from gpuboost.params import Params


class Observer(Protocol):
    """Scores the rounds, and returns True to end training."""

    def before_round(self, epoch: int) -> bool: ...

    def after_round(self, epoch: int) -> bool: ...


def boost(fits: Sequence[Fit], n_rounds: int, observer: Observer) -> None:
    """Add up to `n_rounds` rounds to one fit, or to the folds of a cross-validation together."""
    for epoch in range(n_rounds):
        if observer.before_round(epoch):
            break
        learned = [add_round(fit) for fit in fits]
        if not any(learned) or observer.after_round(epoch):
            break


def add_round(fit: Fit) -> bool:
    """Add one round. Returns False if the booster has nothing more to learn."""
    learned = fit.step.add_round(fit.n_rounds, fit.queue_scores)
    fit.n_rounds += learned
    return learned


def one_round(
    backend: Backend,
    params: Params,
    dtrain: Dataset,
    model: Model | None,
    iteration: int,
    obj: CustomObjective | None,
) -> Model:
    """The model with one more round. process_type="update" revises round `iteration` instead."""
    if params.process_type == "update":
        n_rounds = 0 if model is None else model.n_rounds
        iteration = param_values.integer(0, max(n_rounds - 1, 0))("iteration", iteration)
    fit = Fit(backend, params, dtrain, model=model, obj=obj, iteration=iteration)
    add_round(fit)
    if (earlier := fit.state.earlier) is not None:
        forest = fit.state.model.forest("Revising")
        for round in range(iteration + 1, earlier.n_rounds):
            later = earlier[round : round + 1]
            forest.add_round(later.trees, later.outputs, later.weights)
    return fit.finish()
