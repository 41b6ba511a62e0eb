"""Copies to, from and within one device, and the events that order those on a second stream."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpuboost.backends.cuda.arrays import DeviceArray
from gpuboost.backends.cuda.handles import Event
from gpuboost.backends.cuda.staging import MOST_DIRECT_BYTES, Staging
from gpuboost.backends.cuda.stream import Stream
from gpuboost.backends.queue import WorkQueue


class Transfers(Stream):
    """The part of `Runtime` that moves bytes between arrays that exist already."""

    def __init__(self, device: int, queue: WorkQueue) -> None:
        super().__init__(device, queue)
        self._copy_stream: Any = None
        self._copies: list[tuple[Any, DeviceArray, NDArray[Any]]] = []
        self._allocated_since_copy = False

    def upload_into(self, destination: DeviceArray, host: ArrayLike) -> None:
        """Copy a host array of the same dtype and size. The host array may be reused at once."""
        self._host_turn("uploading")
        self._upload(destination, np.asarray(host), self._stream)

    def download(self, array: DeviceArray) -> NDArray[Any]:
        """A host copy, once all queued work has finished."""
        self._host_turn("downloading")
        self._use(array)
        host = np.empty(array.shape, array.dtype)
        self._copy(host.ctypes.data, array.ptr, array.nbytes, self._stream)
        self._wait_for_stream()
        return host

    def copy_into(self, destination: DeviceArray, source: DeviceArray) -> None:
        """Queue a copy between arrays of one dtype and size. May be captured."""
        _check_match(destination, source)
        if abs(destination.ptr - source.ptr) < source.nbytes:
            raise ValueError("copy_into: source and destination overlap")

        def copy() -> None:
            self._use(destination, source)
            self._copy(destination.ptr, source.ptr, source.nbytes, self._stream)

        self.queue.submit(copy)

    def synchronize(self) -> None:
        """Block until everything queued has finished, background uploads included."""
        self._host_turn("synchronizing")
        if self._copies:
            with self._on_card():
                self._copy_stream.synchronize()
            self._copies.clear()
        self._wait_for_stream()

    # Events, and uploads that overlap with kernels

    def record(self, timing: bool = False) -> Event:
        """An event that follows all the work queued so far, background uploads aside."""
        self._host_turn("recording an event")
        with self._on_card():
            return Event(self, self._stream.record(self._cuda.Event(disable_timing=not timing)))

    def wait(self, event: Event) -> None:
        """Make work queued from now on wait for `event`. The host does not wait."""
        self._host_turn("waiting for an event")
        with self._on_card():
            self._stream.wait_event(event._raw)

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Page-locked host bytes, for `upload_async`."""
        self._refuse_in_capture("allocating")
        with self._on_card():
            try:
                memory = self._cuda.PinnedMemory(max(nbytes, 1))
            except self._api.CUDARuntimeError as error:
                raise MemoryError(f"cannot page-lock {nbytes:,} bytes: {error}") from error
        return np.frombuffer(self._cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)

    def upload_async(
        self, destination: DeviceArray, pinned: NDArray[Any], after: Event | None = None
    ) -> Event:
        """Copy pinned bytes on a second stream, past `after`, the last use of `destination`.

        `wait` for the result before reading `destination`, and `synchronize` it before writing
        to `pinned` again.
        """
        self._host_turn("uploading")
        if pinned.nbytes != destination.nbytes or not pinned.flags.c_contiguous:
            raise ValueError(f"pinned must be {destination.nbytes} contiguous bytes")
        self._use(destination)
        with self._on_card():
            self._open_copy_stream()
            if self._allocated_since_copy:  # Queued kernels may still use recycled memory.
                self._copy_stream.wait_event(self._stream.record())
                self._allocated_since_copy = False
            if after is not None:
                self._copy_stream.wait_event(after._raw)
            self._copy(destination.ptr, pinned.ctypes.data, pinned.nbytes, self._copy_stream)
            done = self._mark(self._copy_stream)
            self._copies = [copy for copy in self._copies if not copy[0].done]
        self._copies.append((done, destination, pinned))
        return Event(self, done)

    def upload_beside(self, destination: DeviceArray, host: NDArray[Any], after: Event) -> None:
        """As `upload_into`, but alongside the work queued since `after`, which must not use it."""
        self._host_turn("uploading")
        with self._on_card():
            self._open_copy_stream()
            self._copy_stream.wait_event(after._raw)
            try:
                self._upload(destination, host, self._copy_stream)
            finally:
                self._stream.wait_event(self._mark(self._copy_stream))

    def _open_copy_stream(self) -> None:
        if self._copy_stream is None:
            self._copy_stream = self._cuda.Stream(non_blocking=True)

    def _upload(self, destination: DeviceArray, host: NDArray[Any], stream: Any) -> None:
        def send(offset: int, chunk: NDArray[Any]) -> Any:
            self._copy(destination.ptr + offset, chunk.ctypes.data, chunk.nbytes, stream)
            return self._mark(stream)

        _check_match(destination, host)
        self._use(destination)
        if not host.nbytes:
            return
        if host.nbytes <= MOST_DIRECT_BYTES:
            host = np.ascontiguousarray(host)
        with self._on_card():
            kind = self._api.pointerGetAttributes(host.ctypes.data).type
            if kind != self._api.memoryTypeUnregistered and host.flags.c_contiguous:
                send(0, host).synchronize()  # The user's own pinned memory is read later.
            elif host.nbytes <= MOST_DIRECT_BYTES:
                self._copy(destination.ptr, host.ctypes.data, host.nbytes, stream)
            else:
                staging = self._process.staging.setdefault(self._stream.ptr, Staging())
                staging.upload(host, self.pinned, send)

    def _mark(self, stream: Any = None) -> Any:
        """One of CuPy's events, behind all the work queued so far."""
        return (stream or self._stream).record(self._cuda.Event(disable_timing=True))


def _check_match(destination: DeviceArray, source: DeviceArray | NDArray[Any]) -> None:
    if destination.dtype != source.dtype or destination.size != source.size:
        raise ValueError(
            f"cannot copy {source.size} of {source.dtype} into {destination.size} of "
            f"{destination.dtype}: the dtypes and sizes must match"
        )
