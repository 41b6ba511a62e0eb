"""What each worker runs: the ordinary training loop, on its own rows, with a communicator."""

from __future__ import annotations

import itertools
import pickle
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import distributed
import numpy as np

from gpuboost import notices
from gpuboost.backends import select_backend
from gpuboost.backends.device import Communicator
from gpuboost.backends.protocol import Backend
from gpuboost.booster import Booster
from gpuboost.callback import TrainingCallback
from gpuboost.config import config_context
from gpuboost.dask.cards import choose_device
from gpuboost.dask.communicator import DaskCommunicator
from gpuboost.dask.links import Links
from gpuboost.dask.partitions import count_rows, join_rows
from gpuboost.data.dmatrix import Part
from gpuboost.data.numbering import numbered
from gpuboost.layout import Targets
from gpuboost.params import parse_params
from gpuboost.training import train_together

if TYPE_CHECKING:
    from gpuboost.backends.cuda.backend import CudaBackend


class Share(NamedTuple):
    """The partitions of one DaskDMatrix that a worker holds, apart from their contents."""

    indices: list[int]
    empty: dict[str, Any]  # Each field with no rows, for a worker that holds no partition.
    options: dict[str, Any]
    max_bin: int | None


class Plan(NamedTuple):
    fit: str
    addresses: list[str]  # By rank.
    shares: list[Share]  # The training set's, then those of the other evaluation sets.
    evals: list[tuple[int, str]]  # (position in `shares`, name)
    arguments: bytes  # Pickled, so that workers in one process share no callback.


class WorkerRows(Part):
    """A worker's partitions as one matrix, whose rows keep their numbers in the whole data set."""

    def __init__(self, share: Share, partitions: list[dict[str, Any]]) -> None:
        self._indices = share.indices
        self._lengths = [count_rows(partition["data"]) for partition in partitions]
        pieces = partitions or [share.empty]
        fields = {name: join_rows([piece[name] for piece in pieces]) for name in share.empty}
        super().__init__(**fields, **share.options)
        self._max_bin = share.max_bin
        self._firsts: list[int] = []

    def find_place(self, comm: Communicator) -> None:
        """Learn the number of each partition's first row. Every worker must call it."""
        weights = self._rows.weights()
        counted = self._lengths
        if weights is not None and counted:
            positive = (weights if isinstance(weights, np.ndarray) else weights.download())[0] > 0
            pieces = np.split(positive, np.cumsum(self._lengths)[:-1])
            counted = [int(np.count_nonzero(piece)) for piece in pieces]
        everyone = comm.allgather(dict(zip(self._indices, counted, strict=True)))
        counts = {index: count for own in everyone for index, count in own.items()}
        firsts = np.cumsum([0, *(counts[index] for index in range(len(counts)))])
        if weights is not None and firsts[-1] == 0:
            raise ValueError("weight is zero in every row; at least one must be positive")
        self._firsts = firsts[self._indices].tolist()

    def targets(self, backend: Backend) -> Targets:
        return self._derived.get(backend, "numbered", None, lambda: self._numbered(backend))

    def _numbered(self, backend: Backend) -> Targets:
        return numbered(backend, super().targets(backend), self._firsts, self._lengths)


class _Guard(TrainingCallback):
    """Ends a broken fit before any other callback can log or save the round that it spoiled."""

    def __init__(self, comm: DaskCommunicator) -> None:
        self._comm = comm

    def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
        self._comm.check()
        return False


def print_on_client(line: str) -> None:
    """Unlike `distributed.print`, not here as well: local workers share the client's terminal."""
    distributed.get_worker().log_event("print", line.rstrip("\n"))


def train_worker(
    plan: Plan, partitions: list[list[dict[str, Any]]]
) -> tuple[Booster, dict[str, Any], list[str]] | None:
    """The model, the history and every worker's warnings from rank 0, and None from the others."""
    worker = distributed.get_worker()
    task = worker.get_current_task()
    distributed.secede()  # Holding a task slot, two fits could each wait for the other's.
    arguments = pickle.loads(plan.arguments)
    params, config = parse_params(arguments["params"]), arguments.pop("config")
    with (
        config_context(**config),
        Links(worker, plan.fit, task, plan.addresses) as links,
        notices.once(silent=True) as messages,
    ):
        comm = DaskCommunicator(links)
        threads = params.nthread or config["nthread"] or worker.state.nthreads
        backend = select_backend(choose_device(comm, params.device), threads, comm)
        if not backend.shares_host_memory and comm.size > 1:
            comm.connect_gpus(cast("CudaBackend", backend).runtime)
        sets = [WorkerRows(*pair) for pair in zip(plan.shares, partitions, strict=True)]
        for rows in sets:
            rows.find_place(comm)
        history: dict[str, Any] = {}
        arguments["callbacks"] = [_Guard(comm), *arguments["callbacks"]]
        booster = train_together(
            backend,
            dtrain=sets[0],
            evals=[(sets[position], name) for position, name in plan.evals],
            evals_result=history,
            **arguments,
        )
        warnings = list(dict.fromkeys(itertools.chain(*comm.allgather(messages))))
        comm.finish()
    return (booster, history, warnings) if comm.rank == 0 else None
