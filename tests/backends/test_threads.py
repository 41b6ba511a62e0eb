"""The pool of threads, and the choice of a back end."""

import math
import threading

import pytest

from emulator import emulated_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cpu.runtime import threads
from gpuboost.backends.cpu.runtime.threads import LONGEST_TASK, WORTH_A_THREAD, Threads
from gpuboost.backends.cuda import devices

PATIENCE = 60  # Seconds, after which a hang becomes a failure.


def test_tasks_run_side_by_side_and_threads_are_reused():
    together, before = threading.Barrier(3, timeout=PATIENCE), threading.active_count()
    for _ in range(10):
        Threads(3).run(lambda index: together.wait(), 3)
    assert threading.active_count() <= before + 2


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize(("n_items", "cost"), [(0, 1), (3, 10**9), (997, 1), (997, WORTH_A_THREAD)])
def test_ranges_cover_each_item_once(count, n_items, cost):
    ranges = []
    Threads(count).split(lambda start, stop: ranges.append(range(start, stop)), n_items, cost=cost)
    assert sorted(item for part in ranges for item in part) == list(range(n_items))
    assert (len(ranges) > 1) == (cost > 1)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_no_task_keeps_ctrl_c_waiting_and_one_thread_splits_no_short_work(count):
    assert Threads(count).tasks_for(10**6, LONGEST_TASK // 1000) >= 1000
    assert (Threads(count).tasks_for(1000, LONGEST_TASK // 1000) > 1) == (count > 1)


@pytest.mark.parametrize("in_caller", [True, False])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_arrives_after_the_other_threads_have_stopped(in_caller, error):
    caller, together = threading.current_thread(), threading.Barrier(2, timeout=PATIENCE)
    finished = []

    def task(index):
        together.wait()
        if (threading.current_thread() is caller) == in_caller:
            raise error("from a task")
        finished.append(sum(range(200_000)))

    with pytest.raises(error, match="from a task"):
        Threads(2).run(task, 2)
    assert len(finished) == 1
    Threads(2).run(lambda index: together.wait(), 2)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2.5),
        ({"cpu.max": "max 100000\n"}, math.inf),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 0.5),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, math.inf),
        ({"cpu.max": ""}, math.inf),
        ({}, math.inf),
    ],
)
def test_a_containers_quota_is_read(tmp_path, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads.quota(tmp_path) == cores


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 3), (math.inf, 8)])
def test_the_default_is_the_cores_that_may_be_used(monkeypatch, quota, count):
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda pid: range(8), raising=False)
    monkeypatch.setattr(threads, "quota", lambda: quota)
    assert [select_backend("cpu", n).threads.count for n in (0, -1, 11)] == [count, count, 11]


def test_a_card_is_used_unless_the_cpu_is_asked_for():
    with emulated_cuda(["T4", "H100"]):
        names = [select_backend(name).name for name in ("auto", "cuda", "cuda:0", "cpu")]
    assert names == ["cuda:1", "cuda:1", "cuda:0", "cpu"]


def test_only_auto_falls_back_to_the_cpu(monkeypatch):
    monkeypatch.setattr(devices, "why_unusable", lambda device: "there is no driver")
    assert select_backend("auto").name == "cpu"
    for name in ("cuda", "cuda:0"):
        with pytest.raises(RuntimeError, match=f"'{name}'.*there is no driver"):
            select_backend(name)


def test_a_card_that_does_not_exist_is_named():
    with emulated_cuda(), pytest.raises(ValueError, match="cuda:3"):
        select_backend("cuda:3")


@pytest.mark.parametrize("name", ["tpu", "cuda:", "cuda:-1", ""])
def test_an_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="device must be"):
        select_backend(name)
