"""Base classes for a custom objective that knows its round, or reduces its gradients.

An instance goes wherever a custom objective does: `train(obj=)`, `cv(obj=)`, `Booster.update`, and
an estimator's `objective`. Any object with these methods will do, so XGBoost's own classes work.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

__all__ = ["Objective", "TreeObjective"]


class Objective(ABC):
    """A custom objective that is called as `objective(iteration, y_pred, dtrain)`.

    Subclasses define `__call__`, which returns the gradients and the hessians.
    """

    @abstractmethod
    def __call__(self, iteration: int, y_pred: Any, dtrain: Any) -> tuple[Any, Any]:
        """Differentiate the loss at the margins of the model so far.

        Parameters
        ----------
        iteration : int
            The round of this fit, from 0.
        y_pred : array of shape (n_rows,) or (n_rows, n_outputs)
            The margins, as a CuPy array if `dtrain` was made from data on a GPU.
        dtrain : DMatrix
            The training rows, with their labels and weights.

        Returns
        -------
        gradients, hessians : arrays of the shape of `y_pred`
            Each row's first and second derivatives, already multiplied by its weight.
        """


class TreeObjective(Objective):
    """An `Objective` that may have a tree's splits searched on fewer columns than it has outputs.

    The search takes time for each column, so this speeds up a model of many outputs. The leaves'
    values still come from the full derivatives. It needs `multi_strategy="multi_output_tree"`.
    """

    def split_grad(self, iteration: int, grad: Any, hess: Any) -> tuple[Any, Any] | None:
        """Reduce a round's derivatives to those on which its splits are searched.

        Parameters
        ----------
        iteration : int
            The round of this fit, from 0.
        grad : array of shape (n_rows, n_outputs)
            The gradients that `__call__` has just returned.
        hess : array of shape (n_rows, n_outputs)
            Their hessians.

        Returns
        -------
        tuple of two arrays, or None
            Gradients and hessians of shape (n_rows,) or (n_rows, n_columns). None, the default,
            has the splits searched on the full derivatives.
        """
        return None
