// What the two kernels that add rows to `summed` share. See histogram.cu.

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
            add(part, (int)group, part.first + start, part.first + stop);
        }
        at += to - from;
    }
}

__device__ __forceinline__ void add_to_bin(
    long long* summed, long long bin, long long g, long long h) {
    if (g != 0) atomic_add(summed + 2 * bin, g);
    if (h != 0) atomic_add(summed + 2 * bin + 1, h);
}

// Rows too large to pack go straight to `summed`.
// A warp owns a row, and calls `add(row, sums, g, h)`.
template <class Add>
__device__ __forceinline__ void walk_outliers(
    const State* state, const Gradients& gradients, const Page& page, const Lists& lists,
    const int* leaves, long long n_bins, long long* summed, Add add) {
    const int n_outliers = lists.plan[2 * state->n_pairs].count;
    for (long long index = (blockIdx.x * HISTOGRAM_THREADS + threadIdx.x) >> 5; index < n_outliers;
         index += gridDim.x * (HISTOGRAM_THREADS / 32)) {
        const int row = lists.outliers[index];
        const auto [g, h] = whole_row(state, gradients, page.first_row + row);
        const long long child = leaves[page.first_row + row] - state->first_child;
        add(row, summed + 2 * lists.plan[child].summed * n_bins, g, h);
    }
}
