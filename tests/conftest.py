"""Fixtures that run a test on each back end. CUDA is a real card if there is one, else emulated."""

import contextlib
import functools
import importlib
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from emulator import emulated_cuda
from emulator.toolchain import MissingTool
from gpuboost.backends import code_cache, select_backend
from gpuboost.backends.cpu.runtime import loading
from gpuboost.backends.cuda.devices import why_unusable
from tests.optional import in_ci, skip_or_fail

# Tests keep their compiled code apart from the user's.
os.environ.setdefault(code_cache.VARIABLE, str(Path(__file__).parents[1] / ".pytest_cache/code"))

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # FLAML imports MLflow too.

if in_ci():  # A package that is missing there must not go unnoticed.
    pytest.importorskip = importlib.import_module

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except MissingTool as error:
        skip_or_fail(str(error))


@pytest.fixture(autouse=True, scope="module")
def nothing_built_in_is_compiled():
    """A wheel's built code may lack only users' losses and the tests' own loops."""
    usual, missing = loading.code_source, []

    def watched(request):
        built = loading.chosen()[0]
        is_own = re.search(r"\b(tests|bench)\.|objectives\.user|user_loss", request.name)
        if built and not is_own and built.read(request.name) is None:
            missing.append(request.name)
        return usual(request)

    loading.code_source = watched
    yield
    loading.code_source = usual
    assert not missing, "add a run that reaches these to gpuboost/precompile/rehearsals.py"


@functools.cache
def has_card():
    return why_unusable() is None


@pytest.fixture
def cuda():
    """Makes device="cuda" work, and gives that back end."""
    with contextlib.nullcontext() if has_card() else emulated_cuda():
        yield select_backend("cuda")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return request.param


@pytest.fixture
def backend(device):
    return select_backend(device)
