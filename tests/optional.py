"""A test whose tool or package is missing is skipped, except in CI, where it fails."""

import os

import pytest


def in_ci():
    return os.environ.get("CI", "").lower() == "true"


def skip_or_fail(reason):
    """For a tool. For a package, use `pytest.importorskip`, which conftest.py makes as strict."""
    if in_ci():
        pytest.fail(f"{reason}, and CI=true forbids skipping")
    pytest.skip(reason)
