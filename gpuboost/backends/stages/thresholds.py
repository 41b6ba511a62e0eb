"""Where a threshold goes between two neighbouring values. Every tree method uses this rule.

It goes midway, and then moves to the point at which rounding to float32 tips from one number to
the next. So any value falls on the same side as its float32 copy, and rows give the same
thresholds in either precision:

    float32 numbers     0.1 . . . . . . 0.39999998     0.40000001 . . . . . . 0.7
    threshold                                     0.39999999

Between round numbers, such as small integers and halves, the threshold is their plain midpoint,
so that a boolean splits at 0.5. So it is between values that float32 cannot tell apart.
"""

from __future__ import annotations

from gpuboost.backends.stages.predict import FLOAT32_STEP, round_to_float32
from gpuboost.portable import portable
from gpuboost.portable.elementary import INFINITE
from gpuboost.portable.intrinsics import bits_float, float_bits
from gpuboost.portable.keys import key_value, ordered_key

FLOAT32_LARGEST = 2.0**128 - 2.0**104
ROUND_BITS = 16  # A round number has no more significant bits than this.
_EXPONENT = 0x7FF << 52
_BEYOND_ROUND = (1 << (53 - ROUND_BITS)) - 1


@portable
def _finite_float32(value: float) -> float:
    return round_to_float32(min(max(value, -FLOAT32_LARGEST), FLOAT32_LARGEST))


@portable
def _least_rounding_to(single: float) -> float:
    """The least float64 number that rounds to this float32 one. A tie rounds to the even one."""
    power_below = bits_float(float_bits(key_value(ordered_key(single) - 1)) & _EXPONENT)
    tie = single - 0.5 * max(power_below / float(1 << 23), FLOAT32_STEP)
    return tie if round_to_float32(tie) == single else key_value(ordered_key(tie) + 1)


@portable
def threshold_between(below: float, above: float) -> float:
    """A number t with `below < t <= above`. It is infinite if `above` is."""
    low, high = _finite_float32(below), _finite_float32(above)
    if low == high or above == INFINITE:
        middle = 0.5 * below + 0.5 * above
        return (middle if middle > below else above) + 0.0
    middle = 0.5 * (low + high)
    first_right = round_to_float32(middle)
    are_round = ((float_bits(low) | float_bits(high)) & _BEYOND_ROUND) == 0
    if middle == 0.0 or (are_round and first_right == middle):
        return middle + 0.0
    return _least_rounding_to(first_right if first_right > low else high)
