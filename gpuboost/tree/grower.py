"""The one tree grower: a fixed sequence of steps over arrays that stay on the back end."""

from __future__ import annotations

from collections.abc import Callable

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.nodes import plant_root
from gpuboost.data.dataset import Dataset
from gpuboost.data.schema import Schema
from gpuboost.layout import Array, Targets, Tree
from gpuboost.params import Params
from gpuboost.portable.intrinsics import as_signed
from gpuboost.tree import leaves
from gpuboost.tree.feature_sampling import Permits
from gpuboost.tree.finders.histogram import HistogramFinder
from gpuboost.tree.finders.presorted import ColumnFinder, wants_columns
from gpuboost.tree.log import TreeLog
from gpuboost.tree.row_sampling import RowSample
from gpuboost.tree.state import (
    Finder,
    begin_tree,
    count_steps,
    is_best_first,
    most_leaves,
    new_growth,
)

FIRST_CAPACITY = 2**14 - 1  # A tree that needs more nodes is grown again with more room.
LONGEST_GRAPH = 256  # Steps. A tree that may need more is checked after every few.
STEPS_PER_CHECK = 8


class Grower:
    """Grows trees on weighted derivatives, which the caller refills.

    They are (n_outputs, n_rows), or (1, n_rows) if the caller refills them for each output.
    """

    def __init__(
        self,
        backend: Backend,
        params: Params,
        dataset: Dataset,
        schema: Schema,
        targets: Targets,
        gradients: Array,
        hessians: Array,
    ) -> None:
        self.backend, self.params, self.schema = backend, params, schema
        self._n_held = len(gradients)
        self.sample = RowSample(backend, params, targets, gradients, hessians)
        self.permits = Permits(backend, params, schema, dataset.feature_weights)
        self.n_leaves = most_leaves(params, self.sample.n_rows_everywhere)
        self.finder = self._make_finder(dataset, hessians)
        self._log = TreeLog(backend)
        self._allocate(FIRST_CAPACITY)

    def _make_finder(self, dataset: Dataset, hessians: Array) -> Finder:
        by_columns = wants_columns(self.backend, self.params, dataset, self.schema)
        return (ColumnFinder if by_columns else HistogramFinder)(
            self.backend,
            self.params,
            dataset,
            self.schema,
            self.sample.gradients,
            self.permits,
            self.n_leaves,
            hessians,
        )

    def grow(self, round: int, output: int, parallel_index: int, eta: float) -> None:
        number = output * self.params.num_parallel_tree + parallel_index
        held = output % self._n_held
        about = as_signed(self.params.seed), round, number, self.sample.first(held), float(eta)
        while True:
            growth = self.growth
            self.backend.for_each(begin_tree, self.capacity, growth.nodes, growth.state, *about)
            self.sample.draw(growth.state, held)
            self.permits.draw_for_tree(growth)
            self.finder.prepare(held)
            self._grow_nodes()
            if self.capacity == 2 * self.n_leaves - 1 or self._read("n_nodes") < self.capacity:
                return
            self._allocate(4 * self.capacity + 3)

    def _grow_nodes(self) -> None:
        # With no limit on its depth, a tree that grows by levels needs few of the steps it might.
        is_foreseeable = self.params.max_depth > 0 or is_best_first(self.params)
        if is_foreseeable and self.n_steps <= LONGEST_GRAPH and self.finder.replayable:
            self._run(self._whole_tree)
            return
        self._run(self._start)
        for step in range(self.n_steps):
            if self._read("finished"):
                break
            if self.finder.replayable:
                self._run(self._several_steps)
            else:
                self.finder.step(search=step + 1 < self.n_steps)
                self.finder.flush()
        self._run(self.finder.finish)

    def _whole_tree(self) -> None:
        self._start()
        for step in range(self.n_steps):
            self.finder.step(search=step + 1 < self.n_steps)
        self.finder.finish()

    def _start(self) -> None:
        backend, state, gradients = self.backend, self.growth.state, self.sample.gradients
        backend.growing.count_exponents(state, gradients)
        backend.comm.allreduce(gradients.exponents)
        backend.growing.round_gradients(state, gradients)
        backend.comm.allreduce(gradients.sums)
        backend.for_each(plant_root, 1, self.growth, gradients.sums)
        self.finder.start()

    def _several_steps(self) -> None:
        for _ in range(STEPS_PER_CHECK):
            self.finder.step(search=True)

    def _run(self, work: Callable[[], None]) -> None:
        """On a GPU, as one graph where the finder allows."""
        if self.finder.replayable:
            graph = self._graphs.get(work.__name__) or self.backend.capture(work)
            if graph is not work:  # Keeping a method would keep the grower's arrays alive.
                self._graphs[work.__name__] = graph
            graph()
        else:
            work()
        self.finder.flush()

    def _read(self, field: str) -> int:
        return int(self.backend.download(self.growth.state)[field][0])

    def _allocate(self, capacity: int) -> None:
        self.capacity = min(capacity, 2 * self.n_leaves - 1)
        self.n_steps = count_steps(self.params, self.n_leaves, self.finder.batch)
        self.growth = new_growth(self.backend, self.params, self.schema, self.capacity, self.finder)
        self.tree = Tree(self.growth.nodes, self.growth.categories)
        self._graphs: dict[str, Callable[[], object]] = {}
        self._log.attach(self.growth)
        self.finder.attach(self.growth)

    @property
    def leaves(self) -> Array:
        """int32: each row's leaf in the last tree."""
        return self.finder.leaves

    def add_to(self, margins: Array, scale: float = 1.0) -> None:
        """Add the last tree to one output's margins."""
        arguments = self.growth.nodes, self.leaves, float(scale), margins
        self.backend.for_each(leaves.add_leaf, margins.size, *arguments)

    def sampled_leaves(self, out: Array) -> None:
        """As `leaves`, with -1 for the rows that the last tree's sample left out."""
        self.sample.mask(self.growth.state, self.leaves, out)

    def set_leaves(self, steps: Array) -> None:
        """Replace each leaf's Newton step, unless `steps` has NaN for it. Constraints hold."""
        self.backend.for_each(leaves.set_step, self.capacity, self.growth, steps)
        if self.params.monotone_constraints:
            self.backend.for_each(leaves.restore_monotony, 1, self.growth)

    def keep(self) -> None:
        """Remember the last tree, without waiting for the device."""
        self._log.keep()

    def take(self) -> list[Tree]:
        """The trees kept since the last call, on the host."""
        return self._log.take()
