"""Run a scalar function on symbols, differentiate the record, and print it as portable source."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from gpuboost.portable import elementary, intrinsics

MAX_OPERATIONS = 2_000

Operand: TypeAlias = "Symbol | float"

FUNCTIONS: dict[str, Callable[..., float]] = {
    name: getattr(elementary, name)
    for name in "exp expm1 log log1p sigmoid softplus tanh erf erfc lgamma power".split()  # noqa: SIM905
} | {"sqrt": intrinsics.sqrt, "floor": intrinsics.floor}
NAMESPACE = FUNCTIONS | {"inf": math.inf, "nan": math.nan}

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_SPELLINGS = {
    **{sign: f"{{}} {sign} {{}}" for sign in "+-*/"},
    **{sign: f"1.0 if {{}} {sign} {{}} else 0.0" for sign in _COMPARISONS},
    "negative": "-{}",
    "where": "{1} if {0} != 0.0 else {2}",
}


class Traced(NamedTuple):
    """A loss as the sources of two portable functions of (y, margin)."""

    value: str
    derivatives: str
    is_flat: bool  # Whether the hessian is 1, standing in for one that is 0 or not wanted.


class TraceError(TypeError):
    """A loss did something that cannot be recorded."""


class Tape:
    """The operations of one trace, in order. Equal operations are recorded once."""

    def __init__(self) -> None:
        self.symbols: dict[tuple[str, ...], Symbol] = {}

    def record(self, operation: str, *operands: Operand) -> Symbol:
        key = (operation, *map(spell, operands))
        if key not in self.symbols:
            if len(self.symbols) == MAX_OPERATIONS:
                raise TraceError(
                    f"it and its derivatives take more than {MAX_OPERATIONS:,} operations. "
                    "Simplify it."
                )
            name = f"v{len(self.symbols)}" if operands else operation
            self.symbols[key] = Symbol(self, name, operation, operands)
        return self.symbols[key]


def _binary(operation: str, reflected: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Operand:
        return apply(operation, other, self) if reflected else apply(operation, self, other)

    return method


class Symbol:
    """A float that is not known yet. A comparison gives 1 or 0."""

    __array_ufunc__ = None  # NumPy's scalars defer to the methods below.

    def __init__(self, tape: Tape, name: str, operation: str, operands: Sequence[Operand]) -> None:
        self.tape, self.name, self.operation, self.operands = tape, name, operation, operands

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", True)
    __pow__, __rpow__ = _binary("power"), _binary("power", True)
    __lt__, __le__, __gt__, __ge__ = _binary("<"), _binary("<="), _binary(">"), _binary(">=")
    __eq__, __ne__ = _binary("=="), _binary("!=")

    def __and__(self, other: Any) -> Operand:
        return apply("where", self, apply("!=", other, 0.0), 0.0)

    def __or__(self, other: Any) -> Operand:
        return apply("where", self, 1.0, apply("!=", other, 0.0))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Operand:
        return apply("==", self, 0.0)

    def __neg__(self) -> Operand:
        return apply("negative", self)

    def __pos__(self) -> Operand:
        return self

    def __abs__(self) -> Operand:
        return apply("abs", self)

    def __bool__(self) -> NoReturn:
        raise TraceError(
            "it branches on the label or the margin, with if, and, or, max() or min(). Use "
            "gb.math.where(condition, a, b), &, |, gb.math.maximum or gb.math.minimum."
        )

    def __float__(self) -> NoReturn:
        raise TraceError(
            "it turns the label or the margin into a plain number, as the math module does. "
            "Use the functions of gb.math."
        )

    __int__ = __index__ = __float__

    def __array__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TraceError("it hands the label or the margin to NumPy. Use the functions of gb.math.")


def operand(value: Any) -> Operand:
    if isinstance(value, Symbol):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    raise TraceError(
        f"it has a {type(value).__name__} where one number belongs. A loss takes one row's label "
        "and margin, and returns one number."
    )


def spell(value: Operand) -> str:
    return value.name if isinstance(value, Symbol) else f"({value!r})"


def is_number(value: Operand, number: float) -> bool:
    return not isinstance(value, Symbol) and value == number


def apply(operation: str, *given: Any) -> Operand:
    """Record an operation on at least one symbol, unless a 0 or a 1 makes it needless."""
    operands = [operand(value) for value in given]
    first, last = operands[0], operands[-1]
    if operation == "where":
        if not isinstance(first, Symbol):
            return operands[1] if first else last
        if spell(operands[1]) == spell(last) or all(is_number(v, 0) for v in operands[1:]):
            return last
    if not any(isinstance(value, Symbol) for value in operands):
        return float(first != last)  # Only `&` and `|` get here, with a plain operand.
    if operation == "*" and (is_number(first, 0) or is_number(last, 0)):
        return 0.0
    if operation in ("+", "*") and is_number(first, operation == "*"):
        return last
    if operation in ("+", "-", "*", "/") and is_number(last, operation in ("*", "/")):
        return first
    if operation == "/" and is_number(first, 0):
        return 0.0
    if operation == "power" and not isinstance(last, Symbol):
        if last == 0.5:
            return apply("sqrt", first)
        if abs(last) <= 16 and last % 1 == 0:
            product: Any = math.prod([first] * abs(int(last)), start=1.0)  # type: ignore[type-var]
            return product if last >= 0 else 1.0 / product
    tape = next(value.tape for value in operands if isinstance(value, Symbol))
    return tape.record(operation, *operands)


def _no_derivative(x: Any, result: Any) -> NoReturn:
    raise TraceError("gb.math.lgamma takes the label and constants, but not the margin.")


_TWO_OVER_ROOT_PI = 2.0 / math.sqrt(math.pi)

# The derivative of each function of one argument, from that argument and the function's result.
_SLOPES: dict[str, Callable[[Any, Any], Any]] = {
    "negative": lambda x, result: -1.0,
    "abs": lambda x, result: apply("where", x < 0.0, -1.0, 1.0),
    "floor": lambda x, result: 0.0,
    "sqrt": lambda x, result: 0.5 * (1.0 / result),
    "exp": lambda x, result: result,
    "expm1": lambda x, result: apply("exp", x),
    "log": lambda x, result: 1.0 / x,
    "log1p": lambda x, result: 1.0 / (1.0 + x),
    "sigmoid": lambda x, result: result * (1.0 - result),
    "softplus": lambda x, result: apply("sigmoid", x),
    "tanh": lambda x, result: 1.0 - result * result,
    "erf": lambda x, result: _TWO_OVER_ROOT_PI * apply("exp", -(x * x)),
    "erfc": lambda x, result: -_TWO_OVER_ROOT_PI * apply("exp", -(x * x)),
    "lgamma": _no_derivative,
}


def _chain_rule(result: Any, slopes: list[Any]) -> Operand:
    """The derivative of a symbol, given those of its operands."""
    operation, a, b = result.operation, result.operands[0], result.operands[-1]
    da, db = slopes[0], slopes[-1]
    if operation in _COMPARISONS or all(is_number(slope, 0) for slope in slopes):
        return 0.0
    if operation in _SLOPES:
        return _SLOPES[operation](a, result) * da
    if operation == "where":
        return apply("where", a, slopes[1], db)
    if operation == "*":
        return da * b + a * db
    if operation == "/":  # The reciprocal is shared, so both derivatives cost one division.
        return (da - result * db) * (1.0 / b) if not is_number(b, 0) else math.nan
    if operation == "power":
        by_base = 0.0 if is_number(da, 0) else b * a ** (b - 1.0) * da
        logarithm = apply("log", a) if isinstance(a, Symbol) else elementary.log(a)
        return by_base + (0.0 if is_number(db, 0) else result * logarithm * db)
    return da + db if operation == "+" else da - db


def _needed(results: Sequence[Operand]) -> list[Symbol]:
    """The operations that the results depend on, in order."""
    symbols = [value for value in results if isinstance(value, Symbol)]
    names, needed = {symbol.name for symbol in symbols}, []
    for symbol in reversed(list(symbols[0].tape.symbols.values()) if symbols else []):
        if symbol.name in names and symbol.operands:
            needed.append(symbol)
            names.update(map(spell, symbol.operands))
    return needed[::-1]


def derivative(result: Operand, variable: Symbol) -> Operand:
    slopes: dict[str, Operand] = {variable.name: 1.0}
    for symbol in _needed([result]):
        given = [slopes.get(spell(value), 0.0) for value in symbol.operands]
        slopes[symbol.name] = _chain_rule(symbol, given)
    return slopes.get(spell(result), 0.0)


def source(name: str, results: Sequence[Operand]) -> str:
    """A portable function of `y` and `margin` that returns the results. It needs NAMESPACE."""
    lines = [f"def {name}(y, margin):"]
    for symbol in _needed(results):
        operation, operands = symbol.operation, list(map(spell, symbol.operands))
        call = f"{operation}({', '.join(operands)})"
        text = _SPELLINGS[operation].format(*operands) if operation in _SPELLINGS else call
        lines.append(f"{symbol.name} = {text}")
    lines.append(f"return {', '.join(map(spell, results))}")
    return "\n    ".join(lines) + "\n"
