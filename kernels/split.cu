// Finding each child's best split from the histograms. The scores are in backends/stages/.
//
// `candidates` has a row for each child, with a Split for each feature.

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

// What a warp takes from one run of a feature to the next.
struct Carried {
    longlong2 missing, through;  // The missing bin, and the sum so far.
    Interval best;
};

__device__ __forceinline__ float warp_largest(float value) {
#pragma unroll
    for (int flip = 16; flip > 0; flip /= 2) {
        value = max(value, __shfl_xor_sync(WHOLE_WARP, value, flip));
    }
    return value;
}

// A warp finds the best of the thresholds after a run's first `length` bins, and a lane tries some
// neighbouring ones. An empty bin would only tie with the one before it, so it is passed over,
// unless it is among the few that random_thresholds leaves.
//
// Bounds in float32 nearly always leave one contender, which is recorded with no score. Only if
// they leave more does the warp use float64, to choose among those.
__device__ __forceinline__ void search_run(
    const Growth& growth, const Sums& sums, int node, int feature, int n_bins, int start,
    int length, const Run& run, Carried& carried) {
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
    const longlong2 missing = start == 0 ? run[0] : carried.missing;
    longlong2 through = make_longlong2(warp_running_sum(left.x), warp_running_sum(left.y));
    if (start > 0) through = through + carried.through;
    // `best` holds the lane's best score, and `contenders` has a bit for each choice that may have
    // it. Choice 2 * k + way + 1 is the lane's bin k, where `way` is whether missing values go
    // left. Lane 0's choice 0 is the split that the earlier runs recorded.
    Interval best = {-0x1p127f, -endless()};
    if (start > 0 && lane_id() == 0) best = carried.best;
    unsigned contenders = 1;
    __syncwarp();
    if (lane_id() == 31) carried.missing = missing, carried.through = through;
    left = through - left;

    const Screen screen(*growth.state, growth.totals[node], growth.signs[feature]);
    const auto try_bins = [&](auto bound) {
        while (filled != 0) {
            const int bit = __ffs(filled) - 1, at = first + bit;
            const bool is_passed_over = filled >> bit & 0x10000;
            filled &= ~(0x10001u << bit);
            left = left + run[padded(at)];
            if (is_passed_over) continue;
#pragma unroll 1
            for (int way = start + at == 0; way < 1 + !is_empty(missing); ++way) {
                const Interval score = bound(way ? left : left - missing);
                if (score.low > best.high) contenders = 0;
                if (score.high >= best.low) contenders |= 2 << (2 * bit + way);
                best = {max(best.low, score.low), max(best.high, score.high)};
            }
        }
    };
    if (screen.is_plain) try_bins([&](longlong2 sum) { return screen.bound<true>(sum); });
    else try_bins([&](longlong2 sum) { return screen.bound<false>(sum); });
    if (start == 0 || lane_id() > 0) contenders &= ~1u;
    best.low = warp_largest(best.low);
    if (best.high < best.low) contenders = 0;

    const long long row = (node - growth.state->first_child) * sums.n_features;
    const Split* split = sums.candidates + row + feature;
    const auto left_of = [&](int choice) {  // Goes back from the lane's last bin.
        longlong2 sum = choice & 1 ? left - missing : left;
#pragma unroll 1
        for (int at = first + ((choice + 1) >> 1); at < stop; ++at) sum = sum - run[padded(at)];
        return sum;
    };
    int choice = __ffs(contenders) - 1;
    unsigned winners = __ballot_sync(WHOLE_WARP, contenders != 0);
    if (__any_sync(WHOLE_WARP, __popc(winners) > 1 || __popc(contenders) > 1)) {
        Bid bid = no_bid();
#pragma unroll 1
        for (; contenders != 0; contenders &= contenders - 1) {
            const int next = __ffs(contenders) - 1;
            const longlong2 sum =
                next > 0 ? left_of(next) : make_longlong2(split->left_g, split->left_h);
            const double score =
                split_score(growth.state, growth.totals + node, screen.sign, sum.x, sum.y);
            if (score > bid.merit) bid = {score, lane_id()}, choice = next;
        }
        winners = 1u << max((int)warp_winner<true>(bid).order, 0);
        __syncwarp();  // Lane 0 has read the record.
    }
    if (lane_id() != max(__ffs(winners) - 1, 0)) return;
    carried.best = best;
    if (start > 0 && choice <= 0) return;
    const longlong2 sum = choice > 0 ? left_of(choice) : make_longlong2(0, 0);
    const long long order = order_of(feature, start + first, 0) + max(choice - 1, 0);
    record_split(split, no_bid().merit, 0.0, order, sum.x, sum.y, 0);
}

