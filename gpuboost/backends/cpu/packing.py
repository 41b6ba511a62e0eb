"""int64 sums in fewer bytes, for sending to other workers.

Most blocks of a deep level's histograms are zero or fit 32 bits.

A packed array is int32 words: for each block, the words per value (0, 1 or 2), then the values.
A block of two words per value holds the low words, read as signed, and then what they leave out.
"""

from __future__ import annotations

import numpy as np

from gpuboost.backends.cpu.runtime.launch import kernel
from gpuboost.layout import Array

BLOCK = 512


def most_words(n_values: int) -> int:
    return 2 * n_values + n_values // BLOCK + 1


@kernel
def pack(values: Array, words: Array) -> int:
    """Returns the number of words written."""
    end = 0
    for first in range(0, values.size, BLOCK):
        block, lows = values[first : first + BLOCK], words[end + 1 :]
        present, beyond = 0, 0
        for place in range(block.size):
            low = np.int32(block[place])
            lows[place] = low
            present |= block[place]
            beyond |= block[place] ^ low
        width = 2 if beyond else 1 if present else 0
        if width == 2:
            highs = lows[block.size :]
            for place in range(block.size):
                highs[place] = (block[place] >> 32) + ((block[place] >> 31) & 1)
        words[end] = width
        end += 1 + width * block.size
    return end


@kernel
def add_packed(words: Array, values: Array) -> None:
    end = 0
    for first in range(0, values.size, BLOCK):
        block, lows, width = values[first : first + BLOCK], words[end + 1 :], words[end]
        if width >= 1:
            for place in range(block.size):
                block[place] += lows[place]
        if width == 2:
            highs = lows[block.size :]
            for place in range(block.size):
                block[place] += np.int64(highs[place]) << 32
        end += 1 + width * block.size
