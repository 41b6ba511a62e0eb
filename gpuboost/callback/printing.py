"""A line of scores for each round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpuboost import param_values
from gpuboost.callback.base import EvalsLog, TrainingCallback


class EvaluationMonitor(TrainingCallback):
    """Prints the scores every `period` rounds, and after the last. `verbose_eval` adds one.

    Parameters
    ----------
    rank : int, default 0
        On a cluster, the worker that prints.
    period : int, default 1
        The number of rounds from one line to the next.
    show_stdv : bool, default False
        In `cv`, whether each mean is followed by the standard deviation over the folds.
    logger : callable, optional
        A function that is given each line, with its newline, in place of standard output.
    """

    def __init__(
        self,
        rank: int = 0,
        period: int = 1,
        show_stdv: bool = False,
        logger: Callable[[str], object] | None = None,
    ) -> None:
        self.rank = rank
        self.period = param_values.integer(1)("The period of the evaluation log", period)
        self.show_stdv = show_stdv
        self.logger = logger
        self._unprinted: tuple[int, EvalsLog] | None = None

    def after_iteration(self, model: Any, epoch: int, evals_log: EvalsLog) -> bool:
        self._unprinted = (epoch, evals_log) if evals_log else None
        if epoch % self.period == 0:
            self._print()
        return False

    def after_training(self, model: Any) -> Any:
        self._print()
        return model

    def _runs_on(self, rank: int) -> bool:
        return rank == self.rank

    def _print(self) -> None:
        if self._unprinted is None:
            return
        (epoch, evals_log), self._unprinted = self._unprinted, None
        line = f"[{epoch}]" + "".join(
            f"\t{data}-{metric}:{self._format(scores[-1])}"
            for data, metrics in evals_log.items()
            for metric, scores in metrics.items()
        )
        if self.logger is None:
            print(line, flush=True)
        else:
            self.logger(line + "\n")

    def _format(self, score: float | tuple[float, float]) -> str:
        numbers = score[: 1 + self.show_stdv] if isinstance(score, tuple) else (score,)
        return "+".join(f"{x:.5f}" if x == 0 or abs(x) >= 1e-4 else f"{x:.4e}" for x in numbers)
