"""Lanes and replays run the launches that were submitted, in an order that gives their results."""

import weakref

import numpy as np
import pytest

from gpuboost.backends import queue
from gpuboost.backends.queue import InTurn, Replay
from tests.queues import append, digits_in


def test_each_lane_keeps_its_order_between_the_work_before_and_after(backend):
    cells = backend.zeros((4, 3), np.int64)

    def work(lane):
        for digit in range(2, 2 + lane):
            append(backend, cells[lane], digit)

    append(backend, cells, 1)
    backend.queue.together(work, range(4))
    append(backend, cells, 9)
    assert digits_in(backend, cells) == [19, 129, 1239, 12349]
    assert backend.queue.is_plain


def test_launches_wait_until_every_lane_is_known(backend):
    cells = backend.zeros((2, 3), np.int64)

    def work(lane):
        append(backend, cells[lane], 1)
        if lane == 1:
            raise KeyError

    with pytest.raises(KeyError):
        backend.queue.together(work, range(2))
    assert backend.queue.is_plain
    append(backend, cells, 2)
    assert digits_in(backend, cells) == [2, 2]


def test_lanes_may_be_empty(backend):
    backend.queue.together(pytest.fail, [])
    assert backend.queue.record(lambda: backend.queue.together(str, range(3))).work == []


@pytest.mark.parametrize("looks", [False, True])
def test_lanes_nest_and_a_host_turn_sees_all_that_led_up_to_it(backend, looks):
    cells, seen = backend.zeros((2, 3, 5), np.int64), []

    def inner(own):
        append(backend, own, 3)
        if looks:
            seen.append(backend.download(own)[0])
        append(backend, own, 4)

    def outer(lane):
        append(backend, cells[lane], 2)
        backend.queue.together(inner, [cells[lane][part] for part in range(1 + 2 * lane)])
        append(backend, cells[lane], 5)

    append(backend, cells, 1)
    backend.queue.together(outer, range(2))
    assert digits_in(backend, cells) == [12345, 125, 125, 12345, 12345, 12345]
    assert seen == [123] * 4 * looks


def test_fills_copies_and_uploads_keep_their_place_in_a_lane(backend):
    cells, copies = backend.zeros((3, 2), np.int64), backend.zeros((3, 2), np.int64)

    def work(lane):
        append(backend, cells[lane], 1)
        if lane == 1:
            backend.upload_into(cells[lane], np.full(2, 7))
        if lane == 2:
            backend.clear(cells[lane])
        append(backend, cells[lane], 2)
        backend.copy_into(copies[lane], cells[lane])
        append(backend, cells[lane], 3)

    backend.queue.together(work, range(3))
    assert digits_in(backend, copies) == [12, 72, 2]
    assert digits_in(backend, cells) == [123, 723, 23]


def test_a_replay_skips_the_python_and_renews_its_temporary_arrays(backend):
    cells, copies = backend.zeros((2, 3), np.int64), backend.zeros((2, 3), np.int64)
    replay, calls = Replay(backend.queue), []

    def work(lane):
        calls.append(lane)
        temporary = backend.zeros(3, np.int64)
        append(backend, temporary, 7)
        backend.copy_into(copies[lane], temporary)
        append(backend, cells[lane], 1 + lane)

    for _ in range(3):
        replay.run(lambda: backend.queue.together(work, range(2)))
    assert calls == [0, 1]
    assert (digits_in(backend, cells), digits_in(backend, copies)) == ([111, 222], [7, 7])


HOST_TURNS = {
    "download": lambda backend, cells: backend.download(cells),
    "upload": lambda backend, cells: backend.upload(np.ones(2)),
    "upload_into": lambda backend, cells: backend.upload_into(cells, np.ones(2, np.int64)),
    "borrow": lambda backend, cells: backend.borrow(np.ones(2)),
    "export": lambda backend, cells: backend.export(cells),
    "sort": lambda backend, cells: backend.sort(cells),
    "argsort": lambda backend, cells: backend.argsort(cells),
    "synchronize": lambda backend, cells: backend.synchronize(),
}


