"""Stands in for libnccl between processes, which meet in a folder named by the unique id.

It is a shared library with NCCL's own prototypes, whose functions call the ones here. As in NCCL,
a sum is queued on a stream, waits for ever for a missing rank unless it is aborted, and an aborted
one leaves wrong numbers behind without an error. Only non-blocking communicators are allowed,
since no other can be aborted safely. Their calls take effect when they are polled.
"""

import ctypes
import functools
import os
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from emulator import native
from emulator.build_cache import cached_file
from emulator.errors import EmulatorError
from emulator.machine import active
from emulator.memory import arena
from emulator.standins import runtime

SUCCESS, INVALID_USAGE, REMOTE_ERROR, IN_PROGRESS = 0, 5, 6, 7
SUM, INT64 = 0, 4
ID_BYTES = 128
BROKEN = "broken"  # A test makes this file in the folder to cut the network.

SOURCE = """
using word = unsigned long;
struct Id { char internal[128]; };
struct Config { word size; unsigned magic, version; int blocking; };
extern "C" {
int (*forward)(const char*, const word*);
}
template <class... T> int call(const char* name, T... arguments) {
    const word words[7] = {(word)arguments...};
    return forward(name, words);
}
extern "C" {
const char* ncclGetErrorString(int status) {
    return status == 6 ? "remote process exited or there was a network error" : "invalid usage";
}
int ncclGetUniqueId(Id* id) { return call("get_unique_id", id); }
int ncclCommInitRankConfig(void** comm, int size, Id id, int rank, Config* config) {
    const bool is_valid = config->size >= sizeof(Config) && config->magic == 0xcafebeef;
    const bool blocks = !is_valid || config->version < 21400 || config->blocking;
    return call("init_rank", comm, size, &id, rank, blocks);
}
int ncclCommGetAsyncError(void* comm, int* status) { return call("poll", comm, status); }
int ncclAllReduce(void* from, void* to, word count, int type, int op, void* comm, void* stream) {
    return call("all_reduce", comm, from, to, count, type, op, stream);
}
int ncclCommAbort(void* comm) { return call("abort", comm); }
}
"""

_communicators = {}  # by handle, until aborted


@functools.cache
def library_path():
    def build(path):
        native.gxx("-std=c++17", "-shared", "-fPIC", "-xc++", "-", "-o", path, text=SOURCE)

    path = str(cached_file(SOURCE, ".so", build))
    pointer = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "forward")
    pointer.value = ctypes.cast(_forward, ctypes.c_void_p).value
    return path


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_ulong))
def _forward(name, words):
    """An exception cannot cross C, so it is kept for the end of `emulated_cuda`."""
    try:
        if name == b"get_unique_id":
            return _get_unique_id(words[0])
        if name == b"init_rank":
            return _init_rank(*words[:5])
        if words[0] not in _communicators:
            raise EmulatorError("an NCCL communicator was used after its abort")
        return _communicators[words[0]].call(name.decode(), words[1:7])
    except Exception as error:
        active().faults.append(error)
        return INVALID_USAGE


def _get_unique_id(address):
    folder = os.fsencode(tempfile.mkdtemp(prefix="nccl-"))
    assert len(folder) < ID_BYTES
    ctypes.memmove(address, folder + b"\0", len(folder) + 1)
    return SUCCESS


def _init_rank(result, size, token, rank, blocks):
    if blocks:
        raise EmulatorError("a blocking NCCL communicator cannot be aborted safely")
    communicator = Communicator(Path(os.fsdecode(ctypes.string_at(token))), size, rank)
    _communicators[communicator.handle] = communicator
    ctypes.c_void_p.from_address(result).value = communicator.handle
    return IN_PROGRESS


class Communicator:
    def __init__(self, folder, size, rank):
        self.handle = id(self)
        self._folder, self._size, self._rank = folder, size, rank
        self._device, self._calls, self._aborted = active().use_card(), 0, False
        self._inside = threading.Lock()
        paths = self._post(active().card().bus_id.encode())
        self._pending = functools.partial(self._join, paths)  # Gives the status.

    def call(self, name, words):
        if not self._inside.acquire(blocking=False):
            raise EmulatorError("two threads are inside calls on one NCCL communicator")
        try:
            time.sleep(0)  # Gives another thread its chance to break that rule.
            return getattr(self, f"_{name}")(*words)
        finally:
            self._inside.release()

    def _poll(self, result, *unused):
        status = SUCCESS if self._pending is None else self._pending()
        if status == SUCCESS:
            self._pending = None
        is_broken = (self._folder / BROKEN).exists()
        ctypes.c_int.from_address(result).value = REMOTE_ERROR if is_broken else status
        return SUCCESS

    def _all_reduce(self, source, destination, count, datatype, operation, stream):
        queue = runtime.own_queue(stream)
        if self._pending is not None or queue.device != self._device:
            raise EmulatorError("the NCCL communicator is not ready, or is another device's")
        assert (datatype, operation) == (INT64, SUM)

        def add():
            own = np.empty(count, np.int64)
            arena().copy(own.ctypes.data, source, own.nbytes)
            shares = [np.frombuffer(share, np.int64) for share in self._meet(own.tobytes())]
            if any(len(share) != count for share in shares):
                raise EmulatorError("the ranks gave ncclAllReduce different counts")
            total = np.sum(shares, axis=0)
            arena().copy(destination, total.ctypes.data, total.nbytes)

        self._pending = lambda: queue.submit(add) or SUCCESS
        return IN_PROGRESS

    def _abort(self, *unused):
        active().use_card()
        self._aborted = True
        del _communicators[self.handle]
        return SUCCESS

    def _join(self, paths):
        if not all(path.exists() for path in paths):
            return IN_PROGRESS
        cards = {path.read_bytes() for path in paths}
        return SUCCESS if len(cards) == self._size else INVALID_USAGE  # Two ranks share a card.

    def _post(self, message):
        """Publish this rank's next message. Gives the paths of every rank's."""
        self._calls += 1
        paths = [self._folder / f"{self._calls}-{rank}" for rank in range(self._size)]
        draft = self._folder / f"draft-{self._rank}"
        draft.write_bytes(message)
        draft.rename(paths[self._rank])
        return paths

    def _meet(self, message):
        """Every rank's message, or this rank's alone once aborted."""
        paths = self._post(message)
        while (self._folder / BROKEN).exists() or not all(path.exists() for path in paths):
            if self._aborted:
                return [message]
            time.sleep(0.001)
        (self._folder / f"{self._calls - 1}-{self._rank}").unlink(missing_ok=True)
        return [path.read_bytes() for path in paths]
