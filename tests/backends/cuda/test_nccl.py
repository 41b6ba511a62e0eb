"""A clique can be left at any moment, within NCCL's rules. tests/dask has whole fits."""

import ctypes
import importlib.metadata
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from emulator import emulated_cuda
from emulator.native import gxx
from emulator.standins.nccl import BROKEN
from gpuboost.backends.cuda import nccl
from gpuboost.backends.cuda.runtime import Runtime


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))  # Where the stand-in meets.
    with emulated_cuda(devices=2) as machine:
        yield machine


@pytest.fixture
def token(gpu):
    return nccl.new_id()


@pytest.fixture
def folder(token):
    return Path(os.fsdecode(token.rstrip(b"\0")))


@pytest.fixture
def runtime(gpu):
    return Runtime(1)


@pytest.fixture
def clique(runtime):
    clique = nccl.Clique(runtime)
    yield clique
    clique.close()


def wait_for(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_a_sum_is_on_the_stream_before_later_work(runtime, clique, token, folder):
    (folder / "1-1").write_bytes(b"the other rank's card")
    (folder / "2-1").write_bytes(np.array([10, 20]).tobytes())
    clique.join(token, 0, 2)
    values, later = runtime.upload(np.array([1, 2])), runtime.empty(2, np.int64)
    clique.allreduce(values)
    runtime.copy_into(later, values)
    assert runtime.download(later).tolist() == [11, 22]


def test_closing_frees_a_rank_whose_peer_never_joins(gpu, clique, token, folder):
    with ThreadPoolExecutor(2) as pool:
        joining = pool.submit(clique.join, token, 0, 2)
        wait_for(folder / "1-0")
        assert clique.fault() is None
        pool.submit(clique.close).result(timeout=30)
        with pytest.raises(ConnectionError, match="closed"):
            joining.result(timeout=30)
    assert gpu.open_cards == [1]


def test_closing_frees_a_rank_that_waits_for_a_sum(runtime, clique, token, folder):
    (folder / "1-1").write_bytes(b"the other rank's card")
    clique.join(token, 0, 2)
    values = runtime.zeros(2, np.int64)
    clique.allreduce(values)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(runtime.synchronize)
        wait_for(folder / "2-0")
        assert clique.fault() is None
        (folder / BROKEN).touch()
        fault = clique.fault()
        clique.close()
        waiting.result(timeout=30)
    assert "network error" in fault
    assert clique.fault() is None
    with pytest.raises(ConnectionError, match="closed"):
        clique.allreduce(values)


def test_a_clique_closed_before_it_joins_never_calls_nccl(clique, token, folder):
    clique.close()
    with pytest.raises(ConnectionError, match="closed"):
        clique.join(token, 0, 2)
    assert list(folder.iterdir()) == []


def test_nccls_refusal_is_reported(gpu, clique, token, folder):
    (folder / "1-1").write_text(gpu.cards[1].bus_id)  # The other rank has the same card.
    with pytest.raises(ConnectionError, match="NCCL failed: invalid usage"):
        clique.join(token, 0, 2)


def test_a_missing_library_names_the_extra(gpu):
    def fail(libname):
        raise RuntimeError("libnccl.so.2: cannot open shared object file")

    sys.modules["cuda.pathfinder"].load_nvidia_dynamic_lib = fail
    assert "nccl13 extra" in nccl.why_unusable()


def test_the_bindings_match_the_real_library_and_its_header():
    """Run by .ci/lowest, which installs NCCL. The dev extra leaves it out for its size."""
    try:
        files = importlib.metadata.files("nvidia-nccl-cu13")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("NCCL is not installed")
    assert nccl.why_unusable() is None
    assert "invalid argument" in nccl._describe(4)
    header = next(file.read_text() for file in files if file.name == "nccl.h")
    facts = [
        f"ncclInProgress == {nccl._IN_PROGRESS}",
        f"ncclInt64 == {nccl._INT64} && ncclSum == {nccl._SUM}",
        f"sizeof(ncclUniqueId) == {ctypes.sizeof(nccl._UniqueId)}",
        f"ncclConfig_t(NCCL_CONFIG_INITIALIZER).magic == {nccl._CONFIG_MAGIC}",
        *(
            f"offsetof(ncclConfig_t, {name}) == {getattr(nccl._Config, name).offset}"
            for name, _ in nccl._Config._fields_
        ),
    ]
    source = "#include <cstddef>\n#include <cstdint>\ntypedef void* cudaStream_t;\n"
    source += re.sub(r"#include <cuda.*", "", header)
    source += "".join(f"static_assert({fact});\n" for fact in facts)
    gxx("-std=c++17", "-fsyntax-only", "-xc++", "-", text=source)  # Raises if one is false.
