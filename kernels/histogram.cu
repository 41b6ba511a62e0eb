// Adding the listed rows to `staged`, which holds an int64 (g, h) for each bin of each built node.
//
// Only 32-bit shared atomics are native, so a block sums at most RUN packed rows in shared memory
// and then adds the cells that are not zero to `staged`.

// The work is a line: each list, once for each group of features, plus FLUSH_COST rows for its
// flush. Each block takes an equal stretch, and calls `add(list, group, start, stop)` on its parts.
template <class Add>
__device__ __forceinline__ void walk_line(const Plan* plan, int n_lists, int n_groups, Add add) {
    const long long length = plan[n_lists].start * n_groups;
    const long long share = max((length + gridDim.x - 1) / gridDim.x, 2ll * FLUSH_COST);
    long long at = share * blockIdx.x;
    const long long end = min(at + share, length);
    int list = 0;
    while (at < end) {
        for (int high = n_lists; high - list > 1;) {  // The last list that starts by `at`.
            const int middle = (list + high) >> 1;
            if (plan[middle].start * n_groups <= at) list = middle; else high = middle;
        }
        const Plan part = plan[list];
        const long long size = part.count + FLUSH_COST, into = at - part.start * n_groups;
        const long long group = into / size, from = into - group * size;
        const long long to = min(min(size, from + end - at), max(from, 1ll * FLUSH_COST) + RUN);
        if (to > FLUSH_COST) {
            const int start = (int)max(from - FLUSH_COST, 0ll), stop = (int)(to - FLUSH_COST);
            add(part.staged, (int)group, part.first + start, part.first + stop);
        }
        at += to - from;
    }
}

__device__ __forceinline__ void add_to_bin(
    long long* staged, long long bin, long long g, long long h) {
    if (g != 0) atomic_add(staged + 2 * bin, g);
    if (h != 0) atomic_add(staged + 2 * bin + 1, h);
}

// Rows too large to pack go straight to `staged`.
// A warp owns a row, and calls `add(row, sums, g, h)`.
template <class Add>
__device__ __forceinline__ void walk_outliers(
    const State* state, const Gradients& gradients, const Page& page, const Lists& lists,
    const int* leaves, long long n_bins, long long* staged, Add add) {
    const int n_outliers = lists.plan[2 * state->n_pairs].count;
    for (long long index = (blockIdx.x * HISTOGRAM_THREADS + threadIdx.x) >> 5; index < n_outliers;
         index += gridDim.x * (HISTOGRAM_THREADS / 32)) {
        const int row = lists.outliers[index];
        const auto [g, h] = whole_row(state, gradients, page.first_row + row);
        const long long fresh = leaves[page.first_row + row] - state->first_fresh;
        add(row, staged + 2 * lists.plan[fresh].staged * n_bins, g, h);
    }
}

// Features whose bins fit a byte, 32 to a group. Shared memory is [bin][32 slots of g, 32 of h], so
// a slot owns a bank. A lane reads four of a row's bytes, and the lanes of a warp that would share
// slots visit theirs in different orders: no data can cause a bank conflict. With 16 features or
// fewer a row takes fewer lanes (1 << lane_bits), and each feature gets several slots.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, 2) histogram(
    const State* state, Gradients gradients, Page page, Lists lists, const int* leaves,
    const unsigned* __restrict__ by_row, const long long* slot_bins, int n_groups, int lane_bits,
    long long n_bins, long long* staged) {
    extern __shared__ int cells[];
    constexpr int N_CELLS = 256 * 64, UNROLL = 4;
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

    const int n_lists = 2 * (int)state->n_pairs;
    walk_line(lists.plan, n_lists, n_groups, [&](int row, int group, int start, int stop) {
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

        // A lane flushes its own slot, two neighbouring bins at a time: they share a sector.
        const long long first = slot_bins[32 * group + lane_id()];
        long long* sums = staged + 2 * (row * n_bins + first);
        for (int pair = threadIdx.x >> 5; pair < 128; pair += HISTOGRAM_THREADS / 32) {
#pragma unroll
            for (int bin = 2 * pair; bin < 2 * pair + 2; ++bin) {
                int* cell = cells + 64 * bin + lane_id();
                if (first >= 0) add_to_bin(sums, bin, cell[0], cell[32]);
                cell[0] = cell[32] = 0;
            }
        }
        __syncthreads();
    });

    walk_outliers(state, gradients, page, lists, leaves, n_bins, staged,
                  [&](int row, long long* sums, long long g, long long h) {
        for (int group = 0; group < n_groups && lane_id() < 4 * lanes; ++group) {
            const long long first = slot_bins[32 * group + lane_id()];
            const unsigned* words = by_row + (group * page.n_rows + row) * lanes;
            const unsigned char* bins = (const unsigned char*)words;
            if (first >= 0) add_to_bin(sums, first + bins[lane_id()], g, h);
        }
    });
}

