"""SHAP values against background data (interventional TreeSHAP), on any back end.

A row is compared with each background row in turn. In the game of one such pair, the players in a
coalition take the row's values and the others take the background row's. A walk down a tree forks
where the two rows part, unless an earlier fork has already chosen a side for that player. A leaf
that is reached by a players on the row's side and b on the background's then credits

    value * (a - 1)! b! / (a + b)!    to each of the a, and
   -value * a! (b - 1)! / (a + b)!    to each of the b.

A pair's credits sum to the difference of its margins. rescaling.py may convert them to another
scale, and the result is their mean over the background. Each sum is one thread's, in a fixed order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.predict import JoinedForest, child, dense_value, sparse_value
from gpuboost.data import transfer
from gpuboost.layout import EVERY_OUTPUT, LEAF, Array, DenseValues, SparseValues, Values
from gpuboost.model import predict, rescaling
from gpuboost.model.linear import Linear, add_dense_terms, has_term
from gpuboost.model.model import Model, Rounds
from gpuboost.model.packing import upload_bundle
from gpuboost.model.rescaling import Block, rows_of
from gpuboost.model.shap import new_result
from gpuboost.portable import portable

if TYPE_CHECKING:
    from gpuboost.data.dataset import Dataset

SCRATCH_BYTES = 2**25  # For a block's pairs, and as much again for its routes.
MOST_OTHERS = 128  # Background rows in a block.
RUN_NODES = 1024  # Trees are walked in runs of about this many nodes, which fit the cache.
LEVEL_NANOSECONDS = 25  # Of one pair in one tree.
UNDECIDED, OWN, OTHER = 0, 1, 2  # A player's side: none yet, the row's, or the background row's.


def contributions(
    backend: Backend,
    model: Model,
    dataset: Dataset,
    rounds: Rounds | None = None,
    *,
    background: Dataset,
    link: str = "identity",
) -> Array:
    """Float64 (n_rows, n_outputs, n_columns + 1), on the scale that `link` gives the margins.

    The last column is the background's mean, taken at the row's own base margin.
    """
    n_background = background.num_row()
    if n_background == 0:
        raise ValueError("background has no rows. Give some typical ones, such as 100 of training.")
    result = new_result(backend, model, dataset.num_row(), pairs=False)
    others = transfer.upload(backend, background.features(backend, model.schema))
    game: _Trees | _Terms
    if not isinstance(model.learner, Linear):
        game = _Trees(backend, model, rounds)
    else:
        game = _Terms(backend, model.learner)
    if isinstance(game, _Terms) and link == "identity":  # The mean row stands for them all.
        n_background, (others, other_margins) = 1, game.mean_row(others)
    else:
        other_margins = _learned(backend, model, background, rounds)
    mean = rescaling.Mean(
        cells=result.cells,
        width=result.width,
        n_rows=dataset.num_row(),
        n_background=n_background,
        columns=backend.upload(game.columns),
        base=predict.base_margins(backend, model, dataset),
        own=_learned(backend, model, dataset, rounds),
        others=other_margins,
    )
    for first_row, values in dataset.batches(backend, model.schema):
        for block in _blocks(values.n_rows, n_background, model.n_outputs, game):
            credits = backend.zeros(block.n_games * block.n_players, np.float64)
            game.add_credits(block, values, others, credits)
            block = block._replace(first_row=first_row + block.first_row)
            rescaling.add_to_mean(backend, link, block, credits, mean)
    return result.cells


def _learned(backend: Backend, model: Model, dataset: Dataset, rounds: Rounds | None) -> Array:
    """The margins without the base margin."""
    margins = backend.zeros((model.n_outputs, dataset.num_row()), np.float64)
    if isinstance(model.learner, Linear):
        predict.add_linear(backend, model, model.learner, dataset, margins)
    else:
        predict.add_trees(backend, model, model.learner, dataset, margins, rounds)
    return margins


def _blocks(
    n_rows: int, n_background: int, n_outputs: int, game: _Trees | _Terms
) -> Iterator[Block]:
    """Every pair, in blocks that fit the scratch memory. A row meets the background in order."""
    n_players = len(game.columns)
    most_pairs = max(SCRATCH_BYTES // (13 * n_outputs * (n_players + 2)), 1)
    most_rows = max(SCRATCH_BYTES // (8 * game.longest_run), 1)
    other_step = min(n_background, MOST_OTHERS, most_pairs, most_rows)
    row_step = min(most_pairs // other_step, most_rows)
    for row in range(0, n_rows, row_step):
        for other in range(0, n_background, other_step):
            counts = min(row_step, n_rows - row), min(other_step, n_background - other)
            yield Block(row, other, *counts, n_outputs, n_players)


class _Run(NamedTuple):
    """Some adjacent trees, and the child that each row of a block takes at each of their nodes."""

    first_tree: int
    stop_tree: int
    first_node: int
    n_nodes: int
    own_routes: Array  # int32 (n_rows, n_nodes), with LEAF at a leaf
    other_routes: Array  # int32 (n_others, n_nodes)


class _Walks(NamedTuple):
    players: Array  # int32 for each node
    shares: Array  # float64 (longest + 1, longest + 1): `_shares`
    longest: int  # No walk passes more forks on its way to a leaf.
    sides: Array  # int8 (games, players). UNDECIDED between walks.
    forks: Array  # int32 (games, longest): the nodes of the forks above, from the root down


class _Trees:
    """The games of a forest. Its players are the `columns` that those trees read."""

    def __init__(self, backend: Backend, model: Model, rounds: Rounds | None) -> None:
        forest = model.forest("SHAP")
        trees = forest.trees_of(rounds)
        host = forest.packed(model.schema.n_features, model.xgboost_rules).joined
        self._roots = roots = np.append(host.trees["root"], len(host.nodes)).tolist()
        owners = model.schema.columns_of(host.nodes["feature"])
        read = owners[roots[trees.start] : roots[trees.stop]]
        self.columns = np.unique(read[read != LEAF]).astype(np.int32)

        starts = np.array(roots[trees.start : trees.stop], np.int64)
        firsts = (trees.start + np.unique(starts // RUN_NODES, return_index=True)[1]).tolist()
        self._runs = list(map(range, firsts, [*firsts[1:], trees.stop]))
        self.longest_run = max((roots[r.stop] - roots[r.start] for r in self._runs), default=1)

        self._backend, self._headers, self._forest = (
            backend,
            host.trees,
            upload_bundle(backend, host),
        )
        self._players = backend.upload(np.searchsorted(self.columns, owners).astype(np.int32))
        self._longest = min(int(host.trees["depth"].max(initial=0)), len(self.columns))
        self._shares = backend.upload(_shares(self._longest))

    def add_credits(self, block: Block, values: Values, others: Values, credits: Array) -> None:
        """Add each tree's credits in turn to `credits` (games, players)."""
        backend = self._backend
        sides = backend.zeros(block.n_games * block.n_players, np.int8)
        forks = backend.empty(block.n_games * self._longest, np.int32)
        walks = _Walks(self._players, self._shares, self._longest, sides, forks)
        for trees in self._runs:
            nodes = range(self._roots[trees.start], self._roots[trees.stop])
            own_routes = self._routes(nodes, values, block.first_row, block.n_rows)
            other_routes = self._routes(nodes, others, block.first_other, block.n_others)
            run = _Run(trees.start, trees.stop, nodes.start, len(nodes), own_routes, other_routes)
            headers = self._headers[trees.start : trees.stop]
            served = np.where(headers["output"] == EVERY_OUTPUT, 1.0, 1.0 / block.n_outputs)
            cost = int(LEVEL_NANOSECONDS * (served * (headers["depth"] + 1)).sum()) + 1
            arguments = self._forest, run, block, walks, credits
            backend.for_each(_play, block.n_games, *arguments, cost=cost)

    def _routes(self, nodes: range, values: Values, first_row: int, n_rows: int) -> Array:
        routes = self._backend.empty((n_rows, len(nodes)), np.int32)
        arguments = self._forest, nodes.start, len(nodes), values, first_row, routes
        program = _route(isinstance(values, SparseValues))
        self._backend.for_each(program, routes.size, *arguments, cost=10)
        return routes


