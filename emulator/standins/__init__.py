"""Stand-ins for the parts of CuPy and NVML that the product and its tests use."""
