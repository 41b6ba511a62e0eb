"""Gives each worker of a fit a GPU of its own."""

from __future__ import annotations

import socket
import warnings
from typing import NamedTuple

from gpuboost.backends.cuda import devices, nccl
from gpuboost.backends.device import Communicator


class Offer(NamedTuple):
    """The cards that a worker could use, as {index: PCI bus id}, or why it has none."""

    host: str
    cards: dict[int, str]
    obstacle: str | None = None


def choose_device(comm: Communicator, device: str) -> str:
    """This worker's device. `auto` is the CPU everywhere unless every worker can have a GPU."""
    if device == "cpu" or comm.size == 1:
        return device
    offers = comm.allgather(_offer(device))
    try:
        return f"cuda:{assign(offers)[comm.rank]}"
    except LookupError as error:
        if device != "auto":
            raise RuntimeError(f"device={device!r} was asked for, but {error}") from None
        if comm.rank == 0 and devices.why_unusable() is None:
            warnings.warn(f"Training on the CPU, because {error}", stacklevel=2)
        return "cpu"


def _offer(device: str) -> Offer:
    obstacle = devices.why_unusable() or nccl.why_unusable()
    cards = {} if obstacle else devices.usable_bus_ids()
    if ":" in device:
        cards = {index: bus for index, bus in cards.items() if device == f"cuda:{index}"}
    return Offer(socket.gethostname(), cards, obstacle)


def assign(offers: list[Offer]) -> list[int]:
    """Each worker in turn takes the first of its cards that is still free."""
    taken: set[tuple[str, str]] = set()
    chosen = []
    for offer in offers:
        if offer.obstacle is not None:
            raise LookupError(f"on {offer.host}, {offer.obstacle}")
        free = [index for index, bus in offer.cards.items() if (offer.host, bus) not in taken]
        if not free:
            raise LookupError(
                f"a worker on {offer.host} is left without a GPU of its own. Start one worker for "
                "each GPU, and set device='cuda' with no number."
            )
        taken.add((offer.host, offer.cards[free[0]]))
        chosen.append(free[0])
    return chosen