def _shares(longest: int) -> NDArray[np.float64]:
    """(a - 1)! b! / (a + b)! in row a and column b, and 0 where a is 0."""
    a, b = np.ogrid[1 : longest + 1, : longest + 1]
    return np.vstack([np.zeros(longest + 1), np.cumprod(np.maximum(b, 1) / (a + b), axis=1)])


@functools.cache
def _route(is_sparse: bool) -> Callable[..., None]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def route(
        index: int,
        forest: JoinedForest,
        first_node: int,
        n_nodes: int,
        values: Values,
        first_row: int,
        routes: Array,
    ) -> None:
        node = first_node + index % n_nodes
        feature = forest.nodes[node].feature
        routes[index] = LEAF
        if feature != LEAF:
            value = read(values, first_row + index // n_nodes, feature, forest.xgboost_rules)
            routes[index] = child(forest.nodes, forest.categories, node, value)

    return route


@portable
def _play(
    game: int, forest: JoinedForest, run: _Run, block: Block, walks: _Walks, credits: Array
) -> None:
    """Walk a run's trees for one pair and output, depth first.

    `gained` and `lost` total what the leaves so far owe to each player on the row's side and on the
    background's. A fork's player takes their growth while the walk is on that side of it.
    """
    pair, output = game // block.n_outputs, game % block.n_outputs
    own_start = pair // block.n_others * run.n_nodes - run.first_node
    other_start = pair % block.n_others * run.n_nodes - run.first_node
    first_cell, first_fork = game * block.n_players, game * walks.longest
    for tree in range(run.first_tree, run.stop_tree):
        is_vector = forest.trees[tree].output == EVERY_OUTPUT
        node, is_walking = forest.trees[tree].root, is_vector or forest.trees[tree].output == output
        n_own, n_other, gained, lost = 0, 0, 0.0, 0.0
        while is_walking:
            own, other = run.own_routes[own_start + node], run.other_routes[other_start + node]
            while own != LEAF:
                if own != other:
                    cell = first_cell + walks.players[node]
                    if walks.sides[cell] == UNDECIDED:
                        walks.sides[cell] = OWN
                        walks.forks[first_fork + n_own + n_other] = node
                        credits[cell] -= gained
                        n_own += 1
                    elif walks.sides[cell] == OTHER:
                        own = other
                node = own
                own, other = run.own_routes[own_start + node], run.other_routes[other_start + node]

            value = forest.nodes[node].value
            if is_vector:
                value = forest.vectors[forest.vector_starts[node] + output]
            gained += value * walks.shares[n_own * (walks.longest + 1) + n_other]
            lost += value * walks.shares[n_other * (walks.longest + 1) + n_own]

            is_walking = False
            while not is_walking and n_own + n_other > 0:  # Up to a fork with a side left.
                fork = walks.forks[first_fork + n_own + n_other - 1]
                cell = first_cell + walks.players[fork]
                if walks.sides[cell] == OWN:
                    walks.sides[cell] = OTHER
                    credits[cell] += gained + lost
                    n_own, n_other = n_own - 1, n_other + 1
                    node, is_walking = run.other_routes[other_start + fork], True
                else:
                    walks.sides[cell] = UNDECIDED
                    credits[cell] -= lost
                    n_other -= 1


class _Terms:
    """The games of a linear model, in which a feature's credit is the change in its own term."""

    longest_run = 1

    def __init__(self, backend: Backend, linear: Linear) -> None:
        self.columns = np.flatnonzero(linear.weights.any(axis=1)).astype(np.int32)
        self._backend, self._weights = backend, backend.upload(linear.weights)
        self._features, self._bias = backend.upload(self.columns), backend.upload(linear.bias)

    def mean_row(self, values: Values) -> tuple[DenseValues, Array]:
        """The rows' mean, in which a missing value counts as 0, and what it adds to margins."""
        backend, width, n_outputs = self._backend, values.n_features, len(self._bias)
        row = DenseValues(backend.empty(width, np.float64), 1, width, width, 1, np.nan)
        program = _average(isinstance(values, SparseValues))
        backend.for_each(program, width, values, row.data, cost=10 * values.n_rows)
        margins = backend.zeros((n_outputs, 1), np.float64)
        arguments = self._weights, self._bias, n_outputs, row, margins, 0, 1
        backend.for_each(add_dense_terms, 1, *arguments)
        return row, margins

    def add_credits(self, block: Block, values: Values, others: Values, credits: Array) -> None:
        """Add the row's terms to `credits` (games, players), and subtract the background row's."""
        for source, is_own in ((values, True), (others, False)):
            arguments = block, self._features, self._weights, source, is_own, credits
            program = _add_term(isinstance(source, SparseValues))
            self._backend.for_each(program, block.n_games, *arguments, cost=5 * block.n_players + 1)


@functools.cache
def _average(is_sparse: bool) -> Callable[..., None]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def average(feature: int, values: Values, means: Array) -> None:
        total = 0.0
        for row in range(values.n_rows):
            value = read(values, row, feature, False)
            if has_term(value, values.missing):
                total += value
        means[feature] = total / float(values.n_rows)

    return average


@functools.cache
def _add_term(is_sparse: bool) -> Callable[..., None]:
    read: Any = sparse_value if is_sparse else dense_value

    @portable
    def add_terms(
        game: int,
        block: Block,
        features: Array,
        weights: Array,
        values: Values,
        is_own: bool,
        credits: Array,
    ) -> None:
        row, other = rows_of(block, game // block.n_outputs)
        for player in range(block.n_players):
            value = read(values, row if is_own else other, features[player], False)
            if has_term(value, values.missing):
                term = value * weights[features[player] * block.n_outputs + game % block.n_outputs]
                credits[game * block.n_players + player] += term if is_own else -term

    return add_terms
