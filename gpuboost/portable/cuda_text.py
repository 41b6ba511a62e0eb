"""Prints portable functions as CUDA C++: the same operations, in the same order.

A function is printed once for each set of argument types. Its helpers are in kernels/common.cuh.
"""

from __future__ import annotations

import ast
import math
from typing import Any

from gpuboost.portable import Portable, intrinsics
from gpuboost.portable.cuda_types import (
    BOOL,
    FLOAT,
    INT,
    VOID,
    Bundle,
    Pointer,
    Record,
    Type,
    declarations,
    loaded_type,
    name_of,
)
from gpuboost.portable.syntax import syntax_of

Typed = tuple[str, Type]

_SCALARS = (BOOL, INT, FLOAT)  # Each converts to those after it.
_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.And: "&&",
    ast.Or: "||",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_INTEGER_FORMS: dict[type, str] = {
    ast.FloorDiv: "floor_divide({}, {})",
    ast.Mod: "floor_remainder({}, {})",
    ast.LShift: "(long long)((unsigned long long){} << {})",
    ast.RShift: "((long long){} >> {})",
}
_INTRINSICS: dict[Any, tuple[str, Type]] = {
    int: ("(long long){}", INT),
    float: ("(double){}", FLOAT),
    bool: ("(bool){}", BOOL),
    intrinsics.sqrt: ("sqrt((double){})", FLOAT),
    intrinsics.floor: ("floor((double){})", FLOAT),
    intrinsics.rint: ("rint((double){})", FLOAT),
    intrinsics.float_bits: ("__double_as_longlong({})", INT),
    intrinsics.bits_float: ("__longlong_as_double({})", FLOAT),
    intrinsics.multiply_wrapping: ("(long long)((unsigned long long){} * {})", INT),
    intrinsics.add_wrapping: ("(long long)((unsigned long long){} + {})", INT),
    intrinsics.shift_right_logical: ("(long long)((unsigned long long){} >> {})", INT),
    intrinsics.leading_zeros: ("(long long)__clzll({})", INT),
    intrinsics.only_if: ("({} ? (long long){} : 0LL)", INT),
    intrinsics.atomic_add: ("atomic_add(&writable({}[{}]), {})", INT),
    intrinsics.atomic_min: ("atomic_min(&writable({}[{}]), {})", INT),
    intrinsics.atomic_or: ("atomic_or(&writable({}[{}]), {})", INT),
    intrinsics.atomic_max: ("atomic_max(&writable({}[{}]), {})", INT),
}


def literal(value: Any) -> Typed:
    """A number as exact C++."""
    if isinstance(value, bool):
        return str(value).lower(), BOOL
    if isinstance(value, int):
        return ("(-9223372036854775807LL - 1)" if value == -(2**63) else f"({value}LL)"), INT
    if math.isfinite(value):
        return f"({value!r})", FLOAT
    return f"__longlong_as_double({intrinsics.float_bits(value)}LL)", FLOAT


