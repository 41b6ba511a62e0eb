"""Exact TreeSHAP as an integral, and what both back ends share of it.

For one leaf and one feature on its path, let z be the share of the cover that the path keeps at
that feature's splits, and o be 1 if the row follows all of them, else 0. With f(t) = z + (o - z) t
and r(t) = (o - z) / f(t), a feature's Shapley value is

    sum over leaves of  value * integral from 0 to 1 of  r(t) * product of every feature's f(t)

and twice the interaction of two features has both their r. The integrand is a polynomial of lower
degree than the path has features, so Gauss-Legendre quadrature with half as many points is exact.

One depth-first pass does all leaves. Going down an edge multiplies the product by the change in its
feature's f. Coming back up, the subtree's sum of value * product, times the change in r, is
credited to that feature. Both changes depend on the row only through its state at the edge, so they
are tabulated. Credits are truncated to integers, so trees and points may be added in any order.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.layout import Array
from gpuboost.portable import portable

POINTS = 4  # Quadrature points in one pass. They are enough for 8 features on a path.

# A row's state at an edge, as to the splits on that edge's feature.
STRAYED, STRAYS, FOLLOWS = 0, 1, 2
STATE_CELLS = 2 * POINTS  # The factor on the product at each point, then the change in r.
EDGE_CELLS = 3 * STATE_CELLS

EDGE = np.dtype(  # The edge that leads to the node of the same index.
    [
        ("share", np.float64),  # Of the parent's cover.
        ("kept", np.float64),  # z above this edge.
        ("value", np.float64),  # 0 for a split.
        ("column", np.int32),  # Of the feature that the parent splits on.
        ("level", np.int32),  # 0 for a root.
        ("previous", np.int32),  # The level of the last edge above with this column, or 0.
        ("is_right", np.int32),
    ],
    align=True,
)


class Pass(NamedTuple):
    """A forest, tabulated at POINTS points."""

    nodes: Array  # layout.NODE, joined
    categories: Array
    trees: Array  # predict.TREE_HEADER, best with each output's together
    edges: Array  # EDGE
    table: Array  # float64 (n_nodes, EDGE_CELLS)
    weights: Array  # float64 (POINTS,): the quadrature's, times the scale of the integers
    n_columns: int
    depth: int  # Of the deepest tree.
    ranks: Array  # int32 (n_columns,): each column's, by falling count of splits
    by_rank: Array  # int32 (n_columns,): the columns in that order


class Shap(Protocol):
    def add_credits(self, forest: Pass, values: Array, sums: Array, pairs: bool) -> None:
        """Add one pass to int64 `sums` (n_outputs, cells, n_rows).

        `values` is float64 (n_columns, n_rows), as splits see them. Without `pairs` a column has
        one cell. With it, column i's Shapley value goes to cell i * n_columns + i, and twice its
        interaction with j is spread over cells i * n_columns + j and j * n_columns + i.
        """


@portable
def tabulate(index: int, edges: Array, points: Array, table: Array) -> None:
    """Fill one edge's cells at one point."""
    edge = index // POINTS
    point = index % POINTS
    t = points[point]
    share = edges[edge].share
    above = edges[edge].kept
    below = above * share
    f_above = above + (1.0 - above) * t
    f_below = below + (1.0 - below) * t
    r_above = (1.0 - above) / f_above
    cell = edge * EDGE_CELLS + point
    table[cell + STRAYED * STATE_CELLS] = share
    table[cell + STRAYED * STATE_CELLS + POINTS] = 0.0
    table[cell + STRAYS * STATE_CELLS] = below * (1.0 - t) / f_above
    table[cell + STRAYS * STATE_CELLS + POINTS] = -1.0 / (1.0 - t) - r_above
    table[cell + FOLLOWS * STATE_CELLS] = f_below / f_above
    table[cell + FOLLOWS * STATE_CELLS + POINTS] = (1.0 - below) / f_below - r_above