// Features with more bins, one to a group, a thread to a row. The first WIDE_BINS bins of a feature
// are summed in shared memory, and rows in any further ones go straight to `staged`.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS) wide_histogram(
    const State* state, Gradients gradients, Page page, Lists lists, const int* leaves,
    Features features, const int* wide, int n_wide, long long n_bins, long long* staged) {
    __shared__ int cells[2 * WIDE_BINS];
    for (int cell = threadIdx.x; cell < 2 * WIDE_BINS; cell += HISTOGRAM_THREADS) cells[cell] = 0;
    __syncthreads();
    const int n_lists = 2 * (int)state->n_pairs;
    walk_line(lists.plan, n_lists, n_wide, [&](int row, int group, int start, int stop) {
        const long long first = features.offsets[wide[group]];
        long long* sums = staged + 2 * (row * n_bins + first);
        for (int at = start + threadIdx.x; at < stop; at += HISTOGRAM_THREADS) {
            const int2 entry = ((const int2*)lists.entries)[at];
            const int bin = page.wide[group * page.n_rows + entry.x];
            if (bin < WIDE_BINS) {
                atomicAdd(cells + bin, (int)(short)entry.y);
                atomicAdd(cells + WIDE_BINS + bin, entry.y >> 16);
            } else {
                add_to_bin(sums, bin, (short)entry.y, entry.y >> 16);
            }
        }
        __syncthreads();
        const int size = (int)min(features.offsets[wide[group] + 1] - first, 1ll * WIDE_BINS);
        for (int bin = threadIdx.x; bin < size; bin += HISTOGRAM_THREADS) {
            add_to_bin(sums, bin, cells[bin], cells[WIDE_BINS + bin]);
            cells[bin] = cells[WIDE_BINS + bin] = 0;
        }
        __syncthreads();
    });

    walk_outliers(state, gradients, page, lists, leaves, n_bins, staged,
                  [&](int row, long long* sums, long long g, long long h) {
        for (int group = lane_id(); group < n_wide; group += 32) {
            const int bin = page.wide[group * page.n_rows + row];
            add_to_bin(sums, features.offsets[wide[group]] + bin, g, h);
        }
    });
}

// The row-major copy: (groups, rows, 1 << lane_bits) words. A thread makes one word.
extern "C" __global__ void __launch_bounds__(THREADS) copy_by_row(
    Page page, int n_narrow, int lane_bits, unsigned* by_row) {
    const long long index = (long long)blockIdx.x * THREADS + threadIdx.x, row = index >> lane_bits;
    if (row >= page.n_rows) return;
    for (int group = blockIdx.y; 32 * group < n_narrow; group += gridDim.y) {
        const int first = 32 * group + 4 * (threadIdx.x & ((1 << lane_bits) - 1));
        unsigned word = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            if (first + k >= n_narrow) continue;
            word |= (unsigned)page.narrow[(first + k) * page.n_rows + row] << 8 * k;
        }
        by_row[(group * page.n_rows << lane_bits) + index] = word;
    }
}
