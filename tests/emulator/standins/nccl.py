"""Stands in for cupy.cuda.nccl between processes, which meet in a folder named by the unique id.

As in NCCL, a sum is queued on a stream, waits for ever for a missing rank unless it is aborted, and
an aborted one leaves wrong numbers behind without an error.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.emulator.errors import EmulatorError
from tests.emulator.machine import active
from tests.emulator.memory import arena
from tests.emulator.standins import runtime

__all__ = ["NCCL_INT64", "NCCL_SUM", "NcclCommunicator", "available", "get_unique_id"]

available = True
NCCL_SUM, NCCL_INT64 = 0, 4


def get_unique_id():
    return os.fsencode(tempfile.mkdtemp(prefix="nccl-"))


class NcclCommunicator:
    def __init__(self, ndev, commId, rank):
        self._folder, self._size, self._rank = Path(os.fsdecode(commId)), ndev, rank
        self._device, self._calls, self._aborted = runtime.getDevice(), 0, False
        if len(set(self._meet(active().card().bus_id.encode()))) < ndev:
            raise RuntimeError("NCCL_ERROR_INVALID_USAGE: duplicate GPU detected")

    def allReduce(self, sendbuf, recvbuf, count, datatype, op, stream):
        queue = runtime.own_queue(stream)
        if self._aborted or queue.device != self._device:
            raise RuntimeError("NCCL_ERROR_INVALID_ARGUMENT: no communicator on this device")
        assert (datatype, op) == (NCCL_INT64, NCCL_SUM)

        def add():
            own = np.empty(count, np.int64)
            arena().copy(own.ctypes.data, sendbuf, own.nbytes)
            shares = [np.frombuffer(share, np.int64) for share in self._meet(own.tobytes())]
            if any(len(share) != count for share in shares):
                raise EmulatorError("the ranks gave allReduce different counts")
            total = np.sum(shares, axis=0)
            arena().copy(recvbuf, total.ctypes.data, total.nbytes)

        queue.submit(add)

    def abort(self):
        self._aborted = True

    def _meet(self, message):
        """Every rank's message, or this rank's alone once aborted."""
        self._calls += 1
        paths = [self._folder / f"{self._calls}-{rank}" for rank in range(self._size)]
        draft = self._folder / f"draft-{self._rank}"
        draft.write_bytes(message)
        draft.rename(paths[self._rank])
        while not all(path.exists() for path in paths):
            if self._aborted:
                return [message]
            time.sleep(0.001)
        (self._folder / f"{self._calls - 1}-{self._rank}").unlink(missing_ok=True)
        return [path.read_bytes() for path in paths]
