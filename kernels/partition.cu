// Moving rows to this step's children, and listing the rows whose histograms are summed.
// Rows stay in place, with their node in `leaves`.

// A block owns a tile of rows, ROWS_PER_THREAD to a thread. It counts each list's new entries in
// shared memory, and then reserves room for them with one global atomic per list.
extern "C" __global__ void __launch_bounds__(THREADS, 1) route_rows(
    Growth growth, Features features, Page page, Lists lists, const int* packed, int* leaves,
    bool listing) {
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
            base = atomicAdd(&writable(lists.cursors[n_children]), __popc(peers));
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
        const int2 region = parent_region(growth, page, lists, child);
        counts[child] = part_of(region, child, before, counts[child]).x;
    }
    __syncthreads();
    int2* entries = (int2*)lists.entries;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        if (list[k] < 0) continue;
        entries[counts[list[k]] + rank[k]] = make_int2((int)(tile + k * THREADS), gradient[k]);
    }
}
