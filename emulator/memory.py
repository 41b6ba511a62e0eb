"""The arena that holds all emulated device memory, and the state of each of its bytes."""

import collections
import ctypes
import functools
import mmap

import numpy as np

from emulator import native
from emulator.errors import EmulatorError

FREE, ALLOCATED, WRITTEN, POISON = 0, 1, 3, 0xCD  # also in native/memory.h
FIRST_OFFSET = 2 << 20  # past the shared-memory window
QUARANTINE = 4  # freed blocks of a size that stay unused, so that a stale pointer shows
LARGE = 1 << 22  # from this size, freed pages go back to the system


class Arena:
    """Each block is followed by unallocated bytes of at least its own size, to catch overruns."""

    def __init__(self):
        pointers = [ctypes.c_void_p() for _ in range(3)]
        self.size = native.core().emulator_start(*map(ctypes.byref, pointers))
        if not self.size:
            raise MemoryError("the emulator could not reserve its address space; is ulimit -v set?")
        self.base, self._states_base, self._cells_base = (pointer.value for pointer in pointers)
        self.bytes, self.states = (
            np.frombuffer((ctypes.c_uint8 * self.size).from_address(address), np.uint8)
            for address in (self.base, self._states_base)
        )
        self._next = FIRST_OFFSET
        self._freed = collections.defaultdict(collections.deque)

    def holds(self, address):
        return 0 <= address - self.base < self.size

    def allocate(self, nbytes):
        """The address of `nbytes` poisoned bytes."""
        slot = _slot_bytes(nbytes)
        if len(self._freed[slot]) > (QUARANTINE if slot < LARGE else 0):
            offset = self._freed[slot].popleft()
        elif self._next + slot > self.size:
            raise EmulatorError(f"{nbytes:,} more bytes are too many to emulate")
        else:
            offset, self._next = self._next, self._next + slot
        self.bytes[offset : offset + nbytes] = POISON
        self.states[offset : offset + nbytes] = ALLOCATED
        return self.base + offset

    def free(self, address, nbytes):
        offset, slot = address - self.base, _slot_bytes(nbytes)
        self.states[offset : offset + nbytes] = FREE
        self.bytes[offset : offset + nbytes] = POISON
        if slot >= LARGE:
            for base, scale in ((self.base, 1), (self._states_base, 1), (self._cells_base, 4)):
                start, length = (
                    ctypes.c_void_p(base + offset * scale),
                    ctypes.c_size_t(slot * scale),
                )
                ctypes.CDLL(None).madvise(start, length, mmap.MADV_DONTNEED)
        self._freed[slot].append(offset)

    def span(self, address, nbytes):
        """The slice of `bytes` and `states` at an address, which must be allocated throughout."""
        span = slice(address - self.base, address - self.base + nbytes)
        if not self.holds(address) or not self.states[span].all():
            raise EmulatorError(f"out-of-bounds copy or fill of {nbytes} bytes, or use after free")
        return span

    def fill(self, address, value, nbytes):
        span = self.span(address, nbytes)
        self.bytes[span] = value
        self.states[span] = WRITTEN

    def copy(self, destination, source, nbytes):
        """Copy in any direction. Unwritten bytes stay so in a device copy, and fail a download."""
        states = self.states[self.span(source, nbytes)] if self.holds(source) else WRITTEN
        if self.holds(destination):
            self.states[self.span(destination, nbytes)] = states
        elif np.any(states != WRITTEN):
            raise EmulatorError(f"a download of {nbytes} bytes read some that were never written")
        ctypes.memmove(destination, source, nbytes)


def _slot_bytes(nbytes):
    return max(2 << (nbytes - 1).bit_length(), mmap.PAGESIZE)


@functools.cache
def arena():
    return Arena()
