"""Finders: ways to send rows to their nodes and find each node's best split."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.tree.state import GrowingTree


class Visit(NamedTuple):
    is_root: bool
    search: bool  # Whether the children's splits are wanted.
    most_pairs: int  # That the step can have made.


class Finder(Protocol):
    step_width: int  # The most pairs that it can take in a step.
    bytes_per_tree: int  # Roughly, of what `attach` allocates for each lane.
    shared_bytes: int  # And for all of them together.
    most_trees: int  # That it pays to grow together.
    is_self_contained: bool  # Whether its steps can do without the host: no pages or workers.
    prunes: bool  # Whether gamma applies to the grown tree, and not to each split as it is made.

    @property
    def note_pair(self) -> Callable[[Growth, int, Any], None]:
        """A portable program that sees each new pair: `note_pair(growth, number, tree.cache)`."""

    def attach(self, trees: Sequence[GrowingTree]) -> None:
        """Allocate for these lanes, and give each its `leaves` and `cache`."""

    def prepare(self, tree: GrowingTree, weights: Array) -> None:
        """For approx, whose trees grow alone: cut the features again, with these row weights."""

    def visit(self, trees: Sequence[GrowingTree], visit: Visit) -> None:
        """Send the rows to this step's children. If asked to, write their `growth.splits`."""

    def finish(self, tree: GrowingTree) -> None:
        """Complete the tree's `leaves`."""


@portable
def note_nothing(growth: Growth, number: int, cache: int) -> None:
    """`note_pair` for a finder that keeps nothing from step to step."""
