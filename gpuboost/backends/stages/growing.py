"""A tree while it grows: the records that stay on the back end, whatever the criterion.

A tree grows in steps. A step splits some leaves, and each gets a pair of children, which are added
after the nodes so far. Say the root has been split, and a step splits node 2 but not node 1:

            0            n_nodes = 5, first_child = 3, n_pairs = 1
          1   2          pairs[0]: parent = 2; smaller and larger are 3 and 4, by weight
             3 4         the step's child 0 is node 3, and its child 1 is node 4

So pair p has the step's children 2p and 2p + 1. The first step has one pair, in which the root is
child 1 and has no sibling. Sums and scores are in the units of the rounded gradients: see
`quantize`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuboost.layout import Array

MOST_PAIRS = 1024  # In one step.
MOST_LISTED = 1024  # Categories in one split, not counting "other", which is each feature's last.

_FLOAT, _LONG, _INT = np.float64, np.int64, np.int32

PARAMETERS = (
    "reg_lambda",
    "reg_alpha",
    "gamma",
    "min_child_weight",
    "max_delta_step",
    "cat_smooth",
    "cat_penalty",
)

STATE = np.dtype(
    [
        # Given by the host, as the tree begins.
        *((name, _FLOAT) for name in PARAMETERS),
        ("eta", _FLOAT),
        ("max_depth", _LONG),
        ("capacity", _LONG),  # The most nodes in the finished tree.
        ("step_width", _LONG),  # The most pairs in a step.
        ("best_first", _LONG),  # Whether a step splits the best leaves, or the next ones in order.
        ("leaves_per_step", _LONG),  # The most of those best leaves.
        ("spare_pairs", _LONG),  # Room past the capacity, for splits that may have to be pruned.
        ("symmetric", _LONG),  # Whether a step offers one split to all the leaves.
        ("bounded", _LONG),  # Whether monotone constraints or max_delta_step can clip a weight.
        ("onehot_below", _LONG),
        ("random_thresholds", _LONG),
        ("key", _LONG),  # Seeds the tree's random choices.
        ("round", _LONG),
        ("first", _LONG),  # Where the tree's output starts in the gradients.
        # Set when the gradients are rounded.
        ("failed", _LONG),  # Whether any was not finite.
        ("g_scale", _FLOAT),  # Whole units in a gradient of 1.
        ("h_scale", _FLOAT),
        ("scaled_lambda", _FLOAT),
        ("scaled_alpha", _FLOAT),
        ("scaled_smooth", _FLOAT),
        ("noise", _FLOAT),  # cat_penalty times the score that a random split gets.
        ("least_h", _LONG),  # min_child_weight
        # Moved on by each step.
        ("n_nodes", _LONG),
        ("head", _LONG),  # The next node in order to consider, or the first place that may change.
        ("first_child", _LONG),
        ("n_pairs", _LONG),
        ("finished", _LONG),  # Whether further steps would change nothing.
        ("n_steps", _LONG),  # Until then.
    ],
    align=True,
)
"""All that the kernels know of a tree besides its nodes, so that a graph need hold none of it."""

TOTALS = np.dtype(
    [
        ("lower", _FLOAT),  # Bounds on the node's weight.
        ("upper", _FLOAT),
        ("score", _FLOAT),  # If it is not split.
        ("g", _LONG),  # For the Newton criterion. The others keep their sums apart.
        ("h", _LONG),  # What min_child_weight limits.
        ("depth", _INT),
        ("grown_as", _INT),  # The node's number before pruning, which moves only NODE records.
    ],
    align=True,
)

SPLIT = np.dtype(
    [
        ("merit", _FLOAT),  # What splits compete on: the score less any penalty, or -inf for none.
        ("score", _FLOAT),
        ("threshold", _FLOAT),
        ("left_g", _LONG),
        ("left_h", _LONG),
        ("feature", _INT),
        ("bin", _INT),  # The last that goes left. For a categorical feature it only breaks ties.
        ("default_left", _INT),
        ("n_categories", _INT),
    ],
    align=True,
)

PAIR = np.dtype(
    [
        ("parent", _INT),  # -1 for the root.
        ("smaller", _INT),
        ("larger", _INT),  # -1 for the root.
        ("searched", _INT),  # If not, neither child can be split.
        ("source", _INT),  # These three belong to the cache of histograms: see `histogram`.
        ("spare", _INT),
        ("kept", _INT),
    ],
    align=True,
)


class Growth(NamedTuple):
    """The tree so far. Node n's categories start at n * list_size, until pruning renumbers it.

    The arrays of nodes have room for the state's `spare_pairs` too.
    """

    state: Array  # STATE (1,)
    nodes: Array  # NODE (capacity,)
    totals: Array  # TOTALS (capacity,)
    splits: Array  # SPLIT (capacity,): each node's best
    pairs: Array  # PAIR (step_width,)
    categories: Array  # int32
    list_size: int
    signs: Array  # int32 (n_features,): monotone constraints


class Growing(Protocol):
    most_trees: int
    """More trees than this, side by side, would keep the back end no busier."""

    routes_every_row: bool
    """Whether a step visits all the rows in memory, and not just those of the leaves it splits."""

    def spare_bytes(self, reserved: int = 0) -> int:
        """The memory worth spending on larger steps or more trees, once `reserved` is taken."""

    def choose(
        self, growth: Growth, ranking: Any, split: Callable[..., None], *arguments: Any
    ) -> None:
        """Take a step: split the next leaves in order that are worth it, or the best ones.

        The portable `split(growth, node, pair, *arguments)` makes each pair. In a symmetric tree,
        every leaf is next. `best_first` describes the `ranking`.
        """
