"""The sums over the top pairs, against each row adding up its own terms in order of rank."""

import functools

import numpy as np
import pytest

from gpuboost.backends import select_backend
from gpuboost.backends.stages import pairs

LENGTHS = [1, 2, 0, 32, 33, 7, 70, 5]


def ranked_rows(lengths):
    random, n_rows, starts = np.random.default_rng(0), sum(lengths), np.cumsum([0, *lengths])
    queries = np.repeat(np.arange(len(lengths)), lengths)
    rows = np.lexsort((random.random(n_rows), queries))
    margins, strengths, discounts, hits, precisions = random.random((5, n_rows))
    gains = random.integers(0, 3, n_rows) * 1.0
    gains[queries == 7], margins[queries == 5] = 1.0, 0.5
    by_place = margins, strengths, gains, -np.sort(-discounts), hits, precisions
    return pairs.Ranked(n_rows, starts, queries, rows, *by_place, random.random(len(lengths)))


def pairing_of(metric, top, n_positions):
    return pairs.Pairing(metric, top, True, n_positions, np.linspace(0, 1, 2 * n_positions + 2))


@functools.cache
def row_by_row(*settings):
    ranked, pairing = ranked_rows(LENGTHS), pairing_of(*settings)
    sums = np.zeros((pairs.N_SUMS, ranked.n_rows))
    for place, query in enumerate(ranked.queries):
        about = pairs.describe_query(ranked, pairing, query)
        start, stop = ranked.starts[query : query + 2]
        for other in range(start, stop):
            gap = ranked.gains[place] - ranked.gains[other]
            if gap and min(place, other) - start < pairing.n_pairs:
                both = (place, other) if gap > 0 else (other, place)
                pull, hessian, *costs = pairs.pair_terms(ranked, pairing, about, *both)
                cost = costs[0] if gap > 0 else costs[1]
                sums[pairs.HESSIAN, place] += hessian
                sums[pairs.UP if gap > 0 else pairs.DOWN, place] += pull
                sums[pairs.BETTER_COST if gap > 0 else pairs.WORSE_COST, place] += cost
    return sums


def summed(backend, ranked, pairing):
    ranked = pairs.Ranked(ranked.n_rows, *map(backend.upload, ranked[1:]))
    sums = backend.upload(np.full((pairs.N_SUMS, ranked.n_rows), np.nan))
    backend.pairs.sum_top(ranked, pairing._replace(biases=backend.upload(pairing.biases)), sums)
    return backend.download(sums)


@pytest.mark.parametrize(
    "settings",
    [(pairs.NDCG, 32, 0), (pairs.PAIRWISE, 1, 0), (pairs.AVERAGE_PRECISION, 40, 40), (1, 2**40, 9)],
)
def test_every_row_adds_its_terms_in_order_of_rank(backend, settings):
    found = summed(backend, ranked_rows(LENGTHS), pairing_of(*settings))
    assert found.tobytes() == row_by_row(*settings).tobytes()


def test_queries_that_span_tasks_or_have_large_blocks(cuda):
    cpu = select_backend("cpu", 2)
    ranked, pairing = ranked_rows([3, 9000, 40]), pairing_of(pairs.NDCG, 3, 0)
    assert cpu.threads.tasks_for(ranked.n_rows, 50) > 1
    assert summed(cuda, ranked, pairing).tobytes() == summed(cpu, ranked, pairing).tobytes()
