"""Compiling loops with Numba, and running them on threads."""
