"""The emulated computer: its cards, their streams' queues, and the counters that tests read.

Queued work runs as late as CUDA allows: only when the host waits for it. The work that a stream
waits for runs as early as CUDA allows. A missing wait in either direction thus changes the result.
"""

import collections
import contextlib
import dataclasses
import gc
import itertools
import os
import random
import threading
import weakref

from emulator.counters import KernelCounts
from emulator.errors import CUDARuntimeError, EmulatorError, OutOfMemoryError
from emulator.memory import arena
from emulator.native import LOCK


@dataclasses.dataclass(frozen=True)
class Profile:
    """A card's limits. It has few multiprocessors, so that fixed grids stay small."""

    name: str
    compute_capability: tuple[int, int]
    max_shared_bytes: int
    memory_bytes: int
    multiprocessors: int
    context_bytes: int = 0  # What opening it costs.


PROFILES = {
    "T4": Profile("Emulated T4", (7, 5), 64 << 10, 15 << 30, 2),
    "H100": Profile("Emulated H100", (9, 0), 227 << 10, 80 << 30, 3),
}

# Garbage collection can strike anywhere, so a dying allocation only leaves a note here.
abandoned = collections.deque()
machines = []  # the innermost emulated_cuda() is last


def active():
    if not machines:
        raise EmulatorError("the stand-in CuPy was used outside emulated_cuda()")
    return machines[-1]


class Card:
    """One device's memory accounts. As in CuPy, freed bytes stay in a pool until released."""

    def __init__(self, profile, index):
        self.profile = profile
        self.bus_id = f"0000:{0xB0 - index:02X}:00.0"  # NVML's order is the reverse of CUDA's
        self.is_open = False  # Whether the process has a context on it.
        self.live_bytes = 0
        self.pooled_bytes = 0
        self.blocks = {}  # sizes by address

    @property
    def free_bytes(self):
        used = self.is_open * self.profile.context_bytes + self.live_bytes + self.pooled_bytes
        return self.profile.memory_bytes - used


class Release:
    """The queued end of an allocation: its own stream's earlier work may still use it."""

    def __init__(self, address, nbytes):
        self.address, self.nbytes = address, nbytes

    def __call__(self):
        arena().free(self.address, self.nbytes)


class Queue:
    """A stream's pending work. A position counts the operations queued before it."""

    def __init__(self, machine, device):
        self.machine = machine
        self.device = device
        self.pending = collections.deque()
        self.waits = collections.deque()  # (own position, other queue, its position)
        self.finished = 0
        self.capture = None
        self.capture_is_valid = True

    @property
    def position(self):
        return self.finished + len(self.pending)

    def submit(self, operation):
        with LOCK:
            collect()
            (self.pending if self.capture is None else self.capture).append(operation)

    def wait_for(self, queue, position):
        with LOCK:
            self.refuse_in_capture()
            self.waits.append((self.position, queue, position))
            self.pending.append(_nothing)

    def refuse_in_capture(self):
        if self.capture is not None:
            self.capture_is_valid = False
            raise CUDARuntimeError("cudaErrorStreamCaptureUnsupported: the stream is capturing")

    def run(self, position=None):
        with LOCK, _no_garbage_collection():
            collect()
            position = self.position if position is None else position
            while self.waits and self.waits[0][0] < position:
                _, queue, reached = self.waits.popleft()
                queue.run(reached)
            while self.finished < position:
                self.finished += 1
                try:
                    self.pending.popleft()()
                except EmulatorError:
                    self.machine.discard_work()
                    raise
            self.release_idle()

    def release_idle(self):
        while self.pending and isinstance(self.pending[0], Release):
            self.finished += 1
            self.pending.popleft()()


