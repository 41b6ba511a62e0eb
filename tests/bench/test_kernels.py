"""What NVIDIA's compiler makes of every kernel, and what the emulator counts when they run."""

import collections
import functools
import re
from pathlib import Path

import numpy as np
import pytest

import gpuboost as gb
from bench import kernel_costs, routing_costs
from bench.workloads import N_ROWS, WORKLOADS
from emulator import emulated_cuda
from emulator.toolchain import ARCHITECTURES, compile_cuda

KERNELS = Path(__file__).parents[2] / "kernels"
# Where a feature has a heavy value or few others, one thread makes its max_bin binary searches.
SEARCHING = "each_choose_bins", "each_choose_in_two_passes"

Recording = collections.namedtuple("Recording", "sources counts errors")


@functools.cache
def recorded():
    """Every source that the workloads compile, their counts by kernel, and their errors."""
    counts, errors = {}, {}
    with emulated_cuda() as gpu:
        for name, workload in WORKLOADS.items():
            gpu.reset()
            try:
                workload("cuda")
                counts[name] = gpu.kernels
            except Exception as error:  # One test reports it, and the others still tell.
                errors[name] = error
        return Recording(sorted(gpu.sources), counts, errors)


def compiled(architecture):
    return [
        kernel
        for source in recorded().sources
        for kernel in compile_cuda(source, architecture).values()
    ]


def test_every_workload_runs():
    assert recorded().errors == {}


def test_the_workloads_compile_every_kernel_file():
    sources = recorded().sources
    unused = [
        path.name
        for path in KERNELS.glob("*.cu*")
        if not any(path.read_text().strip() in source for source in sources)
    ]
    assert not unused, "add a run to bench/workloads.py that reaches these"


def test_the_workloads_launch_every_kernel():
    text = "".join(path.read_text() for path in KERNELS.glob("*.cu"))
    written = set(re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)\(", text))
    assert written and not written.difference(*recorded().counts.values())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_kernel_spills(architecture):
    assert [kernel for kernel in compiled(architecture) if kernel.spill_bytes] == []


def test_no_kernel_has_a_compare_and_swap_loop():
    """On the oldest architecture, which has the fewest native atomics."""
    swapping = [
        kernel.name
        for source in recorded().sources
        if re.search(r"atomic", source.replace((KERNELS / "common.cuh").read_text(), ""))
        for kernel in compile_cuda(source, ARCHITECTURES[0]).values()
        if kernel.sass.matching(kernel_costs.COMPARE_AND_SWAP)
    ]
    assert swapping == []


def test_the_pattern_finds_a_compare_and_swap_loop():
    source = """extern "C" __global__ void add(double* out) {
        __shared__ double total;
        atomicAdd(&total, out[threadIdx.x]);
        __syncthreads();
        out[0] = total;
    }"""
    for architecture in ARCHITECTURES:
        assert compile_cuda(source, architecture)["add"].sass.matching(
            kernel_costs.COMPARE_AND_SWAP
        )


def test_loads_that_wait_for_each_other_are_not_in_flight_together():
    source = """extern "C" __global__ void chained(const unsigned char* bins, int* out) {
        out[0] = __ldg(bins + __ldg(bins + __ldg(bins + threadIdx.x)));
    }
    extern "C" __global__ void apart(const unsigned char* bins, int* out) {
        bins += threadIdx.x;
        out[0] = __ldg(bins) + __ldg(bins + 100) + __ldg(bins + 200);
    }"""
    kernels = compile_cuda(source, "sm_90")
    counts = {name: routing_costs.loads_in_flight(kernel.sass) for name, kernel in kernels.items()}
    assert counts == {"chained": 1, "apart": 3}


def test_the_outliers_that_are_counted_reach_the_cursor():
    assert routing_costs.outlier_atomics() > 0


def test_no_kernel_is_a_serial_loop():
    """A thread that touches memory once for each row has a twentieth of its launch at most."""
    serial = {
        (workload, name): (
            counts.busiest_thread_accesses // counts.launches,
            counts.busiest_thread_share,
        )
        for workload, kernels in recorded().counts.items()
        for name, counts in kernels.items()
        if counts.busiest_thread_accesses >= N_ROWS * counts.launches
        and counts.busiest_thread_share > 0.05
        and name not in SEARCHING
    }
    assert serial == {}


def test_choosing_bins_searches_the_rows_and_does_not_walk_them():
    def accesses(n_rows, least):
        values = np.random.default_rng(0).normal(size=(n_rows, 1)).clip(least)
        with emulated_cuda() as gpu:
            gb.train({"device": "cuda", "max_depth": 1}, gb.DMatrix(values, values[:, 0]), 1)
            return gpu.kernels["each_choose_in_two_passes"].busiest_thread_accesses

    heavy = accesses(16 * N_ROWS, -1)
    assert heavy < 2 * accesses(N_ROWS, -1)
    assert accesses(16 * N_ROWS, -9) < heavy / 50  # With no heavy value, each bin has a thread.


@pytest.mark.parametrize("multiprocessors", [1, 132])
@pytest.mark.parametrize("budget", [2**29, 2**16])
def test_short_and_long_histograms_mix(monkeypatch, multiprocessors, budget):
    """Lists are whole or shared, with or without outliers, and siblings subtracted or summed."""
    monkeypatch.setattr("gpuboost.tree.finders.histogram.HISTOGRAM_BYTES", budget)
    random = np.random.default_rng(0)
    values = random.integers(0, [600, 255, 9, *[6] * 32], (3000, 35)).astype(float)
    labels = np.sin(values[:, :4] / [90, 40, 1, 1]).sum(axis=1)
    values[:2, 1], labels[:2] = 255, (300, 400)
    values[2:][random.random((2998, 35)) < 0.05] = np.nan
    matrix = gb.DMatrix(values, labels, feature_types=[*"qqc", *"q" * 32])
    params = {"max_depth": 4, "max_bin": 1000}
    expected = gb.train(params | {"device": "cpu"}, matrix, 2).save_raw()
    with emulated_cuda(multiprocessors=multiprocessors):
        assert gb.train(params | {"device": "cuda"}, matrix, 2).save_raw() == expected


def test_histograms_move_in_whole_sectors():
    kernels = kernel_costs.count_round(kernel_costs.ROWS, 28, 8).kernels
    for name, most in (("histogram", 1.25), ("search_numbers", 1.75)):
        assert kernels[name].request_sectors < most * kernels[name].block_sectors


def test_a_round_meets_its_targets():
    assert [target for target in kernel_costs.targets() if not target.met] == []


def test_the_cost_table_accounts_for_all_traffic(capsys):
    kernel_costs.report_kernels(kernel_costs.Report(), kernel_costs.ROWS, 28)
    shares = re.findall(r"\| (\d+\.\d)% \|", capsys.readouterr().out)
    assert sum(map(float, shares)) == pytest.approx(100, abs=1)
