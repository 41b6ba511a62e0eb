"""The values and shapes that labels, weights and the like may have, on the host or on a GPU."""

from __future__ import annotations

import math
import sys

LARGEST = sys.float_info.max

# The least and the greatest value allowed, and the same in words.
RANGES = {
    "label": (-LARGEST, LARGEST, "finite"),
    "weight": (0.0, LARGEST, "finite and not negative"),
    "base_margin": (-LARGEST, LARGEST, "finite"),
    "label_lower_bound": (-math.inf, math.inf, "a number or an infinity"),
    "label_upper_bound": (-math.inf, math.inf, "a number or an infinity"),
    "feature_weights": (0.0, LARGEST, "finite and not negative"),
    "group": (0.0, 2.0**53, "a number of rows"),
}
WIDE_FIELDS = ("label", "base_margin")


def matrix_shape(name: str, shape: tuple[int, ...], n_rows: int | None) -> tuple[int, int]:
    """The (rows, columns) that an argument of this shape stands for."""
    if len(shape) == 2 and shape[1]:
        return shape[0], shape[1]
    if len(shape) != 1:
        raise ValueError(f"{name} must be a vector or a matrix, but its shape is {shape}")
    if name == "base_margin" and n_rows and shape[0] and shape[0] % n_rows == 0:
        return n_rows, shape[0] // n_rows
    return shape[0], 1
