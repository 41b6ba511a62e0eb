"""XGBoost's way of passing batches, as a PagedDMatrix."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from gpuboost.data.paging.paged import Folder, PagedDMatrix

_WITHOUT_EFFECT = frozenset(
    """cache_host_ratio enable_categorical max_bin max_num_device_pages max_quantile_batches nthread
    ref silent""".split()  # noqa: SIM905
)


class DataIter(ABC):
    """Batches for `DMatrix`, `QuantileDMatrix` or `ExtMemQuantileDMatrix`.

    Pages go to the folder of `cache_prefix`, or else the system's temporary one. The other
    arguments are XGBoost's, and change nothing.
    """

    cache_prefix: Folder | None = None

    def __init__(
        self,
        cache_prefix: Folder | None = None,
        release_data: bool = True,
        *,
        on_host: bool = True,
        min_cache_page_bytes: int | None = None,
    ) -> None:
        self.cache_prefix = cache_prefix

    @abstractmethod
    def reset(self) -> None:
        """Go back to the first batch."""

    @abstractmethod
    def next(self, input_data: Callable[..., None]) -> bool:
        """Call `input_data(data=X, label=y, ...)` and return True, or return False at the end."""


class ExtMemQuantileDMatrix(PagedDMatrix):
    """A PagedDMatrix of a DataIter's batches. It takes that class's keywords, and XGBoost's."""

    def __init__(self, data: DataIter, **arguments: Any) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a gpuboost.DataIter, not {type(data).__name__}")
        if data.cache_prefix:
            arguments.setdefault("cache_dirs", os.path.dirname(data.cache_prefix) or ".")
        kept = {name: value for name, value in arguments.items() if name not in _WITHOUT_EFFECT}
        super().__init__(lambda: _batches(data), **kept)


def _batches(iterator: DataIter) -> Iterator[dict[str, Any]]:
    given: list[dict[str, Any]] = []
    iterator.reset()
    while iterator.next(lambda **batch: given.append(batch)):
        if len(given) != 1:
            raise ValueError(
                f"DataIter.next must call input_data once for each batch, not {len(given)} times; "
                "return False when there are no more"
            )
        yield given.pop()
    if given:
        raise ValueError("DataIter.next gave a batch, so it must return True")
    iterator.reset()
