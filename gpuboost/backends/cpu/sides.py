"""Sending the entries of one list to the left or the right, sixteen at a time.

An entry is a row number above that row's packed gradient.
"""

from __future__ import annotations

import sys
from typing import Any

from llvmlite import ir

from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import WORD, address, load, primitive, store
from gpuboost.backends.cpu.runtime.vectors import has_wide_vectors
from gpuboost.layout import Array

BLOCK = 16  # Entries whose sides are found together. So many past a list's end may be read.

_HALF = ir.IntType(32)
_FOUR = ir.VectorType(_HALF, 8)  # Four entries, as halves: AVX2 can permute those by a vector.


@primitive(lambda entries, at, column, table, *_: (int, entries, int, column, table, int, int))
def _find_sides(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """A bit for each entry of a block, set if it goes right. See `split_list`."""
    entries, at, _column, _table, shift, last = values
    first = address(context, builder, signature.args[0], entries, at)
    halves, found = builder.bitcast(first, _HALF.as_pointer()), []
    for lane in range(BLOCK):
        value = builder.load(builder.gep(halves, [WORD(2 * lane + (sys.byteorder == "little"))]))
        for argument in (2, 3) if hasattr(signature.args[3], "dtype") else (2,):
            kind, index = signature.args[argument], builder.zext(value, WORD)
            value = builder.load(address(context, builder, kind, values[argument], index))
        found.append(value)

    def vector(lanes: list[Any]) -> Any:
        whole = ir.VectorType(value.type, BLOCK)(None)
        for lane, member in enumerate(lanes):
            whole = builder.insert_element(whole, builder.trunc(member, value.type), WORD(lane))
        return whole

    shifted = builder.sub(vector(found), vector([shift] * BLOCK))
    goes_right = builder.icmp_unsigned(">", shifted, vector([builder.sub(last, shift)] * BLOCK))
    bits = builder.bitcast(goes_right, ir.IntType(BLOCK))
    return builder.zext(bits if sys.byteorder == "little" else builder.bitreverse(bits), WORD)


def _orders(module: ir.Module) -> Any:
    """For each four bits, the order of halves that puts the entries with a set bit first."""
    if "orders" not in module.globals:
        lanes = [sorted(range(4), key=lambda lane: ~bits >> lane & 1) for bits in range(16)]
        rows = [_FOUR([2 * lane + half for lane in row for half in (0, 1)]) for row in lanes]
        table = ir.GlobalVariable(module, ir.ArrayType(_FOUR, 16), "orders")
        table.initializer = table.value_type(rows)
        table.global_constant, table.linkage = True, "private"
    return module.globals["orders"]


@primitive(lambda entries, at, rights, *_: (int, entries, int, rights, int, int))
def _move_block(context: Any, builder: Any, signature: Any, *values: Any) -> Any:
    """Move a block's entries to the ends of both sides, and give the new `n_right`."""
    _entries, at, _rights, n_right, sides = values

    def place(argument: int, index: Any) -> Any:
        word = address(context, builder, signature.args[argument], values[argument], index)
        return builder.bitcast(word, _FOUR.as_pointer())

    def chosen(entries: Any, bits: Any) -> Any:
        order = builder.load(builder.gep(_orders(builder.module), [WORD(0), bits]))
        # The mask changes nothing, but keeps LLVM from loading the order a lane at a time.
        order, result = builder.and_(order, _FOUR([7] * 8)), _FOUR(None)
        for lane in map(_HALF, range(8)):
            half = builder.extract_element(entries, builder.extract_element(order, lane))
            result = builder.insert_element(result, half, lane)
        return result

    for first in map(WORD, range(0, BLOCK, 4)):
        source, every = builder.add(at, first), WORD(15)
        entries = builder.load(place(0, source), align=8)
        bits = builder.and_(builder.lshr(sides, first), every)
        left, right = chosen(entries, builder.xor(bits, every)), chosen(entries, bits)
        builder.store(left, place(0, builder.sub(source, n_right)), align=8)
        builder.store(right, place(2, n_right), align=8)
        n_right = builder.add(n_right, builder.ctpop(bits))
    return n_right


@inline
def _move_each(entries: Array, at: int, rights: Array, n_right: int, sides: int, count: int) -> int:
    """As `_move_block`, for `count` entries."""
    for source in range(at, at + count):
        entry = load(entries, source)
        store(entries, source - n_right, entry)
        store(rights, n_right, entry)
        n_right, sides = n_right + (sides & 1), sides >> 1
    return n_right


@inline
def split_list(
    entries: Array,
    span: tuple[int, int],
    rights: Array,
    column: Array,
    table: Array | None,
    shift: int,
    last: int,
) -> int:
    """Put the left entries before the right ones, each in order. Gives where the right ones start.

    A row goes right if its bin, or that bin's value in a `table`, is above `last`. A `shift` of 1
    wraps the missing bin around to the far right. `rights` is scratch, as long as the list.
    """
    (at, stop), n_right = span, 0
    sides = _find_sides(entries, at, column, table, shift, last) if at < stop else 0
    while at + BLOCK <= stop:
        # Found a block early, so that no store waits to learn its place.
        coming = _find_sides(entries, at + BLOCK, column, table, shift, last)
        if has_wide_vectors():  # Other processors would permute through memory.
            n_right = _move_block(entries, at, rights, n_right, sides)
        else:
            n_right = _move_each(entries, at, rights, n_right, sides, BLOCK)
        at, sides = at + BLOCK, coming
    n_right = _move_each(entries, at, rights, n_right, sides, stop - at)
    for index in range(n_right):
        store(entries, stop - n_right + index, load(rights, index))
    return stop - n_right
