"""What training and prediction ask of a data set, wherever its rows are kept."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.data import transfer
from gpuboost.data.census import Census
from gpuboost.data.schema import Schema
from gpuboost.layout import Array, Targets, Values
from gpuboost.notices import warn

if TYPE_CHECKING:
    from gpuboost.data.binning.bins import Bins
    from gpuboost.params import Params


class Dataset(ABC):
    """This process's rows. A `schema` argument is the model's: columns are matched to it."""

    is_sparse: bool = False
    on_device: bool = False
    device: str | None = None  # "cuda:N" if the features are in GPU memory
    missing: float = math.nan
    unseen_categories: str = "other"
    feature_weights: NDArray[Any] | None = None
    _max_bin: int | None = None  # As given to a QuantileDMatrix.
    _trained_max_bin: int | None = None  # That of the latest fit on these rows.

    @property
    def schema(self) -> Schema:
        """The features of a model trained on these rows alone, with every level learned."""
        return self.census().schema()

    @property
    @abstractmethod
    def feature_names(self) -> list[str] | None:
        """The name of each column."""

    @abstractmethod
    def census(self, also: frozenset[int] = frozenset()) -> Census:
        """What the columns hold. Levels are counted in the categorical ones, and in `also`."""

    @abstractmethod
    def calendar_extremes(self, zones: Mapping[int, str]) -> NDArray[Any]:
        """(runs of rows, columns, 2, parts): `calendar.extremes` of these columns of dates."""

    def needing(self, used: Callable[[], Collection[int]], schema: Schema) -> Dataset:
        """These rows, for a model that reads only the columns in `used()`."""
        return self

    @abstractmethod
    def num_row(self) -> int:
        """The number of rows."""

    @abstractmethod
    def num_col(self) -> int:
        """The number of features."""

    @abstractmethod
    def targets(self, backend: Backend) -> Targets:
        """Labels, weights and the like on the back end. Do not write to them."""

    @abstractmethod
    def batches(self, backend: Backend, schema: Schema) -> Iterator[tuple[int, Values]]:
        """(first row, raw features on the back end) for runs of rows: one run if they fit."""

    @abstractmethod
    def bins(
        self, backend: Backend, schema: Schema, max_bin: int, weights: Array | None = None
    ) -> Bins:
        """The binned features. `weights`, on the back end, replaces the rows' own in the cuts."""

    def _with_max_bin(self, params: Params) -> Params:
        """The parameters of a fit on these rows: with the matrix's `max_bin` if they name none."""
        if self._max_bin is not None and "max_bin" not in params.given:
            params = replace(params, max_bin=self._max_bin, given=params.given | {"max_bin"})
        elif self._max_bin not in (None, params.max_bin):
            warn(
                f"The matrix was made with max_bin={self._max_bin}, but the parameters say "
                f"{params.max_bin}, which is used. Give max_bin in one place."
            )
        self._trained_max_bin = params.max_bin
        return params

    def _as_wide_as(self, schema: Schema) -> Dataset:
        """These rows with the model's number of columns, if their file did not state a number."""
        return self

    def grouped_by_query(self) -> Dataset:
        """The rows as training and metrics take them, with each query's rows adjacent."""
        return self

    def expect_fit(self, backend: Backend) -> None:  # noqa: B027
        """A hint that this back end trains, so that later fits could use its `batches` too."""

    def features_for_fit(self, backend: Backend, schema: Schema) -> Values:
        """The whole matrix on the back end, where it may stay for later fits."""
        return transfer.upload(backend, self.features(backend, schema))

    def features(self, backend: Backend, schema: Schema) -> Values:
        """The whole matrix: on the host for host input, and otherwise on the back end."""
        raise ValueError(
            f"this needs all rows in memory, which a {type(self).__name__} does not keep; "
            "use a DMatrix"
        )
