"""LambdaMART's derivatives, against a reference that swaps two rows and measures the metric."""

import itertools

import numpy as np
import pytest
from scipy import special

from gpuboost.objectives import queries
from tests.objective_cases import bind, derivatives, on_workers
from tests.reference_losses import ranking_metric

RANDOM = np.random.default_rng(0)
STARTS = np.cumsum([0, 9, 1, 14, 5, 11])
N = STARTS[-1]
GRADES, MARGINS = RANDOM.integers(0, 4, N) * 1.0, RANDOM.normal(size=N).round(1)
GRADES[STARTS[3] : STARTS[4]] = 0
WEIGHTS = np.repeat([1.0, 2, 3, 1, 0], np.diff(STARTS))
PLAIN = {"lambdarank_normalization": False, "lambdarank_score_normalization": False}
SAMPLED = {"lambdarank_pair_method": "mean", "lambdarank_num_pair_per_sample": 3}


def labels_for(name):
    return GRADES // 2 if name == "rank:map" else GRADES


def ranking(name, backend=None, weights=None, **params):
    params = {"objective": name} | params
    return bind(params, labels_for(name), backend, query_starts=STARTS, weights=weights)


def reference(name, labels, margins, top, normalised):
    order = np.argsort(-margins, kind="stable")
    result, total = np.zeros((2, len(labels))), 0.0
    for upper, lower in itertools.combinations(range(len(labels)), 2):
        better, worse = sorted(order[[upper, lower]], key=lambda row: -labels[row])
        if upper >= top or labels[better] == labels[worse]:
            continue
        swapped = labels[order]
        swapped[[upper, lower]] = swapped[[lower, upper]]
        change = abs(ranking_metric(name, swapped, top) - ranking_metric(name, labels[order], top))
        change = 1.0 if name == "rank:pairwise" else change
        gap = margins[better] - margins[worse]
        change /= abs(gap) + 0.01 if normalised and np.ptp(margins) else 1
        wrong = special.expit(-gap)  # Minus the slope of log(1 + exp(-gap)).
        result[0, [better, worse]] += np.array([-1, 1]) * wrong * change
        result[1, [better, worse]] += 2 * wrong * (1 - wrong) * change
        total += 2 * wrong * change
    return result * (np.log2(1 + total) / total if normalised and total else 1)


@pytest.mark.parametrize("name", ["rank:ndcg", "rank:map", "rank:pairwise"])
@pytest.mark.parametrize(("top", "normalised"), [(32, False), (3, True)])
@pytest.mark.parametrize("margins", [MARGINS, np.zeros(N)])
def test_top_pairs_match_the_reference(name, top, normalised, margins):
    params = {"lambdarank_num_pair_per_sample": top} | ({} if normalised else PLAIN)
    parts = [
        reference(name, labels_for(name)[start:stop], margins[start:stop], top, normalised)
        for start, stop in itertools.pairwise(STARTS)
    ]
    found = derivatives(ranking(name, weights=WEIGHTS, **params), margins)
    np.testing.assert_allclose(found, np.hstack(parts) * WEIGHTS * 4 / 7, atol=1e-12)


def test_sampled_pairs_average_to_their_expectation():
    problem = ranking("rank:pairwise", **SAMPLED | PLAIN | {"lambdarank_num_pair_per_sample": 9000})
    query = np.repeat(np.arange(5), np.diff(STARTS))
    signs = np.sign(GRADES[:, None] - GRADES) * (query[:, None] == query)
    chances = abs(signs) / np.maximum(abs(signs).sum(axis=1, keepdims=True), 1)
    pulls = -signs * special.expit(-signs * (MARGINS[:, None] - MARGINS))
    gradients, _ = derivatives(problem, MARGINS)
    np.testing.assert_allclose(gradients / 9000, ((chances + chances.T) * pulls).sum(1), atol=0.03)
    assert not np.array_equal(gradients, derivatives(problem, MARGINS, round=1)[0])


@pytest.mark.parametrize("method", [{}, SAMPLED])
def test_unbiased_counts_clicks_at_rarely_seen_positions_for_more(method):
    positions = np.tile(np.arange(8), 400)
    clicks = np.random.default_rng(1).random(3200) < 0.6 / (positions + 1)

    def late_over_early(unbiased):
        params = {"objective": "rank:pairwise", "lambdarank_unbiased": unbiased} | method | PLAIN
        problem = bind(params, clicks, query_starts=np.arange(0, 3201, 8))
        gradients, _ = derivatives(problem, np.zeros(3200))
        return (
            gradients[clicks & (positions > 4)].mean() / gradients[clicks & (positions == 0)].mean()
        )

    assert late_over_early(True) > 1.5 * late_over_early(False)


def test_linear_gain_takes_the_label_itself():
    params = {"objective": "rank:ndcg", "ndcg_exp_gain": False}
    linear = derivatives(bind(params, 2**GRADES - 1, query_starts=STARTS), MARGINS)
    assert linear.tobytes() == derivatives(ranking("rank:ndcg"), MARGINS).tobytes()


def test_long_queries_are_sorted_to_the_same_order(backend, monkeypatch):
    counted = derivatives(ranking("rank:ndcg"), MARGINS)
    monkeypatch.setattr(queries, "MOST_TO_COUNT", 0)
    assert derivatives(ranking("rank:ndcg", backend), MARGINS).tobytes() == counted.tobytes()


@pytest.mark.parametrize("name", ["rank:ndcg", "rank:map"])
@pytest.mark.parametrize("method", [{}, SAMPLED])
def test_back_ends_workers_and_query_order_change_nothing(name, method, cuda):
    params = {"objective": name, "lambdarank_unbiased": True} | method

    def work(backend, chosen):
        rows = np.array([row for q in chosen for row in range(STARTS[q], STARTS[q + 1])], int)
        starts = np.cumsum([0, *np.diff(STARTS)[chosen]])
        labels, weights = labels_for(name)[rows], WEIGHTS[rows]
        problem = bind(params, labels, backend, query_starts=starts, weights=weights)
        result = np.zeros((2, N))
        result[:, rows] = derivatives(problem, MARGINS[rows], round=2)
        return result

    expected = work(None, [0, 1, 2, 3, 4])
    np.testing.assert_array_equal(work(cuda, [0, 1, 2, 3, 4]), expected)
    np.testing.assert_array_equal(sum(on_workers(work, [[3, 2], [], [1, 0]])), expected)
