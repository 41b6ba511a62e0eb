"""Arrays that stay on a card between calls: a data set's bins and features, and a model's trees.

Each belongs to an object on the host, and goes when that does. Work holds it through a lease. With
no lease it is idle: it counts as free memory, and is given up as soon as memory is short.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.loans import Loans


class Entry:
    """A tuple with device arrays in it, at any depth, which were written on `stream`."""

    def __init__(self, key: Any, value: Any, stream: Any) -> None:
        self.key, self._value, self.stream = key, value, stream
        self.n_bytes = sum(array.nbytes for array in _arrays(value))
        self.is_written = False  # Only then may other streams read it.
        self.leases: WeakSet[_Lease] = WeakSet()

    def lease(self, stream: Any, loans: Loans) -> Any:
        """The value, for work on this stream. It is in use while one of these arrays lives."""
        # The pool hands freed memory straight back to the stream that allocated it, and that one
        # does not wait for the others.
        lease = _Lease(self._value if stream is self.stream else loans.lend(self._value))
        self.leases.add(lease)
        return _owned_by(lease, self._value)


class _Lease:
    def __init__(self, held: object) -> None:
        self._held = held


class Kept:
    """One card's entries: for each owner, the latest of each kind. Any thread may call it."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[Any, dict[str, Entry]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def find(self, owner: object, kind: str, key: Any, stream: Any) -> Entry | None:
        """An entry that this stream can read. Any other is dropped, to make room for the next."""
        with self._lock:
            own = self._entries.get(owner, {})
            entry = own.get(kind)
            if entry and entry.key == key and (entry.is_written or entry.stream is stream):
                return entry
            own.pop(kind, None)
            return None

    def add(self, owner: object, kind: str, entry: Entry) -> None:
        with self._lock:
            self._entries.setdefault(owner, {})[kind] = entry

    def idle_bytes(self) -> int:
        with self._lock:
            return sum(own[kind].n_bytes for own, kind in self._idle())

    def drop_idle(self) -> None:
        with self._lock:
            for own, kind in self._idle():
                del own[kind]

    def _idle(self) -> list[tuple[dict[str, Entry], str]]:
        owners = self._entries.values()
        return [(own, kind) for own in owners for kind in own if not own[kind].leases]


def _arrays(value: Any) -> Iterator[DeviceArray]:
    if isinstance(value, DeviceArray):
        yield value
    elif isinstance(value, tuple):
        for part in value:
            yield from _arrays(part)


def _owned_by(owner: object, value: Any) -> Any:
    """The same value, with views in place of its arrays."""
    if isinstance(value, DeviceArray):
        return DeviceArray(value.ptr, value.shape, value.dtype, value.device, owner)
    if not isinstance(value, tuple):
        return value
    return getattr(value, "_make", tuple)(_owned_by(owner, part) for part in value)
