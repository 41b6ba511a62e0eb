"""The hand-tuned stages: each has an interface here and a module of its name in each back end."""

from __future__ import annotations

import copy
import importlib
from typing import TYPE_CHECKING, Any

from gpuboost.lazy import cached_property

if TYPE_CHECKING:
    from gpuboost.backends.stages.binning import Binning
    from gpuboost.backends.stages.channels import Channels
    from gpuboost.backends.stages.growing import Growing
    from gpuboost.backends.stages.histogram import Histogram
    from gpuboost.backends.stages.pairs import Pairs
    from gpuboost.backends.stages.predict import Prediction
    from gpuboost.backends.stages.presorted import Presorting
    from gpuboost.backends.stages.quantize import Quantize
    from gpuboost.backends.stages.reduce import Reductions
    from gpuboost.backends.stages.shap import Shap
    from gpuboost.backends.stages.sparse import Sparse
    from gpuboost.backends.stages.walks import Walks


class LazyStages:
    """A back end's stages, each imported when first used."""

    kind: str  # "cpu" or "cuda"

    def _load(self, module: str, name: str) -> Any:
        home = importlib.import_module(f"gpuboost.backends.{self.kind}.{module}")
        # A copy, since a cycle would keep device memory until the garbage collector next ran.
        return getattr(home, self.kind.capitalize() + name)(copy.copy(self))

    def expect_histograms(self, in_lanes: bool) -> None:
        """The CPU has nothing to do ahead of time."""

    @cached_property
    def reduce(self) -> Reductions:
        return self._load("reduce", "Reductions")

    @cached_property
    def binning(self) -> Binning:
        return self._load("binning", "Binning")

    @cached_property
    def quantize(self) -> Quantize:
        return self._load("quantize", "Quantize")

    @cached_property
    def histogram(self) -> Histogram:
        return self._load("histogram", "Histogram")

    @cached_property
    def growing(self) -> Growing:
        return self._load("growing", "Growing")

    @cached_property
    def channels(self) -> Channels:
        return self._load("channels", "Channels")

    @cached_property
    def presorted(self) -> Presorting:
        return self._load("presorted", "Presorting")

    @cached_property
    def pairs(self) -> Pairs:
        return self._load("pairs", "Pairs")

    @cached_property
    def sparse(self) -> Sparse:
        return self._load("sparse", "Sparse")

    @cached_property
    def prediction(self) -> Prediction:
        return self._load("predict", "Prediction")

    @cached_property
    def walks(self) -> Walks:
        return self._load("walks", "Walks")

    @cached_property
    def shap(self) -> Shap:
        return self._load("shap", "Shap")
