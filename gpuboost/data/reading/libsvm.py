"""LibSVM text: `label[:weight] [qid:N] index:value ...` a line. An index is a column, from 0."""

from __future__ import annotations

from array import array
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.inputs.sparse import SparseTable
from gpuboost.data.reading.sheet import open_text

MAX_INDEX = 2**24


class Libsvm(NamedTuple):
    entries: SparseTable
    labels: NDArray[np.float64]  # NaN where a line has none.
    queries: NDArray[np.int64] | None
    weights: NDArray[np.float64] | None


def read_libsvm(
    path: str, encoding: str, n_columns: int | None, has_labels: bool = False
) -> Libsvm:
    """Entries past `n_columns` are left out: they were 0 in every row that the model saw.

    A first word such as 1:0.5 is a label and its weight if `has_labels`, and otherwise an entry.
    """
    labels, weights, queries = array("d"), array("d"), array("q")
    values, columns, starts = array("d"), array("i"), array("q", [0])
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if not (words := line.partition("#")[0].split()):
                continue
            try:
                if has_labels and ":" in words[0]:
                    words[0], _, weight = words[0].partition(":")
                    weights.append(float(weight))
                labels.append(np.nan if ":" in words[0] else float(words.pop(0)))
                if words and words[0].startswith("qid:"):
                    queries.append(int(words.pop(0)[4:]))
                row = _read_entries(words)
            except (ValueError, OverflowError) as error:
                raise ValueError(
                    f"{path}, line {number}, is not LibSVM's `label index:value ...`: "
                    f"{str(error)[:100]}"
                ) from None
            indices = sorted(index for index in row if n_columns is None or index < n_columns)
            columns.extend(indices)
            values.extend(map(row.__getitem__, indices))
            starts.append(len(columns))
    if not labels:
        raise ValueError(f"{path} has no rows of data")
    for name, given in (("qid", queries), ("label:weight", weights)):
        if 0 < len(given) < len(labels):
            raise ValueError(f"{path} has {name} on some lines only; give it on all or none")
    width = n_columns or int(np.max(columns, initial=0)) + 1
    entries = SparseTable(np.asarray(values), np.asarray(columns), np.asarray(starts), width)
    return Libsvm(
        entries,
        np.asarray(labels),
        np.asarray(queries) if queries else None,
        np.asarray(weights) if weights else None,
    )


def _read_entries(words: list[str]) -> dict[int, float]:
    row = {int(index): float(value) for index, _, value in (w.partition(":") for w in words)}
    if len(row) < len(words):
        raise ValueError("an index is repeated")
    if row and not 0 <= min(row) <= max(row) <= MAX_INDEX:
        raise ValueError(f"indices must lie between 0 and {MAX_INDEX:,}")
    return row
