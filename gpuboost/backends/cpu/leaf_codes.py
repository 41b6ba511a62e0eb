"""Finding a block's leaves with vector instructions, for the trees that allow it.

A walk takes one step of one row at a time. Here each split is put to all of a block's rows at
once, which leaves each row with a code, and a table gives the leaf for each code. A tree is coded
in one of two ways, or else walked:

BY_TESTS   Its splits make few different tests, as a symmetric or a small tree's do. Each test gives
           one bit of the code. The table ignores the bits that a leaf's path does not ask for.
BY_SPLITS  It has up to 255 numeric splits. All rows start with code 0, and split k gives the code
           k + 1 to those of its rows that go right. Its rows are those that have its node's code:

                     split 0: code 0
                   /                 \\
             split 1: code 0        leaf: code 1
             /            \\
        leaf: code 0    leaf: code 2

Those codes are bytes, so ranks are cut to bytes too. A strip holds 256 consecutive ranks of one
slot, for a block's rows. Lower and higher ranks become its first and its last.

Waiting for the last split's codes takes longer than a split, so splits go in pairs that read the
same codes. A split cannot go with its own child, and then gets a partner that moves no row.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.primitives import address, load, primitive, store, to_int
from gpuboost.backends.cpu.runtime.vectors import (
    counted_loop,
    has_wide_vectors,
    repeated,
    vector_at,
)
from gpuboost.backends.cpu.tiles import BLOCK_ROWS
from gpuboost.backends.stages.predict import SET_FLAG, RankedForest, in_set
from gpuboost.layout import Array

WALKED, BY_TESTS, BY_SPLITS = range(3)
MOST_TESTS = 11  # The deepest symmetric tree's.
MOST_SPLITS = 255
CODES_PER_NODE = 4  # At most, so that a table is about as quick to make as its tree is to read.
STRIP_RANKS = 255  # The ranks of nodes that one strip serves.
# A strip holds FLIP less each rank: AVX2 compares signed bytes, and reads the lesser from memory.
FLIP = 127
EVERY_BYTE = 0x01010101  # A processor copies a word across a vector sooner than a byte.

# `steps` has a word for each test, which is a node that makes it. For each split it has four:
# where its strip starts, its rank in the strip, its node's code and its right child's. The
# two codes have their bits inverted, as `_code_by_splits` wants them.
PLAN = np.dtype([(name, np.int64) for name in ("way", "first_step", "n_steps", "first_code")])
SPLIT_WORDS = 4


class Coding(NamedTuple):
    plans: Array  # PLAN for each tree, or none if all are walked
    steps: Array  # uint32
    leaves: Array  # uint32: the node for each code of each tree
    values: Array  # float64: that node's value
    strips: Array  # int32 pairs: a slot, and the rank that becomes the strip's first


NO_CODING = Coding(*(np.empty(0, kind) for kind in (PLAN, "u4", "u4", "f8", "i4")))


def make_coding(forest: RankedForest, n_nodes: int) -> Coding:
    """For a forest whose trees are a run of `n_nodes` nodes."""
    strips_per_slot = int(np.diff(forest.threshold_starts).max()) // STRIP_RANKS + 1
    coding = Coding(
        plans=np.zeros(len(forest.trees), PLAN),
        steps=np.empty(SPLIT_WORDS * n_nodes + MOST_TESTS, np.uint32),
        leaves=np.empty(CODES_PER_NODE * n_nodes, np.uint32),
        values=np.empty(CODES_PER_NODE * n_nodes, np.float64),
        strips=np.empty(n_nodes, np.int32),
    )
    numbers = np.zeros(2 * len(forest.features) * strips_per_slot, np.int32)
    paths = np.empty(2 << MOST_TESTS, np.int64)
    n_strips = _plan(forest, n_nodes, most_splits(), coding, numbers, paths)
    return coding._replace(strips=coding.strips[: 2 * n_strips])


@kernel
def most_splits() -> int:
    """Each split takes twice as long in vectors of 16 bytes, so a walk wins sooner."""
    return MOST_SPLITS if has_wide_vectors() else MOST_SPLITS // 2


@kernel
def _plan(
    forest: RankedForest, n_nodes: int, limit: int, coding: Coding, numbers: Array, paths: Array
) -> int:
    """Gives the number of strips, which `numbers` counts from 1. `limit` is on a tree's splits."""
    trees, n_steps, n_codes, n_strips = forest.trees, 0, 0, 0
    for tree in range(len(trees)):
        root, plan = to_int(trees[tree].root), coding.plans[tree]
        end = trees[tree + 1].root if tree + 1 < len(trees) else trees[0].root + n_nodes
        if end - root > len(paths):
            continue
        plan.first_step, plan.first_code = n_steps, n_codes
        steps, leaves, own = coding.steps[n_steps:], coding.leaves[n_codes:], paths[: end - root]
        n_tests = _find_tests(forest, root, steps, own)
        if n_tests <= MOST_TESTS and 1 << n_tests <= CODES_PER_NODE * len(own):
            plan.way, plan.n_steps, size = BY_TESTS, n_tests, 1 << n_tests
            _tabulate(forest.nodes, root, own, leaves[:size])
            n_steps += n_tests
        elif len(own) // 2 <= limit and not trees[tree].has_sets:
            plan.way, size = BY_SPLITS, len(own) // 2 + 1
            n_strips = _list_splits(forest, root, own, coding, plan, numbers, n_strips)
            n_steps += SPLIT_WORDS * plan.n_steps
        else:
            continue
        for code in range(size):
            store(coding.values, n_codes + code, load(forest.values, load(leaves, code)))
        n_codes += size
    return n_strips


