"""A best-first round on a GPU stays within its counts, and the recording device says no less."""

from bench import best_first_costs, host_costs
from bench.data import Shape, synthetic


def test_a_round_of_255_leaves_meets_its_targets():
    shape = Shape(8000, 8)
    counted = best_first_costs.count_round(synthetic(shape).train, 1)
    assert counted.meets_targets
    assert counted.depth <= counted.steps <= counted.depth + 8
    assert counted.host_syncs <= 2

    fit = host_costs.make_fit(host_costs.WORKLOADS["best-first"]._replace(shape=shape))
    recorded = host_costs.measure(fit, host_costs.SET_UP_ROUNDS + 4).later_rounds
    kernels = (recorded.launches + recorded.graph_kernels) / 4
    assert counted.kernels <= kernels <= best_first_costs.MOST_KERNELS
