// LambdaMART's top pairs. The formulas are in backends/stages/pairs.py.
//
// A query's pairs are cut into tiles of 32 upper ranks by 32 lower ones. Each pair's terms go to
// shared memory, from where both its rows add them. Tiles are taken in reading order, so each row
// meets its partners in order of rank.

// One row's sums, while a thread adds a tile's terms to them.
struct RowSums {
    double sums[N_SUMS];

    // `partners` has a bit for each pair, and `beaten` for those in which this row is the better.
    __device__ void add(unsigned partners, unsigned beaten, const double* terms, int stride,
                        bool has_costs) {
#pragma unroll 1
        for (; partners != 0; partners &= partners - 1) {
            const int other = __ffs(partners) - 1;
            const double* term = terms + other * stride;
            const bool is_better = beaten >> other & 1;
            const double pull = (is_better ? sums[UP] : sums[DOWN]) + term[0];
            sums[UP] = is_better ? pull : sums[UP];
            sums[DOWN] = is_better ? sums[DOWN] : pull;
            sums[HESSIAN] += term[TILE_CELLS];
            if (has_costs && is_better) sums[BETTER_COST] += term[2 * TILE_CELLS];
            if (has_costs && !is_better) sums[WORSE_COST] += term[3 * TILE_CELLS];
        }
    }
};

// A block owns a query. It lists a tile's pairs whose gains differ, so that no lane idles while
// their terms are computed. Then its first warp adds for the lower rows, and its second for the
// upper ones, unless those are the same rows.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) sum_top_pairs(
    Ranked ranked, Pairing pairing, double* sums) {
    extern __shared__ double terms[];  // [pull, hessian and any two costs][upper][lower]
    __shared__ unsigned partners[32], beaten[32];  // For each upper row, a bit for each lower one.
    __shared__ unsigned short listed[32 * 32];
    __shared__ int n_listed;
    const long long start = ranked.starts[blockIdx.x];
    const int length = (int)(ranked.starts[blockIdx.x + 1] - start);
    if (length == 0) return;  // The whole block.
    const int n_top = (int)min((long long)length, pairing.n_pairs);
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    const bool has_costs = pairing.n_positions > 0;
    const auto query = describe_query(ranked, pairing, blockIdx.x);
    const double* gains = ranked.gains + start;
    if (threadIdx.x == 0) n_listed = 0;
    for (int top = 0, low = 0; top < n_top;) {
        const int n_upper = min(n_top - top, 32);
        const double lower_gain = gains[min(low + lane, length - 1)];
        __syncthreads();
#pragma unroll 1
        for (int upper = warp; upper < n_upper; upper += blockDim.x >> 5) {
            const double gain = gains[top + upper];
            const bool is_below = low + lane > top + upper && low + lane < length;
            const bool pairs = is_below && gain != lower_gain;
            const unsigned paired = __ballot_sync(WHOLE_WARP, pairs);
            const unsigned worse = __ballot_sync(WHOLE_WARP, gain > lower_gain);
            int first = 0;
            if (lane == 0) {
                partners[upper] = paired, beaten[upper] = worse;
                first = atomicAdd(&n_listed, __popc(paired));
            }
            first = __shfl_sync(WHOLE_WARP, first, 0);
            if (pairs) listed[first + __popc(paired & ((1u << lane) - 1))] = 32 * upper + lane;
        }
        __syncthreads();
#pragma unroll 1
        for (int index = threadIdx.x; index < n_listed; index += blockDim.x) {
            const int upper = listed[index] >> 5, lower = listed[index] & 31;
            const bool is_better = beaten[upper] >> lower & 1;
            const long long better = start + (is_better ? top + upper : low + lower);
            const long long worse = start + (is_better ? low + lower : top + upper);
            const auto [pull, hessian, better_cost, worse_cost] =
                pair_terms(ranked, pairing, query, better, worse);
            double* term = terms + 33 * upper + lower;
            term[0] = pull, term[TILE_CELLS] = hessian;
            if (has_costs) term[2 * TILE_CELLS] = better_cost, term[3 * TILE_CELLS] = worse_cost;
        }
        __syncthreads();
        if (threadIdx.x == 0) n_listed = 0;
        const bool is_lower = warp == 0 && low + lane < length;
        const bool is_upper = warp == (low != top) && lane < n_upper;
        if (is_lower || is_upper) {
            double* cells = sums + start + (is_lower ? low : top) + lane;
            RowSums row;
#pragma unroll
            for (int kind = 0; kind < N_SUMS; ++kind) {
                row.sums[kind] = is_lower && top == 0 ? 0.0 : cells[kind * ranked.n_rows];
            }
            unsigned above = 0, beats_it = 0;
            for (int upper = 0; is_lower && upper < n_upper; ++upper) {
                above |= (partners[upper] >> lane & 1) << upper;
                beats_it |= (beaten[upper] >> lane & 1) << upper;
            }
            row.add(above, ~beats_it, terms + lane, 33, has_costs);
            if (is_upper) row.add(partners[lane], beaten[lane], terms + 33 * lane, 1, has_costs);
#pragma unroll
            for (int kind = 0; kind < N_SUMS; ++kind) cells[kind * ranked.n_rows] = row.sums[kind];
        }
        low += 32;
        if (low >= length) low = top += 32;
    }
}
