"""Each check catches a broken kernel, and passes its repaired twin.

A case's body holds `«broken|repaired»`. It runs as 2 blocks of 64 threads: `t` is the thread, `i`
its index in the grid, `data` 128 integers counting from 0, and `fresh` 128 never written.
"""

import re

import numpy as np
import pytest

from emulator import KernelError, emulated_cuda
from gpuboost.backends.cuda.runtime import Runtime

CASES = {
    "read_past_end": ("out-of-bounds read", "fresh[i] = data[i + «1|0»];"),
    "write_before_start": ("out-of-bounds write", "fresh[i - «1|0»] = 1;"),
    "null_pointer": ("null pointer", "fresh[i] = «nothing|data»[i];"),
    "atomic_past_end": ("out-of-bounds", "atomicAdd(data + «128|127», 1);"),
    "static_shared_overrun": (
        "out-of-bounds write of 4 bytes of shared",
        "__shared__ int a[64], b[64]; int* p = a; b[t] = 0; p[t + «1|0»] = 1;",
    ),
    "dynamic_shared_overrun": (
        "out-of-bounds write of 4 bytes of shared",
        "extern __shared__ int a[]; a[t + «1|0»] = 1;",
    ),
    "local_array_overrun": (
        "out-of-bounds index",
        "int a[4] = {}; a[t % «5|4»] = 1; fresh[i] = a[0];",
    ),
    "misaligned_vector": (
        "misaligned",
        "fresh[i] = sum(*(const int4*)(data + «1|4»));",
    ),
    "misaligned_shared": (
        "misaligned",
        "__shared__ «|__align__(8)» int a[128]; ((long long*)a)[t] = 1;",
    ),
    "uninitialised_global": ("uninitialised read .* global", "«|fresh[i] = 0;» fresh[i] += 1;"),
    "uninitialised_shared": (
        "uninitialised read .* shared",
        "__shared__ int a[64]; if («!blockIdx.x|true») a[t] = t; __syncthreads();"
        " data[i] = a[63 - t];",
    ),
    "uninitialised_atomic": ("uninitialised", "atomicAdd(«fresh|data», 1);"),
    "struct_with_padding": (
        "uninitialised",
        (
            "__shared__ Padded a[64], b[64]; «|a[t].flag = 1; a[t].value = t;» __syncthreads();"
            "b[t] = a[63 - t]; __syncthreads(); fresh[i] = b[63 - t].value;"
        ),
    ),
    "missing_barrier": (
        "race on shared",
        "__shared__ int a[64]; a[t] = 0; __syncthreads(); a[t] = t; «|__syncthreads();»"
        " data[i] = a[63 - t];",
    ),
    "overwrite_while_read": (
        "race on shared",
        "__shared__ int a; if (!t) a = 1; __syncthreads();"
        " data[i] = a; «|__syncthreads();» if (!t) a = 2;",
    ),
    "plain_add": (
        "race on shared",
        "__shared__ int a; if (!t) a = 0; __syncthreads(); «a += 1|atomicAdd(&a, 1)»;",
    ),
    "missing_syncwarp": (
        "race on shared",
        "__shared__ int a[64]; a[t] = 0; __syncthreads(); a[t] = t; «|__syncwarp();»"
        " data[i] = a[t ^ 1];",
    ),
    "shuffle_is_no_barrier": (
        "race on shared",
        "__shared__ int a[64]; a[t] = t; «__shfl_sync(~0u, t, 0)|__syncwarp()»;"
        " data[i] = a[t ^ 1];",
    ),
    "syncwarp_across_warps": (
        "race on global",
        "data[i] = -1; «__syncwarp|__syncthreads»(); fresh[i] = data[i ^ 32];",
    ),
    "syncwarp_of_half_a_warp": (
        "race on global",
        "data[i] = -1; __syncwarp(0xffffu << (t & 16)); fresh[i] = data[i ^ «16|8»];",
    ),
    "writes_that_differ": ("race", "fresh[0] = «i|7»;"),
    "neighbouring_bytes": ("race", "((char*)fresh)[«i / 2|i»] = i;"),
    "struct_race": ("race", "Padded p = {1, 1.0 * i}; __shared__ Padded a[64]; a[«0|t»] = p;"),
    "race_between_blocks": (
        "race between blocks",
        "data[i] = -1; __syncthreads(); fresh[i] = data[i ^ «64|1»];",
    ),
    "read_beside_atomics": (
        "race",
        "atomicMax(data, i); fresh[i] = *(«|volatile» int*)data;",
    ),
    "last_block_without_fence": (
        "race between blocks",
        (
            "if (!t) { fresh[blockIdx.x] = 1; «|__threadfence();»"
            "if (atomicAdd(data, 1) == 1) data[1] = fresh[0] + fresh[1]; }"
        ),
    ),
    "exit_before_barrier": (
        "divergent barrier",
        "if («t|blockIdx.x» == 1) return; __syncthreads();",
    ),
    "two_barriers": (
        "divergent barrier",
        "if («t|blockIdx.x» & 1) __syncthreads();\nelse __syncthreads();",
    ),
    "mask_omits_caller": ("leaves out the calling", "__ballot_sync(«0xffff|~0u», 1);"),
    "mask_names_absent_lanes": (
        "never reach",
        "if (t < 16) __shfl_xor_sync(«~0u|0xffff», t, 1); __syncthreads();",
    ),
    "shuffle_from_ended_lane": (
        "has ended",
        "if (t < 16) data[i] = __shfl_sync(0xffff, t, «20|5»);",
    ),
    "cast_out_of_range": ("cast out of range", "fresh[i] = (int)(data[i] * «1e9|1e3»);"),
    "rounding_nan": ("cast out of range", "fresh[i] = __double2ll_rn(0.0 / (data[i] + «0|1»));"),
    "division_by_zero": ("division by zero", "fresh[i] = 5 / (data[i] + «0|1»);"),
    "wide_shift": ("shift", "fresh[i] = 1u << data[i] % «33|32»;"),
    "static_shared_limit": (
        "too much shared",
        "__shared__ char a[«49153|49152»]; a[t] = 0;",
    ),
}

