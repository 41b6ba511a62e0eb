// Finding each child's best split from the histograms. The scores are in backends/stages/.
//
// `candidates` has a row for each child: a Split for each feature, and then one more for each
// categorical feature, whose categories are tried from both ends.

constexpr int SEARCH_RUN = 256;  // Bins of one feature that are in shared memory at a time.

// With a gap after every eighth bin, lanes can read 1, 2, 4 or 8 bins apart with no bank conflict.
using Run = longlong2[SEARCH_RUN + SEARCH_RUN / 8];
__device__ __forceinline__ int padded(int bin) { return bin + (bin >> 3); }

// A warp copies a run of bins to shared memory, and zeroes them if they are in `summed`.
__device__ __forceinline__ void load_run(Bins bins, bool zeroes, int start, int length, Run& run) {
    constexpr int OWN = SEARCH_RUN / 32;
    const int n_words = bins.words == nullptr ? 0 : bins.is_short ? (length + 1) >> 1 : length;
    longlong2 *words = bins.words + start + lane_id(), held[OWN] = {};
#pragma unroll
    for (int k = 0; k < OWN; ++k) {  // All the loads first, so that they overlap.
        if (32 * k < n_words - lane_id()) held[k] = words[32 * k];
    }
    longlong2* place = run + padded(lane_id() << bins.is_short);
#pragma unroll
    for (int k = 0; k < OWN; ++k) {
        if (zeroes && !is_empty(held[k])) words[32 * k] = make_longlong2(0, 0);
        if (!bins.is_short) {
            place[padded(32 * k)] = held[k];
        } else if (k < OWN / 2) {
            place[padded(64 * k)] = Bins::halves(held[k].x);
            place[padded(64 * k) + 1] = Bins::halves(held[k].y);
        }
    }
}

// A block takes the smaller child's run from the parent's. It stores each child's in its slot,
// unless that child will have no children to search. `first` is the run's place among all the bins.
__device__ __forceinline__ void subtract_run(
    const Growth& growth, const Sums& sums, Pair pair, long long first, int length, Run* runs) {
    const auto room = [&](int node, int slot) {
        const bool keeps =
            pair.kept && slot >= 0 && growth.totals[node].h >> 1 >= growth.state->least_h;
        return keeps ? (longlong2*)sums.slots + slot * sums.n_bins + first : nullptr;
    };
    longlong2 *spare = room(pair.smaller, pair.spare), *source = room(pair.larger, pair.source);
#pragma unroll 1
    for (int at = threadIdx.x; at < length; at += SEARCH_THREADS) {
        const longlong2 smaller_sum = runs[0][padded(at)];
        if (spare) spare[at] = smaller_sum;
        if (pair.source < 0 || is_empty(smaller_sum)) continue;
        const longlong2 larger_sum = runs[1][padded(at)] = runs[1][padded(at)] - smaller_sum;
        if (source) source[at] = larger_sum;
    }
}

// A warp scores the thresholds after a run's first `length` bins, and a lane some neighbouring
// ones. An empty bin would only tie with the one before it, so it is passed over, unless it is
// among the few that random_thresholds leaves. `carried` takes the missing bin, and the sum so far,
// from run to run.
__device__ __forceinline__ void score_run(
    const Growth& growth, const Sums& sums, int node, int feature, int n_bins, int start,
    int length, const Run& run, longlong2* carried) {
    const int own = (length + 31) >> 5, first = lane_id() * own, stop = min(first + own, length);
    // Bits for the lane's bins: those to add up, and 16 higher, those of them not to try.
    unsigned filled = 0;
#pragma unroll 1
    for (int at = first; at < stop && growth.state->random_thresholds > 0; ++at) {
        const int bin = start + at;
        const bool is_drawn = next_drawn(growth.state, node, feature, n_bins, bin) == bin;
        filled |= (is_drawn ? 1 : 0x10001) << (at - first);
    }
    longlong2 left = {};
#pragma unroll 1
    for (int at = first; at < stop; ++at) {
        const longlong2 sum = run[padded(at)];
        left = left + sum;
        filled |= !is_empty(sum) << (at - first);
    }
    const longlong2 missing = start == 0 ? run[0] : carried[0];
    longlong2 through = make_longlong2(warp_running_sum(left.x), warp_running_sum(left.y));
    if (start > 0) through = through + carried[1];
    __syncwarp();
    if (lane_id() == 31) carried[0] = missing, carried[1] = through;
    left = through - left;

    double merit = no_bid().merit;
    int rank = 0;  // The bin, above whether missing values go left.
    const auto try_bins = [&](const State* state, const Totals* total, int sign) {
        while (filled != 0) {
            const int bit = __ffs(filled) - 1, at = first + bit;
            const bool is_passed_over = filled >> bit & 0x10000;
            filled &= ~(0x10001u << bit);
            left = left + run[padded(at)];
            if (is_passed_over) continue;
#pragma unroll 1
            for (int way = start + at == 0; way < 1 + !is_empty(missing); ++way) {
                const longlong2 sum = way ? left : left - missing;
                const double score = split_score(state, total, sign, sum.x, sum.y);
                if (score > merit) merit = score, rank = 2 * at + way;
            }
        }
    };
    const State state = *growth.state;
    const Totals total = growth.totals[node];
    if (state.bounded == 0) try_bins(&state, &total, 0);  // These few fields stay in registers.
    else try_bins(growth.state, growth.totals + node, growth.signs[feature]);

    double most = merit;
#pragma unroll
    for (int flip = 16; flip > 0; flip /= 2) {
        most = larger(most, __shfl_xor_sync(WHOLE_WARP, most, flip));
    }
    // The first of the best lanes goes back to its bin for the sums.
    if (lane_id() != __ffs(__ballot_sync(WHOLE_WARP, merit == most)) - 1) return;
    const long long row = (node - growth.state->first_child) * sums.n_candidates;
    const Split* split = sums.candidates + row + feature;
    if (start > 0 && merit <= split->merit) return;
#pragma unroll 1
    for (int at = (rank >> 1) + 1; at < stop; ++at) left = left - run[padded(at)];
    if (!(rank & 1)) left = left - missing;
    record_split(split, merit, 0.0, order_of(feature, start, 0) + rank, left.x, left.y, 0);
}

