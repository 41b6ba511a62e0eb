"""XGBoost's way of passing batches, as a PagedDMatrix."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

from gpuboost.data.matrix import FLOAT_FIELDS, Matrix, check_split_mode
from gpuboost.data.paging.paged import Folder, PagedDMatrix

_WITHOUT_EFFECT = ("max_num_device_pages", "silent")
_OF_A_BATCH = (*FLOAT_FIELDS, "group", "qid", "feature_weights")


class DataIter(ABC):
    """Batches of rows for `DMatrix`, `QuantileDMatrix` or `ExtMemQuantileDMatrix`.

    Subclass it, and define `reset` and `next`. The batches are read several times, and must be
    the same each time. They may be dense or sparse.

    Parameters
    ----------
    cache_prefix : str or os.PathLike, optional
        Pages go to the folder of this path, or else the system's temporary one. Without it, batches
        that are all sparse are kept in memory, whatever their size.
    release_data, on_host, min_cache_page_bytes : optional
        Accepted for XGBoost's sake, with no effect.

    Examples
    --------
    >>> class Halves(DataIter):
    ...     def reset(self):
    ...         self.left = [([[1.0], [2.0]], [0, 0]), ([[3.0], [4.0]], [1, 1])]
    ...
    ...     def next(self, input_data):
    ...         if not self.left:
    ...             return False
    ...         X, y = self.left.pop(0)
    ...         input_data(data=X, label=y)
    ...         return True
    >>> ExtMemQuantileDMatrix(Halves()).num_row()
    4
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
        """Hand over the next batch.

        Parameters
        ----------
        input_data : callable
            Call it once, with the keywords of `DMatrix`: `input_data(data=X, label=y)`.

        Returns
        -------
        bool
            True if it gave a batch, and False at the end.
        """


class ExtMemQuantileDMatrix(PagedDMatrix):
    """A PagedDMatrix of a DataIter's batches.

    Parameters
    ----------
    data : DataIter
        The source of the batches.
    missing : float, optional
        A number that means no value in every batch, as NaN and nulls always do.
    nthread : int, optional
        Accepted with no effect. The parameter of that name sets the threads.
    max_bin : int, optional
        The most bins for a numeric feature, in a fit whose parameters name no `max_bin`.
    ref : DMatrix, optional
        The training matrix, as for `QuantileDMatrix`.
    enable_categorical, max_quantile_batches, cache_host_ratio : optional
        Accepted for XGBoost's sake, with no effect.
    **arguments
        The keywords of `PagedDMatrix`, such as `memory_budget` and `feature_types`.
    """

    def __init__(
        self,
        data: DataIter,
        missing: float | None = None,
        nthread: int | None = None,
        max_bin: int | None = None,
        ref: Matrix | None = None,
        enable_categorical: bool = True,
        max_quantile_batches: int | None = None,
        cache_host_ratio: float | None = None,
        **arguments: Any,
    ) -> None:
        if not isinstance(data, DataIter):
            raise TypeError(f"data must be a gpuboost.DataIter, not {type(data).__name__}")
        check_split_mode(arguments.pop("data_split_mode", 0))
        for name in _OF_A_BATCH:
            if arguments.pop(name, None) is not None:
                raise ValueError(
                    f"with a DataIter, {name} belongs to each batch; pass it to input_data, or "
                    "to set_info afterwards"
                )
        if data.cache_prefix:
            arguments.setdefault("cache_dirs", os.path.dirname(data.cache_prefix) or ".")
        self._limits_entries = bool(data.cache_prefix) or "memory_budget" in arguments
        self._set_binning(max_bin, ref)
        kept = {name: value for name, value in arguments.items() if name not in _WITHOUT_EFFECT}
        super().__init__(lambda: _batches(data), missing=missing, **kept)


def _batches(iterator: DataIter) -> Iterator[dict[str, Any]]:
    given: list[dict[str, Any]] = []

    def input_data(*by_position: Any, **batch: Any) -> None:
        if by_position:
            raise TypeError("Keyword arguments are required: input_data(data=X, label=y)")
        given.append(batch)

    iterator.reset()
    while iterator.next(input_data):
        if len(given) != 1:
            raise ValueError(
                f"DataIter.next must call input_data once for each batch, not {len(given)} times; "
                "return False when there are no more"
            )
        yield given.pop()
    if given:
        raise ValueError("DataIter.next gave a batch, so it must return True")
    iterator.reset()
