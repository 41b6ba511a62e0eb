// The lists of rows whose histograms a step sums: `route_rows` fills them, the histogram kernels
// read them, and `pick_splits` empties them.
//
// Each node owns a region of `entries` as long as it has rows. A left child's (row, packed
// gradient) entries fill its parent's region from the front, and a right child's from the back, in
// any order. `cursors` counts each child's. Outliers go to one more list, counted after those.

// Rows stay in place. `nodes` has a plane for each byte of their nodes' numbers, and a tree uses
// only the planes that its nodes so far need: none for the root, and one for up to 256 nodes.
__device__ __forceinline__ int planes_for(int n_nodes) {
    return (39 - __clz(max(n_nodes, 1) - 1)) >> 3;
}

// A row's node, if the tree had `n_nodes` when the row was last routed.
__device__ __forceinline__ int node_of(const Lists& lists, int n_nodes, long long row) {
    int node = 0;
#pragma unroll 1
    for (int plane = 0; plane < planes_for(n_nodes); ++plane) {
        node |= lists.nodes[plane * lists.n_rows + row] << 8 * plane;
    }
    return node;
}

// Where a child's sums go in `summed`, or -1 if they are subtracted or not needed.
__device__ __forceinline__ int summed_row(const Growth& growth, int child) {
    const Pair& pair = growth.pairs[child >> 1];
    const int node = (int)growth.state->first_child + child;
    if (!pair.searched || node < 0) return -1;
    if (node == pair.smaller) return child >> 1;
    return pair.source < 0 ? (int)growth.state->step_width + (child >> 1) : -1;
}

__device__ __forceinline__ int2 parent_region(
    const Growth& growth, const Page& page, const Lists& lists, int child) {
    const int parent = growth.pairs[child >> 1].parent;
    return parent < 0 ? make_int2(0, (int)page.n_rows) : ((const int2*)lists.regions)[parent];
}

// The part of its parent's region that holds `size` of a child's entries, after its first `before`.
__device__ __forceinline__ int2 part_of(int2 region, int child, int before, int size) {
    const int start = child & 1 ? region.y - before - size : region.x + before;
    return make_int2(start, start + size);
}

// To be called for every child that is searched, and for child 0 in any case.
__device__ __forceinline__ void empty_list(const Growth& growth, const Lists& lists, int child) {
    writable(lists.cursors[child]) = writable(lists.has_outliers[child]) = 0;
    if (child == 0) writable(lists.cursors[2 * growth.state->n_pairs]) = 0;
}
