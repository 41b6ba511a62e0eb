"""The CPU back end: NumPy arrays and threaded Numba loops."""
