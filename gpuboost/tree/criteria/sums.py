"""The nodes' sums, for the criteria that have many channels."""

from __future__ import annotations

import numpy as np

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.channels import RowSums, amount_at
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, only_if
from gpuboost.tree.finders.channels.search import NodeSums

RUN = 256  # Rows for each atomic operation.


def new_node_sums(
    backend: Backend, n_rows: int, n_classes: int, width: int, capacity: int
) -> NodeSums:
    tile, n_channels = backend.channels.tile if width > 1 else 1, n_classes * width
    n_tiles = -(-width // tile)
    amounts = backend.channels.zeros(n_tiles * n_rows * tile).reshape(n_tiles, n_rows, tile)
    rows = RowSums(n_rows, n_classes, backend.empty(n_rows, np.int32), width, tile, amounts)
    sums, left_sums = (backend.empty((capacity, n_channels), np.int64) for _ in range(2))
    return NodeSums(rows, n_channels, sums, left_sums)


@portable
def _add_run(index: int, nodes: NodeSums) -> None:
    rows, run, channel = nodes.rows, index // nodes.n_channels, index % nodes.n_channels
    own_class, first, total = channel // rows.width, amount_at(rows, 0, channel % rows.width), 0
    start, stop = run * RUN, min((run + 1) * RUN, rows.n_rows)
    if rows.n_classes == 1:  # A row that is left out has zeros.
        for row in range(start, stop):
            total += rows.amounts[first + row * rows.tile]
    else:
        for row in range(start, stop):
            total += only_if(rows.classes[row] == own_class, rows.amounts[row])
    atomic_add(nodes.sums, channel, total)


def sum_root(backend: Backend, nodes: NodeSums) -> None:
    backend.clear(nodes.sums[0])
    backend.for_each(_add_run, -(-nodes.rows.n_rows // RUN) * nodes.n_channels, nodes, cost=RUN)
    backend.comm.allreduce(nodes.sums[0])
