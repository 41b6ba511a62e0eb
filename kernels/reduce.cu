// Exact sums of a program's terms. See portable/exact.py for the limbs.
//
// The launcher supplies LIMBS, WIDTH, THREADS, `split_term` and, after this file, a kernel that
// calls `accumulate` with the program.

// A 64-bit add in shared memory from native 32-bit atomics: whoever wraps the low word carries.
__device__ __forceinline__ void add_in_halves(unsigned* low, unsigned* high, long long amount) {
    unsigned low_part = (unsigned)amount;
    unsigned high_part = (unsigned)(amount >> 32);
    if (low_part != 0u) high_part += (unsigned)(atomicAdd(low, low_part) + low_part < low_part);
    if (high_part != 0u) atomicAdd(high, high_part);
}

__device__ __forceinline__ void add_to_limb(long long* limb, long long amount) {
    if (amount != 0) atomicAdd((unsigned long long*)limb, (unsigned long long)amount);
}

// Threads stride over the indices. A block keeps `copies` (a power of two) of every limb in shared
// memory, side by side, and a lane adds to copy `lane % copies`: with 32 of them each lane has a
// bank to itself. At the end the block adds its non-zero limbs to `sums`. With `copies` = 0 the
// limbs do not fit, and terms go straight to `sums`, spread over the many groups.
template <class Stage>
__device__ __forceinline__ void accumulate(
    Stage stage, long long count, int n_limbs, int copies, unsigned* cells, long long* sums) {
    const int n_cells = n_limbs * copies;
    unsigned* lows = cells;
    unsigned* highs = cells + n_cells;
    for (int cell = threadIdx.x; cell < 2 * n_cells; cell += THREADS) cells[cell] = 0u;
    __syncthreads();

    const int copy = threadIdx.x & (copies - 1);
    const long long step = (long long)gridDim.x * THREADS;
    for (long long index = (long long)blockIdx.x * THREADS + threadIdx.x; index < count;
         index += step) {
        double terms[WIDTH];
        const long long group = stage(index, terms);
        if (group < 0) continue;
#pragma unroll
        for (int column = 0; column < WIDTH; ++column) {
            const auto [limb, low, middle, high] = split_term(terms[column]);
            const long long first = (group * WIDTH + column) * LIMBS + limb;
            if (copies == 0) {
                add_to_limb(sums + first, low);
                add_to_limb(sums + first + 1, middle);
                add_to_limb(sums + first + 2, high);
            } else {
                const int cell = (int)first * copies + copy;
                add_in_halves(lows + cell, highs + cell, low);
                add_in_halves(lows + cell + copies, highs + cell + copies, middle);
                add_in_halves(lows + cell + 2 * copies, highs + cell + 2 * copies, high);
            }
        }
    }
    __syncthreads();

    if (copies == 0) return;
    for (int limb = threadIdx.x; limb < n_limbs; limb += THREADS) {
        unsigned long long amount = 0;
        for (int turn = 0; turn < copies; ++turn) {
            const int cell = limb * copies + ((turn + limb) & (copies - 1));  // A bank per lane.
            amount += ((unsigned long long)highs[cell] << 32) | lows[cell];
        }
        add_to_limb(sums + limb, (long long)amount);
    }
}
