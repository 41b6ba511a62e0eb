"""Random numbers as a hash of a key and a counter, so that the order of drawing cannot matter."""

from gpuboost.portable import portable
from gpuboost.portable.intrinsics import (
    add_wrapping,
    as_signed,
    multiply_wrapping,
    shift_right_logical,
)

# SplitMix64's constants (Steele, Lea and Flood, 2014).
_STEP = as_signed(0x9E3779B97F4A7C15)
_FIRST = as_signed(0xBF58476D1CE4E5B9)
_SECOND = as_signed(0x94D049BB133111EB)


@portable
def mix(key: int, counter: int) -> int:
    """64 random bits, which can be the key of a further stream."""
    bits = add_wrapping(multiply_wrapping(key, _FIRST), multiply_wrapping(counter + 1, _STEP))
    bits = multiply_wrapping(bits ^ shift_right_logical(bits, 30), _FIRST)
    bits = multiply_wrapping(bits ^ shift_right_logical(bits, 27), _SECOND)
    return bits ^ shift_right_logical(bits, 31)


@portable
def uniform(key: int, counter: int) -> float:
    """A number from 0 up to, but not including, 1."""
    return float(shift_right_logical(mix(key, counter), 11)) * 2.0**-53
