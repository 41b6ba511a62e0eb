// Moving rows to this step's children, and listing the rows whose histograms are summed.
//
// A block copies the step's splits to shared memory once, and then strides over tiles of rows,
// ROWS_PER_THREAD to a thread. A row's node, bin and gradient are three loads that each need the
// one before, so a thread does each for all of its rows before it uses any.

constexpr int TILE = THREADS * ROWS_PER_THREAD;
using EachRow = int[ROWS_PER_THREAD];

// A split as rows need it.
struct Fork {
    int place;  // As in Features
    int bin;    // The last that goes left, or -1 for a set of categories
    bool default_left;
    bool is_listed[2];
};
static_assert(sizeof(Fork) == FORK_BYTES, "the launcher sizes the shared memory");

// The step in shared memory. Nodes before `oldest` are looked up in the tree itself.
struct Step {
    int first_child, n_pairs, oldest;
    Fork* forks;     // For each pair
    int* counts;     // For each child, and then the outliers
    short* pair_of;  // For each node from `oldest`: the pair that it splits into, or -1

    __device__ Step(const Growth& growth, const Features& features, int* shared)
        : first_child((int)growth.state->first_child), n_pairs((int)growth.state->n_pairs),
          oldest(max(first_child - NEWEST_NODES, 0)), forks((Fork*)shared),
          counts((int*)(forks + n_pairs)), pair_of((short*)(counts + 2 * n_pairs + 1)) {
#pragma unroll 1
        for (int at = threadIdx.x; at < first_child - oldest; at += THREADS) pair_of[at] = -1;
        __syncthreads();
#pragma unroll 1
        for (int pair = threadIdx.x; pair < n_pairs; pair += THREADS) {
            Fork& fork = forks[pair];
            fork.is_listed[0] = summed_row(growth, 2 * pair) >= 0;
            fork.is_listed[1] = summed_row(growth, 2 * pair + 1) >= 0;
            const int parent = growth.pairs[pair].parent;
            if (parent < 0) continue;
            if (parent >= oldest) pair_of[parent - oldest] = pair;
            const auto& branch = growth.nodes[parent];
            fork.place = features.places[branch.feature];
            fork.bin = branch.category_count > 0 ? -1 : growth.splits[parent].bin;
            fork.default_left = branch.default_left;
        }
        __syncthreads();
    }
};

// A thread's rows of a tile.
struct Tile {
    unsigned first;  // Counted from the page's first row.
    int n_left;      // In the page, from `first` on.

    __device__ Tile(const Page& page, unsigned start)
        : first(start + threadIdx.x), n_left((int)page.n_rows - (int)start - (int)threadIdx.x) {}
    __device__ bool has(int k) const { return k * THREADS < n_left; }
};

// `node_of` for a tile.
__device__ __forceinline__ void load_nodes(
    const Page& page, const Lists& lists, Tile tile, int n_nodes, EachRow& node) {
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) node[k] = 0;
    const unsigned char* bytes = lists.nodes + page.first_row + tile.first;
#pragma unroll 1
    for (int plane = 0; plane < planes_for(n_nodes); ++plane, bytes += lists.n_rows) {
        EachRow byte;
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) byte[k] = tile.has(k) ? bytes[k * THREADS] : 0;
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) node[k] |= byte[k] << 8 * plane;
    }
}

// Each row's child in this step, or a negative number if its node is not split.
__device__ __forceinline__ void find_children(
    const Growth& growth, const Page& page, const Step& step, Tile tile, const EachRow& node,
    EachRow& child) {
    EachRow pair, place, bin;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        pair[k] = tile.has(k) && node[k] >= step.oldest ? step.pair_of[node[k] - step.oldest] : -1;
    }
    if (step.oldest > 0) {
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) {
            if (!tile.has(k) || node[k] >= step.oldest) continue;
            pair[k] = (growth.nodes[node[k]].left - step.first_child) >> 1;
        }
    }
    int signs = 0;  // Negative if any feature is wide.
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        signs |= place[k] = pair[k] >= 0 ? step.forks[pair[k]].place : 0;
    }
    const long long n_rows = (int)page.n_rows;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        const unsigned char* narrow = page.narrow + (place[k] * n_rows + tile.first);
        bin[k] = (pair[k] | place[k]) >= 0 ? __ldg(narrow + k * THREADS) : 0;
    }
    if (signs < 0) {
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) {
            const int* wide = page.wide + (~place[k] * n_rows + tile.first);
            if (place[k] < 0) bin[k] = __ldg(wide + k * THREADS);
        }
    }
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        child[k] = -1;
        if (pair[k] < 0) continue;
        const Fork& fork = step.forks[pair[k]];
        child[k] = 2 * pair[k] + (bin[k] == MISSING_BIN ? !fork.default_left : bin[k] > fork.bin);
        if (fork.bin >= 0 || bin[k] == MISSING_BIN) continue;
        const int parent = growth.pairs[pair[k]].parent;
        child[k] = (int)child_for_bin(growth, parent, bin[k]) - step.first_child;
    }
}

