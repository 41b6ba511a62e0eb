"""Compiling ahead of time: CPU code into a wheel or the cache, and CUDA code into the cache."""
