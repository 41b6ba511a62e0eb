"""Keeps users' device arrays alive for as long as queued work may read them, and no longer.

A user's allocator knows nothing of our stream, and would hand a freed array's memory straight to
other work. So a borrowed array goes through three states: lent, while we hold a view of it;
returned, until an event is recorded behind the work so far; and waiting, until that event is done.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

MOST_WAITING = 4  # Events. A host that gets further ahead of the card waits for the oldest.


class Loans:
    """The arrays borrowed for one stream."""

    def __init__(self) -> None:
        self.has_queued_work = False
        self._returned: deque[Any] = deque()
        self._waiting: deque[tuple[Any, list[Any]]] = deque()

    @property
    def holds_arrays(self) -> bool:
        return bool(self._returned or self._waiting)

    def lend(self, array: Any) -> object:
        """An owner for our views of the array. The array is returned when the last view goes."""
        return _Loan(array, self)

    def drop_finished(self, record: Callable[[], Any]) -> None:
        """Let go of the arrays whose work is done. `record()` gives an event on the stream."""
        if returned := [self._returned.popleft() for _ in range(len(self._returned))]:
            self._waiting.append((record(), returned))
        if len(self._waiting) > MOST_WAITING:
            self._waiting[0][0].synchronize()
        while self._waiting and self._waiting[0][0].done:
            self._waiting.popleft()

    def drop_all(self) -> None:
        """To be called when the stream has finished all its work."""
        self.has_queued_work = False
        self._returned.clear()
        self._waiting.clear()


class _Loan:
    def __init__(self, array: Any, loans: Loans) -> None:
        self._array, self._loans = array, loans

    def __del__(self) -> None:
        # This may run in any thread, or during a capture, so it makes no CUDA call.
        if self._loans.has_queued_work:
            self._loans._returned.append(self._array)