// Blocks stride over the features of the pairs, and each of a block's two warps takes one child.
// One loop covers the runs too: out of an inner one, the compiler would hoist addresses and spill.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 12) search_numbers(
    Growth growth, Features features, Sums sums, int n_features) {
    static_assert(SEARCH_THREADS == 64, "a warp for each child");
    __shared__ Run runs[2];
    __shared__ longlong2 carried[2][2];
    const int side = threadIdx.x >> 5;
    for (unsigned item = blockIdx.x, next = 0; item < growth.state->n_pairs * n_features;) {
        const int number = item / n_features, feature = item % n_features, start = next;
        const long long first = features.offsets[feature] + start;
        const int rest = (int)(features.offsets[feature + 1] - first);
        const int length = min(rest, SEARCH_RUN);
        next += SEARCH_RUN;
        if (rest <= SEARCH_RUN) item += gridDim.x, next = 0;
        const Pair& pair = growth.pairs[number];
        if (!pair.searched) continue;
        const Bins bins(growth, features, sums, number, feature, side);
        __syncwarp();  // The last run has been scored.
        load_run(bins, !side || pair.source < 0, start, length, runs[side]);
        __syncthreads();
        subtract_run(growth, sums, pair, first, length, runs);
        __syncthreads();
        const int node = side ? pair.larger : pair.smaller;
        if (node < 0 || features.is_categorical[feature]) continue;
        // The last bin cannot go left.
        const int n_tried = may_split(growth, features, node, feature) ? min(rest - 1, length) : 0;
        score_run(growth, sums, node, feature, start + rest, start, n_tried, runs[side],
                  carried[side]);
    }
}

// A block owns a child: it finds the best of its candidates, and sorts that one's categories.
// It also empties the child's list of rows, and resets its flags in `is_short`.
extern "C" __global__ void __launch_bounds__(THREADS) pick_splits(
    Growth growth, Features features, Sums sums, int n_features, const int* list_of, Lists lists) {
    __shared__ int winning_column;
    const int child = blockIdx.x, node = (int)growth.state->first_child + child;
    if (child >= 2 * growth.state->n_pairs) return;  // The whole block.
    if (threadIdx.x == 0) empty_list(growth, lists, child);
    if (node < 0 || !growth.pairs[child >> 1].searched) return;
    const int summed = summed_row(growth, child);
    for (int group = threadIdx.x; summed >= 0 && group < sums.n_groups; group += THREADS) {
        writable(sums.is_short[summed * sums.n_groups + group]) = false;
    }
    const Split* candidates = sums.candidates + child * sums.n_candidates;
    Bid best = no_bid();
    int best_column = 0;
    for (int column = threadIdx.x; column < sums.n_candidates; column += THREADS) {
        const Split& split = candidates[column];
        const Bid bid = {split.merit, order_of(split.feature, split.bin, split.default_left)};
        if (bid.beats(best)) best = bid, best_column = column;
    }
    const Bid winner = block_winner(best);
    if (winner.order < 0) return;  // The whole block.
    if (winner.order == best.order) {
        adopt_split(growth, features, node, candidates + best_column);
        winning_column = best_column;
    }
    __syncthreads();
    const Split& split = candidates[winning_column];
    const long long n_lists = 2 * (sums.n_candidates - n_features);
    const int end = winning_column >= n_features;
    const long long start = (child * n_lists + 2 * list_of[split.feature] + end) * growth.list_size;
    for (int index = threadIdx.x; index < split.n_categories; index += THREADS) {
        adopt_category(growth, node, sums.listed, start, split.n_categories, index);
    }
}
