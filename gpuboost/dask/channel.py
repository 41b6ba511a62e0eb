"""Messages of raw bytes on one of Dask's connections.

Dask's own messages cost a serialisation and newly mapped memory each, which doubles the time of
summing histograms. So on TCP and TLS the bytes go straight to the stream, and into a reused buffer.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np
from distributed.comm import Comm
from distributed.comm.tcp import TCP
from numpy.typing import NDArray

_HEADER = struct.Struct("<qq")  # The subject, and the length of the body.
_JOINED_BYTES = 2**15  # A body up to this size is copied to leave with its header.


class Message(NamedTuple):
    subject: int
    body: NDArray[np.uint8]


class Channel:
    def __init__(self, comm: Comm) -> None:
        self.comm = comm
        self._stream: Any = comm.stream if isinstance(comm, TCP) else None
        self._inbox = np.empty(0, np.uint8)

    async def send(self, message: Message) -> None:
        """Queue a message. Its body must stay as it is until the peer has received it."""
        subject, body = message
        if self._stream is None:
            await self.comm.write([subject, body.tobytes()])
        elif body.size <= _JOINED_BYTES:
            self._stream.write(_HEADER.pack(subject, body.size) + body.tobytes())
        else:
            self._stream.write(_HEADER.pack(subject, body.size))
            self._stream.write(body.data)

    async def receive(self) -> Message:
        """The next message. The one after it overwrites its body."""
        if self._stream is None:
            subject, body = await self.comm.read()
            return Message(subject, np.frombuffer(body, np.uint8).copy())
        subject, length = _HEADER.unpack(await self._stream.read_bytes(_HEADER.size))
        if self._inbox.size < length:
            self._inbox = np.empty(length + length // 4, np.uint8)
        if length:
            await self._stream.read_into(self._inbox[:length].data)
        return Message(subject, self._inbox[:length])