@inline
def _is_same_test(forest: RankedForest, node: int, other: int) -> bool:
    first, second = load(forest.nodes, node), load(forest.nodes, other)
    if first.slot != second.slot or first.rank != second.rank:
        return False
    for word in range((first.rank >> 5) + 1 if first.slot & SET_FLAG else 0):
        own = load(forest.sets, load(forest.set_starts, node) + word)
        if own != load(forest.sets, load(forest.set_starts, other) + word):
            return False
    return True


@inline
def _find_tests(forest: RankedForest, root: int, tests: Array, paths: Array) -> int:
    """Gives the number of different tests, or one too many.

    A node's path gets the bits that its rows have set, and 16 places higher those they have clear.
    """
    n_tests, paths[0] = 0, 0
    for node in range(root, root + len(paths)):
        left = to_int(load(forest.nodes, node).left)
        if left == node:
            continue
        test = n_tests - 1
        while test >= 0 and not _is_same_test(forest, node, load(tests, test)):
            test -= 1
        if test < 0:
            if n_tests == MOST_TESTS:
                return n_tests + 1
            test, tests[n_tests], n_tests = n_tests, node, n_tests + 1
        store(paths, left - root, load(paths, node - root) | 1 << (test + 16))
        store(paths, left + 1 - root, load(paths, node - root) | 1 << test)
    return n_tests


@inline
def _tabulate(nodes: Array, root: int, paths: Array, leaves: Array) -> None:
    for node in range(root, root + len(paths)):
        ones, zeros = load(paths, node - root) & 0xFFFF, load(paths, node - root) >> 16
        if load(nodes, node).left == node and ones & zeros == 0:  # Or no row can get there.
            ignored = bits = (len(leaves) - 1) & ~(ones | zeros)
            store(leaves, ones, node)
            while bits:  # Each subset of the ignored bits
                store(leaves, ones | bits, node)
                bits = (bits - 1) & ignored


@inline
def _complete_pair(coding: Coding, plan: Any) -> None:
    """Give a lone last split a partner whose rank no row is above."""
    if plan.n_steps % 2:
        at = plan.first_step + SPLIT_WORDS * plan.n_steps
        for word in range(SPLIT_WORDS):
            store(coding.steps, at + word, (STRIP_RANKS ^ FLIP) * EVERY_BYTE if word == 1 else 0)
        plan.n_steps += 1


@inline
def _list_splits(
    forest: RankedForest,
    root: int,
    codes: Array,
    coding: Coding,
    plan: Any,
    numbers: Array,
    n_strips: int,
) -> int:
    """Gives the new number of strips."""
    n_splits, last_left, codes[0] = 0, 0, 0
    for node in range(root, root + len(codes)):
        split, code = load(forest.nodes, node), load(codes, node - root)
        if split.left == node:
            store(coding.leaves, plan.first_code + code, node)
            continue
        part, rank = divmod(split.rank - 1, STRIP_RANKS)
        strip = part * 2 * len(forest.features) + split.slot
        if load(numbers, strip) == 0:
            store(coding.strips, 2 * n_strips, split.slot)
            store(coding.strips, 2 * n_strips + 1, split.rank - rank)
            n_strips += 1
            store(numbers, strip, n_strips)
        if last_left <= node <= last_left + 1:
            _complete_pair(coding, plan)
        at, last_left = plan.first_step + SPLIT_WORDS * plan.n_steps, to_int(split.left)
        plan.n_steps += 1
        store(coding.steps, at, (load(numbers, strip) - 1) * BLOCK_ROWS)
        store(coding.steps, at + 1, (rank ^ FLIP) * EVERY_BYTE)
        store(coding.steps, at + 2, (code ^ 0xFF) * EVERY_BYTE)
        n_splits += 1
        store(coding.steps, at + 3, (n_splits ^ 0xFF) * EVERY_BYTE)
        store(codes, split.left - root, code)
        store(codes, split.left + 1 - root, n_splits)
    _complete_pair(coding, plan)
    return n_strips


def _lanes(bits: int) -> Any:
    """The type of an integer for each of a block's rows."""
    return ir.VectorType(ir.IntType(bits), BLOCK_ROWS)


