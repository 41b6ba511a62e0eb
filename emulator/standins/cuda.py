"""Stands in for cupy.cuda: devices, streams, events, graphs and memory."""

import ctypes
import time

from emulator.errors import CUDARuntimeError
from emulator.machine import Queue, abandoned, active
from emulator.standins import runtime

__all__ = [
    "Device",
    "Event",
    "Graph",
    "MemoryPointer",
    "MemoryPool",
    "PinnedMemory",
    "PinnedMemoryPointer",
    "Stream",
    "UnownedMemory",
    "alloc",
    "get_current_stream",
    "get_elapsed_time",
    "set_allocator",
]


class Device:
    def __init__(self, device=None):
        self.id = runtime.getDevice() if device is None else int(device)

    @property
    def compute_capability(self):
        return "{}{}".format(*active().cards[self.id].profile.compute_capability)

    def __enter__(self):
        self._previous = runtime.getDevice()
        if self._previous != self.id:
            runtime.setDevice(self.id)
        return self

    def __exit__(self, *exception):
        """As in CuPy, this opens the previous card, whether or not it was ever used."""
        runtime.setDevice(self._previous)

    def use(self):
        runtime.setDevice(self.id)
        return self

    def synchronize(self):
        runtime.deviceSynchronize()


class Stream:
    """Every stream behaves as a non-blocking one: the default stream orders nothing else."""

    def __init__(self, null=False, non_blocking=False):
        machine = active()
        self.ptr = 0 if null else next(machine.handles)
        if not null:
            machine.queues[self.ptr] = Queue(machine, machine.use_card())
        self._queue = machine.queue(self.ptr)

    def __enter__(self):
        runtime.own_queue(self.ptr)
        active().thread.streams[self._queue.device].append(self)
        return self

    def __exit__(self, *exception):
        active().thread.streams[self._queue.device].pop()

    def synchronize(self):
        self._queue.machine.host_wait(self._queue)

    def record(self, event=None):
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event):
        active().use_card()
        if event._queue is not None:
            self._queue.wait_for(event._queue, event._position)

    def begin_capture(self, mode=None):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self._queue.refuse_in_capture()
        self._queue.capture, self._queue.capture_is_valid = [], True

    def end_capture(self):
        operations, self._queue.capture = self._queue.capture, None
        if operations is None or not self._queue.capture_is_valid:
            raise CUDARuntimeError("cudaErrorStreamCaptureInvalidated")
        return Graph(operations)


def get_current_stream():
    entered = active().thread.streams[runtime.getDevice()]
    return entered[-1] if entered else Stream(null=True)


class Event:
    def __init__(self, block=False, disable_timing=False):
        self._timed = not disable_timing
        self._device = active().use_card()
        self._queue = None

    def record(self, stream=None):
        queue = (stream or get_current_stream())._queue
        if queue.device != self._device:
            raise CUDARuntimeError("cudaErrorInvalidResourceHandle: the event is another device's")
        queue.refuse_in_capture()
        queue.submit(lambda: setattr(self, "_time", time.perf_counter()))
        self._queue, self._position = queue, queue.position

    @property
    def done(self):
        active().use_card()
        return self._queue is None or self._queue.finished >= self._position

    def synchronize(self):
        if self._queue is not None:
            self._queue.machine.host_wait(self._queue, self._position)


def get_elapsed_time(start_event, end_event):
    """Milliseconds that the emulator took, which say nothing about a card."""
    if not all(event._timed and event.done for event in (start_event, end_event)):
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle: untimed or unfinished event")
    return (end_event._time - start_event._time) * 1000


class Graph:
    """Frozen operations. They hold addresses only, so a graph keeps no memory alive."""

    def __init__(self, *operations):
        (self._operations,) = operations

    def launch(self, stream=None):
        queue = runtime.own_queue((stream or get_current_stream()).ptr)
        queue.refuse_in_capture()
        queue.machine.graph_launches += 1
        for operation in self._operations:
            queue.submit(operation)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = runtime.getDevice() if device_id < 0 else device_id


class _Allocation:
    """Pool memory. When it dies it returns to the stream that allocated it."""

    def __init__(self, address, size):
        self._note = (
            active().card(),
            get_current_stream()._queue,
            address,
            size,
            active().has_pool,
        )

    def __del__(self, leave_note=abandoned.append):
        leave_note(self._note)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def alloc(size):
    address = active().allocate(size) if size else 0
    owner = _Allocation(address, size) if size else None
    return MemoryPointer(UnownedMemory(address, size, owner), 0)


def set_allocator(allocator=None):
    assert allocator is None, "the stand-in can only turn the pool off"
    active().has_pool = False


class MemoryPool:
    def free_bytes(self):
        return active().card().pooled_bytes

    def used_bytes(self):
        return active().card().live_bytes

    def total_bytes(self):
        return self.free_bytes() + self.used_bytes()

    def free_all_blocks(self, stream=None):
        active().card().pooled_bytes = 0


class PinnedMemory:
    def __init__(self, size, flags=0):
        active().use_card()
        self._bytes = ctypes.create_string_buffer(b"\xcd" * size, size)
        self.ptr, self.size = ctypes.addressof(self._bytes), size
        active().pinned.add(self)


def PinnedMemoryPointer(mem, offset):
    """A ctypes array, since a Python class cannot offer the buffer protocol before 3.12."""
    buffer = (ctypes.c_char * (mem.size - offset)).from_address(mem.ptr + offset)
    buffer.mem = mem
    return buffer
