// Choosing the nodes to split. The formulas are in backends/stages/nodes.py.
//
// The launcher supplies, after this file, a kernel that calls `choose` with the criterion's
// program.

// One block. Threads take the waiting nodes in order, and a scan numbers those that split.
template <class Split>
__device__ __forceinline__ void choose(const Growth& growth, Split split) {
    const State& state = *growth.state;
    long long first = state.head, stop = min(first + state.step_width, state.n_nodes), head = stop;
    if (state.symmetric) first = 0, stop = head = state.n_nodes;
    if (state.best_first) {
        Bid best = {0.0, -1};
        for (long long node = threadIdx.x; node < state.n_nodes; node += THREADS) {
            const Bid bid = {priority(growth, node), node};
            if (bid.beats(best)) best = bid;
        }
        best = block_winner(best);
        first = max(best.order, 0ll);
        stop = best.order + 1;
        head = best.order < 0 ? state.n_nodes : 0;
    }
    const long long room = room_for_pairs(growth);
    long long n_pairs = 0;
    for (long long base = first; base < stop; base += THREADS) {
        const long long node = base + threadIdx.x;
        const bool splits = node < stop && priority(growth, node) > 0.0;
        long long count;
        const long long rank = n_pairs + block_sum_before(splits, count);
        if (splits && rank < room) split(node, rank);
        n_pairs += count;
    }
    __syncthreads();
    if (threadIdx.x == 0) end_step(growth, min(n_pairs, room), head);
}
