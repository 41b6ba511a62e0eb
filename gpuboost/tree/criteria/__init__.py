"""Split criteria: what a node sums over its rows, and how a split of those sums is scored.

| Criterion | A node sums | A leaf holds | Finders |
| --- | --- | --- | --- |
| `newton` | g and h | A Newton step | `histogram`, `sparse`, `presorted` |
| `gini` | A weight for each class | The heaviest class | `channels` |
| `vector` | g and h for each output, or a sketch of them | A step for each output | `channels` |
| `monotone` | g and h for each output | A bounded step for each output | `channels` |
| `reduced` | g and h for each column that `split_grad` gives | As `vector` | `channels` |
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.tree.batch import TreeSpec
from gpuboost.tree.feature_sampling import FeatureSampler
from gpuboost.tree.finders import Finder
from gpuboost.tree.row_sampling import Draw
from gpuboost.tree.state import GrowingTree


class Criterion(Protocol):
    """To weigh a node is to fill in its TOTALS, and its value and cover as a leaf."""

    n_values: int  # In each leaf of a vector tree, or 0.
    bytes_per_tree: int  # Roughly.
    most_trees: int  # Whose derivatives it can hold at once.

    @property
    def weigh_root(self) -> Callable[[Growth, Any], None]:
        """Portable: `weigh_root(growth, statistics)`. It also scales the parameters in STATE."""

    @property
    def weigh_children(self) -> Callable[[Growth, int, Any], None]:
        """Portable: `weigh_children(growth, node, statistics)`, for a node just split."""

    def make_finder(self, features: FeatureSampler) -> Finder: ...

    def new_statistics(self, capacity: int) -> Any:
        """The arrays for one lane, as a named tuple."""

    def first(self, spec: TreeSpec) -> int:
        """Where the tree's derivatives start among those that `backend.quantize` is given."""

    def cut_weights(self, spec: TreeSpec) -> Array:
        """float64 (n_rows,): the rows' weights in the cuts of tree_method approx."""

    def draw(self, spec: TreeSpec) -> Draw:
        """The tree's sample of the rows."""

    def read_rows(self, tree: GrowingTree) -> None:
        """Sample the rows, round what they add to whole numbers, and sum that for the root."""

    def finish(self, tree: GrowingTree) -> None:
        """Complete the leaves' values, once every row has its leaf."""