@primitive(lambda tile, cell, first, strips, at: (None, tile, int, tile.dtype, strips, int))
def _cut_strip(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    tile, cell, first, strips, at = values
    ranks = builder.load(
        vector_at(context, builder, signature.args[0], tile, cell, BLOCK_ROWS), align=2
    )
    first, last = repeated(builder, first, BLOCK_ROWS), _lanes(16)(STRIP_RANKS)
    is_above = builder.icmp_unsigned(">", ranks, first)
    ranks = builder.select(is_above, builder.sub(ranks, first), _lanes(16)(0))
    ranks = builder.select(builder.icmp_unsigned("<", ranks, last), ranks, last)
    strip = builder.xor(builder.trunc(ranks, _lanes(8)), _lanes(8)(FLIP))
    place = vector_at(context, builder, signature.args[3], strips, at, BLOCK_ROWS)
    builder.store(strip, place, align=1)


@kernel
def cut_strips(coding: Coding, tile: Array, strips: Array) -> None:
    for strip in range(len(coding.strips) // 2):
        slot, first = load(coding.strips, 2 * strip), load(coding.strips, 2 * strip + 1)
        _cut_strip(tile, slot * BLOCK_ROWS, first, strips, strip * BLOCK_ROWS)


@primitive(lambda steps, start, stop, strips, codes: (None, steps, int, int, strips, codes))
def _code_by_splits(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """The loop is spelled out, so that the codes stay in registers.

    The rank is tested first, since that need not wait for the codes: a row that is not above it
    looks for 0. No row has that, since codes are inverted here and only a last split gives 255.
    """
    steps, start, stop, strips, out = values
    number, kinds = start.type, signature.args

    def in_each_lane(word: Any) -> Any:
        return builder.bitcast(repeated(builder, word, BLOCK_ROWS // 4), _lanes(8))

    def split(at: Any, before: Any, codes: Any) -> Any:
        first, rank, code, new_code = (
            builder.load(address(context, builder, kinds[0], steps, builder.add(at, number(word))))
            for word in range(SPLIT_WORDS)
        )
        first = builder.zext(first, number)
        strip = vector_at(context, builder, kinds[3], strips, first, BLOCK_ROWS)
        is_above = builder.icmp_signed("<", builder.load(strip, align=1), in_each_lane(rank))
        wanted = builder.and_(in_each_lane(code), builder.sext(is_above, _lanes(8)))
        moves = builder.icmp_signed("==", before, wanted)
        return builder.select(moves, in_each_lane(new_code), codes)

    def split_pair(at: Any, codes: Any) -> tuple[Any]:
        return (split(builder.add(at, number(SPLIT_WORDS)), codes, split(at, codes, codes)),)

    span = start, stop, number(2 * SPLIT_WORDS)
    (codes,) = counted_loop(builder, span, split_pair, _lanes(8)(-1))
    place = vector_at(context, builder, kinds[4], out, number(0), BLOCK_ROWS)
    builder.store(builder.zext(builder.not_(codes), _lanes(16)), place, align=2)


@primitive(lambda tile, cell, rank, codes: (None, tile, int, tile.dtype, codes))
def _append_bit(context: Any, builder: Any, signature: Any, *values: Any) -> None:
    """Shift each row's code up, and add whether its rank is above `rank`."""
    tile, cell, rank, codes = values
    ranks = builder.load(
        vector_at(context, builder, signature.args[0], tile, cell, BLOCK_ROWS), align=2
    )
    bits = builder.zext(
        builder.icmp_unsigned(">", ranks, repeated(builder, rank, BLOCK_ROWS)), _lanes(16)
    )
    place = vector_at(context, builder, signature.args[3], codes, cell.type(0), BLOCK_ROWS)
    old = builder.load(place, align=2)
    builder.store(builder.add(builder.add(old, old), bits), place, align=2)


@kernel
def find_codes(
    forest: RankedForest, coding: Coding, tree: int, tile: Array, strips: Array, codes: Array
) -> None:
    """Write a uint16 code for each row of a whole block, whatever its spare rows hold."""
    plan = coding.plans[tree]
    if plan.way == BY_SPLITS:
        stop = plan.first_step + SPLIT_WORDS * plan.n_steps
        _code_by_splits(coding.steps, plan.first_step, stop, strips, codes)
        return
    for row in range(BLOCK_ROWS):
        store(codes, row, 0)
    for step in range(plan.first_step + plan.n_steps - 1, plan.first_step - 1, -1):
        node = load(coding.steps, step)
        test = load(forest.nodes, node)
        cell = (test.slot & ~SET_FLAG) * BLOCK_ROWS
        if test.slot & SET_FLAG:
            for row in range(BLOCK_ROWS):
                goes_right = in_set(forest, node, load(tile, cell + row))
                store(codes, row, 2 * load(codes, row) + goes_right)
        else:
            _append_bit(tile, cell, test.rank, codes)
