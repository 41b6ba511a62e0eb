"""A learning rate that changes from round to round."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gpuboost.callback.base import EvalsLog, TrainingCallback


class LearningRateScheduler(TrainingCallback):
    """After round i, sets `eta` to `learning_rates[i]` or `learning_rates(i)`.

    As in XGBoost, the first round uses the `eta` in the parameters. Rounds count from the start
    of the model, so a resumed fit carries on where its schedule left off.

    Parameters
    ----------
    learning_rates : sequence of float, or callable
        A rate for each round, those of `xgb_model` included, or a function of the round's number.
    """

    def __init__(self, learning_rates: Callable[[int], float] | Sequence[float]) -> None:
        if not callable(learning_rates) and not hasattr(learning_rates, "__len__"):
            raise TypeError(
                "learning_rates must be a list of rates or a function of the round, "
                f"not {learning_rates!r}."
            )
        self.learning_rates = learning_rates

    def before_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        finished, rates = model.num_boosted_rounds(), self.learning_rates
        if not callable(rates) and finished > len(rates):
            raise ValueError(
                f"learning_rates has {len(rates)} rates, but the model has reached round "
                f"{finished}. Give one for each round, counting those of xgb_model."
            )
        if finished:
            model.set_param("eta", rates(finished - 1) if callable(rates) else rates[finished - 1])
        return False
