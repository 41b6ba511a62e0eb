"""Rewrites a portable function so that Numba follows the subset's rules: flat, widening loads."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from gpuboost.backends.cpu.runtime import primitives
from gpuboost.portable import Portable
from gpuboost.portable.syntax import syntax_of

_REPLACED: dict[Any, Any] = {
    int: primitives.to_int,
    float: primitives.to_float,
    min: primitives.smaller,
    max: primitives.larger,
}


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"primitive_{name}", ast.Load()), list(arguments), [])


class _Accesses(ast.NodeTransformer):
    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        if isinstance(target := node.targets[0], ast.Subscript):
            store = ast.Expr(_call("store", target.value, target.slice, node.value))
            return ast.copy_location(store, node)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store):
            return node
        if isinstance(node.slice, ast.Constant):  # It may be a tuple's member.
            return _call("widen", node)
        return _call("load", node.value, node.slice)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        return node if isinstance(node.ctx, ast.Store) else _call("widen", node)


def lowered(program: Portable) -> Callable[..., Any]:
    """A Python function that is fit only for Numba to compile."""
    parameters, body, callees = syntax_of(program)
    module: Any = ast.parse(f"def {program.function.__name__}({', '.join(parameters)}): pass")
    ast.increment_lineno(module, program.function.__code__.co_firstlineno - 1)
    module.body[0].body = [_Accesses().visit(statement) for statement in body]
    for node in ast.walk(module):  # New nodes inherit positions, which must form valid ranges.
        if hasattr(node, "lineno"):
            node.end_lineno, node.col_offset, node.end_col_offset = node.lineno, 0, 0  # type: ignore
    names = {name: _REPLACED.get(callee, callee) for name, callee in callees.items()}
    names |= {f"primitive_{name}": getattr(primitives, name) for name in ("load", "store", "widen")}
    names["__name__"] = __name__
    filename = program.function.__code__.co_filename
    exec(compile(ast.fix_missing_locations(module), filename, "exec"), names)
    return names[program.function.__name__]