@contextlib.contextmanager
def _no_garbage_collection():
    """A finalizer that waits for a stream must not start in the middle of that stream's work."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _nothing():
    pass


def collect():
    """Account for the allocations that have died since the last call."""
    with LOCK:
        while abandoned:
            card, queue, address, nbytes, is_pooled = abandoned.popleft()
            del card.blocks[address]
            card.live_bytes -= _rounded(nbytes)
            card.pooled_bytes += is_pooled * _rounded(nbytes)
            queue.pending.append(Release(address, nbytes))
            queue.release_idle()


def _rounded(nbytes):
    return -(-nbytes // 512) * 512


class ThreadState(threading.local):
    def __init__(self):
        self.device = 0
        self.has_context = False
        self.streams = collections.defaultdict(list)


class Machine:
    """What `emulated_cuda()` yields. Reading `kernels` first runs all queued work."""

    def __init__(self, profiles, seed, count):
        self.cards = [Card(profile, index) for index, profile in enumerate(profiles)]
        self.random = random.Random(seed)
        self.counting = count
        self.thread = ThreadState()
        self.default_queues = [Queue(self, index) for index in range(len(profiles))]
        self.queues = {}  # by stream handle
        self.handles = itertools.count(0x1000, 0x10)
        self.pinned = weakref.WeakSet()
        self.sources = set()
        self.nvml_users = 0
        self.nvml_starts = 0
        self.cuda_process = None  # The id of the process in which CUDA started.
        self.has_pool = True
        self.faults = []  # Errors that could not be raised where they happened.
        self.reset()

    def reset(self):
        """Finish queued work, then zero the counters. `sources` is kept."""
        self.finish()
        self._kernels = {}
        self.host_syncs = 0
        self.graph_launches = 0
        self.bytes_to_device = 0
        self.bytes_to_host = 0
        self.peak_bytes = self.live_bytes

    @property
    def kernels(self):
        self.finish()
        return self._kernels

    @property
    def launches(self):
        return sum(counts.launches for counts in self.kernels.values())

    @property
    def live_bytes(self):
        collect()
        return sum(card.live_bytes for card in self.cards)

    @property
    def open_cards(self):
        return [device for device, card in enumerate(self.cards) if card.is_open]

    def start_cuda(self):
        """As in CUDA, every call fails in the forked child of a process that had made one."""
        self.cuda_process = self.cuda_process or os.getpid()
        if self.cuda_process != os.getpid():
            raise CUDARuntimeError("cudaErrorInitializationError: initialization error")

    def use_card(self, device=None):
        """Open a card and make it current. Most of CUDA's calls do so to the current one."""
        self.start_cuda()
        device = self.thread.device if device is None else device
        card = self._card(device)
        if not card.is_open and card.free_bytes < card.profile.context_bytes:
            raise CUDARuntimeError("cudaErrorMemoryAllocation: out of memory")
        card.is_open = self.thread.has_context = True
        self.thread.device = device
        return device

    def finish(self):
        """Run all queued work, without counting a host sync."""
        for queue in self._all_queues():
            queue.run()

    def discard_work(self):
        for queue in self._all_queues():
            queue.waits.clear()
            while queue.pending:
                queue.finished += 1
                if isinstance(operation := queue.pending.popleft(), Release):
                    operation()

    def counts_for(self, name):
        if name not in self._kernels:
            self._kernels[name] = KernelCounts(self.counting)
        return self._kernels[name]

    def card(self, device=None):
        collect()
        return self._card(self.thread.device if device is None else device)

    def _card(self, device):
        if not 0 <= device < len(self.cards):
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        return self.cards[device]

    def queue(self, handle):
        """The queue of a stream handle. 0 and 1 mean the current device's default stream."""
        return self.default_queues[self.thread.device] if handle in (0, 1) else self.queues[handle]

    def allocate(self, nbytes):
        with LOCK:
            card, rounded = self.card(self.use_card()), _rounded(nbytes)
            if rounded > card.free_bytes + card.pooled_bytes:
                card.pooled_bytes = 0
                raise OutOfMemoryError(f"Out of memory allocating {rounded:,} bytes")
            address = arena().allocate(nbytes)
            card.pooled_bytes = max(card.pooled_bytes - rounded, 0)
            card.live_bytes += rounded
            card.blocks[address] = nbytes
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
            return address

    def device_at(self, address):
        with LOCK:
            for device, card in enumerate(self.cards):
                if any(0 <= address - start < size for start, size in card.blocks.items()):
                    return device
        raise CUDARuntimeError("cudaErrorInvalidValue: not a device pointer")

    def host_wait(self, queue, position=None):
        self.use_card()
        with LOCK:
            if position is None:
                queue.refuse_in_capture()
            self.host_syncs += 1
            queue.run(position)

    def _all_queues(self):
        return [*self.default_queues, *self.queues.values()]