// Rows that stay are written only in a plane that the tree has not needed until now.
__device__ __forceinline__ void store_nodes(
    const Page& page, const Lists& lists, const Step& step, Tile tile, const EachRow& child) {
    unsigned char* bytes = &writable(lists.nodes[page.first_row + tile.first]);
    const int n_planes = planes_for(step.first_child + 2 * step.n_pairs);
#pragma unroll 1
    for (int plane = 0; plane < n_planes; ++plane, bytes += lists.n_rows) {
        const bool is_new = plane >= planes_for(step.first_child);
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) {
            const int node = child[k] >= 0 ? step.first_child + child[k] : 0;
            if (child[k] >= 0 || (is_new && tile.has(k))) bytes[k * THREADS] = node >> 8 * plane;
        }
    }
}

// A block counts a tile's new entries in shared memory, and then reserves room for them with one
// global atomic for each list. The outliers' is one of those. `list` comes in as each row's child.
__device__ __forceinline__ void list_rows(
    const Growth& growth, const Page& page, const Lists& lists, const Step& step, Tile tile,
    const int* packed, EachRow& list) {
    const int outliers = 2 * step.n_pairs;
    EachRow gradient;
    packed += page.first_row + tile.first;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        const bool is_listed = list[k] >= 0 && step.forks[list[k] >> 1].is_listed[list[k] & 1];
        gradient[k] = is_listed ? packed[k * THREADS] : 0;
    }
#pragma unroll 1
    for (int at = threadIdx.x; at <= outliers; at += THREADS) step.counts[at] = 0;
    __syncthreads();
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        if (gradient[k] == OUTLIER) writable(lists.has_outliers[list[k]]) = 1;
        list[k] = gradient[k] == OUTLIER ? outliers : gradient[k] != 0 ? list[k] : -1;
        const unsigned peers = __match_any_sync(WHOLE_WARP, list[k]);
        const int leader = __ffs(peers) - 1;
        const bool leads = lane_id() == leader && list[k] >= 0;
        const int base = leads ? atomicAdd(step.counts + list[k], __popc(peers)) : 0;
        const int n_before = __popc(peers & ((1u << lane_id()) - 1u));
        // The row's rank in the tile's part of the list shares the list's register.
        list[k] = list[k] * TILE + __shfl_sync(WHOLE_WARP, base, leader) + n_before;
    }
    __syncthreads();
#pragma unroll 1
    for (int at = threadIdx.x; at <= outliers; at += THREADS) {
        const int count = step.counts[at];
        if (count == 0) continue;
        const int before = atomicAdd(&writable(lists.cursors[at]), count);
        const int2 region = at < outliers ? parent_region(growth, page, lists, at) : int2{};
        step.counts[at] = part_of(region, at, before, count).x;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; ++k) {
        if (list[k] < 0) continue;
        const int at = step.counts[list[k] / TILE] + list[k] % TILE, row = tile.first + k * THREADS;
        if (gradient[k] == OUTLIER) writable(lists.outliers[at]) = row;
        else ((int2*)lists.entries)[at] = make_int2(row, gradient[k]);
    }
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, ROUTING_BLOCKS) route_rows(
    Growth growth, Features features, Page page, Lists lists, const int* packed, bool listing) {
    extern __shared__ int shared[];
    if (growth.state->n_pairs == 0) return;  // The whole grid agrees.
    if (threadIdx.x == 0) writable(*lists.n_reached) = (int)growth.state->n_nodes;
    const Step step(growth, features, shared);
    for (unsigned start = TILE * blockIdx.x; start < page.n_rows; start += TILE * gridDim.x) {
        const Tile tile(page, start);
        EachRow node, child;
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) child[k] = tile.has(k) ? 1 : -1;  // The root
        if (step.first_child >= 0) {
            load_nodes(page, lists, tile, step.first_child, node);
            find_children(growth, page, step, tile, node, child);
            store_nodes(page, lists, step, tile, child);
        }
        if (listing) list_rows(growth, page, lists, step, tile, packed, child);
    }
}

// Each row's leaf goes to `leaves`, or else its value is added to `margins`. `page` has all the
// rows, but its bins are read only if `route_rows` has left out the last step.
extern "C" __global__ void __launch_bounds__(THREADS, ROUTING_BLOCKS) reach_leaves(
    Growth growth, Features features, Page page, Lists lists, int* leaves, double* margins) {
    extern __shared__ int shared[];
    const Step step(growth, features, shared);
    const int n_reached = *lists.n_reached;
    for (unsigned start = TILE * blockIdx.x; start < page.n_rows; start += TILE * gridDim.x) {
        const Tile tile(page, start);
        EachRow node, child;
        load_nodes(page, lists, tile, n_reached, node);
        if (n_reached < growth.state->n_nodes) {
            find_children(growth, page, step, tile, node, child);
#pragma unroll
            for (int k = 0; k < ROWS_PER_THREAD; ++k) {
                if (child[k] >= 0) node[k] = step.first_child + child[k];
            }
        }
        if (margins == nullptr) {
#pragma unroll
            for (int k = 0; k < ROWS_PER_THREAD; ++k) {
                if (tile.has(k)) leaves[tile.first + k * THREADS] = node[k];
            }
            continue;
        }
        double *own = margins + tile.first, sum[ROWS_PER_THREAD];
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) sum[k] = tile.has(k) ? own[k * THREADS] : 0.0;
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) sum[k] += growth.nodes[node[k]].value;
#pragma unroll
        for (int k = 0; k < ROWS_PER_THREAD; ++k) {
            if (tile.has(k)) own[k * THREADS] = sum[k];
        }
    }
}
