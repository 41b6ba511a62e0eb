"""A user's `obj` and `custom_metric` functions, in XGBoost's form.

`obj` may also be an `Objective`, ours or XGBoost's, which is known by its methods. Both get CuPy
arrays if the data set was made from device arrays, and NumPy arrays otherwise.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuboost.backends.cuda.arrays import is_device_array
from gpuboost.layout import Array, Targets
from gpuboost.model.predict import by_row
from gpuboost.objective import Objective
from gpuboost.objectives import newton_steps
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.intrinsics import atomic_min

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.data.dataset import Dataset

CustomObjective = Callable[[Any, Any], tuple[Any, Any]] | Objective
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


def takes_iteration(function: Any) -> bool:
    """Whether it is called as an `Objective` is, with (iteration, margins, dtrain).

    The estimators' (y_true, y_pred, sample_weight) also has three arguments.
    """
    if isinstance(function, Objective):
        return True
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    needed = [
        name
        for name, given in parameters.items()
        if given.default is given.empty and given.kind <= given.POSITIONAL_OR_KEYWORD
    ]
    return len(needed) == 3 and "sample_weight" not in needed


class CustomProblem:
    """The derivatives that `obj(margins, dtrain)` returns. Applying row weights is up to it.

    An `Objective` is also told the iteration, which is 0 in the model's round `first_round`.
    """

    def __init__(
        self,
        backend: Backend,
        dataset: Dataset,
        targets: Targets,
        function: CustomObjective,
        penalty: float,
        first_round: int = 0,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"obj must be a function, not {function!r}. Put a name in params instead."
            )
        self.penalty, self._first_round = penalty, first_round
        self._backend, self._dataset = backend, dataset
        self._function: Callable[..., Any] = function
        self._takes_iteration = takes_iteration(function)
        self._split_grad = getattr(function, "split_grad", None)
        self._to_reduce: tuple[Any, ...] = ()  # The arguments for `split_grad`.
        self._reduced: tuple[Array, Array] | None = None
        weighted = targets.weights is not None
        weights = targets.weights if weighted else backend.zeros(1, np.float64)
        self._rows = Counted(targets.n_rows, weighted, weights)
        self._first_fault = backend.upload(np.array([NO_FAULT], np.int64))

    def gradients(self, margins: Array, gradients: Array, hessians: Array, round: int) -> None:
        iteration = round - self._first_round
        arguments = for_user(self._backend, self._dataset, margins), self._dataset
        if self._takes_iteration:
            returned = self._function(iteration, *arguments)
        else:
            returned = self._function(*arguments)
        self._take("obj", _pair("obj", returned), gradients, hessians)
        if self._split_grad is not None:
            self._to_reduce = (iteration, *returned)

    def reduced_gradients(self) -> tuple[Array, Array] | None:
        """What `split_grad` makes of the latest derivatives, if anything: (n_columns, n_rows) each.

        The same pair is filled again for as long as the number of columns stays the same.
        """
        returned = None if self._split_grad is None else self._split_grad(*self._to_reduce)
        if returned is None:
            return None
        backend, given, n_rows = self._backend, _pair("split_grad", returned), self._rows.n_rows
        shape = tuple(given[0].shape)
        if shape[:1] != (n_rows,) or len(shape) > 2 or 0 in shape[1:] or given[1].shape != shape:
            raise ValueError(
                f"split_grad returned gradients of shape {shape} and hessians of shape "
                f"{tuple(given[1].shape)}. Both must be ({n_rows},) or ({n_rows}, n_columns)."
            )
        n_columns = math.prod(shape[1:])
        if len(set(backend.comm.allgather(n_columns))) > 1:
            raise ValueError("split_grad must return as many columns on every worker.")
        if self._reduced is None or len(self._reduced[0]) != n_columns:
            held = n_columns, n_rows
            self._reduced = backend.empty(held, np.float64), backend.empty(held, np.float64)
        self._take("split_grad", given, *self._reduced)
        return self._reduced

    def _take(self, source: str, given: list[Any], gradients: Array, hessians: Array) -> None:
        results = {"gradients": gradients, "hessians": hessians}
        for (name, result), values in zip(results.items(), given, strict=True):
            arguments = self._borrow(name, values, len(result)), self._rows, result
            self._backend.for_each(take_derivative, result.size, *arguments, self._first_fault)
        if not self._dataset.on_device or self._backend.shares_host_memory:
            self.check(source)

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

    def check(self, source: str = "obj") -> None:
        """Raise if a derivative was not finite. This waits for the device."""
        row = int(self._backend.download(self._first_fault)[0])
        if row != NO_FAULT:
            raise ValueError(
                f"{source} returned a NaN or infinite gradient or hessian for row {row}. "
                "Guard its divisions, logarithms and exponentials."
            )

    def _borrow(self, name: str, given: Any, n_outputs: int) -> Strided:
        data, shape, strides = self._backend.borrow(given)
        n_rows = self._rows.n_rows
        if shape == (n_rows, n_outputs):
            return Strided(data, *strides)
        if shape in ((n_rows * n_outputs,), (n_rows * n_outputs, 1)):
            return Strided(data, strides[0] * n_outputs, strides[0])
        wanted = (n_rows,) if n_outputs == 1 else (n_rows, n_outputs)
        raise ValueError(f"obj returned {name} of shape {shape}; the margins' shape is {wanted}.")


def _pair(source: str, returned: Any) -> list[Any]:
    """The gradients and the hessians, as arrays."""
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"{source} must return a pair (gradients, hessians), not {type(returned).__name__}."
        )
    return [
        given if is_device_array(given) else np.asarray(given, np.float64) for given in returned
    ]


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
