"""Turns queued work into as few compiled calls as it allows, and chooses their threads.

Besides launches and lanes, work may hold plain functions, for what NumPy does best.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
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
    for piece in _pieces(work):
        for is_function, parts in _runs(_parts(piece), callable):
            calls += parts if is_function else [_as_one_call(threads, parts)]

    def run_calls() -> None:
        for call in calls:
            call()

    return run_calls


def _runs(items: Iterable[Any], test: Callable[[Any], bool]) -> list[tuple[bool, list[Any]]]:
    return [(passes, list(run)) for passes, run in itertools.groupby(items, test)]


def _cost(item: Any) -> int:
    """A lane counts its costliest launch, since each of a tree's may give the whole tree's cost."""
    if isinstance(item, Lanes):
        return sum(max(map(_cost, lane)) for lane in item.lanes)
    return item.cost if isinstance(item, Launch) else 0


def _pieces(work: Work) -> Iterator[Work]:
    start = total = 0
    for stop, item in enumerate(work, 1):
        total += _cost(item)
        if total > LONGEST_CALL or stop == len(work):
            yield work[start:stop]
            start, total = stop, 0


def _as_one_call(threads: Threads, parts: list[Stage]) -> Callable[[], None]:
    n_threads = _threads_for(threads, max(_cost(Lanes(part)) for part in parts))
    stages: list[Stage] = []
    for is_one_lane, alike in _runs(parts, lambda part: len(part) == 1):
        stages += [[[launch for [lane] in alike for launch in lane]]] if is_one_lane else alike
    return functools.partial(run_table, make_table(stages), threads, n_threads)


def _threads_for(threads: Threads, cost: int) -> int:
    return max(min(threads.count, cost // WORTH_A_THREAD), 1)


def _run_alone(threads: Threads, launch: Launch, n_tasks: int) -> None:
    """With no launch to follow, a thread that finds no task can sleep."""
    waiting = iter(range(n_tasks))

    def serve(thread: int) -> None:
        try:
            for number in waiting:
                launch.run(number, n_tasks, thread)
        finally:
            for _ in waiting:  # After Ctrl-C, the others stop at their current task.
                pass

    if (n_threads := min(_threads_for(threads, launch.cost), n_tasks)) > 1:
        threads.run(serve, n_threads)
    else:
        serve(0)


def _parts(work: Work) -> Iterator[Any]:
    """Stages and plain functions. Lanes run side by side from each function to the next."""
    for item in work:
        if not isinstance(item, Lanes):
            yield item if callable(item) else [[item]]
        elif len(item.lanes) == 1:
            yield from _parts(item.lanes[0])
        else:
            lanes = [_runs(_in_order(lane), callable) for lane in item.lanes]
            for runs in itertools.zip_longest(*lanes, fillvalue=(True, [])):
                yield from (
                    function for is_function, run in runs if is_function for function in run
                )
                if stage := [run for is_function, run in runs if not is_function]:
                    yield stage


def _in_order(work: Work) -> Iterator[Any]:
    for item in work:
        if isinstance(item, Lanes):
            for lane in item.lanes:
                yield from _in_order(lane)
        else:
            yield item
