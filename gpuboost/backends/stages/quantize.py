"""Gradients as whole numbers, so that their sums do not depend on the order of the rows.

g and h each get a power-of-two scale for each tree. Most rows then fit 16 bits each and are packed
into one int32. A larger row is marked as an OUTLIER and is added in 64 bits: nothing is clipped.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import bits_float, float_bits, leading_zeros, rint

EXPONENTS = 2048  # 0 stands for zero, and the last for infinity and NaN.
LARGEST = 32_767
OUTLIER = 0x8000
RUN = 65_536  # So many packed rows add up within 32 bits.

# Past these, a score could overflow. Smaller derivatives round to 0.
MOST_G_SHIFT, MOST_H_SHIFT = 600, 300


class Gradients(NamedTuple):
    """The derivatives, and their rounded form for one tree."""

    g: Array  # float64, from state.first
    h: Array
    n_rows: int
    packed: Array  # int32 (n_rows,): see `pack`
    exponents: Array  # int64 (2, EXPONENTS): how many of g, and of h, have each
    sums: Array  # int64 (3,): of the rounded g, h and g squared


class Writer(NamedTuple):
    """A portable `program(row, *arguments)` that writes the row's derivatives."""

    program: Callable[..., None]
    arguments: tuple[Any, ...]
    cost: int  # As for `for_each`.


class Quantize(Protocol):
    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        """Add to `gradients.exponents`."""

    def write_and_count(self, state: Array, gradients: Gradients, writer: Writer) -> None:
        """The same, once `writer` has run for each row. A GPU does both in one pass."""

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        """Choose the scales from the exponents, and clear those. Fill `packed` and `sums`."""


@portable
def exponent_of(value: float) -> int:
    return (float_bits(value) >> 52) & (EXPONENTS - 1)


@portable
def least_exponent(state: Array, count: int) -> int:
    """Hessians with a lower exponent are slight: all `count` would not reach min_child_weight."""
    return exponent_of(state[0].min_child_weight / float(max(count, 1)))


@portable
def ranks_wanted(count: int, n_slight: int) -> tuple[int, int]:
    """The ranks, from 1, of the median and the 99.9th percentile among so many magnitudes.

    The median passes over as many values as there are slight hessians. Late in an easy
    classification most rows are slight, and their median would make outliers of all that matter.
    """
    return (count + min(n_slight, count) + 1) >> 1, count - count // 1000


@portable
def set_scale(state: Array, is_h: bool, count: int, median: int, high: int, top: int) -> None:
    """From the count of non-zero values, and the exponents at `ranks_wanted` and of the largest.

    The high percentile gets 15 bits, unless the median would have fewer than 8, or a sum of all the
    values could pass 62. Scaling by the largest would let one outlier round the rest to zero.
    """
    shift = max(1023 + 14 - high, 1023 + 7 - median)
    shift = min(shift, 1022 + 62 - (64 - leading_zeros(count)) - top)
    shift = min(shift, MOST_H_SHIFT if is_h else MOST_G_SHIFT)
    scale = bits_float((shift + 1023) << 52) if count > 0 else 1.0
    if is_h:
        state[0].h_scale = scale
    else:
        state[0].g_scale = scale


@portable
def note_failure(state: Array, n_not_finite: int) -> None:
    if n_not_finite > 0:
        state[0].failed = 1


@portable
def whole(value: float, scale: float) -> int:
    """The nearest whole number, except that none rounds up to be an outlier.

    Balanced classes start with every hessian a shade under 1/4, which would all take the slow path.
    """
    scaled = value * scale
    size = abs(scaled)
    limit = float(LARGEST) if size < LARGEST + 1.0 else 2.0**62
    return int(rint(min(max(scaled, -limit), limit) if size < 2.0**62 else 0.0))


@portable
def pack(g: int, h: int) -> int:
    """h above g, 16 bits each, or OUTLIER."""
    return (h << 16) | (g & 0xFFFF) if max(abs(g), abs(h)) <= LARGEST else OUTLIER


@portable
def square(g: int) -> int:
    """For the level of noise, which outliers should not set."""
    size = min(abs(g), LARGEST)
    return size * size


@portable
def whole_row(state: Array, gradients: Gradients, row: int) -> tuple[int, int]:
    """A row's rounded g and h, outlier or not."""
    tree = state[0]
    at = tree.first + row
    return whole(gradients.g[at], tree.g_scale), whole(gradients.h[at], tree.h_scale)


@portable
def unpacked_row(state: Array, gradients: Gradients, row: int) -> tuple[int, int]:
    """As `whole_row`, but reading 4 bytes for most rows."""
    packed = gradients.packed[row]
    if packed == OUTLIER:
        return whole_row(state, gradients, row)
    return ((packed & 0xFFFF) ^ 0x8000) - 0x8000, packed >> 16
