"""What the emulator counts for each kernel. These are counts, never timings."""

import ctypes

_FIELDS = (
    "threads",
    "accesses",
    "busiest_thread_accesses",
    "shared_atomics",
    "global_atomics",
    "request_sectors",
    "block_sectors",
    "bank_conflicts",
    "atomic_bank_conflicts",
    "shared_atomic_requests",
)
_NEED_COUNTING = _FIELDS[5:]


class KernelCounts:
    """Sums over a kernel's launches. docs/emulator.md defines each."""

    def __init__(self, counting):
        self.launches = 0
        self.dynamic_shared_bytes = 0
        self.counting = counting
        self.values = (ctypes.c_uint64 * len(_FIELDS))()  # Counts in native/state.h

    def __getattr__(self, name):
        if name not in _FIELDS:
            raise AttributeError(name)
        if name in _NEED_COUNTING and not self.counting:
            raise ValueError(f"{name} is counted only under emulated_cuda(count=True)")
        return self.values[_FIELDS.index(name)]

    @property
    def busiest_thread_share(self):
        """The share of accesses made by each launch's busiest thread: 1 for a serial loop."""
        return self.busiest_thread_accesses / max(self.accesses, 1)

    @property
    def lanes_per_shared_atomic(self):
        return self.shared_atomics / max(self.shared_atomic_requests, 1)

    def __repr__(self):
        names = [name for name in _FIELDS if self.counting or name not in _NEED_COUNTING]
        return ", ".join(f"{name}={getattr(self, name)}" for name in ("launches", *names))
