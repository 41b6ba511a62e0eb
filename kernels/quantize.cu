// Rounding the gradients. The formulas are in backends/stages/quantize.py.

// One block, whose threads each own a run of exponents. A scan gives each run its ranks.
extern "C" __global__ void __launch_bounds__(THREADS) set_scales(
    State* state, Gradients gradients) {
    constexpr int OWN = EXPONENTS / THREADS;
    __shared__ int found[3];
    long long n_slight = 0;
    for (int side = 1; side >= 0; --side) {  // The hessians first, for n_slight.
        long long* counts = &writable(gradients.exponents[side * EXPONENTS + threadIdx.x * OWN]);
        long long mine[OWN], sum = 0, count;
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const int exponent = threadIdx.x * OWN + k;
            if (exponent == EXPONENTS - 1) note_failure(state, counts[k]);
            mine[k] = exponent > 0 && exponent < EXPONENTS - 1 ? counts[k] : 0;
            sum += mine[k];
            counts[k] = 0;
        }
        if (threadIdx.x < 3) found[threadIdx.x] = 0;
        long long seen = block_sum_before(sum, count);
        if (side == 1) {
            const int n_below = (int)least_exponent(state, count) - (int)threadIdx.x * OWN;
            long long slight = 0;
#pragma unroll
            for (int k = 0; k < OWN; ++k) slight += k < n_below ? mine[k] : 0;
            block_sum_before(slight, n_slight);
        }
        const auto [median_rank, high_rank] = ranks_wanted(count, n_slight);
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const int exponent = threadIdx.x * OWN + k;
            if (seen < median_rank && median_rank <= seen + mine[k]) found[0] = exponent;
            if (seen < high_rank && high_rank <= seen + mine[k]) found[1] = exponent;
            if (seen < count && count <= seen + mine[k]) found[2] = exponent;
            seen += mine[k];
        }
        __syncthreads();
        if (threadIdx.x == 0) set_scale(state, side == 1, count, found[0], found[1], found[2]);
        __syncthreads();
    }
    if (threadIdx.x < 3) writable(gradients.sums[threadIdx.x]) = 0;
}

// Threads stride over the rows, and each block adds its three sums to `sums`.
extern "C" __global__ void __launch_bounds__(THREADS) round_gradients(
    const State* state, Gradients gradients) {
    long long sums[3] = {0, 0, 0};
    const long long step = (long long)gridDim.x * THREADS;
    for (long long row = (long long)blockIdx.x * THREADS + threadIdx.x; row < gradients.n_rows;
         row += step) {
        const auto [g, h] = whole_row(state, gradients, row);
        writable(gradients.packed[row]) = (int)pack(g, h);
        sums[0] += g;
        sums[1] += h;
        sums[2] += square(g);
    }
#pragma unroll
    for (int k = 0; k < 3; ++k) {
        long long total;
        block_sum_before(sums[k], total);
        if (threadIdx.x == k) atomic_add(&writable(gradients.sums[k]), total);
    }
}
