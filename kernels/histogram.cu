// Adding the listed rows to `summed`, which holds an int64 (g, h) for each bin of each listed node.
//
// Only 32-bit shared atomics are native, so a block sums at most RUN packed rows in shared memory
// and then adds the cells that are not zero to `summed`. A block that has summed a whole list needs
// no atomics and no more bits: it stores int32 pairs in the first half of each feature's room, and
// says so in `is_short`, which has a flag for each row of `summed` and each group of features.

// A warp empties its 32 rows of 32 slots: g and h for 16 bins. It adds up the slots of each
// feature, which are `width` apart, and skews the rows so that a feature's cells lie in all the
// banks. Each lane then reads one, and the warp writes neighbouring words. `first` is where the
// feature in this lane's slot starts in `summed`, or negative for padding.
__device__ __forceinline__ void flush_tile(
    int* cells, long long* summed, long long first, int width, bool is_short) {
    constexpr int BATCH = 8;
    int* tile = cells + 32 * (threadIdx.x & ~31);
#pragma unroll 1
    for (int base = 0; base < 32; base += BATCH) {
        int held[BATCH];
#pragma unroll
        for (int k = 0; k < BATCH; ++k) held[k] = tile[32 * (base + k) + lane_id()];
#pragma unroll 1
        for (int flip = width; flip < 32; flip *= 2) {
#pragma unroll
            for (int k = 0; k < BATCH; ++k) held[k] += __shfl_xor_sync(WHOLE_WARP, held[k], flip);
        }
        __syncwarp();
#pragma unroll
        for (int k = 0; k < BATCH; ++k) {
            tile[32 * (base + k) + (lane_id() ^ (base + k))] = lane_id() < width ? held[k] : 0;
        }
    }
    __syncwarp();
#pragma unroll 4
    for (int slot = 0; slot < width; ++slot) {
        const long long start = __shfl_sync(WHOLE_WARP, first, slot);
        int& cell = cells[32 * threadIdx.x + (slot ^ lane_id())];
        const int sum = cell;
        cell = 0;
        if (start < 0 || sum == 0) continue;
        if (is_short) ((int*)(summed + start))[threadIdx.x] = sum;
        else atomic_add(summed + start + threadIdx.x, sum);
    }
}

// Features whose bins fit a byte, 32 to a group. Shared memory is [bin][32 slots of g, 32 of h], so
// a slot owns a bank. A lane reads four of a row's bytes, and the lanes of a warp that would share
// slots visit theirs in different orders: no data can cause a bank conflict. With 16 features or
// fewer a row takes fewer lanes (1 << lane_bits), and each feature gets several slots.
// `is_alone` says that no other page or worker adds to these histograms.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, 2) histogram(
    Growth growth, Gradients gradients, Page page, Lists lists,
    const unsigned* __restrict__ by_row, const long long* slot_bins, int n_groups, int lane_bits,
    long long n_bins, long long* summed, bool* is_short, bool is_alone) {
    extern __shared__ int cells[];
    constexpr int N_CELLS = 256 * 64, UNROLL = 4;
    static_assert(N_CELLS == 32 * HISTOGRAM_THREADS, "a thread flushes one row of slots");
    for (int cell = threadIdx.x; cell < N_CELLS; cell += HISTOGRAM_THREADS) cells[cell] = 0;
    __syncthreads();

    const int2* __restrict__ entries = (const int2*)lists.entries;
    const int turn = lane_id() >> 3, lanes = 1 << lane_bits, step = HISTOGRAM_THREADS >> lane_bits;
    unsigned slots = 0;  // Byte k: the offset of this lane's k-th slot.
    for (int k = 0; k < 4; ++k) slots |= (16 * (lane_id() & 7) + 4 * ((k + turn) & 3)) << 8 * k;
    const unsigned offsets[4] = {slots & 255, slots >> 8 & 255, slots >> 16 & 255, slots >> 24};
    const auto add_row = [&](unsigned word, int packed) {
        const unsigned turned = __funnelshift_r(word, word, 8 * turn);
        const int g = (short)packed, h = packed >> 16;
#pragma unroll
        for (int k = 0; k < 4; ++k) {  // The bin goes above the slot's offset.
            int* cell = (int*)((char*)cells + __byte_perm(turned, offsets[k], 0x5504 + 16 * k));
            atomicAdd(cell, g);
            atomicAdd(cell + 32, h);
        }
    };

    divide_regions(growth, page, lists);
    walk_line(growth, page, lists, n_groups, [&](int child, int group, int start, int stop) {
        const int sums = summed_row(growth, child);
        const bool is_whole =
            is_alone && stop - start == lists.cursors[child] && !lists.has_outliers[child];
        if (is_whole && threadIdx.x == 0) is_short[1ll * sums * n_groups + group] = true;
        const unsigned* words =
            by_row + (group * page.n_rows << lane_bits) + (threadIdx.x & (lanes - 1));
        int at = start + (threadIdx.x >> lane_bits);
        for (; at < stop - (UNROLL - 1) * step; at += UNROLL * step) {
            int2 entry[UNROLL];
            unsigned word[UNROLL];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) entry[k] = entries[at + k * step];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) word[k] = words[(long long)entry[k].x * lanes];
#pragma unroll
            for (int k = 0; k < UNROLL; ++k) add_row(word[k], entry[k].y);
        }
#pragma unroll 1
        for (; at < stop; at += step) {
            const int2 entry = entries[at];
            add_row(words[(long long)entry.x * lanes], entry.y);
        }
        __syncthreads();
        const long long bin = slot_bins[32 * group + lane_id()];
        const long long first = bin < 0 ? -1 : 2 * (sums * n_bins + bin);
        flush_tile(cells, summed, first, 4 * lanes, is_whole);
        __syncthreads();
    });

    walk_outliers(growth, gradients, page, lists, n_bins, summed,
                  [&](int row, long long* sums, long long g, long long h) {
        for (int group = 0; group < n_groups && lane_id() < 4 * lanes; ++group) {
            const long long first = slot_bins[32 * group + lane_id()];
            const unsigned* words = by_row + (group * page.n_rows + row) * lanes;
            const unsigned char* bins = (const unsigned char*)words;
            if (first >= 0) add_to_bin(sums, first + bins[lane_id()], g, h);
        }
    });
}
