"""Splitting a list of entries equals a stable sort by side."""

import numpy as np
import pytest

from gpuboost.backends.cpu.runtime import built, loading, machine_code
from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.sides import BLOCK, split_list

N_ROWS, START = 400, 3


@kernel
def by_bin(entries, span, rights, column, shift, last):
    return split_list(entries, span, rights, column, None, shift, last)


@kernel
def by_table(entries, span, rights, column, table):
    return split_list(entries, span, rights, column, table, 0, 0)


def check(split, goes_right, *rule):
    """Neither the entries around the list nor the words past its scratch may change."""
    random = np.random.default_rng(1)
    for size in (0, 1, BLOCK - 1, BLOCK, BLOCK + 1, 2 * BLOCK, 301):
        rows = random.permutation(N_ROWS)[: START + size + BLOCK]
        entries = rows << 32 | random.integers(0, 2**32, len(rows))
        expected, rights, own = entries.copy(), np.full(size + 4, -1), slice(START, START + size)
        expected[own] = entries[own][np.argsort(goes_right[rows[own]], kind="stable")]
        middle = split(entries, (START, START + size), rights, *rule)
        assert middle == START + size - goes_right[rows[own]].sum()
        assert (entries == expected).all()
        assert (rights[size:] == -1).all()


@pytest.mark.parametrize(("dtype", "n_bins"), [(np.uint8, 256), (np.int32, 70_000)])
def test_rows_go_by_their_bins(dtype, n_bins):
    random = np.random.default_rng(0)
    column = random.integers(0, n_bins, N_ROWS).astype(dtype)
    column[::7], column[1::7] = 0, n_bins - 1
    for shift, last in ((0, 0), (0, n_bins // 2), (1, 1), (1, n_bins - 1), (0, n_bins - 1)):
        check(by_bin, np.where(column == 0, shift, column > last), column, shift, last)
    for share in (0, 0.5, 1):
        table = (random.random(n_bins) < share).astype(np.uint8)
        check(by_table, table[column], column, table)


def test_each_built_level_knows_whether_it_can_permute():
    for level in built.levels():
        assert machine_code.can_permute(level.target) == ("avx2" in level.needs.split())


def test_processors_that_cannot_permute(monkeypatch):
    def afresh(request):
        return machine_code.compile_ir(request._ir, machine_code.this_processor())

    monkeypatch.setattr(machine_code, "can_permute", lambda target: False)
    monkeypatch.setattr(loading, "code_source", afresh)
    column = np.random.default_rng(0).integers(0, 256, N_ROWS).astype(np.uint8)
    check(kernel(by_bin.function), column > 99, column, 0, 99)
