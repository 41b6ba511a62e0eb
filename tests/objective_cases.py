"""Bind a loss to host arrays, and read its results back."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gpuboost.backends import select_backend
from gpuboost.layout import Targets
from gpuboost.objectives import make_objective
from gpuboost.params import parse_params


def bind(params, labels=None, backend=None, **more):
    """`more` are further fields of `Targets`."""
    backend = backend or select_backend("cpu")
    if labels is not None:
        more["labels"] = labels = np.atleast_2d(np.asarray(labels, np.float64))
    n_rows = len(more["lower_bounds"]) if labels is None else labels.shape[1]
    arrays = {name: backend.upload(value) for name, value in more.items() if value is not None}
    objective = make_objective(parse_params(params), 1 if labels is None else len(labels))
    return objective.bind(backend, Targets(n_rows, **arrays))


def derivatives(problem, margins, round=0):
    """(2, *margins.shape): gradients and hessians."""
    backend, shape = problem.backend, np.atleast_2d(margins).shape
    both = backend.empty((2, *shape), np.float64)
    problem.gradients(backend.upload(np.atleast_2d(margins)), both[0], both[1], round)
    return backend.download(both).reshape(2, *np.shape(margins))


def leaf_steps(problem, margins, leaves, capacity, output=0):
    backend = problem.backend
    both = backend.upload(derivatives(problem, np.atleast_2d(margins)))
    arrays = backend.upload(np.atleast_2d(margins)), output, backend.upload(leaves.astype(np.int32))
    return backend.download(problem.leaf_steps(*arrays, capacity, both[0], both[1]))


def differences(loss, margins, step=1e-4):
    """Central first and second differences of a loss that gives one value for each margin."""
    above, below = loss(margins + step), loss(margins - step)
    return (above - below) / (2 * step), (above - 2 * loss(margins) + below) / step**2


def coupled_differences(loss, margins, step=1e-4):
    """The same for a loss, or its terms in any shape, that may depend on all the margins."""
    basis = np.eye(margins.size).reshape(-1, *margins.shape)
    pairs = [differences(lambda t, way=way: loss(margins + t * way), 0.0, step) for way in basis]
    return np.reshape(pairs, (margins.size, 2, -1)).sum(axis=2).T.reshape(2, *margins.shape)


class ThreadCommunicator:
    def __init__(self, rank, slots, barrier):
        self.rank, self.size, self._slots, self._barrier = rank, len(slots), slots, barrier

    def allgather(self, item):
        self._slots[self.rank] = item
        self._barrier.wait()
        items = list(self._slots)
        self._barrier.wait()
        return items

    def allreduce(self, array):
        array[...] = sum(self.allgather(array.copy()))


def on_workers(work, parts):
    """`work(backend, part)` for each part, each on a CPU worker of its own."""
    slots, barrier = [None] * len(parts), threading.Barrier(len(parts), timeout=120)

    def run(rank):
        comm = ThreadCommunicator(rank, slots, barrier)
        return work(select_backend("cpu", 1, comm), parts[rank])

    with ThreadPoolExecutor(len(parts)) as pool:
        return list(pool.map(run, range(len(parts))))
