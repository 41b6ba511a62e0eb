"""Recognises what the user passed as features."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuboost.data.arrays import ArrayTable
from gpuboost.data.table import Table


def read_table(data: Any) -> Table:
    array = np.asarray(data)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(f"data must be a matrix of numbers, not {array.dtype} {array.shape}")
    return ArrayTable(array)
