"""Selecting the lowest keys equals the start of a stable sort."""

import numpy as np
import pytest

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.backends.cpu.selecting import select_lowest

KEYS = {
    "random": lambda places, random: random.normal(size=len(places)),
    "few values": lambda places, random: random.integers(-2, 3, len(places)),
    "zeros of both signs": lambda places, random: random.choice([0.0, -0.0], len(places)),
    "falling": lambda places, random: -places,
    "low in the same columns": lambda places, random: places % 16 - places / 1e6,
}


@kernel
def _select(keys, codes, count, top):
    """A wheel has no code for calling it straight from Python."""
    select_lowest(keys, codes, count, top)


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("most", [1, 2, 8, 64])
def test_the_lowest_keys_come_in_order(kind, most):
    random = np.random.default_rng(0)
    for count in (0, 1, 5, 4 * most, 4 * most + 1, 3000):
        keys, codes = np.full(3 * count + 1, -9e9), np.full(2 * count + 1, -9, np.int32)
        keys[:count], codes[:count] = KEYS[kind](np.arange(count), random), 2 * np.arange(count)
        given, top = keys[:count].copy(), np.empty(min(most, count), np.int32)
        _select(keys[:-1], codes[:-1], count, top)
        assert top.tolist() == (2 * np.argsort(given, kind="stable")[:most]).tolist()
        assert (keys[:count] == given).all()
        assert (keys[-1], codes[-1]) == (-9e9, -9)
