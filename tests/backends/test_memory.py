"""What a back end says of its memory."""

import numpy as np
import pytest

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cpu import memory

MEMINFO = {"proc/meminfo": "MemTotal:  90 kB\nMemAvailable:  8 kB\nHugePages_Free:  0\n"}


def version_2(limit):
    counts = "anon 1000\nfile 3000\nshmem 200\n"
    return {"sys/fs/cgroup/memory.max": f"{limit}\n", "sys/fs/cgroup/memory.stat": counts}


def version_1(limit):
    folder, counts = "sys/fs/cgroup/memory", "rss 1\ntotal_cache 3000\ntotal_rss 1000\n"
    return {f"{folder}/memory.limit_in_bytes": f"{limit}\n", f"{folder}/memory.stat": counts}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (MEMINFO, 8192),
        (MEMINFO | version_2("max"), 8192),
        (MEMINFO | version_2(5000), 3800),
        (MEMINFO | version_2(1100), 0),
        (MEMINFO | version_1(2**63 - 4096), 8192),
        (MEMINFO | version_1(5000), 4000),
        ({"proc/meminfo": "MemTotal: 90 kB\n"}, 5000),
        ({}, 5000),
    ],
)
def test_the_hosts_free_memory_is_read(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(memory.os, "sysconf", lambda name: 100, raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.free_bytes(tmp_path) == expected


def test_a_system_that_says_nothing_is_assumed_to_be_small(tmp_path, monkeypatch):
    monkeypatch.delattr(memory.os, "sysconf", raising=False)
    assert memory.free_bytes(tmp_path) == memory.ASSUMED_BYTES // 2


def test_the_cpu_has_part_of_this_machines_memory():
    psutil = pytest.importorskip("psutil")
    assert 2**24 < select_backend("cpu").free_bytes() < psutil.virtual_memory().total


def test_a_gpu_counts_its_own_memory():
    with emulated_cuda():
        backend = select_backend("cuda")
        before = backend.free_bytes()
        array = backend.empty(2**20, np.uint8)
        assert before - backend.free_bytes() == array.nbytes


def test_an_upload_is_the_same_memory_only_where_that_is_shared(backend):
    host = np.zeros(3)
    placed = backend.upload(host)
    backend.synchronize()
    host[0] = 1
    assert backend.download(placed)[0] == backend.shares_host_memory
