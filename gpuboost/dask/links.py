"""Connections between the workers of one fit, made through the ports that Dask already has open.

Every pair of workers shares one connection, driven by the workers' event loops. A worker that fails
or dies closes all of its own, which is how the others learn of it.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from distributed import Worker
from distributed.comm import Comm, connect
from distributed.core import Status

from gpuboost.dask.channel import Channel, Message

T = TypeVar("T")

OPERATION = "gpuboost_link"
WATCH_SECONDS = 0.2

_arrived: dict[tuple[str, int, int], Comm] = {}  # By (fit, own rank, caller's rank).


class PeerLost(ConnectionError):
    """This worker cannot go on because another has stopped, or the fit was cancelled."""


def accept_links(dask_worker: Worker) -> None:
    dask_worker.handlers[OPERATION] = _hold


async def _hold(comm: Comm, fit: str, rank: int, caller: int) -> Status:
    """Lend an incoming connection to the fit. Dask would read from it again if this returned."""
    _arrived[fit, rank, caller] = comm
    try:
        while not comm.closed():
            await asyncio.sleep(WATCH_SECONDS)
    finally:
        del _arrived[fit, rank, caller]
    return Status.dont_reply


class Links:
    """One worker's connections, for use by its training thread. `task` is that thread's key."""

    def __init__(self, worker: Worker, fit: str, task: Any, addresses: Sequence[str]) -> None:
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self.at_end: list[Callable[[], None]] = []  # Called once: on a loss, or else on exit.
        self.probes: list[Callable[[], str | None]] = []  # Each may name a loss. None may block.
        self._worker, self._fit, self._task, self._addresses = worker, fit, task, addresses
        self._loop = worker.loop.asyncio_loop  # type: ignore[attr-defined]
        self._channels: dict[int, Channel] = {}
        self._current: asyncio.Task[Any] | None = None
        self._trouble: str | None = None

    def __enter__(self) -> Links:
        self._watcher = asyncio.run_coroutine_threadsafe(self._watch(), self._loop)
        try:
            self._run(self._open)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._loop.is_closed():
            self._watcher.cancel()
            failed = not exception or exception[0] is not None
            asyncio.run_coroutine_threadsafe(self._close(failed), self._loop)
        self._end()

    def exchange(self, messages: Mapping[int, Message]) -> dict[int, Message]:
        """Send a message to each of these ranks, and return the one that each sent here.

        A body sent may be in flight until the next exchange returns, which overwrites the replies.
        """
        return self._run(lambda: self._exchange(messages))

    def check(self) -> None:
        """Raise PeerLost if the fit is known to be over."""
        if self._trouble is not None:
            raise PeerLost(self._trouble)

    def _end(self) -> None:
        with contextlib.suppress(IndexError):  # Two threads may be here.
            while True:
                self.at_end.pop()()

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def guarded() -> T:
            self._current = asyncio.current_task()
            try:
                return await work()
            except (OSError, asyncio.CancelledError) as error:
                raise PeerLost(self._trouble or f"a connection failed: {error}") from None
            finally:
                self._current = None

        future = asyncio.run_coroutine_threadsafe(guarded(), self._loop)
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if not self._loop.is_running():
                    raise PeerLost("this worker is shutting down") from None

    async def _open(self) -> None:
        for peer in range(self.rank):
            comm = await connect(self._addresses[peer], **self._worker.connection_args)
            self._channels[peer] = Channel(comm)
            await comm.write({"op": OPERATION, "fit": self._fit, "rank": peer, "caller": self.rank})
        for peer in range(self.rank + 1, self.size):
            while (self._fit, self.rank, peer) not in _arrived:
                await asyncio.sleep(0.005)
            self._channels[peer] = Channel(_arrived[self._fit, self.rank, peer])

    async def _exchange(self, messages: Mapping[int, Message]) -> dict[int, Message]:
        for peer, message in messages.items():
            await self._channels[peer].send(message)
        return {peer: await self._channels[peer].receive() for peer in messages}

    async def _watch(self) -> None:
        """Notice a loss even while the training thread waits for a GPU or for a silent peer."""
        while self._trouble is None:
            await asyncio.sleep(WATCH_SECONDS)
            task = self._worker.state.tasks.get(self._task)
            gone = [peer for peer, channel in self._channels.items() if channel.comm.closed()]
            if task is None or task.state == "cancelled":
                self._trouble = "the fit was cancelled"
            elif gone:
                self._trouble = f"the connection to {self._addresses[gone[0]]} closed"
            else:
                self._trouble = next(filter(None, (probe() for probe in self.probes)), None)
        threading.Thread(target=self._end, daemon=True).start()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if self._current is not None:
                self._current.cancel()

    async def _close(self, failed: bool) -> None:
        for channel in self._channels.values():
            if failed:
                channel.comm.abort()
            else:
                await channel.comm.close()  # Sends what is still queued.