class Unit:
    """C++ text that grows as functions and the types they need are added."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self._functions: dict[tuple[Portable, tuple[Type, ...]], Typed] = {}

    def declare(self, kind: Type) -> str:
        self.parts += [text for text in dict.fromkeys(declarations(kind)) if text not in self.parts]
        return name_of(kind)

    def function(self, program: Portable, kinds: tuple[Type, ...]) -> Typed:
        """The C++ name of the program for these argument types, and the type it returns."""
        if (program, kinds) not in self._functions:
            printer = _Printer(self, program, kinds)
            name = f"{program.function.__name__.strip('_')}_{len(self._functions)}"
            self.parts.append(printer.definition(name))
            self._functions[program, kinds] = name, printer.result
        return self._functions[program, kinds]


def _common(first: Type, second: Type) -> Type:
    if first in _SCALARS and second in _SCALARS:
        return max(first, second, key=_SCALARS.index)  # type: ignore[arg-type]
    if first != second:
        raise TypeError(f"{first} and {second} have no common type")
    return first


class _Printer:
    """One function. A local variable has its Python name and a trailing underscore."""

    def __init__(self, unit: Unit, program: Portable, kinds: tuple[Type, ...]) -> None:
        self._unit, self._program = unit, program
        self._parameters, body, self._callees = syntax_of(program)
        if len(kinds) != len(self._parameters):
            raise TypeError(f"{program} takes {len(self._parameters)} arguments, got {len(kinds)}")
        self._variables = dict(zip(self._parameters, kinds, strict=True))
        self.result: Type = VOID
        self._lines = self._block(body)

    def definition(self, name: str) -> str:
        typed = [f"{self._unit.declare(kind)} {key}_" for key, kind in self._variables.items()]
        count = len(self._parameters)
        head = f"{self._unit.declare(self.result)} {name}({', '.join(typed[:count])})"
        local = [f"    {text} = {{}};" for text in typed[count:]]
        return "\n".join([f"__device__ __forceinline__ {head} {{", *local, *self._lines, "}"])

    def _block(self, statements: list[ast.stmt]) -> list[str]:
        lines = []
        for statement in statements:
            try:
                lines += self._statement(statement)
            except TypeError as error:
                if not isinstance(statement, ast.If | ast.For | ast.While):
                    error.add_note(f"in {self._program}: {ast.unparse(statement)}")
                raise
        return ["    " + line for line in lines]

    def _statement(self, node: ast.stmt) -> list[str]:
        match node:
            case ast.Assign([ast.Tuple(targets)], value):
                text, kind = self._value(value)
                if not isinstance(kind, Bundle) or len(kind.members) != len(targets):
                    raise TypeError(f"cannot unpack {kind} into {len(targets)} names")
                parts = zip(targets, kind.names, kind.members, strict=True)
                stores = [self._store(to, (f"held.{name}", member)) for to, name, member in parts]
                return [f"{{ const auto held = {text}; {' '.join(stores)} }}"]
            case ast.Assign([target], value):
                return [self._store(target, self._value(value))]
            case ast.If(test, body, orelse):
                head = [f"if ({self._value(test)[0]}) {{", *self._block(body)]
                return [*head, "} else {", *self._block(orelse), "}"] if orelse else [*head, "}"]
            case ast.While(test, body, []):
                return [f"while ({self._value(test)[0]}) {{", *self._block(body), "}"]
            case ast.For(target, ast.Call(ast.Name(name), bounds), body, []):
                if self._callees[name] is range:
                    return self._range(target, bounds, body)
            case ast.Return(None):
                return ["return;"]
            case ast.Return(ast.expr() as value):
                text, kind = self._value(value)
                self.result = kind if self.result == VOID else _common(self.result, kind)
                return [f"return {text};"]
            case ast.Expr(value):
                return [f"{self._value(value)[0]};"]
            case ast.Break() | ast.Continue():
                return [f"{type(node).__name__.lower()};"]
            case ast.Pass():
                return []
        raise TypeError("this statement is outside the portable subset")

    def _range(self, target: ast.expr, bounds: list[ast.expr], body: list[ast.stmt]) -> list[str]:
        texts = [self._value(bound)[0] for bound in bounds]
        start, stop, step = [*(["0"] * (len(texts) == 1)), *texts, "1"][:3]
        head = f"for (long long at = {start}, stop = {stop}, step = {step}; "
        head += "step > 0 ? at < stop : at > stop; at += step) {"
        return [head, "    " + self._store(target, ("at", INT)), *self._block(body), "}"]

    def _store(self, target: ast.expr, value: Typed) -> str:
        text, kind = value
        if isinstance(target, ast.Name):
            declared = self._variables.setdefault(target.id, kind)
            if _common(declared, kind) != declared:
                raise TypeError(f"{target.id} is {declared}, and cannot take {kind}")
            return f"{target.id}_ = {text};"
        place, dtype = self._place(target)
        if dtype is None:
            raise TypeError("a tuple cannot be changed")
        return f"store({place}, {'*' if isinstance(kind, Record) else ''}{text});"

    def _place(self, node: ast.expr) -> tuple[str, Any]:
        """An element or a record's field and its dtype; or a tuple's member and None."""
        assert isinstance(node, ast.Subscript | ast.Attribute)
        text, kind = self._value(node.value)
        if isinstance(node, ast.Subscript) and isinstance(kind, Pointer):
            index, index_kind = self._value(node.slice)
            if index_kind in (INT, BOOL):
                return f"{text}[{index}]", kind.dtype
        if isinstance(node, ast.Attribute) and isinstance(kind, Record):
            return f"{text}->{node.attr}", kind.dtype[node.attr]
        if isinstance(kind, Bundle):
            return text, None
        raise TypeError(f"cannot read `{ast.unparse(node)}` from {kind}")

    def _load(self, node: ast.Subscript | ast.Attribute) -> Typed:
        text, dtype = self._place(node)
        if dtype is not None:
            return f"(&{text})" if dtype.names else f"widen({text})", loaded_type(dtype)
        bundle: Any = self._value(node.value)[1]
        if isinstance(node, ast.Attribute):
            position = bundle.names.index(node.attr)
        else:
            position = ast.literal_eval(node.slice)
        return f"{text}.{bundle.names[position]}", bundle.members[position]

    def _value(self, node: ast.expr) -> Typed:
        match node:
            case ast.Constant(value):
                return literal(value)
            case ast.Name(name) if name in self._variables:
                return f"{name}_", self._variables[name]
            case ast.Subscript() | ast.Attribute():
                return self._load(node)
            case ast.Tuple(items):
                texts, kinds = zip(*map(self._value, items), strict=True)
                return f"{self._unit.declare(Bundle.of(kinds))}{{{', '.join(texts)}}}", Bundle.of(
                    kinds
                )
            case ast.BinOp(left, operator, right):
                return _arithmetic(self._value(left), type(operator), self._value(right))
            case ast.UnaryOp(operator, operand):
                text, kind = self._value(operand)
                if isinstance(operator, ast.Not):
                    return f"(!{text})", BOOL
                symbol = {ast.USub: "-", ast.UAdd: "+", ast.Invert: "~"}[type(operator)]
                return f"({symbol}{text})", _common(kind, INT)
            case ast.BoolOp(junction, values):
                texts, kinds = zip(*map(self._value, values), strict=True)
                if set(kinds) == {BOOL}:
                    return f"({f' {_SYMBOLS[type(junction)]} '.join(texts)})", BOOL
            case ast.Compare(left, [test], [right]) if type(test) in _SYMBOLS:
                first, second = self._value(left)[0], self._value(right)[0]
                return f"({first} {_SYMBOLS[type(test)]} {second})", BOOL
            case ast.IfExp(condition, body, orelse):
                (first, kind), (second, other) = self._value(body), self._value(orelse)
                return f"({self._value(condition)[0]} ? {first} : {second})", _common(kind, other)
            case ast.Call(ast.Name(name), arguments):
                return self._call(self._callees[name], [self._value(item) for item in arguments])
        raise TypeError(f"`{ast.unparse(node)}` is outside the portable subset")

    def _call(self, callee: Any, arguments: list[Typed]) -> Typed:
        texts, kinds = [text for text, _ in arguments], tuple(kind for _, kind in arguments)
        if isinstance(callee, Portable):
            name, result = self._unit.function(callee, kinds)
            return f"{name}({', '.join(texts)})", result
        if callee in _INTRINSICS:
            form, result = _INTRINSICS[callee]
            return form.format(*texts), result
        if callee is abs:
            return (
                (f"fabs({texts[0]})", FLOAT) if kinds[0] == FLOAT else (f"llabs({texts[0]})", INT)
            )
        if callee in (min, max) and len(kinds) == 2:
            result = _common(*kinds)
            name = "smaller" if callee is min else "larger"
            return f"{name}<{result}>({', '.join(texts)})", result
        raise TypeError(f"{callee} is not portable")


def _arithmetic(left: Typed, operator: type, right: Typed) -> Typed:
    (first, first_kind), (second, second_kind) = left, right
    kind = _common(first_kind, second_kind)
    if operator is ast.Div:
        return f"((double){first} / (double){second})", FLOAT
    if operator in (ast.Add, ast.Sub, ast.Mult):
        kind = _common(kind, INT)
    elif kind == FLOAT:
        raise TypeError(f"{operator.__name__} is portable for integers only")
    if operator in _INTEGER_FORMS:
        return _INTEGER_FORMS[operator].format(first, second), INT
    if operator not in _SYMBOLS:
        raise TypeError(f"{operator.__name__} is not portable")
    text = f"({first} {_SYMBOLS[operator]} {second})"
    return (f"({kind}){text}" if first_kind == second_kind == BOOL else text), kind
