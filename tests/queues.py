"""Launches whose order can be read from their results, and fits without lanes or replays."""

import contextlib
from unittest import mock

from gpuboost.backends.queue import Replay, WorkQueue
from gpuboost.portable import portable


@portable
def append_digit(index, cells, digit):
    cells[index] = 10 * cells[index] + digit


def append(backend, cells, digit):
    """One launch, which adds a decimal digit to the end of every int64 cell."""
    backend.for_each(append_digit, cells.size, cells, digit)


def digits_in(backend, cells):
    """One number for each row, whose cells must agree."""
    rows = backend.download(cells).reshape(-1, cells.shape[-1])
    assert (rows == rows[:, :1]).all()
    return rows[:, 0].tolist()


@contextlib.contextmanager
def plain_queues():
    """Every launch runs as it is submitted."""

    def in_a_loop(self, work, items):
        for item in items:
            work(item)

    with (
        mock.patch.object(Replay, "run", lambda self, work: work()),
        mock.patch.object(WorkQueue, "together", in_a_loop),
    ):
        yield
