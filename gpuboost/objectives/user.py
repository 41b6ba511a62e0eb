"""`gb.loss`: a user's scalar function, differentiated and compiled like a built-in loss."""

from __future__ import annotations

import contextlib
import functools
import math
import reprlib
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.layout import Array, Targets
from gpuboost.objectives import tracing
from gpuboost.objectives.labels import first_flagged, raise_together, value_at
from gpuboost.objectives.losses import LEAST_HESSIAN
from gpuboost.objectives.pointwise import Derivatives, Pointwise, Rows, weight_of
from gpuboost.objectives.tracing import Traced
from gpuboost.portable import portable, portable_from_source
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.intrinsics import atomic_min

if TYPE_CHECKING:
    from gpuboost.backends.protocol import Backend
    from gpuboost.objectives.problem import ObjectiveLike

LINKS = ("identity", "log", "logit")
NOT_SAVED = (
    "This model was trained with a gb.loss, which a model file does not hold. To train it further, "
    "pass that function as objective again."
)


class Loss:
    """What `gb.loss` makes of a function. Calling it calls the function."""

    def __init__(self, function: Callable[[Any, Any], Any], link: str, second_order: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._link, self._second_order = function, link, second_order
        self._name: str = getattr(function, "__name__", "loss").strip("<>")

    def __call__(self, y: Any, margin: Any) -> Any:
        return self._function(y, margin)

    def __repr__(self) -> str:
        return f"<gb.loss {self._name}>"

    def __deepcopy__(self, memo: Any) -> Loss:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """The trace travels in place of the function, which other processes may not know."""
        return _TracedLoss, (self._name, self._link, tuple(self._trace()))

    def _trace(self) -> Traced:
        tape = tracing.Tape()
        y, margin = tape.record("y"), tape.record("margin")
        try:
            value = tracing.operand(self._function(y, margin))
            gradient = tracing.derivative(value, margin)
            hessian = tracing.derivative(gradient, margin) if self._second_order else 0.0
            if tracing.is_number(gradient, 0):
                raise tracing.TraceError("it has no slope in the margin, its second argument.")
        except (TypeError, AttributeError) as error:
            raise TypeError(self._explain(error)) from error
        is_flat = tracing.is_number(hessian, 0)
        has_roots = any(symbol.operation in ("power", "sqrt") for symbol in tape.symbols.values())
        if has_roots and isinstance(hessian, tracing.Symbol):  # |r|^1.5 has none at r = 0.
            hessian = tracing.apply("where", tracing.apply("abs", hessian) < math.inf, hessian, 0.0)
        derivatives = tracing.source("derivatives", [gradient, 1.0 if is_flat else hessian])
        return Traced(tracing.source("value", [value]), derivatives, is_flat)

    def _explain(self, error: Exception) -> str:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.line for frame in frames if frame.name.strip("<>") == self._name]
        place = f" at `{lines[-1]}`" if lines and lines[-1] else ""
        advice = (
            ""
            if isinstance(error, tracing.TraceError)
            else ". Write f(y, margin) with + - * / **, comparisons and the functions of gb.math."
        )
        return f"The loss {self._name!r} cannot be traced{place}: {error}{advice}"


class _TracedLoss(Loss):
    """A loss from a pickle."""

    def __init__(self, name: str, link: str, traced: tuple[str, str, bool]) -> None:
        self._name, self._link, self._traced = name, link, Traced(*traced)
        self._function = np.vectorize(compiled(self._traced.value), otypes=[np.float64])

    def _trace(self) -> Traced:
        return self._traced


