"""Benchmarks. `python -m bench --help` lists the races against other libraries."""
