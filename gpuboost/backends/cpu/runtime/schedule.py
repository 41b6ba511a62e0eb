"""Turns queued work into as few compiled calls as it allows, and chooses their threads.

Besides launches and lanes, work may hold plain functions, for what NumPy does best.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from gpuboost.backends.cpu.runtime.launch import Launch
from gpuboost.backends.cpu.runtime.team import Stage, make_table, run_table
from gpuboost.backends.cpu.runtime.threads import WORTH_A_THREAD, Threads
from gpuboost.backends.queue import Lanes, Work

LONGEST_CALL = 200_000_000  # Nanoseconds of cost, after which Python may see to Ctrl-C.


def run(threads: Threads, work: Work) -> None:
    first = work[0]
    if len(work) > 1 or not isinstance(first, Launch) or not isinstance(first.n_tasks, int):
        prepare(threads, work)()
    elif first.n_tasks == 1:
        first.run(0, 1, 0)
    else:
        _run_alone(threads, first, first.n_tasks)


def prepare(threads: Threads, work: Work) -> Callable[[], None]:
    calls: list[Callable[[], object]] = []
    stages: list[Stage] = []
    costs: list[int] = []

    def end_call() -> None:
        if stages:
            n_threads = _threads_for(threads, max(costs))
            calls.append(functools.partial(run_table, make_table(stages[:]), threads, n_threads))
        del stages[:], costs[:]

    total = 0
    for part in _parts(work):
        if callable(part):
            end_call()
            calls.append(part)
            continue
        cost = sum(max(launch.cost for launch in lane) for lane in part)
        if stages and len(stages[-1]) == len(part) == 1:
            stages[-1][0].extend(part[0])
        else:
            stages.append(part)
        costs.append(cost)
        if (total := total + cost) > LONGEST_CALL:
            end_call()
            total = 0
    end_call()

    def run_calls() -> None:
        for call in calls:
            call()

    return run_calls


def _threads_for(threads: Threads, cost: int) -> int:
    return max(min(threads.count, cost // WORTH_A_THREAD), 1)


def _run_alone(threads: Threads, launch: Launch, n_tasks: int) -> None:
    """With no launch to follow, a thread that finds no task can sleep."""
    waiting = iter(range(n_tasks))

    def serve(thread: int) -> None:
        for number in waiting:
            launch.run(number, n_tasks, thread)

    if (n_threads := min(_threads_for(threads, launch.cost), n_tasks)) > 1:
        threads.run(serve, n_threads)
    else:
        serve(0)


def _parts(work: Work) -> Iterator[Any]:
    """Stages and plain functions. Lanes that hold a function take turns."""
    for item in work:
        if not isinstance(item, Lanes):
            yield item if callable(item) else [[item]]
            continue
        lanes = [list(_in_order(lane)) for lane in item.lanes]
        if len(lanes) > 1 and not any(callable(launch) for lane in lanes for launch in lane):
            yield lanes
        else:
            for lane in item.lanes:
                yield from _parts(lane)


def _in_order(work: Work) -> Iterator[Any]:
    for item in work:
        if isinstance(item, Lanes):
            for lane in item.lanes:
                yield from _in_order(lane)
        else:
            yield item