// Blocks stride over the features of the pairs, and each of a block's two warps takes one child.
// One loop covers the runs too: out of an inner one, the compiler would hoist addresses and spill.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 10) search_numbers(
    Growth growth, Features features, Sums sums) {
    static_assert(SEARCH_THREADS == 64, "a warp for each child");
    __shared__ Run runs[2];
    __shared__ Carried carried[2];
    const int side = threadIdx.x >> 5, n_features = (int)sums.n_features;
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
        __syncwarp();  // The last run has been searched.
        load_run(bins, !side || pair.source < 0, start, length, runs[side]);
        __syncthreads();
        subtract_run(growth, sums, pair, first, length, runs);
        __syncthreads();
        const int node = side ? pair.larger : pair.smaller;
        if (node < 0 || features.is_categorical[feature]) continue;
        // The last bin cannot go left.
        const int n_tried = may_split(growth, features, node, feature) ? min(rest - 1, length) : 0;
        search_run(growth, sums, node, feature, start + rest, start, n_tried, runs[side],
                   carried[side]);
    }
}

// A block owns a child: it finds the best of its candidates, and sorts that one's categories.
// Thresholds are scored here, where a warp's float64 serves 32 features at once.
// It also empties the child's list of rows, and resets its flags in `is_short`.
extern "C" __global__ void __launch_bounds__(THREADS, 2) pick_splits(
    Growth growth, Features features, Sums sums, const int* list_of, Lists lists) {
    __shared__ int winning_feature;
    const int child = blockIdx.x, node = (int)growth.state->first_child + child;
    if (child >= 2 * growth.state->n_pairs) return;  // The whole block.
    if (threadIdx.x == 0) empty_list(growth, lists, child);
    if (node < 0 || !growth.pairs[child >> 1].searched) return;
    const int summed = summed_row(growth, child);
    for (int group = threadIdx.x; summed >= 0 && group < sums.n_groups; group += THREADS) {
        writable(sums.is_short[summed * sums.n_groups + group]) = false;
    }
    const Split* candidates = sums.candidates + child * sums.n_features;
    Bid best = no_bid();
    int best_feature = 0;
    for (int feature = threadIdx.x; feature < sums.n_features; feature += THREADS) {
        const Split& split = candidates[feature];
        Bid bid = {split.merit, order_of(split.feature, split.bin, split.default_left)};
        if (split.n_categories == 0 && split.left_h > 0) {
            bid.merit = split_score(growth.state, growth.totals + node, growth.signs[feature],
                                    split.left_g, split.left_h);
        }
        if (bid.beats(best)) best = bid, best_feature = feature;
    }
    const Bid winner = block_winner<true>(best);
    if (winner.order < 0) return;  // The whole block.
    if (winner.order == best.order) {
        Split& split = writable(candidates[best_feature]);
        if (split.n_categories == 0) split.merit = split.score = best.merit;
        adopt_split(growth, features, node, &split);
        winning_feature = best_feature;
    }
    __syncthreads();
    const Split& split = candidates[winning_feature];
    const long long start = (child * sums.n_lists + list_of[split.feature]) * growth.list_size;
    for (int index = threadIdx.x; index < split.n_categories; index += THREADS) {
        adopt_category(growth, node, sums.listed, start, split.n_categories, index);
    }
}
