"""A wheel's code, at every level that this processor runs, against code compiled just in time."""

import os
import subprocess
import sys

import pytest

from gpuboost.backends.cpu.runtime import built, loading

PROGRAM = """
import hashlib
from bench.workloads import WORKLOADS
for name, run in WORKLOADS.items():
    print(name, hashlib.sha256(run("cpu")).hexdigest())
"""


def results_with(code):
    environment = os.environ | {built.VARIABLE: code}
    return subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True)


def test_built_code_gives_the_bytes_of_code_compiled_just_in_time():
    if loading.chosen()[0] is None:
        pytest.skip("this install has no built code; .ci/packaging runs this on a wheel")
    expected = results_with(built.JUST_IN_TIME).splitlines()
    assert len(expected) > 40
    for level in filter(built.runs_here, built.levels_to_build()):
        assert results_with(level.name).splitlines() == expected, level.name
