"""A GPU runs the portable walks as they are."""

from gpuboost.backends.stages.walks import Walks

CudaWalks = Walks
