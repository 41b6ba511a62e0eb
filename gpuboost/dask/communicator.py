"""The communicator of a Dask fit: host arrays go over Dask's connections, GPU arrays over NCCL."""

from __future__ import annotations

import contextlib
import itertools
import pickle
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuboost.backends.cpu.packing import add_packed, most_words, pack
from gpuboost.backends.cuda import nccl
from gpuboost.dask.channel import Message
from gpuboost.dask.links import Links, PeerLost
from gpuboost.layout import Array

if TYPE_CHECKING:
    from gpuboost.backends.cuda.runtime import Runtime

# Up to this many values, everyone sends everything to everyone: one exchange instead of two.
SMALL = 4096

_OBJECTS, _END = -1, -2  # Subjects of messages. That of a sum is its number of values.


class DaskCommunicator:
    def __init__(self, links: Links) -> None:
        self.rank, self.size = links.rank, links.size
        self._links = links
        self._peers = [rank for rank in range(self.size) if rank != self.rank]
        self._buffers = [np.empty(0, np.int32), np.empty(0, np.int32)]
        self._gpu: tuple[Runtime, nccl.Clique] | None = None

    def connect_gpus(self, runtime: Runtime) -> None:
        token = self.allgather(nccl.new_id() if self.rank == 0 else None)[0]
        clique = nccl.Clique(runtime)
        self._links.at_end.append(clique.close)  # First, since a peer may die before it joins.
        self._links.probes.append(clique.fault)
        with self._while_linked():
            clique.join(token, self.rank, self.size)
        self._gpu = runtime, clique

    @contextlib.contextmanager
    def _while_linked(self) -> Iterator[None]:
        """Report a failure of NCCL as the loss that caused it, where that is known."""
        self._links.check()
        try:
            yield
        except ConnectionError as error:
            self._links.check()
            raise PeerLost(str(error)) from None

    def check(self) -> None:
        """Raise PeerLost unless every sum so far has had every worker's share."""
        if self._gpu is not None:
            self._gpu[0].synchronize()
        self._links.check()

    def finish(self) -> None:
        """Wait until no worker needs this one any more."""
        self.check()
        with contextlib.suppress(PeerLost):  # The others close their links as they finish.
            self._exchange(_END, dict.fromkeys(self._peers, np.empty(0, np.uint8)))

    def allgather(self, item: Any) -> list[Any]:
        pickled = np.frombuffer(pickle.dumps(item), np.uint8)
        received = self._exchange(_OBJECTS, dict.fromkeys(self._peers, pickled))
        return [item if r == self.rank else pickle.loads(received[r]) for r in range(self.size)]

    def allreduce(self, array: Array) -> None:
        if array.dtype != np.int64:
            raise TypeError(f"only int64 arrays can be summed over workers, not {array.dtype}")
        if self.size == 1 or array.size == 0:
            return
        if not isinstance(array, np.ndarray):
            assert self._gpu is not None
            with self._while_linked():
                self._gpu[1].allreduce(array)
            return
        values = array.reshape(-1) if array.flags.c_contiguous else array.flatten()
        if self.size == 2 or values.size <= SMALL:
            for words in self._swap(values.size, [values] * self.size).values():
                add_packed(words, values)
        else:
            self._sum_by_shares(values)
        if not array.flags.c_contiguous:
            array[...] = values.reshape(array.shape)

    def _sum_by_shares(self, values: Array) -> None:
        """Each worker sums one share and hands it round, so it sends the array about twice."""
        ends = [values.size * rank // self.size for rank in range(self.size + 1)]
        shares = [values[start:stop] for start, stop in itertools.pairwise(ends)]
        own = shares[self.rank]
        for words in self._swap(values.size, shares).values():
            add_packed(words, own)
        for peer, words in self._swap(values.size, [own] * self.size).items():
            shares[peer].fill(0)
            add_packed(words, shares[peer])

    def _swap(self, subject: int, outgoing: list[Array]) -> dict[int, Array]:
        """Send `outgoing[peer]` to each peer, and return their arrays, packed."""
        distinct = {id(outgoing[peer]): outgoing[peer] for peer in self._peers}
        needed = sum(most_words(values.size) for values in distinct.values())
        self._buffers.reverse()  # The last one may still be in flight.
        if self._buffers[0].size < needed:
            self._buffers[0] = np.empty(needed, np.int32)
        room, packed = self._buffers[0], {}
        for key, values in distinct.items():
            length = pack(values, room)
            packed[key], room = room[:length].view(np.uint8), room[length:]
        received = self._exchange(subject, {p: packed[id(outgoing[p])] for p in self._peers})
        return {peer: body.view(np.int32) for peer, body in received.items()}

    def _exchange(self, subject: int, bodies: Mapping[int, Array]) -> dict[int, Array]:
        if not bodies:
            return {}
        replies = self._links.exchange({p: Message(subject, body) for p, body in bodies.items()})
        if any(reply.subject != subject for reply in replies.values()):
            raise RuntimeError(
                "The workers fell out of step. A callback that changes parameters or uses the "
                "model must do the same on every worker."
            )
        return {peer: reply.body for peer, reply in replies.items()}
