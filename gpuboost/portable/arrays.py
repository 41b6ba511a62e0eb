"""Programs for `for_each` that any array may need."""

from gpuboost.layout import Array
from gpuboost.portable import portable


@portable
def fill(index: int, values: Array, value: float) -> None:
    values[index] = value
