"""A sequence of trees, grouped into boosting rounds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuboost.layout import EVERY_OUTPUT, Tree, VectorTree
from gpuboost.model.packing import Packed


@dataclass(eq=False)
class Forest:
    """Tree t adds `weights[t] * leaf value` to the margin of output `outputs[t]`.

    The output of a `VectorTree` is EVERY_OUTPUT. One forest may hold trees of both kinds.

    Round r holds `trees[round_starts[r]:round_starts[r + 1]]`. Weights may be assigned in place.
    A tree and its output must not change once they have been added.
    """

    trees: list[Tree | VectorTree] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    round_starts: list[int] = field(default_factory=lambda: [0])

    def __post_init__(self) -> None:
        self.trees = list(self.trees)
        self.outputs = [int(output) for output in self.outputs]
        self.weights = [float(weight) for weight in self.weights]
        self.round_starts = [int(start) for start in self.round_starts]
        for tree, output in zip(self.trees, self.outputs, strict=True):
            _check_output(tree, output)
        self._packed: tuple[object, list[float], tuple[int, bool], Packed] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies leave the packed form behind."""
        return Forest, (self.trees, self.outputs, self.weights, self.round_starts)

    @property
    def n_rounds(self) -> int:
        return len(self.round_starts) - 1

    @property
    def n_vector_trees(self) -> int:
        return self.outputs.count(EVERY_OUTPUT)

    def add_round(
        self,
        trees: Sequence[Tree | VectorTree],
        outputs: Iterable[int],
        weights: Iterable[float] | None = None,
    ) -> None:
        """Append one round of host trees. Weights default to 1."""
        added = list(
            zip(trees, outputs, [1.0] * len(trees) if weights is None else weights, strict=True)
        )
        for tree, output, _ in added:
            _check_output(tree, output)
        for tree, output, weight in added:
            self.trees.append(tree)
            self.outputs.append(int(output))
            self.weights.append(float(weight))
        self.round_starts.append(len(self.trees))

    def trees_of(self, rounds: tuple[int, int] | None) -> range:
        """The positions of the trees of rounds (start, stop). None stands for every round."""
        if rounds is None:
            return range(len(self.trees))
        return range(self.round_starts[rounds[0]], self.round_starts[rounds[1]])

    def __getitem__(self, rounds: slice) -> Forest:
        """A new forest of those rounds, which shares their trees."""
        part = Forest()
        for index in range(self.n_rounds)[rounds]:
            trees = slice(self.round_starts[index], self.round_starts[index + 1])
            part.add_round(self.trees[trees], self.outputs[trees], self.weights[trees])
        return part

    def select(self, trees: Iterable[int]) -> Forest:
        """A new forest of one round, which holds the trees at those positions."""
        chosen = list(trees)
        return Forest(
            [self.trees[index] for index in chosen],
            [self.outputs[index] for index in chosen],
            [self.weights[index] for index in chosen],
            [0, len(chosen)],
        )

    def as_scalar_trees(self) -> Forest:
        """A new forest with the same margins, in which a vector tree is a tree for each output."""
        forest = Forest()
        for index in range(self.n_rounds):
            members = [
                (output, tree, self.weights[position])
                for position in self.trees_of((index, index + 1))
                for output, tree in _scalar_trees(self.trees[position], self.outputs[position])
            ]
            members.sort(key=lambda member: member[0])  # A round lists its trees output by output.
            forest.add_round(
                trees=[tree for _, tree, _ in members],
                outputs=[output for output, _, _ in members],
                weights=[weight for _, _, weight in members],
            )
        return forest

    def packed(self, n_features: int, xgboost_rules: bool = False) -> Packed:
        """The form that prediction reads, kept until trees are added or weights change.

        The cache is read and replaced in one step, so threads need no lock.
        """
        cached, last = self._packed, self.trees[-1] if self.trees else None
        settings = (n_features, xgboost_rules)
        if cached and cached[0] is last and cached[1] == self.weights and cached[2] == settings:
            return cached[3]
        weights = list(self.weights)
        packed = Packed(self.trees, self.outputs, weights, n_features, xgboost_rules)
        self._packed = (last, weights, settings, packed)
        return packed


def _check_output(tree: Tree | VectorTree, output: int) -> None:
    """The compiled loops go by the output alone, and would read or write out of bounds."""
    if isinstance(tree, VectorTree) != (output == EVERY_OUTPUT):
        raise ValueError(
            f"A {type(tree).__name__} cannot have the output {output}: vector trees, and no "
            f"others, have EVERY_OUTPUT ({EVERY_OUTPUT})."
        )


def _scalar_trees(tree: Tree | VectorTree, output: int) -> Iterator[tuple[int, Tree]]:
    """Each output that the tree adds to, with a scalar tree that adds the same."""
    if not isinstance(tree, VectorTree):
        yield output, tree
        return
    for column, values in enumerate(tree.values.T):
        nodes = tree.nodes.copy()
        nodes["value"] = values
        yield column, Tree(nodes, tree.categories)
