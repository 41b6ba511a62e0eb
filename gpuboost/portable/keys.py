"""Floats as integers that sort in the same order."""

from gpuboost.portable import portable
from gpuboost.portable.intrinsics import bits_float, float_bits

NAN_KEY = 2**63 - 1
_MAGNITUDE = 2**63 - 1


@portable
def ordered_key(value: float) -> int:
    """-0 and 0 share a key, and every NaN has NAN_KEY, which sorts last."""
    bits = float_bits(value)
    magnitude = bits & _MAGNITUDE
    key = -magnitude if bits < 0 else magnitude
    return NAN_KEY if value != value else key


@portable
def key_value(key: int) -> float:
    return -bits_float(-key) if key < 0 else bits_float(key)
