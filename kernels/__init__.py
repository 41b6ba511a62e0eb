"""CUDA C++ sources, installed as `gpuboost.kernels` and compiled at run time."""