PRELUDE = """
struct Padded { char flag; double value; };
__device__ int sum(int4 v) { return v.x + v.y + v.z + v.w; }
"""


def kernel_text(name, body, choice):
    body = re.sub("«(.*?)\\|(.*?)»", lambda options: options[choice], body)
    return (
        f'extern "C" __global__ void {name}(int* data, int* fresh, const int* nothing) {{\n'
        f"int t = threadIdx.x, i = blockIdx.x * 64 + t;\n{body}\n}}\n"
    )


SOURCE = PRELUDE + "".join(
    kernel_text(f"{name}_{twin}", body, choice)
    for name, (_, body) in CASES.items()
    for choice, twin in ((1, "broken"), (2, "repaired"))
)


def run(name, seed=0):
    with emulated_cuda(seed=seed):
        runtime = Runtime(0)
        data, fresh = runtime.upload(np.arange(128, dtype=np.int32)), runtime.empty(128, np.int32)
        runtime.kernel(SOURCE, name)(2, 64, data, fresh, None, shared=256)
        runtime.synchronize()


@pytest.mark.parametrize("name", CASES)
def test_the_broken_kernel_fails_and_its_twin_passes(name):
    for seed in range(4):
        with pytest.raises(KernelError, match=f"^kernel {name}_broken: .*{CASES[name][0]}"):
            run(f"{name}_broken", seed)
        run(f"{name}_repaired", seed)


def test_an_error_quotes_its_line():
    with pytest.raises(KernelError, match=r"line \d+: fresh\[i\] = data\[i \+ 1\];"):
        run("read_past_end_broken")


def test_a_fault_that_nothing_waits_for_is_raised_on_leaving():
    with pytest.raises(KernelError, match="null pointer"), emulated_cuda():
        Runtime(0).kernel(SOURCE, "read_past_end_repaired")(1, 1, None, None, None)


def test_a_device_copy_does_not_launder_uninitialised_bytes():
    with emulated_cuda():
        runtime = Runtime(0)
        data, fresh = runtime.zeros(128, np.int32), runtime.empty(128, np.int32)
        runtime.copy_into(data, fresh)
        runtime.kernel(SOURCE, "read_past_end_repaired")(2, 64, data, fresh, None)
        with pytest.raises(KernelError, match="uninitialised"):
            runtime.synchronize()
