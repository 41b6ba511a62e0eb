"""Workers that stay in compiled code for a moment after a launch, in case another follows.

On a small table a round takes a few hundred microseconds, and waking a thread and waiting for it to
fall asleep again would add a good part of that. So a worker watches its mailbox, whose state is:

    AWAY      it is asleep or in Python, or is told to go there
    WAITING   it is watching, or is on its way to
    OFFERED   the mailbox holds a task, which the caller may still take back
    BUSY      it has taken the task

Only the worker and the caller that has hired it touch a mailbox.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends.cpu.runtime.launch import Launch, Task, fails, kernel
from gpuboost.backends.cpu.runtime.primitives import to_int
from gpuboost.backends.cpu.runtime.signals import PATIENCE, idle, swap_if, word_at
from gpuboost.backends.cpu.runtime.threads import AWAY, hired
from gpuboost.layout import Array

WAITING, OFFERED, BUSY = range(AWAY + 1, AWAY + 4)
STATE, ENTRY, WORDS, NUMBER, N_TASKS = range(5)  # A mailbox's words
MOST_LOOKS = PATIENCE + 500  # A few hundred microseconds, for most of which it yields the core.


def run_helped(launch: Launch, n_threads: int) -> None:
    """Run task 0 here, and offer task k to worker k. One that is not there in time is left out.

    So task 0 must be able to do all the work. No task may raise.
    """
    words = np.frombuffer(launch.words, np.uint8)
    entry, place = launch.entry.address, words.ctypes.data
    with hired(n_threads - 1) as workers:
        for number, worker in enumerate(workers, 1):
            worker.mailbox[ENTRY : N_TASKS + 1] = entry, place, number, n_threads
        mailboxes = np.array([worker.mailbox_address for worker in workers])
        while not _lead(entry, place, mailboxes):
            for worker in workers:
                if worker.mailbox[STATE] == AWAY:
                    worker.mailbox[STATE] = WAITING
                    worker.send(_stand_by.unchecked((worker.mailbox,), ()))


@kernel
def _lead(entry: int, words: int, mailboxes: Array) -> int:
    """Gives 0, and does nothing, if a worker must first be woken."""
    for mailbox in mailboxes:
        if word_at(mailbox) == AWAY:
            return 0
    for mailbox in mailboxes:
        swap_if(mailbox, WAITING, OFFERED)
    fails(entry, Task(0, len(mailboxes) + 1, 0), words)
    for mailbox in mailboxes:
        swap_if(mailbox, OFFERED, WAITING)
        looks = 0
        while word_at(mailbox) == BUSY:
            looks = idle(looks)
    return 1


@kernel
def _stand_by(mailbox: Array) -> None:
    state, looks = to_int(mailbox.ctypes.data), 0
    while word_at(state) != AWAY:
        looks = idle(looks)
        if word_at(state) == OFFERED and swap_if(state, OFFERED, BUSY):
            number, looks = mailbox[NUMBER], 0
            fails(mailbox[ENTRY], Task(number, mailbox[N_TASKS], number), mailbox[WORDS])
            swap_if(state, BUSY, WAITING)
        elif looks > MOST_LOOKS:
            swap_if(state, WAITING, AWAY)
