"""The NVRTC and SASS helpers report what is really in a kernel."""

import pytest

from emulator.toolchain import ARCHITECTURES, compile_cuda
from gpuboost.backends.cuda.nvrtc import CompileError

SOURCE = """
template <class T> __device__ void tally(const int* bins, int n, T* out) {
  __shared__ T cells[256];
  cells[threadIdx.x] = 0;
  __syncthreads();
  #pragma unroll 1
  for (int i = threadIdx.x; i < n; i += 256) atomicAdd(cells + bins[i], (T)i);
  __syncthreads();
  out[threadIdx.x] = cells[threadIdx.x];
}
extern "C" __global__ void narrow(const int* bins, int n, int* out) { tally(bins, n, out); }
extern "C" __global__ void wide(const int* bins, int n, double* out) { tally(bins, n, out); }
extern "C" __global__ void straight(float* x, double* y) { *x = *x + x[1]; *y = *y * y[1] + y[2]; }
extern "C" __global__ void __launch_bounds__(1024) crowded(volatile double* x) {
  double held[48];
  #pragma unroll
  for (int i = 0; i < 48; i++) held[i] = x[i];
  #pragma unroll
  for (int i = 0; i < 48; i++) x[i] = held[47 - i];
}
"""


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_resources_and_loops(architecture):
    kernels = compile_cuda(SOURCE, architecture)
    narrow, crowded = kernels["narrow"], kernels["crowded"]
    assert (narrow.shared_bytes, narrow.spill_bytes, narrow.stack_bytes) == (1024, 0, 0)
    assert crowded.spill_bytes > 0
    assert crowded.stack_bytes > 0
    assert 0 < narrow.registers < crowded.registers <= 64
    (loop,) = narrow.loops("ATOMS")
    assert [item.opcode for item in loop.matching("ATOMS")] == ["ATOMS.ADD"]
    assert not loop.matching("BAR")
    assert kernels["wide"].loops(r"ATOMS\.CAS")
    assert kernels["straight"].loops() == []


def test_the_products_options_are_in_force():
    sass = compile_cuda(SOURCE, "sm_90")["straight"].sass
    assert sass.matching(r"FADD\.FTZ")
    assert sass.matching("DMUL")
    assert not sass.matching("DFMA")


def test_a_bad_source_gives_the_compilers_message():
    with pytest.raises(CompileError, match="missing_name"):
        compile_cuda("__global__ void k() { missing_name(); }", "sm_90")
