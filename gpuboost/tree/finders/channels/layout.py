"""Where a step's histograms are, when each bin has many channels.

The step's children take slots 0, 1, ... in order. Each (slot, bin) that has sums has a place, and
places are in the order of slots and then bins. There are two layouts.

- Dense: every bin of every slot has a place. A slot's sums are (tiles, n_bins, tile).
- Compact: where bins outnumber rows, as deep in a tree of tree_method exact, only the bins that
  some row is in have a place, and a few that a search always reads. Each has a bit in `marks`, and
  its place is the number of marks before it. All the sums are (tiles, places, tile).

        bins of slot 0   bins of slot 1
marks   1 0 0 1 1 0      1 0 1 0 0 1
places  0     1 2        3   4     5

A tile is so many adjacent channels, as in the rows' amounts. A place's cell is the number of its
first tile among all the tiles.
"""

from __future__ import annotations

from typing import NamedTuple

from gpuboost.backends.stages.growing import Growth
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import (
    add_wrapping,
    atomic_or,
    multiply_wrapping,
    shift_right_logical,
)


class Histograms(NamedTuple):
    cells: Array  # int64
    n_channels: int
    n_tiles: int
    tile_bits: int
    stride: int  # Tiles, from one of a place's to its next.
    n_bins: int  # Of a slot, with some to spare.
    feature_of: Array  # int32 (n_bins,): -1 for the spare bins
    n_slots: Array  # int64 (1,): those up to the last that is searched
    is_compact: bool
    n_words: int  # Of a slot's marks.
    marks: Array  # int64 (slots, n_words)
    n_marks: Array  # int64: in each word and all before it
    owners: Array  # int64: each place's `slot * n_bins + bin`


@portable
def slot_of(growth: Growth, node: int) -> int:
    """Negative unless the node is one of the step's children, and is searched."""
    child = node - growth.state[0].first_child
    if child < 0 or node >= growth.state[0].n_nodes or growth.pairs[child >> 1].searched == 0:
        return -1
    return min(child, node)  # The root is child 1.


@portable
def node_in(growth: Growth, slot: int) -> int:
    """-1 unless the slot has a node that is searched."""
    node = max(growth.state[0].first_child, 0) + slot
    return node if slot_of(growth, node) >= 0 else -1


@portable
def count_bits(word: int) -> int:
    word = add_wrapping(word, -(shift_right_logical(word, 1) & 0x5555555555555555))
    word = (word & 0x3333333333333333) + (shift_right_logical(word, 2) & 0x3333333333333333)
    word = (word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F
    return multiply_wrapping(word, 0x0101010101010101) >> 56


@portable
def place_of(histograms: Histograms, slot: int, bin: int) -> int:
    """For a bin that has no place, that of the next one which has."""
    if not histograms.is_compact:
        return slot * histograms.n_bins + bin
    word = slot * histograms.n_words + (bin >> 6)
    later = shift_right_logical(histograms.marks[word], bin & 63)
    return histograms.n_marks[word] - count_bits(later)


@portable
def owner_of(histograms: Histograms, place: int) -> tuple[int, int]:
    """A place's slot and bin."""
    owner = histograms.owners[place] if histograms.is_compact else place
    slot = owner // histograms.n_bins
    return slot, owner - slot * histograms.n_bins


@portable
def cell_of(histograms: Histograms, slot: int, place: int) -> int:
    if histograms.is_compact:
        return place
    return place + slot * (histograms.n_tiles - 1) * histograms.n_bins


@portable
def index_of(histograms: Histograms, cell: int, channel: int) -> int:
    """In `cells`."""
    tile = channel >> histograms.tile_bits
    return ((cell + tile * (histograms.stride - 1)) << histograms.tile_bits) + channel


@portable
def count_places(histograms: Histograms) -> int:
    n_slots = histograms.n_slots[0]
    if histograms.is_compact and n_slots > 0:
        return histograms.n_marks[n_slots * histograms.n_words - 1]
    return n_slots * histograms.n_bins


@portable
def start_marks(word: int, histograms: Histograms, always: Array) -> None:
    """`always` is one slot's marks for the bins that have a place whatever the rows are."""
    slot = word // histograms.n_words
    is_used = slot < histograms.n_slots[0]
    histograms.marks[word] = always[word - slot * histograms.n_words] if is_used else 0


@portable
def mark(histograms: Histograms, slot: int, bin: int) -> None:
    atomic_or(histograms.marks, slot * histograms.n_words + (bin >> 6), 1 << (bin & 63))


@portable
def count_marks(word: int, histograms: Histograms, counts: Array) -> None:
    counts[word] = count_bits(histograms.marks[word])


@portable
def note_owners(word: int, histograms: Histograms) -> None:
    slot, marks = word // histograms.n_words, histograms.marks[word]
    first = slot * histograms.n_bins + 64 * (word - slot * histograms.n_words)
    for place in range(histograms.n_marks[word] - count_bits(marks), histograms.n_marks[word]):
        below = ~marks & add_wrapping(marks, -1)  # The bits under the lowest mark.
        histograms.owners[place] = first + count_bits(below)
        marks &= add_wrapping(marks, -1)


@portable
def clear_cells(run: int, growth: Growth, histograms: Histograms, run_size: int) -> None:
    """Zero a run of the sums that rows will be added to: in the compact layout, for each tile."""
    n_used, start = count_places(histograms) << histograms.tile_bits, run * run_size
    n_used *= 1 if histograms.is_compact else histograms.n_tiles
    stop = min(start + run_size, n_used)
    size = histograms.n_tiles * histograms.n_bins << histograms.tile_bits
    if start < stop and start // size == (stop - 1) // size and not histograms.is_compact:
        node = max(growth.state[0].first_child, 0) + start // size
        pair = growth.pairs[start // size >> 1]
        if node == pair.larger and pair.source >= 0:
            return
    for tile in range(histograms.n_tiles if histograms.is_compact else 1):
        first = tile * histograms.stride << histograms.tile_bits
        for index in range(first + start, first + stop):
            histograms.cells[index] = 0
