"""Portable functions give, on each back end, what the same Python gives."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

from gpuboost.backends.cpu.runtime.fingerprint import fingerprint
from gpuboost.backends.cuda.source import Source
from gpuboost.layout import NODE
from gpuboost.portable import intrinsics, portable, portable_from_source
from gpuboost.portable.intrinsics import atomic_add, atomic_max, leading_zeros, only_if
from gpuboost.portable.keys import key_value, ordered_key
from gpuboost.portable.random import mix, uniform

UNUSED = False


class Inputs(NamedTuple):
    whole: np.ndarray
    real: np.ndarray
    shift: int


@portable
def pair(a, b):
    if UNUSED:
        return a.no_such_field
    return a // b, a % b


@portable
def arithmetic(index, inputs, wholes, reals):
    a, x = inputs.whole[index], inputs.real[index]
    wholes[8 * index], wholes[8 * index + 1] = pair(a, -7 if index & 1 else 7)
    total = 0
    for step in range(10, 0, -3):
        if step == 7:
            continue
        total += step * a
    while total > 50:
        total >>= 1
    wholes[8 * index + 2] = total
    wholes[8 * index + 3] = (a << inputs.shift) ^ leading_zeros(a) ^ only_if(a > 0, inputs.shift)
    wholes[8 * index + 4] = mix(a, index)
    wholes[8 * index + 5] = ordered_key(x)
    wholes[8 * index + 6] = int(-3 < a <= 100 and not x > 0.0) + max(a, 3) + abs(a)
    wholes[8 * index + 7] += 2**40
    reals[4 * index] = key_value(ordered_key(x))
    reals[4 * index + 1] = min(x, 1.0) * a / 3 + uniform(1, index)
    reals[4 * index + 2] = intrinsics.rint(x) + intrinsics.sqrt(abs(x)) + intrinsics.floor(x)
    reals[4 * index + 3] = -math.inf if x != x else x


def test_arithmetic_matches_python(backend):
    whole = np.array([0, 1, -1, 13, -13, 100, 127, -128], np.int8)
    real = np.array([0.0, -0.0, 2.5, -3.5, 1e-42, -1e-45, np.nan, np.inf], np.float32)
    wanted = [0] * 64, [0.0] * 32
    for index in range(8):
        arithmetic(index, Inputs(whole.tolist(), real.tolist(), 40), *wanted)
    wholes, reals = backend.zeros((8, 8), np.int64), backend.zeros(32, np.float64)
    inputs = Inputs(backend.upload(whole), backend.upload(real), np.int32(40))
    backend.for_each(arithmetic, 8, inputs, wholes, reals)
    assert backend.download(wholes).ravel().tolist() == wanted[0]
    np.testing.assert_array_equal(backend.download(reals), wanted[1])


@portable
def tally(index, nodes, counts, narrow):
    node = nodes[index]
    node.left += index
    node.value = node.left / 2
    atomic_add(counts, node.feature, 1)
    atomic_max(counts, 2, index)
    narrow[index] = float(index) * 1e-45


def test_records_atomics_and_narrowing(backend):
    host = np.zeros(500, NODE)
    host["feature"], host["left"] = np.arange(500) % 2, 1
    nodes, counts = backend.upload(host.copy()), backend.zeros(3, np.int32)
    narrow = backend.empty(500, np.float32)
    backend.for_each(tally, 500, nodes, counts, narrow, cost=10_000)
    assert backend.download(nodes)["value"].tolist() == [(n + 1) / 2 for n in range(500)]
    assert backend.download(counts).tolist() == [250, 250, 499]
    assert backend.download(narrow).tobytes() == (np.arange(500) * 1e-45).astype("f4").tobytes()


def scaled_by(factor):
    inner = portable_from_source("def inner(x):\n    return x * FACTOR\n", {"FACTOR": factor})

    @portable
    def scale(index, values):
        values[index] = inner(values[index])

    return scale


def test_a_callees_constant_is_part_of_the_compiled_code(backend):
    values = backend.upload(np.ones(2))
    for factor in (2.0, 3.0):
        backend.for_each(scaled_by(factor), 2, values)
    assert backend.download(values).tolist() == [6.0, 6.0]
    assert fingerprint(scaled_by(2.0).function) == fingerprint(scaled_by(2.0).function)


def test_threads_agree_on_a_fingerprint():
    function, seen = scaled_by(5.0).function, []

    class Slow:
        @property
        def function(self):  # Read in the middle of the first thread's hashing.
            if not seen:
                seen.append(None)
                with ThreadPoolExecutor() as pool:
                    seen[0] = pool.submit(fingerprint, function).result()

    function.__closure__[0].cell_contents = Slow()
    assert [fingerprint(function)] == seen


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x = 0; x = a", "cannot take"),
        ("return a ** 2", "integers only"),
        ("len(a)", "not portable"),
    ],
)
def test_code_outside_the_subset_is_refused(line, message):
    with pytest.raises(TypeError, match=message):
        Source().function(portable_from_source(f"def f(a):\n    {line}\n", {}), 0.0)


def test_uniform_is_uniform_and_streams_are_unrelated():
    first, second = (np.array([uniform(key, n) for n in range(4000)]) for key in (0, 1))
    assert np.histogram(first, 4, (0, 1))[0].min() > 900
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05
