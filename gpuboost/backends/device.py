"""Memory and launches on one device, and the processes that it works with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from numpy.typing import ArrayLike, DTypeLike, NDArray

from gpuboost.backends.queue import WorkQueue
from gpuboost.layout import Array


class Communicator(Protocol):
    """The processes that train one model together. Each makes the same calls in the same order."""

    rank: int
    size: int

    def allreduce(self, array: Array) -> None:
        """Replace an int64 back-end array with its sum over all processes."""

    def allgather(self, item: Any) -> list[Any]:
        """Every process's small host object, in order of rank."""


class Alone:
    """The communicator of a single process."""

    rank = 0
    size = 1

    def allreduce(self, array: Array) -> None:
        pass

    def allgather(self, item: Any) -> list[Any]:
        return [item]


class PageLink(Protocol):
    """Brings pages of bytes from the host to a back end, one after another."""

    def allocate(self, n_bytes: int) -> NDArray[Any]:
        """A uint8 host buffer of the kind that `send` takes."""

    def send(self, page: NDArray[Any]) -> Array:
        """The page on the back end, for the work that is queued before the next is sent."""

    def finish(self) -> None:
        """Wait until the last page sent has left the host, though not for the work on it."""


class Device(Protocol):
    """Memory and work on one device. Work is queued in order; the host does not wait for it."""

    name: str  # "cpu" or "cuda:N"
    comm: Communicator
    shares_host_memory: bool  # If so, its arrays are NumPy's and `upload` copies nothing.
    tile_rows: int  # Adjacent rows that one index of `for_each` does best to loop over.
    queue: WorkQueue

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        """A new array with undefined contents."""

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        """A new array of zero bytes."""

    def clear(self, array: Array) -> None:
        """Set every byte to zero."""

    def upload(self, host: ArrayLike) -> Array:
        """A host array on this back end. The CPU does not copy it, so do not write to it."""

    def upload_into(self, destination: Array, host: ArrayLike) -> None:
        """Copy a host array of the same dtype and size."""

    def download(self, array: Array) -> NDArray[Any]:
        """A host copy that the caller owns, once all queued work has finished."""

    def copy_into(self, destination: Array, source: Array) -> None:
        """Copy between arrays of one dtype and size."""

    def borrow(self, foreign: Any) -> tuple[Array, tuple[int, ...], tuple[int, ...]]:
        """A user's host or device array as (flat array, shape, strides in elements).

        It is not copied if it already lives on this back end. Do not write to it.
        """

    def export(self, array: Array) -> Any:
        """A copy for the user: a NumPy array from the CPU, a CuPy array from a GPU."""

    def synchronize(self) -> None:
        """Wait for all queued work, after which borrowed arrays are no longer kept for it."""

    def page_link(self, page_bytes: int) -> PageLink:
        """A way in for pages of at most that size."""

    def free_bytes(self) -> int:
        """About how much more can be allocated. It asks the system, so do not call it in a loop."""

    def kept(self, owner: object, kind: str, key: Any, make: Callable[[], Any]) -> Any:
        """`make()`: a tuple of new arrays and host values, none of which may then be changed.

        A GPU keeps the latest of each kind for later calls with an equal key, from any back end on
        that card, until `owner` goes or memory is short. The CPU keeps nothing.
        """

    def require_memory(self, needed_bytes: int, advice: str) -> None:
        """Raise MemoryError, with the advice, if the device cannot hold that much more."""

    def for_each(
        self, program: Callable[..., None], count: int, *arguments: Any, cost: int = 1
    ) -> None:
        """Run the portable `program(index, *arguments)` for each index below `count`, in any order.

        Arguments are numbers, arrays (which the program sees flat) and named tuples of them.
        `cost`, roughly the nanoseconds one call takes, tells the CPU when threads pay off.
        """

    def sort(self, keys: Array) -> Array:
        """A sorted copy of one-dimensional integer keys."""

    def argsort(self, keys: Array) -> Array:
        """The int64 positions that sort one-dimensional integer keys. Ties keep their order."""
