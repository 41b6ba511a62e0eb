"""A batch: the trees that grow each round over one set of rows, and what sizes their arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

from gpuboost.backends.protocol import Backend
from gpuboost.backends.stages.growing import MOST_PAIRS, PARAMETERS
from gpuboost.data.dataset import Dataset
from gpuboost.data.in_memory import InMemory
from gpuboost.data.schema import Schema
from gpuboost.layout import Array, Targets
from gpuboost.params import Params

NO_LIMIT = 2**30
SMALL_BYTES = 2**24  # Asking how much memory is free costs more than a job of this size.

OWN_PARAMETERS = frozenset(PARAMETERS) | {
    *("eta", "seed", "max_depth", "max_leaves", "grow_policy", "max_cat_to_onehot"),
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode"),
    "random_thresholds",
}
"""Those in which a batch's trees may differ."""


@dataclass(eq=False)
class TreeSpec:
    """One of the trees of each round: for a class, an output, a parallel tree or a fold.

    Its bytes depend on nothing else in the batch. `eta` and `stop_round` may change between rounds.
    """

    params: Params
    eta: float
    output: int = 0  # Whose derivatives it fits.
    number: int = 0  # With the seed and the round, it decides the random choices.
    mask: Array | None = None  # bool (n_rows,): the rows that it learns from. All get a leaf.
    stop_round: int = NO_LIMIT  # The first round in which it is not grown.

    @property
    def depth_limit(self) -> int:
        return min(self.params.max_depth or NO_LIMIT, NO_LIMIT)

    @property
    def is_best_first(self) -> bool:
        """With no limit on the leaves, the order of splitting would change nothing."""
        return self.params.grow_policy == "lossguide" and self.params.max_leaves > 0

    @property
    def draws_by_node(self) -> bool:
        """Whether a node's split depends on its number, which seeds a random choice."""
        return self.params.colsample_bynode < 1 or self.params.random_thresholds > 0

    @property
    def is_symmetric(self) -> bool:
        return self.params.grow_policy == "symmetric"

    @property
    def takes_every_row(self) -> bool:
        return self.params.subsample == 1 and self.mask is None


class Batch:
    """`params` has what the trees share: the tree method, the bins and the constraints."""

    def __init__(
        self,
        backend: Backend,
        params: Params,
        dataset: Dataset,
        schema: Schema,
        targets: Targets,
        specs: Sequence[TreeSpec],
    ) -> None:
        self.backend, self.params, self.specs = backend, params, tuple(specs)
        self.dataset, self.schema, self.targets = dataset, schema, targets
        self.n_rows = targets.n_rows
        self._n_rows_everywhere = sum(backend.comm.allgather(targets.n_rows))
        # Whether a step passes over every row, or waits for workers, however little it splits.
        self._has_costly_steps = (
            backend.growing.routes_every_row
            or backend.comm.size > 1
            or not isinstance(dataset, InMemory)
        )
        for spec in self.specs:
            self._check(spec)

    def _check(self, spec: TreeSpec) -> None:
        names = () if spec.params is self.params else (field.name for field in fields(Params))
        for name in sorted(set(names) - OWN_PARAMETERS - {"given"}):
            if getattr(spec.params, name) != getattr(self.params, name):
                raise ValueError(f"trees that grow together must have the same {name}")
        if spec.mask is not None and (spec.mask.dtype != bool or spec.mask.size != self.n_rows):
            raise ValueError(f"a tree's mask must be {self.n_rows:,} bools, one for each row")

    def most_leaves(self, spec: TreeSpec) -> int:
        by_depth, limit = 2 ** min(spec.depth_limit, 30), spec.params.max_leaves or NO_LIMIT
        return max(min(by_depth, limit, self._n_rows_everywhere), 1)

    def leaves_per_step(self, spec: TreeSpec) -> int:
        """How many leaves a step of a best-first tree may split.

        With an eighth of its leaves, a tree takes about as many steps as it is deep. All but one
        are guesses, whose children get their numbers only once the tree is finished.
        """
        n_leaves = self.most_leaves(spec)
        if not (spec.is_best_first and self._has_costly_steps) or spec.draws_by_node:
            return 1
        return max(min(max(-(-n_leaves // 8), 4), n_leaves // 2, MOST_PAIRS), 1)

    def spare_pairs(self, spec: TreeSpec, capacity: int = NO_LIMIT) -> int:
        """Room for guesses in a tree of at most `capacity` nodes. Few trees could use more."""
        n_leaves = min(self.most_leaves(spec), capacity // 2 + 1)
        return 3 * n_leaves // 2 if self.leaves_per_step(spec) > 1 else 0

    def widest_step(self) -> int:
        """The most pairs that a step of any of the trees could make."""
        return max(
            self.leaves_per_step(spec)
            if spec.is_best_first
            else min(self.most_leaves(spec), 2 ** min(spec.depth_limit - 1, 30), MOST_PAIRS)
            for spec in self.specs
        )

    def most_parents(self, spec: TreeSpec) -> int:
        """Of nodes that are searched: on one level, or in a best-first step, which mixes levels."""
        if spec.is_best_first:
            return self.leaves_per_step(spec)
        return int(2 ** min(max(spec.depth_limit - 2, 0), 30))

    def widest_level(self) -> int:
        """The most leaves that a symmetric tree could offer a split to, or 0 if there is none."""
        specs = (spec for spec in self.specs if spec.is_symmetric)
        return max((min(self.most_leaves(s), 2 ** (s.depth_limit - 1)) for s in specs), default=0)

    def most_kept(self) -> int:
        """The histograms that any of the trees could use at one time."""
        for_subtraction = max(
            self.most_leaves(spec) + self.spare_pairs(spec)
            if spec.is_best_first
            else min(self.most_leaves(spec), self.most_parents(spec))
            for spec in self.specs
        )
        return max(for_subtraction, self.widest_level())

    def most_steps(self, spec: TreeSpec, step_width: int) -> int:
        """Or NO_LIMIT."""
        n_leaves = self.most_leaves(spec)
        if spec.is_best_first:
            return n_leaves - 1
        depth = min(spec.depth_limit, n_leaves - 1)
        if depth > 256:
            return NO_LIMIT
        return sum(-(-min(2**level, n_leaves) // step_width) for level in range(depth))

    def room_for(self, wanted: int, bytes_each: int, reserved: int = 0) -> int:
        """How many of the `wanted` trees this process has the memory to hold at once: 1 or more.

        `reserved` bytes are still to be allocated, however many that is.
        """
        if wanted == 1 or wanted * bytes_each <= SMALL_BYTES:
            return wanted
        return max(min(self.backend.growing.spare_bytes(reserved) // bytes_each, wanted), 1)
