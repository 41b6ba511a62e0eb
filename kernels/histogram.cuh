// What the two kernels that add rows to `summed` share. See histogram.cu.

// One block gives the children their regions. A region has room for the node's outliers and zero
// gradients only if it is what its sibling left, but no descendant lists those either.
__device__ __forceinline__ void divide_regions(
    const Growth& growth, const Page& page, const Lists& lists) {
    if (blockIdx.x != gridDim.x - 1) return;  // The last has the least other work.
    for (int child = threadIdx.x; child < 2 * growth.state->n_pairs; child += HISTOGRAM_THREADS) {
        const long long node = growth.state->first_child + child;
        const int2 region = parent_region(growth, page, lists, child);
        const int rest = region.y - region.x - lists.cursors[child ^ 1];
        const int size = summed_row(growth, child) >= 0 ? lists.cursors[child] : rest;
        if (node >= 0) ((int2*)lists.regions)[node] = part_of(region, child, 0, size);
    }
}

// A warp adds up the lengths on the line of the 32 lists from `first`, each lane as far as its own.
__device__ __forceinline__ long long line_through(const Lists& lists, int n_lists, int first) {
    const int count = first + lane_id() < n_lists ? lists.cursors[first + lane_id()] : 0;
    return warp_running_sum(count > 0 ? count + FLUSH_COST : 0);
}

// The work is a line: each list, once for each group of features, plus FLUSH_COST rows for its
// flush. Each block takes an equal stretch, and calls `add(child, group, start, stop)` on its
// parts. Every warp measures the line for itself, since the sums may take all the shared memory.
template <class Add>
__device__ __forceinline__ void walk_line(
    const Growth& growth, const Page& page, const Lists& lists, int n_groups, Add add) {
    const int n_lists = 2 * (int)growth.state->n_pairs;
    long long length = 0;
    for (int child = lane_id(); child < n_lists; child += 32) {
        if (lists.cursors[child] > 0) length += lists.cursors[child] + FLUSH_COST;
    }
    length = __shfl_sync(WHOLE_WARP, warp_running_sum(length), 31) * n_groups;
    const long long share = max((length + gridDim.x - 1) / gridDim.x, 2ll * FLUSH_COST);
    long long into = share * blockIdx.x;  // From where the list of `child` starts.
    int child = 0;
    for (long long left = min(share, length - into); left > 0;) {
        const int count = lists.cursors[child];
        const long long size = count > 0 ? count + FLUSH_COST : 0;
        if (into >= size * n_groups) {
            const long long end = line_through(lists, n_lists, child) * n_groups;
            const int n_passed = __popc(__ballot_sync(WHOLE_WARP, end <= into));
            into -= __shfl_sync(WHOLE_WARP, end, n_passed - 1);
            child += n_passed;
            continue;
        }
        const long long group = into / size, from = into - group * size;
        const long long to = min(min(size, from + left), max(from, 1ll * FLUSH_COST) + RUN);
        into += to - from;
        left -= to - from;
        if (to <= FLUSH_COST) continue;
        const int first = part_of(parent_region(growth, page, lists, child), child, 0, count).x;
        const int start = (int)max(from - FLUSH_COST, 0ll), stop = (int)(to - FLUSH_COST);
        add(child, (int)group, first + start, first + stop);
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
    const Growth& growth, const Gradients& gradients, const Page& page, const Lists& lists,
    long long n_bins, long long* summed, Add add) {
    const State* state = growth.state;
    const int n_outliers = lists.cursors[2 * state->n_pairs];
    for (long long index = (blockIdx.x * HISTOGRAM_THREADS + threadIdx.x) >> 5; index < n_outliers;
         index += gridDim.x * (HISTOGRAM_THREADS / 32)) {
        const int row = lists.outliers[index];
        const auto [g, h] = whole_row(state, gradients, page.first_row + row);
        const int node = node_of(lists, (int)state->n_nodes, page.first_row + row);
        const int child = node - (int)state->first_child;
        add(row, summed + 2 * n_bins * summed_row(growth, child), g, h);
    }
}
