"""Threads that run a whole sequence of launches inside one compiled call.

The sequence is a table. It has stages, which run in order; a stage has lanes, which are
independent; and a lane has launches, which run in order:

    stage 0   gradients
    stage 1   round, partition, search, pick, ...     (the tree of class 0)
              round, partition, search, pick, ...     (the tree of class 1)
    stage 2   metric, round its sum

A thread stays in one lane while that has tasks to claim, and otherwise helps in another. Whoever
finishes a launch's last task opens the next launch, and whoever finishes a stage's last lane opens
the next stage. So no thread leads, and one that wakes late holds nobody up.

Of n threads, thread k prefers tasks k, k + n, ... So from launch to launch it gets the same rows
and features, which are still in its cache. Only a launch's first tasks have such an owner.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.runtime.launch import FAILURE, Launch, Task, fails, kernel
from gpuboost.backends.cpu.runtime.marks import inline
from gpuboost.backends.cpu.runtime.signals import idle, look, publish, word_at
from gpuboost.backends.cpu.runtime.threads import Threads
from gpuboost.layout import Array
from gpuboost.portable.intrinsics import atomic_add, atomic_or, leading_zeros

Stage = list[list[Launch]]

# The table's rows are a cache line each. Row 0 is for the whole table, and the stages' follow it.
WIDTH = 8
OPEN_STAGE, N_STAGES, FAILED = range(3)
FIRST_LANE, N_LANES, LANES_DONE = range(3)  # Of a stage
OPEN_LAUNCH, END = range(2)  # Of a lane. Rows are named by the index of their first word.
ENTRY, WORDS, N_TASKS, N_TASKS_AT, TAKEN, N_LATER, DONE = range(7)  # Of a launch
N_OWNED = 62  # Tasks that have a bit in TAKEN. N_LATER counts the claims on the others.


class TaskTable(NamedTuple):
    """`rows` as they are at the start. They hold addresses in `words` and the launches' arrays."""

    rows: Array
    words: Array
    stages: list[Stage]


def make_table(stages: list[Stage]) -> TaskTable:
    lanes = [lane for stage in stages for lane in stage]
    distinct = dict.fromkeys(launch.words for lane in lanes for launch in lane)
    words = np.frombuffer(b"".join(distinct) + bytes(8), np.int64).copy()
    address = words.ctypes.data
    for packed in distinct:
        distinct[packed], address = address, address + len(packed)

    rows: list[tuple[int, ...]] = [(0, len(stages), 0, 0)]
    next_row = 1 + len(stages)
    for stage in stages:
        rows.append((WIDTH * next_row, len(stage), 0, 0))
        next_row += len(stage)
    for lane in lanes:
        rows.append((WIDTH * next_row, WIDTH * (next_row + 1 + len(lane)), 0, 0))
        next_row += 1 + len(lane)
    for lane in lanes:
        rows.append((0, 0, 1, 0))  # One empty task, whose thread then opens the first launch.
        for launch in lane:
            count = launch.n_tasks
            counts = (0, count.ctypes.data) if isinstance(count, np.ndarray) else (count, 0)
            rows.append((launch.entry.address, distinct[launch.words], *counts))  # type: ignore[arg-type]
    table = np.zeros((len(rows), WIDTH), np.int64)
    table[:, :4] = rows
    return TaskTable(table.reshape(-1), words, stages)


def run_table(table: TaskTable, threads: Threads, n_threads: int) -> None:
    rows = table.rows.copy()

    def serve(thread: int, table: TaskTable = table) -> None:
        """Each thread holds the table, so that its arrays outlive a caller who is interrupted."""
        _serve(rows, thread, n_threads)

    if n_threads == 1:
        serve(0)
    else:
        threads.run(serve, n_threads)
    if rows[FAILED]:
        raise RuntimeError(FAILURE)


@kernel
def _serve(rows: Array, thread: int, n_threads: int) -> None:
    stage, own, looks, preferred = -1, 0, 0, 0
    for number in range(thread, N_OWNED, n_threads):
        preferred |= 1 << number
    while True:
        opened = look(rows, OPEN_STAGE)
        if opened == rows[N_STAGES]:
            return
        at = WIDTH * (1 + opened)
        n_lanes = rows[at + N_LANES]
        if opened != stage:
            stage, own = opened, thread * n_lanes // n_threads
        for turn in range(n_lanes):
            lane = (own + turn) % n_lanes
            if _do_a_task(rows, at, rows[at + FIRST_LANE] + WIDTH * lane, thread, preferred):
                own, looks = lane, 0
                break
        else:
            looks = idle(looks)


@inline
def _claim(rows: Array, launch: int, preferred: int) -> int:
    """A task's number, which is too high if none is left."""
    n_tasks = rows[launch + N_TASKS]
    owned = (1 << min(n_tasks, N_OWNED)) - 1
    free = owned & ~look(rows, launch + TAKEN)
    while free != 0:
        own = free & preferred  # The first of its own, or else the last of another's.
        number = 63 - leading_zeros(own & -own if own != 0 else free)
        taken = atomic_or(rows, launch + TAKEN, 1 << number)
        if taken >> number & 1 == 0:
            return number
        free = owned & ~taken
    if N_OWNED + look(rows, launch + N_LATER) >= n_tasks:
        return n_tasks
    return N_OWNED + atomic_add(rows, launch + N_LATER, 1)


@inline
def _do_a_task(rows: Array, stage: int, lane: int, thread: int, preferred: int) -> bool:
    """Says whether the lane had one to claim."""
    launch = look(rows, lane + OPEN_LAUNCH)
    n_tasks, number = rows[launch + N_TASKS], _claim(rows, launch, preferred)
    if number >= n_tasks:
        return False
    _call(rows, launch, Task(number, n_tasks, thread))
    if atomic_add(rows, launch + DONE, 1) + 1 == n_tasks:
        _move_on(rows, stage, lane, launch, thread)
    return True


@inline
def _move_on(rows: Array, stage: int, lane: int, finished: int, thread: int) -> None:
    """Open the lane's next launch of several tasks, after doing those of one."""
    for launch in range(finished + WIDTH, rows[lane + END], WIDTH):
        if rows[launch + N_TASKS_AT] != 0:
            rows[launch + N_TASKS] = word_at(rows[launch + N_TASKS_AT])
        if rows[launch + N_TASKS] > 1:
            publish(rows, lane + OPEN_LAUNCH, launch)
            return
        if rows[launch + N_TASKS] == 1:
            _call(rows, launch, Task(0, 1, thread))
    if atomic_add(rows, stage + LANES_DONE, 1) + 1 == rows[stage + N_LANES]:
        atomic_add(rows, OPEN_STAGE, 1)


@inline
def _call(rows: Array, launch: int, task: Task) -> None:
    if rows[launch + ENTRY] != 0 and fails(rows[launch + ENTRY], task, rows[launch + WORDS]):
        rows[FAILED] = 1
