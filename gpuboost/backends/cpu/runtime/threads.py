"""A pool of threads for loops that release the GIL.

Numba's own parallel layers are either unsafe after a fork or unsafe from several threads.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuboost.interrupts import free_import_lock

WORTH_A_THREAD = 100_000  # Nanoseconds of work that repay waking one.
WORTH_A_TASK = 4_000  # And that repay handing them to a thread which is awake.
LONGEST_TASK = 50_000_000  # Python sees to Ctrl-C only between tasks.


@functools.cache
def quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """The cores that a container's CPU limit allows, under cgroup version 2 or 1."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            allowed, period = " ".join((root / name).read_text() for name in names).split()
            return int(allowed) / int(period) if int(allowed) > 0 else math.inf
        except (OSError, ValueError):  # No such file, or "max".
            continue
    return math.inf


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, quota()))


class _Job:
    def __init__(self, work: Callable[[], None]) -> None:
        self.work: Callable[[], None] | None = work
        self.error: BaseException | None = None
        self.running = threading.Lock()
        self.running.acquire()


class _Worker:
    """A thread that sleeps on a lock, which is the quickest hand-over that Python has."""

    def __init__(self) -> None:
        self._asleep = threading.Lock()
        self._asleep.acquire()
        self._job: Any = None
        threading.Thread(target=self._serve, name="gpuboost", daemon=True).start()

    def start(self, work: Callable[[], None]) -> _Job:
        self._job = job = _Job(work)
        self._asleep.release()
        return job

    def _serve(self) -> None:
        while self._asleep.acquire():
            job, self._job = self._job, None
            try:
                job.work()
            except BaseException as error:
                job.error = error
            job.work = None  # Lets go of the arrays.
            _idle.append(self)
            job.running.release()


_idle: list[_Worker] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def _start(work: Callable[[], None]) -> _Job:
    free_import_lock()
    try:
        worker = _idle.pop()
    except IndexError:
        worker = _Worker()
    return worker.start(work)


class Threads:
    """Up to `count` threads, the caller's among them. `before()` precedes all their work."""

    def __init__(self, nthread: int, before: Callable[[], None] = lambda: None) -> None:
        self.count = nthread if nthread > 0 else usable_cores()
        self._before = before

    def run(self, task: Callable[[int], object], n_tasks: int) -> None:
        """Call `task(i)` for each i below `n_tasks`. A free thread takes the next one."""
        self._before()
        waiting = iter(range(n_tasks))

        def work() -> None:
            for index in waiting:
                task(index)

        jobs = []
        try:
            for _ in range(min(self.count, n_tasks) - 1):
                jobs.append(_start(work))
            work()
        finally:
            for _ in waiting:  # After an error, the others stop at their current task.
                pass
            for job in jobs:
                job.running.acquire()
        for job in jobs:
            if job.error is not None:
                raise job.error

    def split(
        self, loop: Callable[..., object], count: int, *arguments: Any, cost: int = 1
    ) -> None:
        """Call `loop(start, stop, *arguments)` on ranges that cover `count` items of `cost` ns."""
        self._before()
        count = int(count)
        shares = min(count, int(count * cost) // WORTH_A_THREAD)
        n = min(shares, self.tasks_for(count, cost))
        if n < 2:
            loop(0, count, *arguments)
            return
        self.run(lambda i: loop(count * i // n, count * (i + 1) // n, *arguments), n)

    def tasks_for(self, count: int, cost: int) -> int:
        """How many tasks to make of `count` items of `cost` ns.

        Long work gets several for each thread, in case one thread is held up, and for Ctrl-C.
        """
        total = int(count * cost)
        if total < 2 * WORTH_A_TASK:
            return min(int(count), 1)
        spare = min(8, total // (20 * WORTH_A_THREAD * self.count)) if self.count > 1 else 1
        for_each_thread = max(spare, -(-total // (LONGEST_TASK * self.count)))
        return min(int(count), total // WORTH_A_TASK, self.count * for_each_thread)
