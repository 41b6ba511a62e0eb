"""Drawing the pairs that LambdaMART compares at random, for lambdarank_pair_method "mean"."""

from __future__ import annotations

from gpuboost.backends.stages.pairs import (
    BETTER_COST,
    DOWN,
    HESSIAN,
    N_SUMS,
    WORSE_COST,
    Pairing,
    Ranked,
    describe_query,
    pair_terms,
)
from gpuboost.layout import Array
from gpuboost.portable import portable
from gpuboost.portable.intrinsics import atomic_add, float_bits, rint
from gpuboost.portable.random import mix, uniform

_LARGEST_TERM = 1024.0  # Of a sampled pair, so that its fixed-point sums cannot overflow.


@portable
def _count_above(ranked: Ranked, by_gain: Array, query: int, gain: float, or_equal: bool) -> int:
    low = ranked.starts[query]
    high = ranked.starts[query + 1]
    while low < high:
        middle = (low + high) >> 1
        found = ranked.gains[by_gain[middle]]
        if found > gain or (or_equal and found == gain):
            low = middle + 1
        else:
            high = middle
    return low - ranked.starts[query]


@portable
def _units(ranked: Ranked, pairing: Pairing, query: int) -> float:
    """The fixed-point units in 1. A row is in at most `length * n_pairs` sampled pairs."""
    length = ranked.starts[query + 1] - ranked.starts[query]
    return 4.0e18 / (_LARGEST_TERM * float(length) * float(pairing.n_pairs))


@portable
def _fixed(term: float, units: float) -> int:
    return int(rint((term if term < _LARGEST_TERM else _LARGEST_TERM) * units))


@portable
def add_sampled_pairs(
    place: int, ranked: Ranked, pairing: Pairing, by_gain: Array, key: int, counts: Array
) -> None:
    """Each row draws partners among those of another gain. `by_gain` lists places by falling gain.

    The draws depend on the row's rank and margin, not on where its query is kept. Whole numbers
    cancel exactly, so a pull up is counted as a negative one DOWN.
    """
    query = ranked.queries[place]
    start = ranked.starts[query]
    n_above = _count_above(ranked, by_gain, query, ranked.gains[place], False)
    n_equal = _count_above(ranked, by_gain, query, ranked.gains[place], True) - n_above
    n_others = ranked.starts[query + 1] - start - n_equal
    stream = mix(mix(key, place - start), float_bits(ranked.margins[place]) >> 1)
    units = _units(ranked, pairing, query)
    n_rows, about = ranked.n_rows, describe_query(ranked, pairing, query)
    for draw in range(pairing.n_pairs if n_others > 0 else 0):
        choice = int(uniform(stream, draw) * float(n_others))
        better = by_gain[start + choice] if choice < n_above else place
        worse = place if choice < n_above else by_gain[start + choice + n_equal]
        pull, hessian, better_cost, worse_cost = pair_terms(ranked, pairing, about, better, worse)
        atomic_add(counts, DOWN * n_rows + better, -_fixed(pull, units))
        atomic_add(counts, DOWN * n_rows + worse, _fixed(pull, units))
        atomic_add(counts, HESSIAN * n_rows + better, _fixed(hessian, units))
        atomic_add(counts, HESSIAN * n_rows + worse, _fixed(hessian, units))
        if pairing.n_positions > 0:
            atomic_add(counts, BETTER_COST * n_rows + better, _fixed(better_cost, units))
            atomic_add(counts, WORSE_COST * n_rows + worse, _fixed(worse_cost, units))


@portable
def read_counts(place: int, ranked: Ranked, pairing: Pairing, counts: Array, sums: Array) -> None:
    units = _units(ranked, pairing, ranked.queries[place])
    for index in range(N_SUMS):
        sums[index * ranked.n_rows + place] = float(counts[index * ranked.n_rows + place]) / units
