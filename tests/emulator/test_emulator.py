"""The emulator computes what CUDA computes, keeps a card's limits, and counts correctly."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from emulator import KernelError, emulated_cuda
from emulator.errors import CompileException
from emulator.toolchain import compile_cuda
from gpuboost.backends.cuda.runtime import Runtime

SOURCE = """
typedef unsigned long long u64;
extern __shared__ int dynamic[];
template <class T> __device__ T first_of_block(T value) {
  __shared__ T slot;
  if (threadIdx.x == 0) slot = value;
  __syncthreads();
  return slot;
}
extern "C" __global__ void collectives(double* out) {
  int t = threadIdx.x;
  double results[] = {
    __shfl_sync(~0u, t + 0.5, 3), 1.0 * __shfl_sync(~0u, t, 9, 8),
    1.0 * __shfl_up_sync(~0u, (long long)t << 40, 2), 1.0 * __shfl_down_sync(~0u, t, 3, 16),
    1.0 * __shfl_xor_sync(~0u, t, 5), 1.0 * __ballot_sync(~0u, t % 2),
    1.0 * __any_sync(~0u, t == 40), 1.0 * __all_sync(~0u, t != 40),
    1.0 * __match_any_sync(~0u, t / 8), 1.0 * __syncthreads_count(t < 5),
    1.0 * __syncthreads_or(t == 63), 1.0 * __syncthreads_and(t), first_of_block(t + 0.25),
    1.0 * first_of_block(t + 7)};
  for (int i = 0; i < 14; i++) out[i * 64 + t] = results[i];
}
extern "C" __global__ void bits(unsigned x, unsigned y, long long* out) {
  long long results[] = {
    __popc(x), __popcll(~0ull), __clz(x), __clz(0), __clzll(x), __ffs(x), __ffsll(1ll << 40),
    __byte_perm(x, y, 0x7140), __funnelshift_l(x, y, 40), __funnelshift_r(x, y, 8),
    __funnelshift_rc(x, y, 40), __umulhi(x, y), __double2ll_rn(2.5), __double2ll_rn(-3.5),
    __double_as_longlong(1.0), min(-1, 2), max(x, y), __ldg(out)};
  for (int i = 0; i < 18; i++) out[i] = results[i];
}
extern "C" __global__ void atomics(int* a, u64* b) {
  int i = (blockIdx.y * gridDim.x + blockIdx.x) * 40 + threadIdx.y * 8 + threadIdx.x;
  atomicAdd(a, i); atomicMin(a + 1, -i); atomicMax(a + 2, i); atomicOr(a + 3, i);
  if (atomicCAS(a + 4, 0, 1) == 0) atomicAdd(a + 5, 1);
  if (atomicExch(a + 6, 1) == 0) atomicAdd(a + 7, 1);
  atomicAdd(b, 1ull << 40);
}
extern "C" __global__ void arrival(int* next, int* order) {
  order[atomicAdd(next, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}
extern "C" __global__ void tiny(const float* x, const double* y, double* out) {
  out[0] = x[0]; out[1] = x[0] > 0; out[2] = y[0] * 0.5; out[3] = (float)y[1];
  out[4] = __float_as_int(x[0]); out[5] = x[1];
}
extern "C" __global__ void __launch_bounds__(2 * 64) bounded() { dynamic[threadIdx.x] = 0; }
extern "C" __global__ void one_more_word(int* out) { out[threadIdx.x] = first_of_block(1); }
extern "C" __global__ void gather(const int* x, int stride, int* out) {
  out[threadIdx.x] = x[threadIdx.x % 32 * stride];
}
extern "C" __global__ void vectors(const int4* x, int* out) {
  int4 v = x[threadIdx.x];
  out[threadIdx.x] = v.x + v.y + v.z + v.w;
}
extern "C" __global__ void banks(int stride, int lanes) {
  for (int i = threadIdx.x; i < 1024; i += 32) dynamic[i] = 0;
  __syncthreads();
  if (threadIdx.x < lanes) for (int i = 0; i < 3; i++) atomicAdd(dynamic + threadIdx.x * stride, 1);
}
extern "C" __global__ void fill(int* out, int workers) {
  if (threadIdx.x < workers) for (int i = threadIdx.x; i < 640; i += workers) out[i] = i;
}
"""


def launch(name, grid, block, *arguments, shared=0):
    """Run a kernel on copies of the host arrays among its arguments, and return the last."""
    runtime = Runtime(0)
    moved = [runtime.upload(x) if isinstance(x, np.ndarray) else x for x in arguments]
    runtime.kernel(SOURCE, name)(grid, block, *moved, shared=shared)
    runtime.synchronize()
    return runtime.download(moved[-1]) if moved and hasattr(moved[-1], "ptr") else None


def test_nvrtc_accepts_the_same_source():
    assert {"collectives", "bits", "atomics"} <= set(compile_cuda(SOURCE, "sm_75"))


def test_warp_and_block_collectives():
    with emulated_cuda():
        found = launch("collectives", 1, 64, np.zeros((14, 64)))
    t = np.arange(64)
    expected = [
        t // 32 * 32 + 3.5,
        t // 8 * 8 + 1,
        np.where(t % 32 < 2, t, t - 2) * 2.0**40,
        np.where(t % 16 < 13, t + 3, t),
        t ^ 5,
        0xAAAAAAAA,
        t >= 32,
        t < 32,
        255.0 * 2.0 ** (t % 32 // 8 * 8),
        *(5, 1, 0, 0.25, 7),
    ]
    np.testing.assert_array_equal(found, np.broadcast_arrays(*expected))


def test_bit_intrinsics():
    x, y = 0x01020304, 0xA0B0C0D0
    with emulated_cuda():
        found = launch("bits", 1, 1, x, y, np.full(18, 9, np.int64))
    assert found.tolist() == [
        *(5, 64, 7, 32, 39, 3, 41, 0xA003D004, 0xB0C0D001, 0xD0010203, y, x * y >> 32),
        *(2, -4, 0x3FF << 52, -1, y, 9),
    ]


def test_atomics_on_a_two_dimensional_grid():
    with emulated_cuda():
        runtime = Runtime(0)
        a, b = runtime.zeros(8, np.int32), runtime.zeros(1, np.uint64)
        runtime.kernel(SOURCE, "atomics")((2, 3), (8, 5), a, b)
        assert runtime.download(a).tolist() == [sum(range(240)), -239, 239, 255, 1, 1, 1, 1]
        assert runtime.download(b)[0] == 240 << 40


def test_an_overload_that_cuda_lacks_does_not_compile():
    source = 'extern "C" __global__ void k(long long* x) { atomicAdd(x, 1ll); }'
    with emulated_cuda(), pytest.raises(CompileException, match="atomicAdd"):
        Runtime(0).kernel(source, "k").load()


def test_the_order_of_threads_follows_the_seed():
    def order(seed):
        with emulated_cuda(seed=seed):
            return launch("arrival", 4, 70, np.zeros(1, np.int32), np.zeros(280, np.int32)).tolist()

    assert order(1) == order(1) != order(2)
    assert sorted(order(1)) == list(range(280))
    assert len({order(seed)[0] // 70 for seed in range(8)}) > 1


@pytest.mark.skipif(platform.machine() != "x86_64", reason="flushing is emulated on x86-64 only")
def test_float32_denormals_are_flushed_and_float64_ones_are_not():
    x = np.array([3, 0x3FC00000], np.int32).view(np.float32)
    with emulated_cuda():
        found = launch("tiny", 1, 1, x, np.array([1e-320, 1e-40]), np.ones(6))
    assert found.tolist() == [0, 0, 5e-321, 0, 3, 1.5]


def test_the_portable_fibers_give_the_same_results():
    with emulated_cuda():
        program = "from tests.emulator.test_emulator import *; test_warp_and_block_collectives()"
    environment = {**os.environ, "EMULATOR_PORTABLE_FIBERS": "1"}
    root = Path(__file__).parents[2]
    assert subprocess.call([sys.executable, "-c", program], cwd=root, env=environment) == 0


def test_launch_limits():
    with emulated_cuda("T4"):
        launch("bounded", 1, 128, shared=64 << 10)
        for grid, block in ((1, 129), ((1, 65536), 1), (1, (1, 1, 65))):
            with pytest.raises(RuntimeError, match="cannot have"):
                launch("bounded", grid, block, shared=1024)
        with pytest.raises(RuntimeError, match="cannot have"):
            launch("one_more_word", 1, 1025, None)
        with pytest.raises(KernelError, match="too much shared memory"):
            launch("one_more_word", 1, 32, np.zeros(32, np.int32), shared=64 << 10)
    with emulated_cuda("H100"):
        assert launch("one_more_word", 1, 32, np.zeros(32, np.int32), shared=64 << 10).all()


def test_large_shared_memory_needs_opting_in():
    with emulated_cuda():
        kernel = Runtime(0).kernel(SOURCE, "bounded")
        kernel.load()
        with pytest.raises(RuntimeError, match="shared memory"):
            kernel.function.raw((1,), (1,), (), shared_mem=49153)


@pytest.mark.parametrize(("stride", "read_sectors"), [(0, 1), (1, 4), (8, 32)])
def test_sectors(stride, read_sectors):
    with emulated_cuda(count=True) as gpu:
        launch("gather", 1, 64, np.zeros(256, np.int32), stride, np.zeros(64, np.int32))
        assert gpu.kernels["gather"].request_sectors == 2 * read_sectors + 8
        assert gpu.kernels["gather"].block_sectors == read_sectors + 8


def test_a_vector_load_is_one_request():
    with emulated_cuda(count=True) as gpu:
        launch("vectors", 1, 32, np.zeros(128, np.int32), np.zeros(32, np.int32))
        assert gpu.kernels["vectors"].request_sectors == 16 + 4


@pytest.mark.parametrize(
    ("stride", "lanes", "conflicts"), [(1, 32, 0), (3, 32, 0), (2, 32, 1), (32, 8, 7), (0, 32, 31)]
)
def test_bank_conflicts_and_atomic_lanes(stride, lanes, conflicts):
    with emulated_cuda(count=True) as gpu:
        launch("banks", 1, 32, stride, lanes, shared=4096)
        counts = gpu.kernels["banks"]
    assert counts.bank_conflicts == counts.atomic_bank_conflicts == 3 * conflicts
    assert (counts.shared_atomics, counts.global_atomics) == (3 * lanes, 0)
    assert counts.lanes_per_shared_atomic == lanes


@pytest.mark.parametrize("workers", [1, 64])
def test_a_serial_loop_shows_in_the_busiest_threads_share(workers):
    with emulated_cuda() as gpu:
        launch("fill", 1, 64, np.zeros(640, np.int32), workers)
        assert gpu.kernels["fill"].busiest_thread_share == 1 / workers
        with pytest.raises(ValueError, match="count=True"):
            _ = gpu.kernels["fill"].bank_conflicts


def test_host_counters():
    with emulated_cuda() as gpu:
        runtime = Runtime(0)
        out = runtime.upload(np.zeros(640, np.int32))
        graph = runtime.capture(lambda: runtime.kernel(SOURCE, "fill")(1, 64, out, 64))
        graph.launch()
        graph.launch()
        runtime.empty(1000, np.uint8)
        runtime.download(out[:10])
        assert (gpu.launches, gpu.graph_launches, gpu.host_syncs) == (2, 2, 1)
        assert (gpu.bytes_to_device, gpu.bytes_to_host) == (2560, 40)
        assert (gpu.live_bytes, gpu.peak_bytes, gpu.sources) == (2560, 3584, {SOURCE})
        gpu.reset()
        assert (gpu.launches, gpu.host_syncs, gpu.peak_bytes) == (0, 0, 2560)


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_without_a_compiler_tests_skip_but_fail_in_ci(monkeypatch, ci, outcome):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    monkeypatch.setenv("CI", ci)
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(outcomes, match=r"needs g\+\+") as raised, emulated_cuda():
        pass
    assert raised.type is outcome.Exception
