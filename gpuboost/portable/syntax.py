"""A portable function's syntax tree, reduced to the few forms that both compilers read.

Outer numbers become constants, branches on them are folded, a callee becomes a name in `callees`,
and every assignment has one plain target, or is a tuple of names.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import linecache
import numbers
from typing import Any, NamedTuple

import numpy as np

from gpuboost.portable import Portable, outer_names
from gpuboost.portable.intrinsics import as_signed


class Syntax(NamedTuple):
    parameters: list[str]
    body: list[ast.stmt]
    callees: dict[str, Any]


def syntax_of(program: Portable) -> Syntax:
    """A fresh tree, which the caller may change."""
    code = program.function.__code__
    if program.text is None:
        definition = copy.deepcopy(_definitions(code.co_filename)[code.co_firstlineno])
    else:
        (definition,) = ast.parse(program.text).body  # type: ignore[assignment]
    reducer = _Reducer(outer_names(program.function), {*code.co_varnames, *code.co_cellvars})
    body = reducer.block(definition.body)
    return Syntax([argument.arg for argument in definition.args.args], body, reducer.callees)


@functools.cache
def _definitions(filename: str) -> dict[int, ast.FunctionDef]:
    nodes = ast.walk(ast.parse("".join(linecache.getlines(filename))))
    return {
        (node.decorator_list[0].lineno if node.decorator_list else node.lineno): node
        for node in nodes
        if isinstance(node, ast.FunctionDef)
    }


def _assign(target: ast.expr, value: ast.expr, origin: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([target], value), origin)


def _loaded(target: ast.expr) -> ast.expr:
    value: Any = copy.deepcopy(target)
    value.ctx = ast.Load()
    return value


class _Reducer(ast.NodeTransformer):
    def __init__(self, outer: dict[str, Any], local_names: set[str]) -> None:
        self._outer = vars(builtins) | outer
        self._locals = local_names
        self._n_temporaries = 0
        self.callees: dict[str, Any] = {}

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            reduced = self.visit(statement)
            result += reduced if isinstance(reduced, list) else [reduced]
            if result and isinstance(result[-1], ast.Return):
                break
        return result or [ast.Pass()]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.expr) and self._is_frozen(node):
            value = self._evaluate(node)
            if isinstance(value, bool | np.bool_):
                return ast.Constant(bool(value))
            if isinstance(value, numbers.Integral):
                return ast.Constant(as_signed(int(value)))
            if isinstance(value, numbers.Real):
                return ast.Constant(float(value))
            if not isinstance(node, ast.Tuple):
                raise TypeError(f"`{ast.unparse(node)}` is not a number, so it cannot be compiled")
        return super().visit(node)

    def _is_frozen(self, node: ast.expr) -> bool:
        return not any(
            isinstance(part, ast.Call) or (isinstance(part, ast.Name) and part.id in self._locals)
            for part in ast.walk(node)
        )

    def _evaluate(self, node: ast.expr) -> Any:
        expression = ast.fix_missing_locations(ast.Expression(node))
        return eval(compile(expression, "<portable>", "eval"), self._outer)

    def _temporary(self) -> ast.Name:
        self._n_temporaries += 1
        self._locals.add(name := f"held_{self._n_temporaries}_")
        return ast.Name(name, ast.Store())

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if node.keywords or not self._is_frozen(node.func):
            raise TypeError(f"`{ast.unparse(node)}` must call a known function by position")
        name = "call_" + "".join(c if c.isalnum() else "_" for c in ast.unparse(node.func))
        self.callees[name] = self._evaluate(node.func)
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(item) for item in node.args], [])

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        terms = [node.left, *node.comparators]
        pairs: list[ast.expr] = [
            ast.Compare(self.visit(copy.deepcopy(left)), [test], [self.visit(copy.deepcopy(right))])
            for left, test, right in zip(terms, node.ops, terms[1:], strict=False)
        ]
        return pairs[0] if len(pairs) == 1 else ast.BoolOp(ast.And(), pairs)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if self._is_frozen(node.test):
            return self.visit(node.body if self._evaluate(node.test) else node.orelse)
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> Any:
        if self._is_frozen(node.test):
            return self.block(node.body if self._evaluate(node.test) else node.orelse)
        node.test, node.body = self.visit(node.test), self.block(node.body)
        node.orelse = self.block(node.orelse) if node.orelse else []
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        return [] if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        return self.visit(_assign(node.target, node.value, node)) if node.value else []

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        target, steps = node.target, []
        if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Name):
            index = self._temporary()
            steps.append(_assign(index, target.slice, node))
            target.slice = _loaded(index)
        steps.append(_assign(target, ast.BinOp(_loaded(target), node.op, node.value), node))
        return self.block(steps)

    def visit_Assign(self, node: ast.Assign) -> Any:
        first = node.targets[0]
        if len(node.targets) > 1:
            held = self._temporary()
            copies = [_assign(target, _loaded(held), node) for target in node.targets]
            return self.block([_assign(held, node.value, node), *copies])
        if isinstance(first, ast.Tuple) and not all(isinstance(e, ast.Name) for e in first.elts):
            names: list[ast.expr] = [self._temporary() for _ in first.elts]
            pairs = zip(first.elts, names, strict=True)
            copies = [_assign(target, _loaded(name), node) for target, name in pairs]
            return self.block([_assign(ast.Tuple(names, ast.Store()), node.value, node), *copies])
        return self.generic_visit(node)
