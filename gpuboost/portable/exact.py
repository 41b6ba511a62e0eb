"""Sums of float64 terms that are exact, and so the same in any order.

A sum is LIMBS int64 values. Limb i counts units of 2^(32 i - 1074), which covers every finite
float, and the last three count the terms that were +inf, -inf and NaN. A term adds less than 2^32
to each of three neighbouring limbs, so MAX_TERMS terms fit without carrying. Sums are linear: to
add or subtract two of them, add or subtract their limbs.
"""

from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE, NOT_A_NUMBER
from gpuboost.portable.intrinsics import atomic_add, bits_float, float_bits, leading_zeros

LIMBS = 70
MAX_TERMS = 2**31 - 2

_FINITE_LIMBS = 67
_DIGIT = 0xFFFFFFFF


@portable
def split(term: float) -> tuple[int, int, int, int]:
    """The first limb that a term touches, and what it adds to that limb and the next two."""
    bits = float_bits(term)
    exponent = (bits >> 52) & 0x7FF
    if exponent == 0x7FF:
        return _FINITE_LIMBS, int(term > 0.0), int(term < 0.0), int(term != term)
    normal = 1 if exponent > 0 else 0
    position = exponent - normal
    sign = bits >> 63
    mantissa = (((bits & 0xFFFFFFFFFFFFF) | (normal << 52)) ^ sign) - sign
    shift = position & 31
    upper = mantissa >> (32 - shift)
    return position >> 5, ((mantissa & _DIGIT) << shift) & _DIGIT, upper & _DIGIT, upper >> 32


@portable
def add(sums: Array, index: int, term: float) -> None:
    """Add a term to a sum that no other thread writes."""
    limb, low, middle, high = split(term)
    first = index * LIMBS + limb
    sums[first] += low
    sums[first + 1] += middle
    sums[first + 2] += high


@portable
def add_atomically(sums: Array, index: int, term: float) -> None:
    """Add a term to a sum that threads share. `backend.reduce` is faster under contention."""
    limb, low, middle, high = split(term)
    first = index * LIMBS + limb
    atomic_add(sums, first, low)
    atomic_add(sums, first + 1, middle)
    atomic_add(sums, first + 2, high)


@portable
def propagate_carries(index: int, sums: Array) -> None:
    """Shrink the limbs of a sum, keeping its value, so that it counts as one term again."""
    first = index * LIMBS
    carry = 0
    for limb in range(first, first + _FINITE_LIMBS - 1):
        carry += sums[limb]
        sums[limb] = carry & _DIGIT
        carry = carry >> 32
    sums[first + _FINITE_LIMBS - 1] += carry


@portable
def _round(top: int, high: int, middle: int, low: int, inexact: bool) -> float:
    """The float nearest to three digits, the highest at limb `top`, with more below if inexact."""
    length = 64 - leading_zeros(high)
    below = ((middle << 30) | (low >> 2)) >> length
    lost = ((middle << 30) | (low >> 2)) != (below << length) or (low & 3) != 0 or inexact
    leading = (high << (62 - length)) | below | (1 if lost else 0)
    biased = 32 * top + length - 62 - 1074 + 2046
    return float(leading) * bits_float((biased >> 1) << 52) * bits_float(((biased + 1) >> 1) << 52)


@portable
def total(sums: Array, index: int) -> float:
    """A sum, rounded to the nearest float. Non-finite terms give what float addition would."""
    first = index * LIMBS
    positive = sums[first + _FINITE_LIMBS] != 0
    negative = sums[first + _FINITE_LIMBS + 1] != 0
    if sums[first + _FINITE_LIMBS + 2] != 0 or (positive and negative):
        return NOT_A_NUMBER
    if positive or negative:
        return INFINITE if positive else -INFINITE

    carry = 0
    for limb in range(_FINITE_LIMBS):
        carry = (carry + sums[first + limb]) >> 32
    sign = -1 if carry < 0 else 1

    # Slide a window of three digits up the magnitude, and keep the last whose top is not zero.
    carry = 0
    top = -1
    top_high = 0
    top_middle = 0
    top_low = 0
    lowest = _FINITE_LIMBS
    middle = 0
    low = 0
    for limb in range(_FINITE_LIMBS + 1):
        if limb < _FINITE_LIMBS:
            carry += sign * sums[first + limb]
        digit = carry & _DIGIT
        carry = carry >> 32
        if digit != 0:
            lowest = min(lowest, limb)
            top = limb
            top_high = digit
            top_middle = middle
            top_low = low
        low = middle
        middle = digit
    if top < 0:
        return 0.0
    return float(sign) * _round(top, top_high, top_middle, top_low, lowest < top - 2)
