"""Threads that run a table of launches do every task once, and each lane's launches in order."""

import threading

import numpy as np
import pytest

from gpuboost.backends import select_backend
from gpuboost.backends.cpu.runtime import schedule
from gpuboost.backends.cpu.runtime.launch import loop, share_of
from gpuboost.backends.queue import Replay
from gpuboost.portable.intrinsics import atomic_add
from tests.queues import append, digits_in

LONG = 10**7  # A cost that wakes every thread.
MODULUS = 1_000_003


@loop
def _mix(task, source, destination, salt):
    """A task reads what the last launch's other tasks wrote, and adds to its own cells."""
    start, stop = share_of(task, len(source))
    for index in range(start, stop):
        total = destination[index] + 3 * source[len(source) - 1 - index] + salt
        destination[index] = total % MODULUS


@loop
def _count(task, counts):
    atomic_add(counts, 0, 1)


@loop
def _set(task, cell, value):
    cell[0] = value


@loop
def _occupy(task, busy, clashes, cells):
    atomic_add(clashes, 0, atomic_add(busy, task.thread, 1))
    for _ in range(2000):
        atomic_add(cells, task.number, 1)
    atomic_add(busy, task.thread, -1)


@loop
def _fail(task, number):
    if task.number == number:
        raise ValueError


@pytest.mark.parametrize("nthread", [1, 2, 3, 16])
@pytest.mark.parametrize("lengths", [[7], [1, 30, 2], [3, 0, 9] * 9], ids=len)
def test_uneven_lanes(nthread, lengths):
    queue = select_backend("cpu", nthread).queue
    found = np.random.default_rng(0).integers(0, MODULUS, (2, len(lengths), 5000))
    expected, replay = found.copy(), Replay(queue)

    def submit(source, destination, salt):
        n_tasks = [1, 2, 37, 1, 5][salt % 5]
        queue.submit(_mix.bind(n_tasks, source, destination, salt, cost=LONG // 5))

    def compute(source, destination, salt):
        destination[...] = (destination + 3 * np.flip(source) + salt) % MODULUS

    def work(cells, mix, together):
        def in_lane(lane):
            for step in range(lengths[lane]):
                mix(cells[step % 2, lane], cells[1 - step % 2, lane], lane + step)

        for salt in (2, 4):
            together(in_lane, range(len(lengths)))
            mix(cells[1], cells[0], salt)

    for _ in range(3):
        replay.run(lambda: work(found, submit, queue.together))
        work(expected, compute, lambda work, items: list(map(work, items)))
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("nthread", [1, 4])
def test_a_count_of_tasks_may_come_from_an_earlier_launch(nthread):
    queue, wanted = select_backend("cpu", nthread).queue, [0, 1, 2, 50]
    n_tasks, counts = np.full((4, 1), 9), np.zeros((4, 1), np.int64)

    def work(lane):
        queue.submit(_set.bind(1, n_tasks[lane], wanted[lane]))
        queue.submit(_count.bind(n_tasks[lane], counts[lane], cost=LONG))

    queue.together(work, range(4))
    assert counts[:, 0].tolist() == wanted


def test_tasks_that_run_at_once_have_different_thread_numbers():
    queue, cells = select_backend("cpu", 5).queue, np.zeros((3, 400), np.int64)
    busy, clashes = np.zeros(64, np.int64), np.zeros(1, np.int64)
    queue.together(
        lambda own: queue.submit(_occupy.bind(400, busy, clashes, own, cost=LONG)), cells
    )
    assert (cells == 2000).all()
    assert clashes[0] == 0


@pytest.mark.parametrize("nthread", [1, 4])
def test_a_failed_task_is_reported_and_holds_no_thread_up(nthread):
    queue = select_backend("cpu", nthread).queue
    with pytest.raises(RuntimeError, match="compiled loop failed"):
        queue.together(lambda lane: queue.submit(_fail.bind(8, lane, cost=LONG)), [3, 99])
    with pytest.raises(RuntimeError, match="compiled loop failed"):
        queue.submit(_fail.bind(8, 3, cost=LONG))


def test_plain_functions_keep_their_place_and_run_on_the_calling_thread():
    backend, cells, seen = select_backend("cpu", 4), np.zeros((3, 2), np.int64), []

    def work(own):
        append(backend, own, 1)
        backend.queue.submit(lambda: seen.append((own[0], threading.current_thread())))
        append(backend, own, 2)

    backend.queue.together(work, cells)
    assert seen == [(1, threading.current_thread())] * 3
    assert digits_in(backend, cells) == [12] * 3


@pytest.mark.parametrize(("cost", "n_calls"), [(1, 1), (schedule.LONGEST_CALL // 3, 2)])
def test_work_is_one_compiled_call_unless_ctrl_c_would_wait_long(monkeypatch, cost, n_calls):
    queue, counts, calls = select_backend("cpu", 2).queue, np.zeros(1, np.int64), []
    run_table = schedule.run_table
    monkeypatch.setattr(schedule, "run_table", lambda *given: calls.append(run_table(*given)))
    queue.prepare([_count.bind(3, counts, cost=cost)] * 6)()
    assert (counts[0], len(calls)) == (18, n_calls)