def loss(
    function: Callable[[Any, Any], Any] | None = None,
    /,
    *,
    link: str = "identity",
    second_order: bool = True,
) -> Any:
    """Mark `f(y, margin)`, one row's loss written with `gb.math`, for use as `objective`.

    The function is called once on symbols, differentiated twice and compiled, so it runs like a
    built-in loss on the CPU and on a GPU. It may use numbers, `+ - * / **`, comparisons and the
    functions of `gb.math`, but no `if` on its arguments. A saved model predicts without it.

    Parameters
    ----------
    function : function, optional
        `f(y, margin)` gives the loss of a row with that label and margin, before its weight. Leave
        it out to get a decorator, as in `@gb.loss(link="log")`.
    link : {"identity", "log", "logit"}
        What `predict` returns: the margin, its exponential or its sigmoid.
    second_order : bool
        With False, or where the second derivative is 0 everywhere, trees fit the first derivative
        and a line search sets each leaf. That suits a loss that is nearly linear for most rows.

    Returns
    -------
    callable
        The value for `objective`. Calling it calls the function, on numbers or NumPy arrays.

    Examples
    --------
    >>> @gb.loss
    ... def costly_shortfall(y, margin):
    ...     return gb.math.where(margin < y, 4.0, 1.0) * (margin - y) ** 2
    >>> model = gb.GPUBoostRegressor(objective=costly_shortfall)
    """
    check_link(link)
    if function is None:
        return functools.partial(loss, link=link, second_order=second_order)
    if not callable(function):
        raise TypeError(
            f"gb.loss marks a function f(y, margin), not {reprlib.repr(function)}. "
            "Give link and second_order by keyword."
        )
    return Loss(function, link, second_order)


def check_link(link: Any) -> None:
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"link must be 'identity', 'log' or 'logit', not {reprlib.repr(link)}.")


@functools.cache
def compiled(source: str) -> Callable[..., Any]:
    return portable_from_source(source, tracing.NAMESPACE)


def falls_for_ever(traced: Traced) -> bool:
    """Whether the loss of a label of 0 or 1 flattens out with no minimum, as log loss does."""
    derivatives = compiled(traced.derivatives)
    for label, way in ((0.0, -1.0), (1.0, 1.0)):
        with contextlib.suppress(ArithmeticError, ValueError):  # The loss need not take that label.
            near, far = (-way * derivatives(label, way * margin)[0] for margin in (6.0, 12.0))
            if 0.0 < far < 0.25 * near:
                return True
    return False


@functools.cache
def _row_derivatives(source: str) -> Derivatives:
    traced = compiled(source)

    @portable
    def derivatives(rows: Rows, row: int, margin: float) -> tuple[float, float]:
        # Where the loss curves down, the size of the curvature still gives a step downhill.
        gradient, hessian = traced(rows.labels[row], margin)
        return gradient, max(abs(hessian), LEAST_HESSIAN)

    return derivatives


@functools.cache
def _flagging_program(derivatives: Derivatives) -> Callable[..., None]:
    @portable
    def flag_gradient(row: int, first: Array, rows: Rows, margins: Array) -> None:
        gradient, _hessian = derivatives(rows, row, margins[row])
        if weight_of(rows, row) > 0.0 and not abs(gradient) < INFINITE:
            atomic_min(first, 0, row)

    return flag_gradient


class UserProblem(Pointwise):
    constant_tolerance = 1e-12  # Below this, the search would chase the formula's rounding.

    def __init__(self, objective: ObjectiveLike, backend: Backend, targets: Targets) -> None:
        super().__init__(objective, backend, targets)
        if objective.traced is None:
            raise ValueError(NOT_SAVED)
        self.derivatives = _row_derivatives(objective.traced.derivatives)

    def constant(self, output: int) -> float:
        constant = super().constant(output)
        if not math.isfinite(constant):
            self.explain_gradients(output, self.one_leaf()[0])
            raise ValueError(f"{self.params.objective!r} has no best constant. Set base_score.")
        return constant

    def explain_gradients(self, output: int, margins: Array) -> None:
        """Raise ValueError, naming the first row, if some gradient is not finite."""
        backend, rows, message = self.backend, self.rows(output), None
        program = _flagging_program(self.derivatives)
        row = first_flagged(backend, program, self.n_rows, rows, margins)
        if row is not None:
            message = (
                f"{self.params.objective!r} has a NaN or infinite slope in row {row}, where the "
                f"label is {value_at(backend, rows.labels, row)} and the margin is "
                f"{value_at(backend, margins, row)}. Fix that label, guard the loss with "
                "gb.math.clip, or set base_score to start where the loss is defined."
            )
        raise_together(backend, message)

    def leaf_steps(
        self,
        margins: Array,
        output: int,
        leaves: Array,
        capacity: int,
        gradients: Array,
        hessians: Array,
    ) -> Array:
        return self.search(output, margins[output], leaves, capacity)
