"""Growing one tree: the records that stay on the back end, and the operations on them.

Gradients are whole numbers here (see `rounding`), and scores are in their units. A step splits some
nodes, and each gets a pair of children. A step's pairs are numbered from 0, and the children of
pair p are its "fresh" nodes 2p and 2p + 1. The first step has the root alone, as fresh node 1.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from gpuboost.layout import Array, Cuts, Page

MOST_PAIRS = 1024  # In one step.
MOST_LISTED = 1024  # Categories in one split, not counting "other", which is each feature's last.


def _record(floats: str = "", longs: str = "", ints: str = "") -> np.dtype[np.void]:
    kinds = {np.float64: floats, np.int64: longs, np.int32: ints}
    return np.dtype([(n, kind) for kind, names in kinds.items() for n in names.split()], align=True)


STATE = _record(
    # The fit's parameters; then this tree's eta and scales, and parameters in its units.
    floats="""reg_lambda reg_alpha gamma min_child_weight max_delta_step cat_smooth cat_penalty
    eta g_scale h_scale damping shrinkage smoothing noise""",
    longs="""max_depth capacity batch n_slots best_first bounded onehot_below
    key round first failed_round least_h n_nodes head first_fresh n_pairs finished""",
)
"""One record for the tree. `batch` limits a step's pairs, and `head` is the next node to consider.

`first` is where the tree's output starts in the gradients, and `key` seeds its random choices.
`bounded` says whether monotone constraints or max_delta_step can clip a weight.
"""

TOTALS = _record(floats="lower upper score", longs="g h", ints="depth slot")
"""A node's bounds on its weight, score unsplit, sums, and histogram's slot or -1."""

SPLIT = _record(
    floats="merit score threshold",
    longs="left_g left_h",
    ints="feature bin default_left n_categories",
)
"""A way to split a node. Splits compete on `merit`: the score less any penalty, or -inf for none.

Bins up to `bin` go left. For a categorical feature, `bin` only breaks ties.
"""

PAIR = _record(ints="parent built other source spare searched kept")
"""Two children. `built` is summed from its rows, and `other` is slot `source` minus that.

With no `source` (-1), both are summed. If `kept`, `other` takes over `source` and `built` goes to
`spare`. If not `searched`, neither child can be split.
"""


class Growth(NamedTuple):
    """The tree so far. Node n's categories start at n * list_size."""

    state: Array  # STATE (1,)
    nodes: Array  # NODE (capacity,)
    totals: Array  # TOTALS (capacity,)
    splits: Array  # SPLIT (capacity,): each node's best
    pairs: Array  # PAIR (batch,)
    categories: Array  # int32
    list_size: int
    signs: Array  # int32 (n_features,): monotone constraints


class Gradients(NamedTuple):
    """The derivatives, and their rounded form for this tree."""

    g: Array  # float64, from state.first
    h: Array
    n_rows: int
    packed: Array  # int32 (n_rows,): see rounding.pack
    exponents: Array  # int64 (2, EXPONENTS): how many of g, and of h, have each
    sums: Array  # int64 (3,): of the rounded g, h and g squared


class Features(NamedTuple):
    """What a search needs to know of the features."""

    offsets: Array  # As in Cuts.
    lows: Array
    is_categorical: Array
    is_pooled: Array  # bool: whether "other" is learned like a level, and does not follow the bulk
    places: Array  # int32: the row in Page.narrow, or ~row in Page.wide
    allowed: Array  # bool [fresh * allowed_stride + feature]
    allowed_stride: int
    n_log_n: Array  # float64, up to the most categories


class HistogramWork(NamedTuple):
    """All that the histogram method works on."""

    growth: Growth
    gradients: Gradients
    features: Features
    cuts: Cuts
    resident: Page | None  # The only page, unless pages are streamed.
    page_rows: int
    n_slots: int
    n_staged: int  # batch, or twice that if a pair may have no source.


class Histograms(Protocol):
    """The histogram method's operations. They are queued, and other work must `flush` first."""

    leaves: Array
    """int32 (n_rows,): each row's leaf, from `finish` until the next gradients are rounded."""

    staged: Array
    """int64 (n_staged, 2 * n_bins): our sums. Pair p has row p, and batch + p if needed."""

    def choose(self) -> None:
        """As `Growing.choose`."""

    def route(self, number: int, page: Page, is_root: bool, listing: bool) -> None:
        """Move a page's rows to the root or their children. `accumulate` needs `listing`."""

    def accumulate(self, number: int, page: Page) -> None:
        """Add the rows just routed to the histograms of the children that are built."""

    def search(self, most_pairs: int) -> None:
        """Subtract to get the siblings' histograms, and find each fresh node's best split."""

    def finish(self) -> None:
        """Complete `leaves`."""

    def flush(self) -> None:
        """Let the back end's other work see what has been queued here."""


class Growing(Protocol):
    def count_exponents(self, state: Array, gradients: Gradients) -> None:
        """Add to `gradients.exponents`."""

    def round_gradients(self, state: Array, gradients: Gradients) -> None:
        """Choose the scales from the exponents, and clear those. Fill `packed` and `sums`."""

    def choose(self, growth: Growth) -> None:
        """Take a step: split the next nodes in order, or the best one, and describe the pairs."""

    def histograms(self, work: HistogramWork) -> Histograms: ...
