"""The one tree grower: a fixed sequence of steps over arrays that stay on the back end.

    sample the rows and features, and round what the rows add         criterion
    put the rows in the root, and find its best split                 finder
    repeat:
        split the next leaves that are worth it, or the best ones     criterion
        send the rows to the children, and find their best splits     finder
    prune what was split on a wrong guess, or gains too little

In a symmetric tree, the finder gives all the leaves one split, the best for them together.

The code is written for one tree. A batch's trees take it in groups that fit memory, side by side.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpuboost.backends.queue import Replay
from gpuboost.backends.stages.best_first import Ranking
from gpuboost.backends.stages.growing import STATE, Growth
from gpuboost.backends.stages.nodes import describe_pair, plant_root, split_node
from gpuboost.layout import Array, Tree, VectorTree
from gpuboost.portable import portable
from gpuboost.tree.batch import Batch, TreeSpec
from gpuboost.tree.criteria import Criterion
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Visit
from gpuboost.tree.log import TreeLog
from gpuboost.tree.pruning import prune_by_gain, prune_wrong_guesses
from gpuboost.tree.row_sampling import within_mask
from gpuboost.tree.state import (
    GrowingTree,
    begin_tree,
    first_states,
    list_size,
    monotone_signs,
    new_growth,
    new_ranking,
)

FIRST_CAPACITY = 2**14 - 1  # A tree that needs more nodes is grown again with more room.
LONGEST_GRAPH = 256  # Steps. A tree that may need more is checked after every few.
# For a tree that splits its best leaves several at a time, and so leaves most of those steps idle.
LONGEST_IDLE_GRAPH = 64
STEPS_PER_CHECK = 4
NODE_BYTES = 256  # Roughly, in all of a lane's arrays.

Trees = Sequence[GrowingTree]


class Grower:
    """A round is `begin_round`, and then `grow` and `keep` for each of the `groups`.

    Only `begin_round` needs the host, so that the rest can be part of a `Replay`. That holds until
    `groups` changes.
    """

    def __init__(self, batch: Batch, criterion: Criterion) -> None:
        self._batch, self._backend, self.criterion = batch, batch.backend, criterion
        self._together = batch.backend.queue.together
        self._cuts_each_tree = batch.params.tree_method == "approx"
        self._features = FeatureSampler(batch)
        self._finder = criterion.make_finder(self._features)
        self._plant, self._split = _programs(
            criterion.weigh_root, criterion.weigh_children, self._finder.note_pair
        )
        self._positions = {spec: position for position, spec in enumerate(batch.specs)}
        self._most_nodes = 2 * max(map(batch.most_leaves, batch.specs)) - 1
        self._n_steps = max(batch.most_steps(spec, self._finder.step_width) for spec in batch.specs)
        self._is_foreseeable = all(map(self._is_worth_every_step, batch.specs))
        self._last_steps = 0  # That the last trees took, if they were checked.
        self._n_lanes = self._count_lanes()
        self._features.allocate(self._n_lanes, self._finder.step_width)
        self._log = TreeLog(batch.backend, len(batch.specs))
        self._first_states = batch.backend.empty(len(batch.specs), STATE)
        self._round, self._etas = -1, [spec.eta for spec in batch.specs]
        self._next_round = -1  # What `_first_states` will hold as the round after this one, or -1.
        self._active: list[TreeSpec] = []
        self.groups: list[list[TreeSpec]] = []
        self._allocate(FIRST_CAPACITY)

    def begin_round(self, round: int) -> None:
        """Keeping a tree counts up the round on the back end, so this seldom uploads anything."""
        specs = self._batch.specs
        active = [spec for spec in specs if round < spec.stop_round]
        etas = [spec.eta for spec in specs]
        is_next = round == self._next_round and etas == self._etas and active == self._active
        self._round, self._next_round, self._etas = round, round + 1, etas
        if active != self._active:
            self._active, self.groups = active, _in_groups(active, self._n_lanes)
        if not is_next:
            self._send_states()
        self._log.begin_round()

    def grow(self, specs: Sequence[TreeSpec]) -> Trees:
        """Grow a group of trees. They are there to be used until the next group grows."""
        while True:
            trees = self._lanes[: len(specs)]
            for tree, spec in zip(trees, specs, strict=True):
                tree.spec = spec
                if self._cuts_each_tree:
                    weights = within_mask(self._backend, spec, self.criterion.cut_weights(spec))
                    self._finder.prepare(tree, weights)
                    self._replays.clear()
            if not self._finder.is_self_contained:
                self._grow_step_by_step(trees)
            elif self._is_foreseeable:
                self._run(self._grow_whole, trees)
            else:
                self._grow_in_stretches(trees)
            capacity = trees[0].capacity
            if capacity == self._most_nodes or self._read(trees)["n_nodes"].max() < capacity:
                return trees
            self._allocate(4 * capacity + 3)
            self._send_states()
            self._next_round = -1  # That undid the count of the groups that were already kept.

    def keep(self, trees: Trees) -> None:
        """Remember a group's trees, without waiting for the device."""

        def keep_one(tree: GrowingTree) -> None:
            self._log.keep(tree, self._positions[tree.spec], self._first_state(tree))

        self._log.make_room()
        self._together(keep_one, trees)

    def take(self) -> list[Tree | VectorTree]:
        """The trees kept since the last call, on the host, by round and then as in the batch."""
        return self._log.take()

    # Growing

    def _is_worth_every_step(self, spec: TreeSpec) -> bool:
        """Whether to take all the steps that a tree might need, and not ask if it is finished."""
        n_steps = self._batch.most_steps(spec, self._finder.step_width)
        if self._batch.leaves_per_step(spec) > 1:
            return n_steps <= LONGEST_IDLE_GRAPH
        # With no limit on its depth, a tree that grows by levels needs few of the steps it might.
        return n_steps <= LONGEST_GRAPH and (spec.params.max_depth > 0 or spec.is_best_first)

    def _grow_whole(self, trees: Trees) -> None:
        self._start(trees)
        for step in range(self._n_steps):
            self._choose(trees)
            self._visit(trees, step)
        self._finish(trees)

    def _grow_in_stretches(self, trees: Trees) -> None:
        """The first check waits until these trees have had as many steps as the last ones took."""
        self._run(self._start, trees)
        for n_taken in range(STEPS_PER_CHECK, self._n_steps + STEPS_PER_CHECK, STEPS_PER_CHECK):
            self._run(self._stretch, trees)
            if n_taken >= self._last_steps and (states := self._read(trees))["finished"].all():
                self._last_steps = int(states["n_steps"].max())
                break
        self._run(self._finish, trees)

    def _grow_step_by_step(self, trees: Trees) -> None:
        """With pages or workers, a visit costs far more than asking whether it is needed."""
        self._start(trees)
        for step in range(self._n_steps):
            self._choose(trees)
            states = self._read(trees)
            if states["n_pairs"].any():
                self._visit(trees, step)
            if states["finished"].all():
                break
        self._finish(trees)

    def _start(self, trees: Trees) -> None:
        def start_one(tree: GrowingTree) -> None:
            backend, growth, spec = self._backend, tree.growth, tree.spec
            first_state = self._first_state(tree)
            backend.for_each(begin_tree, growth.nodes.size, growth, first_state, spec.number)
            self._features.draw_for_tree(tree)
            self.criterion.read_rows(tree)
            backend.for_each(self._plant, 1, growth, tree.ranking, tree.statistics, tree.cache)

        self._together(start_one, trees)
        self._finder.visit(trees, Visit(is_root=True, search=True, most_pairs=1))

    def _choose(self, trees: Trees) -> None:
        def choose_one(tree: GrowingTree) -> None:
            choose = self._backend.growing.choose
            choose(tree.growth, tree.ranking, self._split, tree.statistics, tree.cache)

        self._together(choose_one, trees)

    def _visit(self, trees: Trees, step: int | None) -> None:
        """`step` is its number, where that is known. Each at most doubles the leaves."""
        width = self._finder.step_width
        most_pairs = width if step is None else min(2 ** min(step, 30), width)
        self._finder.visit(trees, Visit(False, step != self._n_steps - 1, most_pairs))

    def _stretch(self, trees: Trees) -> None:
        for _ in range(STEPS_PER_CHECK):
            self._choose(trees)
            self._visit(trees, None)

    def _finish(self, trees: Trees) -> None:
        def finish_one(tree: GrowingTree) -> None:
            self._finder.finish(tree)
            self._prune(tree)
            self.criterion.finish(tree)

        self._together(finish_one, trees)

    def _prune(self, tree: GrowingTree) -> None:
        backend, gamma = self._backend, tree.spec.params.gamma
        if self._batch.leaves_per_step(tree.spec) > 1:
            prune_wrong_guesses(backend, tree)
        if not self._finder.prunes or gamma == 0:
            return
        # A tree that ran out of room must be seen to have done so, and is grown again.
        has_room = tree.capacity >= 2 * self._batch.most_leaves(tree.spec) - 1
        if has_room or backend.download(tree.growth.state)["n_nodes"][0] < tree.capacity:
            prune_by_gain(backend, tree, gamma)

    def _run(self, work: Callable[[Trees], None], trees: Trees) -> None:
        """Trees that share no pages or workers need not wait for each other between steps."""
        key = work.__name__, *(tree.spec for tree in trees)
        if key not in self._replays:
            self._replays[key] = Replay(self._backend.queue)
        self._replays[key].run(lambda: self._together(lambda tree: work([tree]), trees))

    def _read(self, trees: Trees) -> Array:
        return self._backend.download(self._states[: len(trees)])

    # Arrays

    def _count_lanes(self) -> int:
        """As many as pay and fit on every worker, for groups of about equal size."""
        batch, finder, criterion = self._batch, self._finder, self.criterion
        node_bytes = NODE_BYTES + 4 * list_size(batch) + 8 * criterion.n_values
        n_bytes = self._room_for_nodes(min(FIRST_CAPACITY, self._most_nodes)) * node_bytes
        n_bytes += finder.bytes_per_tree + criterion.bytes_per_tree
        wanted = min(len(batch.specs), finder.most_trees, criterion.most_trees)
        wanted = 1 if self._cuts_each_tree else wanted
        room = batch.room_for(wanted, n_bytes, finder.shared_bytes)
        room = min(batch.backend.comm.allgather(room))
        return max(map(len, _in_groups(list(batch.specs), room)))

    def _room_for_nodes(self, capacity: int) -> int:
        batch = self._batch
        return capacity + 2 * max(batch.spare_pairs(spec, capacity) for spec in batch.specs)

    def _allocate(self, capacity: int) -> None:
        batch, backend, criterion = self._batch, self._backend, self.criterion
        capacity = min(capacity, self._most_nodes)
        signs = monotone_signs(batch.params, batch.schema)
        step_width = self._finder.step_width
        self._replays: dict[tuple[Any, ...], Replay] = {}
        self._given = first_states(batch, capacity, step_width, bool(signs.any()))
        self._given["first"] = [criterion.first(spec) for spec in batch.specs]
        if self._finder.prunes:
            self._given["gamma"] = 0.0
        self._states, uploaded = backend.zeros(self._n_lanes, STATE), backend.upload(signs)
        n_nodes = self._room_for_nodes(capacity)

        def new_lane(lane: int) -> GrowingTree:
            growth = new_growth(batch, self._states[lane:][:1], uploaded, n_nodes, step_width)
            return GrowingTree(
                lane,
                batch.specs[lane],
                capacity,
                growth,
                new_ranking(batch, growth),
                criterion.new_statistics(n_nodes),
                backend.zeros((capacity, criterion.n_values), np.float64),
            )

        self._lanes = [new_lane(lane) for lane in range(self._n_lanes)]
        self._log.attach(self._lanes)
        self._finder.attach(self._lanes)

    def _send_states(self) -> None:
        self._given["round"], self._given["eta"] = self._round, self._etas
        self._backend.upload_into(self._first_states, self._given)

    def _first_state(self, tree: GrowingTree) -> Array:
        return self._first_states[self._positions[tree.spec] :][:1]


def _in_groups(specs: list[TreeSpec], most: int) -> list[list[TreeSpec]]:
    n_groups = -(-len(specs) // most)
    ends = [-(-len(specs) * number // n_groups) for number in range(1, n_groups + 1)]
    return [specs[start:stop] for start, stop in zip([0, *ends], ends, strict=False)]


@functools.cache
def _programs(
    weigh_root: Any, weigh_children: Any, note_pair: Any
) -> tuple[Callable[..., None], Callable[..., None]]:
    """Making a node has three parts: the tree's shape, the criterion's and the finder's."""

    @portable
    def plant(_: int, growth: Growth, ranking: Ranking, statistics: Any, cache: Any) -> None:
        plant_root(growth)
        ranking.length[0] = ranking.numbers[0] = 0
        weigh_root(growth, statistics)
        note_pair(growth, 0, cache)

    @portable
    def split(growth: Growth, node: int, number: int, statistics: Any, cache: Any) -> None:
        split_node(growth, node, number)
        weigh_children(growth, node, statistics)
        describe_pair(growth, node, number)
        note_pair(growth, number, cache)

    return plant, split
