"""Lanes' launches as one launch with a table of arguments, and what NVRTC makes of such kernels."""

import functools

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from emulator import emulated_cuda
from emulator.toolchain import ARCHITECTURES, compile_cuda
from gpuboost.backends import select_backend
from gpuboost.backends.cuda.launches import PARAMETER_BYTES, for_lanes
from gpuboost.backends.cuda.signature import without_comments
from gpuboost.backends.cuda.source import Source
from gpuboost.backends.queue import Replay
from tests.problems import fit
from tests.queues import append, digits_in
from tests.trees import mixed, mixed_matrix

TABLE_ROWS = PARAMETER_BYTES // 24  # Of `append`: a count, an array and a digit.
COMPARE_AND_SWAP = r"ATOM\w*\..*CAS"

MIXED_ARGUMENTS = """
// A comment that looks like a kernel: extern "C" __global__ void not_one(int n) {
extern "C" __global__ void fill(
    int small, double real,  // Narrow arguments come before wide ones.
    bool flag, const int* __restrict__ source, float single, double* out) {
    extern __shared__ double staged[];
    staged[threadIdx.x] = small + real + flag + source[0] + single;
    out[(blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x] = staged[threadIdx.x];
}
"""


@pytest.mark.parametrize(
    ("n_lanes", "n_launches"), [(2, 1), (TABLE_ROWS, 1), (TABLE_ROWS + 1, 2), (400, 3)]
)
def test_lanes_share_as_few_launches_as_their_arguments_fit(n_lanes, n_launches):
    with emulated_cuda() as gpu:
        backend = select_backend("cuda")
        cells, replay = backend.zeros((n_lanes, 3), np.int64), Replay(backend.queue)

        def work():
            backend.queue.together(lambda n: append(backend, cells[n], n), range(n_lanes))

        for _ in range(3):
            replay.run(work)
        assert digits_in(backend, cells) == [111 * lane for lane in range(n_lanes)]
        assert (gpu.launches, gpu.graph_launches) == (3 * n_launches, 2)


def test_only_launches_of_one_shape_are_fused():
    with emulated_cuda() as gpu:
        backend = select_backend("cuda")
        lanes = [backend.zeros(size, np.int64) for size in (5, 300, 100, 290, 1000)]
        backend.queue.together(lambda cells: append(backend, cells, 4), lanes)
        assert [digits_in(backend, cells) for cells in lanes] == [[4]] * 5
        assert gpu.launches == 3


def test_a_table_holds_every_kind_of_argument(cuda):
    out, source = cuda.zeros((3, 2, 4, 32), np.float64), cuda.upload(np.arange(3, dtype=np.int32))
    kernel = cuda.runtime.kernel(MIXED_ARGUMENTS, "fill")

    def work(n):
        kernel((4, 2), 32, -10 * n, n / 4, n == 1, source[n:], 100.0 * n, out[n], shared=256)

    cuda.queue.together(work, range(3))
    assert (cuda.download(out).reshape(3, -1).T == [0, 92.25, 182.5]).all()


def test_the_rewritten_source_keeps_its_line_numbers():
    assert for_lanes(MIXED_ARGUMENTS).count("\n") == MIXED_ARGUMENTS.count("\n")


@functools.cache
def recorded():
    """The sources of fits that have lanes, or channels, or both, and the kernels launched."""
    features, target = mixed(300)
    features[:, 0] += np.linspace(0, 0.2, 300)
    labels, numbers = np.digitize(target, [0, 2]), np.nan_to_num(features[:, :4])
    dense = mixed_matrix(features, labels)
    stored = gb.DMatrix(sparse.csr_matrix(numbers * (numbers > 1.8)), labels)
    vector = {"multi_strategy": "multi_output_tree", "num_parallel_tree": 2}
    sampled = {"subsample": 0.7, "sampling_method": "gradient_based", "colsample_bynode": 0.7}
    deep = {"tree_method": "exact", "max_depth": 6, "min_child_weight": 0}
    with emulated_cuda() as gpu:
        for dtrain, params in [
            (dense, {"max_bin": 512} | sampled),
            (gb.DMatrix(numbers, labels), {"tree_method": "exact", "gamma": 1}),
            (dense, {"booster": "gbdt"}),
            (stored, {}),
            (dense, vector | {"max_bin": 512}),
            (dense, vector | {"sketch_size": 2} | deep),
            (stored, vector),
            (dense, {"booster": "adaboost"} | deep),
        ]:
            evals = [(dtrain.slice(range(20)), "part")]
            fit(params | {"num_class": 3, "device": "cuda"}, dtrain, 1, evals=evals)
        return set(gpu.sources), set(gpu.kernels)


def test_the_fits_reach_the_kernels_of_batches_and_channels():
    sources, launched = recorded()
    tables = "".join(source for source in sources if "__grid_constant__" in source)
    for name in (
        *("histogram", "search_numbers", "choose_nodes"),
        *("add_narrow_channels", "add_wide_channels", "each_add_rows", "each_mark_row"),
        *("each_score_places", "each_list_categories", "each_add_to_leaves"),
    ):
        assert name in launched
        assert f"struct {name}_table" in tables


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_kernel_spills(architecture):
    spilling = [
        kernel
        for source in recorded()[0]
        for kernel in compile_cuda(source, architecture).values()
        if kernel.spill_bytes
    ]
    assert spilling == []


def test_every_kernel_compiles_for_lanes_and_copies_no_table_to_local_memory():
    for source in recorded()[0]:
        if "__grid_constant__" not in source:
            plain = compile_cuda(source, ARCHITECTURES[0])
            for name, kernel in compile_cuda(for_lanes(source), ARCHITECTURES[0]).items():
                assert kernel.stack_bytes <= plain[name].stack_bytes, name


def test_no_kernel_has_a_compare_and_swap_loop():
    """A pointer that might be to shared memory would need one for a 64-bit atomic."""
    n_common = without_comments(Source().text).count("atomic")
    swapping = [
        kernel.name
        for source in recorded()[0]
        if without_comments(source).count("atomic") > n_common
        for kernel in compile_cuda(source, ARCHITECTURES[0]).values()
        if kernel.sass.matching(COMPARE_AND_SWAP)
    ]
    assert swapping == []
