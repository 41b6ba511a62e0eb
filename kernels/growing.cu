// Choosing the nodes to split. The formulas are in backends/stages/nodes.py and best_first.py.
//
// The launcher supplies, after this file, a kernel that calls `choose` with the criterion's
// program.

// Adds the last step's children to the ranking. Gives the place of its first leaf, or its length.
__device__ __forceinline__ long long rank_children(
    const Growth& growth, const Ranking& ranking, long long& length) {
    const long long head = growth.state->head, n_children = 2 * growth.state->n_pairs;
    for (long long child = threadIdx.x; child < n_children; child += THREADS) {
        find_gap(growth, ranking, child);
    }
    __syncthreads();
    const long long stop = *ranking.length + n_children;
    for (long long index = head + threadIdx.x; index < stop; index += THREADS) {
        merge(growth, ranking, index);
    }
    length = merged_length(growth, ranking);
    __syncthreads();
    long long first_leaf = length;
    for (long long place = head + threadIdx.x; place < length; place += THREADS) {
        settle(ranking, place);
        if (is_leaf_at(ranking, place)) first_leaf = min(first_leaf, place);
    }
    return block_winner({0.0, first_leaf}).order;
}

// One block. Threads take the waiting nodes in order, or the ranking's places, and a scan numbers
// those that split.
template <class Split>
__device__ __forceinline__ void choose(const Growth& growth, const Ranking& ranking, Split split) {
    const State& state = *growth.state;
    const bool is_ranked = state.best_first;
    long long first = state.head, stop = min(first + state.step_width, state.n_nodes);
    if (state.symmetric) first = 0, stop = state.n_nodes;
    if (is_ranked) first = rank_children(growth, ranking, stop);
    const long long room = is_ranked ? room_for_leaves(growth, first) : room_for_pairs(growth);
    long long n_pairs = 0;
    for (long long base = first; base < stop && n_pairs < room; base += THREADS) {
        const long long at = base + threadIdx.x;
        const bool splits =
            at < stop && (is_ranked ? is_leaf_at(ranking, at) : priority(growth, at) > 0.0);
        long long count;
        const long long number = n_pairs + block_sum_before(splits, count);
        if (splits && number < room) {
            split(is_ranked ? take_leaf(growth, ranking, at, number) : at, number);
        }
        n_pairs += count;
    }
    __syncthreads();
    if (threadIdx.x > 0) return;
    if (is_ranked) end_ranked_step(growth, ranking, min(n_pairs, room), first, stop);
    else end_step(growth, min(n_pairs, room), stop);
}
