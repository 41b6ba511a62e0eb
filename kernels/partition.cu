// Moving rows to this step's children, and listing the rows whose histograms are summed.
//
// Rows stay in place, with their node in `leaves`. Each node owns a region of `entries` as long as
// it has rows. A left child's (row, packed gradient) entries fill its parent's region from the
// front, and a right child's from the back, in any order. Outliers go to a list of their own.

// Where a child's sums go in `summed`, or -1 if they are subtracted or not needed.
__device__ __forceinline__ int summed_row(const Growth& growth, int child) {
    const Pair& pair = growth.pairs[child >> 1];
    const int node = (int)growth.state->first_child + child;
    if (!pair.searched || node < 0) return -1;
    if (node == pair.smaller) return child >> 1;
    return pair.source < 0 ? (int)growth.state->step_width + (child >> 1) : -1;
}

__device__ __forceinline__ int2 parent_region(
    const Growth& growth, const int2* regions, int n_rows, int child) {
    const int parent = growth.pairs[child >> 1].parent;
    return parent < 0 ? make_int2(0, n_rows) : regions[parent];
}

// A block owns a tile of rows, ROWS_PER_THREAD to a thread. It counts each list's new entries in
// shared memory, and then reserves room for them with one global atomic per list.
extern "C" __global__ void __launch_bounds__(THREADS, 1) route_rows(
    Growth growth, Features features, Page page, Lists lists, const int* packed, int* leaves,
    const int2* regions, bool listing) {
    __shared__ int counts[2 * MOST_PAIRS];
    const int first_child = (int)growth.state->first_child;
    const int n_children = 2 * (int)growth.state->n_pairs;
    if (n_children == 0) return;  // The whole grid agrees.
    for (int child = threadIdx.x; child < n_children; child += THREADS) counts[child] = 0;
    __syncthreads();

    const long long tile = (long long)blockIdx.x * THREADS * ROWS_PER_THREAD + threadIdx.x;
    int list[ROWS_PER_THREAD], gradient[ROWS_PER_THREAD], rank[ROWS_PER_THREAD];
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {  // All the loads first, so that they overlap.
        const long long row = tile + k * THREADS, at = page.first_row + row;
        int node = row < page.n_rows ? (first_child < 0 ? 0 : leaves[at]) : -1;
        if (node >= 0 && first_child >= 0) {
            const bool is_leaf = growth.nodes[node].feature < 0;
            node = is_leaf ? -1 : (int)child_of(growth, features, page, node, row);
        }
        const bool is_summed = node >= 0 && listing && summed_row(growth, node - first_child) >= 0;
        gradient[k] = is_summed ? packed[at] : 0;
        list[k] = node;
    }
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        const int row = (int)(tile + k * THREADS);
        if (list[k] >= 0) leaves[page.first_row + row] = list[k];
        if (!listing) continue;
        const bool is_outlier = gradient[k] == OUTLIER;
        list[k] = gradient[k] != 0 ? list[k] - first_child : -1;
        if (is_outlier) atomicOr(&writable(lists.has_outliers[list[k]]), 1);
        const int key = is_outlier ? -2 : list[k];
        const unsigned peers = __match_any_sync(WHOLE_WARP, key);
        const int leader = __ffs(peers) - 1;
        int base = 0;
        if (lane_id() == leader && key >= 0) base = atomicAdd(counts + key, __popc(peers));
        if (lane_id() == leader && is_outlier) {
            base = atomicAdd(&writable(lists.cursors[2 * MOST_PAIRS]), __popc(peers));
        }
        rank[k] = __shfl_sync(WHOLE_WARP, base, leader) + __popc(peers & ((1u << lane_id()) - 1u));
        if (is_outlier) writable(lists.outliers[rank[k]]) = row;
        list[k] = key;
    }
    if (!listing) return;
    __syncthreads();
    for (int child = threadIdx.x; child < n_children; child += THREADS) {
        if (counts[child] == 0) continue;
        const int before = atomicAdd(&writable(lists.cursors[child]), counts[child]);
        const int2 region = parent_region(growth, regions, (int)page.n_rows, child);
        counts[child] = child & 1 ? region.y - before - counts[child] : region.x + before;
    }
    __syncthreads();
    int2* entries = (int2*)lists.entries;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        if (list[k] < 0) continue;
        entries[counts[list[k]] + rank[k]] = make_int2((int)(tile + k * THREADS), gradient[k]);
    }
}

// One block, with a thread for each child. It turns the cursors into regions and into the
// histogram kernels' line of work, and zeroes them. A region has room for the node's outliers and
// zero gradients only if it is what its sibling left, but no descendant lists those either.
// `is_alone` says that no other page or worker adds to these histograms.
extern "C" __global__ void __launch_bounds__(THREADS) plan_lists(
    Growth growth, Lists lists, int n_rows, int2* regions, bool is_alone) {
    const int first_child = (int)growth.state->first_child;
    const int n_children = 2 * (int)growth.state->n_pairs;
    int* cursors = &writable(lists.cursors[0]);
    long long line = 0;
    for (int base = 0; base < n_children; base += THREADS) {
        const int child = base + threadIdx.x;
        const bool exists = child < n_children;
        const int count = exists ? cursors[child] : 0;
        const int sibling = __shfl_xor_sync(WHOLE_WARP, count, 1);
        long long length;
        const long long start = line + block_sum_before(count > 0 ? count + FLUSH_COST : 0, length);
        line += length;
        if (!exists) continue;
        int2 region = parent_region(growth, regions, n_rows, child);
        const int summed = summed_row(growth, child);
        const int size = summed >= 0 ? count : region.y - region.x - sibling;
        region = child & 1 ? make_int2(region.y - size, region.y)
                           : make_int2(region.x, region.x + size);
        if (first_child + child >= 0) regions[first_child + child] = region;
        const bool may_be_short = is_alone && !lists.has_outliers[child];
        writable(lists.plan[child]) = {start, region.x, count, summed, may_be_short};
        cursors[child] = writable(lists.has_outliers[child]) = 0;
    }
    if (threadIdx.x == 0) {  // The end of the line, with the count of outliers.
        writable(lists.plan[n_children]) = {line, 0, cursors[2 * MOST_PAIRS], -1, false};
        cursors[2 * MOST_PAIRS] = 0;
    }
}
