"""What the rest of the library may ask of a back end: a device, and the hand-tuned stages."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from gpuboost.backends.device import Device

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


class Backend(Device, Protocol):
    def expect_histograms(self, in_lanes: bool) -> None:
        """A hint that scalar trees will be grown from histograms, alone or several side by side.

        A GPU compiles their kernels meanwhile.
        """

    @property
    def reduce(self) -> Reductions: ...

    @property
    def quantize(self) -> Quantize: ...

    @property
    def histogram(self) -> Histogram: ...

    @property
    def binning(self) -> Binning: ...

    @property
    def growing(self) -> Growing: ...

    @property
    def channels(self) -> Channels: ...

    @property
    def presorted(self) -> Presorting: ...

    @property
    def pairs(self) -> Pairs: ...

    @property
    def sparse(self) -> Sparse: ...

    @property
    def prediction(self) -> Prediction: ...

    @property
    def walks(self) -> Walks: ...

    @property
    def shap(self) -> Shap: ...
