"""A user's `obj` and `custom_metric` functions, in XGBoost's form.

They get CuPy arrays if the data set was made from device arrays, and NumPy arrays otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.layout import Array, Targets
from gpuboost.model.predict import by_row
from gpuboost.objectives import newton_steps
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.intrinsics import atomic_min

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset

CustomObjective = Callable[[Any, Any], tuple[Any, Any]]
CustomMetric = Callable[[Any, Any], Any]

NO_FAULT = 2**62


class Strided(NamedTuple):
    data: Array
    row_stride: int
    output_stride: int


class Counted(NamedTuple):
    """Rows count unless `weighted` and their weight is 0."""

    n_rows: int
    weighted: bool
    weights: Array


@portable
def take_derivative(
    index: int, given: Strided, rows: Counted, result: Array, first_fault: Array
) -> None:
    output, row = index // rows.n_rows, index % rows.n_rows
    value = float(given.data[row * given.row_stride + output * given.output_stride])
    if rows.weighted and rows.weights[row] == 0.0:
        value = 0.0
    if not abs(value) < INFINITE:
        atomic_min(first_fault, 0, row)
        value = 0.0
    result[index] = value


def for_user(backend: Backend, dataset: Dataset, values: Array) -> Any:
    """A copy of (n_outputs, n_rows) values, as (n_rows,) or (n_rows, n_outputs)."""
    shaped = values[0] if len(values) == 1 else by_row(backend, values)
    return backend.export(shaped) if dataset.on_device else backend.download(shaped)


class CustomProblem:
    """The derivatives that `obj(margins, dtrain)` returns. Applying row weights is up to it."""

    def __init__(
        self,
        backend: Backend,
        dataset: Dataset,
        targets: Targets,
        function: CustomObjective,
        penalty: float,
    ) -> None:
        self.penalty = penalty
        self._backend, self._dataset, self._function = backend, dataset, function
        weighted = targets.weights is not None
        weights = targets.weights if weighted else backend.zeros(1, np.float64)
        self._rows = Counted(targets.n_rows, weighted, weights)
        self._first_fault = backend.upload(np.array([NO_FAULT], np.int64))

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int) -> None:
        returned = self._function(for_user(self._backend, self._dataset, margins), self._dataset)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(
                f"obj must return a pair (gradients, hessians), not {type(returned).__name__}."
            )
        results = {"gradients": gradients, "hessians": hessians}
        for (name, result), given in zip(results.items(), returned, strict=True):
            arguments = self._borrow(name, given, len(margins)), self._rows, result
            self._backend.for_each(take_derivative, result.size, *arguments, self._first_fault)
        if not self._dataset.on_device or self._backend.shares_host_memory:
            self.check()

    def leaf_steps(
        self,
        margins: Array,
        output: int,
        leaves: Array,
        capacity: int,
        gradients: Array,
        hessians: Array,
    ) -> Array:
        """A Newton step for each leaf, since the loss itself is not known."""
        derivatives = gradients[output], hessians[output]
        return newton_steps(self._backend, *derivatives, leaves, capacity, self.penalty)

    def check(self) -> None:
        """Raise if a derivative was not finite. This waits for the device."""
        row = int(self._backend.download(self._first_fault)[0])
        if row != NO_FAULT:
            raise ValueError(
                f"obj returned a NaN or infinite gradient or hessian for row {row}. "
                "Guard its divisions, logarithms and exponentials."
            )

    def _borrow(self, name: str, given: Any, n_outputs: int) -> Strided:
        if not is_device_array(given):
            given = np.asarray(given, np.float64)
        data, shape, strides = self._backend.borrow(given)
        n_rows = self._rows.n_rows
        if shape == (n_rows, n_outputs):
            return Strided(data, *strides)
        if shape in ((n_rows * n_outputs,), (n_rows * n_outputs, 1)):
            return Strided(data, strides[0] * n_outputs, strides[0])
        wanted = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
        raise ValueError(f"obj returned {name} of shape {shape}; the margins' shape is {wanted}.")


def custom_scores(
    backend: Backend, function: CustomMetric, predictions: Any, dataset: Dataset
) -> dict[str, float]:
    """What `custom_metric` returns, by name. Workers' scores are averaged by their row counts."""
    scores = {}
    if dataset.num_row() or backend.comm.size == 1:
        returned = function(predictions, dataset)
        try:
            pairs = returned if isinstance(returned, list) else [returned]
            scores = {str(name): float(score) for name, score in pairs}
        except (TypeError, ValueError):
            raise TypeError(
                f"custom_metric must return (name, score) or a list of those, not {returned!r}."
            ) from None
    if backend.comm.size == 1:
        return scores
    parts = [(n, part) for n, part in backend.comm.allgather((dataset.num_row(), scores)) if n]
    n_rows = sum(n for n, _ in parts)
    names = parts[0][1] if parts else ()
    return {name: math.fsum(n * part[name] for n, part in parts) / n_rows for name in names}
