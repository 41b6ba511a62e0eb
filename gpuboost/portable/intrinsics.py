"""Operations that each back end supplies itself. The Python here defines what they must give."""

import math
import struct

from gpuboost.layout import Array

_MASK = 2**64 - 1


def as_signed(value: int) -> int:
    """The int64 with the same low 64 bits."""
    return ((int(value) + 2**63) & _MASK) - 2**63


def sqrt(x: float) -> float:
    return math.sqrt(x) if x >= 0.0 else math.nan


def floor(x: float) -> float:
    return math.copysign(math.floor(x), x) if math.isfinite(x) else x


def rint(x: float) -> float:
    """The nearest whole number; a tie goes to the even one."""
    return math.copysign(round(x), x) if math.isfinite(x) else x


def float_bits(x: float) -> int:
    return struct.unpack("q", struct.pack("d", x))[0]


def bits_float(bits: int) -> float:
    return struct.unpack("d", struct.pack("q", as_signed(bits)))[0]


def multiply_wrapping(a: int, b: int) -> int:
    return as_signed(int(a) * int(b))


def add_wrapping(a: int, b: int) -> int:
    return as_signed(int(a) + int(b))


def shift_right_logical(value: int, places: int) -> int:
    return as_signed((int(value) & _MASK) >> places)


def leading_zeros(value: int) -> int:
    return 64 - (int(value) & _MASK).bit_length()


def only_if(condition: bool, amount: int) -> int:
    """`amount` or 0, with no branch: for a condition that a processor cannot predict."""
    return int(amount) if condition else 0


def atomic_add(array: Array, index: int, value: int) -> int:
    """Add to an int32 or int64 element that other threads also update. Gives its old value."""
    old = int(array[index])
    array[index] = old + value
    return old


def atomic_or(array: Array, index: int, value: int) -> int:
    """For int64 elements."""
    old = int(array[index])
    array[index] = old | as_signed(value)
    return old


def atomic_min(array: Array, index: int, value: int) -> int:
    old = int(array[index])
    array[index] = min(old, value)
    return old


def atomic_max(array: Array, index: int, value: int) -> int:
    old = int(array[index])
    array[index] = max(old, value)
    return old