@pytest.mark.parametrize("turn", HOST_TURNS)
def test_work_is_not_replayed_until_it_has_run_without_the_host(backend, turn):
    cells, other = backend.zeros((1, 2), np.int64), backend.zeros(2, np.int64)
    replay = Replay(backend.queue)

    def work(digit):
        append(backend, cells, digit)
        if digit < 3:
            HOST_TURNS[turn](backend, other)

    for digit in range(1, 6):
        replay.run(lambda digit=digit: work(digit))
    assert digits_in(backend, cells) == [12333]


def test_work_that_failed_is_not_replayed(backend):
    cells, replay = backend.zeros((1, 2), np.int64), Replay(backend.queue)
    with pytest.raises(ZeroDivisionError):
        replay.run(lambda: (append(backend, cells, 1), 1 / 0))
    replay.run(lambda: append(backend, cells, 2))
    assert digits_in(backend, cells) == [12]
    assert backend.queue.is_plain


@pytest.mark.parametrize(("n_bytes", "expected"), [(500, 111), (501, 123)])
def test_work_with_large_temporary_arrays_is_not_replayed(backend, monkeypatch, n_bytes, expected):
    monkeypatch.setattr(queue, "MOST_KEPT_BYTES", 1000)
    cells, replay = backend.zeros((1, 2), np.int64), Replay(backend.queue)

    def work(digit):
        backend.empty(n_bytes, np.uint8), backend.empty(n_bytes, np.uint8)
        append(backend, cells, digit)

    for digit in (1, 2, 3):
        replay.run(lambda digit=digit: work(digit))
    assert digits_in(backend, cells) == [expected]


@pytest.mark.parametrize(("n_spoiled", "n_outer"), [(0, 1), (2, 3), (4, 4)])
def test_replays_nest(backend, n_spoiled, n_outer):
    """The outer one takes in the inner one's launches, whether those are new or replayed."""
    cells, calls = backend.zeros((1, 2), np.int64), []
    outer, inner = Replay(backend.queue), Replay(backend.queue)

    def work():
        calls.append("outer")
        inner.run(lambda: (calls.append("inner"), append(backend, cells, 1)))
        if calls.count("outer") <= n_spoiled:
            backend.synchronize()
        append(backend, cells, 2)

    for _ in range(4):
        outer.run(work)
    assert digits_in(backend, cells) == [12121212]
    assert (calls.count("outer"), calls.count("inner")) == (n_outer, 1)


def test_a_replay_inside_a_lane_waits_its_turn(backend):
    cells, replay = backend.zeros((1, 2), np.int64), Replay(backend.queue)

    def replayed():
        replay.run(lambda: append(backend, cells, 2))

    replayed()
    backend.queue.together(lambda _: (append(backend, cells, 1), replayed()), [0])
    assert digits_in(backend, cells) == [212]


@pytest.mark.parametrize("call", ["allreduce", "allgather"])
@pytest.mark.parametrize("size", [1, 2])
def test_only_a_call_to_other_workers_is_a_host_turn(backend, call, size):
    comm = type("Comm", (), {"rank": 0, "size": size, call: lambda self, item: [item]})()
    recording = backend.queue.record(lambda: getattr(InTurn(comm, backend.queue), call)(None))
    assert (recording.work is None) == (size > 1)


@pytest.mark.parametrize("n_lanes", [1, 12])
def test_lanes_hold_back_only_so_many_temporary_arrays(backend, monkeypatch, n_lanes):
    monkeypatch.setattr(queue, "MOST_KEPT_BYTES", 3000)
    cells, made, most_alive = backend.zeros((n_lanes, 100), np.int64), [], []

    def work(lane):
        for _ in range(12 // n_lanes):
            temporary = backend.empty(100, np.int64)
            made.append(weakref.ref(temporary))
            backend.copy_into(temporary, cells[lane])
            append(backend, temporary, 1)
            backend.copy_into(cells[lane], temporary)
            most_alive.append(sum(reference() is not None for reference in made))

    backend.queue.together(work, range(n_lanes))
    assert digits_in(backend, cells) == [int("1" * (12 // n_lanes))] * n_lanes
    assert 1 < max(most_alive) <= 4
