// Counting the gradients' exponents. `write(row)` runs first, and may make the row's gradients.
// The launcher supplies, after this file, a kernel that calls `count_rows` with its program.
//
// Threads stride over the rows. A block counts in shared memory, and adds what is not zero to
// `exponents`. Most rows share a few exponents, so lanes with the same one add together.
template <class Write>
__device__ __forceinline__ void count_rows(
    const State* state, const Gradients& gradients, Write write) {
    __shared__ int counts[2 * EXPONENTS];
    for (int cell = threadIdx.x; cell < 2 * EXPONENTS; cell += THREADS) counts[cell] = 0;
    __syncthreads();
    const long long first = state->first, step = (long long)gridDim.x * THREADS;
    for (long long base = (long long)blockIdx.x * THREADS; base < gradients.n_rows; base += step) {
        const long long row = base + threadIdx.x;
        int exponents[2] = {0, 0};
        if (row < gradients.n_rows) {
            write(row);
            exponents[0] = (int)exponent_of(gradients.g[first + row]);
            exponents[1] = (int)exponent_of(gradients.h[first + row]);
        }
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            const unsigned peers = __match_any_sync(WHOLE_WARP, exponents[side]);
            if (exponents[side] != 0 && lane_id() == __ffs(peers) - 1) {
                atomicAdd(counts + side * EXPONENTS + exponents[side], __popc(peers));
            }
        }
    }
    __syncthreads();
    for (int cell = threadIdx.x; cell < 2 * EXPONENTS; cell += THREADS) {
        if (counts[cell] != 0) atomic_add(&writable(gradients.exponents[cell]), counts[cell]);
    }
}
