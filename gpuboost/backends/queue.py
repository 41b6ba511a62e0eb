"""The order of a back end's work: launches side by side, and launches done again without Python.

A launch is one kernel or compiled loop, with its arguments bound. Normally it runs when it is
submitted. Two things build on that, and neither changes a result:

- `together` takes independent pieces of work, such as the trees of a round. It holds back each
  one's launches in a lane. A GPU then runs the lanes' matching launches as one, and on the CPU each
  thread starts on a lane of its own.
- A `Replay` notes the launches of some work while it runs. Next time it runs those again, as a CUDA
  graph or one compiled call, and skips the Python that made them.

Uploads, downloads and sums over workers need the host, so they begin with `host_turn`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

from gpuboost.layout import Array

# Of the temporary arrays that launches keep alive, in a replay or while they are held back. Work so
# long gains nothing from either.
MOST_KEPT_BYTES = 2**26

Work = list[Any]
"""In order: a back end's launches, and `Lanes`."""

Item = TypeVar("Item")


class Lanes(NamedTuple):
    """Pieces of work of which none writes what another reads or writes, except atomically."""

    lanes: list[Work]


class Recording:
    """`work` is None once it is known that it cannot be replayed."""

    def __init__(self) -> None:
        self.work: Work | None = []
        self.n_bytes = 0


class WorkQueue:
    """`run(work)` does some work once, and `prepare(work)` gives a quick way to do it often.

    With `looks_ahead`, the first run of a `Replay` reaches `run` in one piece, so that a GPU can
    compile all its kernels at once.
    """

    def __init__(
        self,
        run: Callable[[Work], None],
        prepare: Callable[[Work], Callable[[], None]],
        looks_ahead: bool = False,
    ) -> None:
        self._run, self.prepare, self._looks_ahead = run, prepare, looks_ahead
        self._postponed: Work | None = None
        self._open_lanes: list[Work] = []  # The innermost is last.
        self._recordings: list[Recording] = []
        self._held_bytes = 0

    @property
    def is_plain(self) -> bool:
        """Whether a launch would be neither held back nor noted."""
        return not (self._open_lanes or self._recordings)

    @property
    def is_holding(self) -> bool:
        """Whether a launch would be held back."""
        return bool(self._open_lanes)

    def submit(self, launch: Any) -> None:
        if self._open_lanes:
            self._open_lanes[-1].append(launch)
        else:
            if self._postponed is None:
                self._run([launch])
            else:
                self._postponed.append(launch)
            if self._recordings:
                self.note([launch])

    def together(self, work: Callable[[Item], object], items: Iterable[Item]) -> None:
        lanes: list[Work] = []
        for item in items:
            self._open_lanes.append([])
            try:
                work(item)
            finally:
                lanes.append(self._open_lanes.pop())
            if self._held_bytes > MOST_KEPT_BYTES:
                self._submit_lanes(lanes)
                self.host_turn()
                lanes, self._held_bytes = [], 0
        self._submit_lanes(lanes)
        if not self._open_lanes:
            self._held_bytes = 0

    def _submit_lanes(self, lanes: list[Work]) -> None:
        if any(lanes):
            self.submit(Lanes([lane for lane in lanes if lane]))

    def host_turn(self) -> None:
        """Run what the current lane has held back. No work that includes this is replayed."""
        self.catch_up()
        for recording in self._recordings:
            recording.work = None
        for lane in filter(None, self._open_lanes):
            held, lane[:] = lane[:], []
            self._run(held)

    def catch_up(self) -> None:
        """Run what was postponed, and postpone no more."""
        postponed, self._postponed = self._postponed, None
        if postponed:
            self._run(postponed)

    def note(self, work: Work) -> None:
        """Add work that has just run to the recordings."""
        for recording in self._recordings:
            if recording.work is not None:
                recording.work += work

    def note_allocation(self, n_bytes: int) -> None:
        """Launches that are held back or recorded keep their arrays alive."""
        if self._open_lanes:
            self._held_bytes += n_bytes
            if self._held_bytes > MOST_KEPT_BYTES:
                self.host_turn()
        for recording in self._recordings:
            recording.n_bytes += n_bytes
            if recording.n_bytes > MOST_KEPT_BYTES:
                recording.work = None
                self.catch_up()

    def record(self, work: Callable[[], object], is_new: bool = False) -> Recording:
        """Do some work, and note its launches. `is_new` if it has never run."""
        postpones = is_new and self._looks_ahead and self._postponed is None
        self._recordings.append(recording := Recording())
        try:
            if postpones:
                self._postponed = []
            work()
        finally:
            self._recordings.pop()
            if postpones:
                self.catch_up()
        return recording


class Replay:
    """Runs the same work again and again, without its Python once that has proved possible.

    So whatever differs between runs must live in arrays on the back end, or come with a
    `host_turn`, and the Python must leave nothing behind that later code counts on being renewed.
    """

    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self._recorded: Work | None = None
        self._is_new, self._is_too_large = True, False
        self._prepared: Callable[[], None] | None = None

    def run(self, work: Callable[[], object]) -> None:
        queue = self._queue
        if queue.is_holding or self._is_too_large:
            work()
        elif self._recorded is None:
            is_new, self._is_new = self._is_new, False
            recording = queue.record(work, is_new)
            self._recorded, self._is_too_large = recording.work, recording.n_bytes > MOST_KEPT_BYTES
        else:
            queue.catch_up()
            self._prepared = self._prepared or queue.prepare(self._recorded)
            self._prepared()
            queue.note(self._recorded)


class InTurn:
    """A communicator whose calls wait for the launches that were submitted before them."""

    def __init__(self, comm: Any, queue: WorkQueue) -> None:
        self._comm, self._queue = comm, queue
        self.rank: int = comm.rank
        self.size: int = comm.size

    def allreduce(self, array: Array) -> None:
        if self.size > 1:
            self._queue.host_turn()
        self._comm.allreduce(array)

    def allgather(self, item: Any) -> list[Any]:
        if self.size > 1:
            self._queue.host_turn()
        return self._comm.allgather(item)
