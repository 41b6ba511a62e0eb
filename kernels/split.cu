// Finding each fresh node's best split from the histograms. The scores are in backends/stages/.
//
// `candidates` has a row for each fresh node: a Split for each feature, and then one more for each
// categorical feature, whose categories are tried from both ends.

// One pair's histograms. A bin is (g, h).
struct Siblings {
    longlong2* built;   // In `staged`.
    longlong2* summed;  // The other child's, in `staged`, if it has no source.
    longlong2* source;  // The parent's slot.

    __device__ Siblings(const Growth& growth, const Sums& sums, int number, long long first) {
        const Pair& pair = growth.pairs[number];
        longlong2* staged = (longlong2*)sums.staged + first;
        built = staged + number * sums.n_bins;
        const bool both = pair.source < 0 && pair.other >= 0;
        summed = both ? staged + (growth.state->batch + number) * sums.n_bins : nullptr;
        longlong2* slots = (longlong2*)sums.slots + first;
        source = pair.source < 0 ? nullptr : slots + pair.source * sums.n_bins;
    }

    __device__ longlong2 other(long long bin, longlong2 of_built) const {
        if (source == nullptr) return summed ? summed[bin] : make_longlong2(0, 0);
        const longlong2 parent = source[bin];
        return make_longlong2(parent.x - of_built.x, parent.y - of_built.y);
    }
};

// The best split that one thread has seen.
struct Best {
    Bid bid = no_bid();
    double score = 0.0;
    long long left_g = 0, left_h = 0;

    // Tries missing values on each side. (g, h) is what goes left, the missing ones included.
    __device__ void consider(
        const State* tree, const Totals* total, int sign, int feature, int rank,
        long long g, long long h, longlong2 missing, double penalty, bool right_too) {
        for (int default_left = !right_too; default_left < 1 + (missing.x != 0 || missing.y != 0);
             ++default_left) {
            const long long my_g = default_left ? g : g - missing.x;
            const long long my_h = default_left ? h : h - missing.y;
            const double my_score = split_score(tree, total, sign, my_g, my_h);
            const Bid mine = {my_score - penalty, order_of(feature, rank, default_left)};
            if (mine.beats(bid)) *this = {mine, my_score, my_g, my_h};
        }
    }

    // Every thread calls it with the winner among them, and one writes.
    __device__ void write(Bid winner, bool is_first, Split* split, double penalty, int size) const {
        if (winner.order < 0 ? is_first : winner.order == bid.order) {
            record_split(split, winner.order < 0 ? winner.merit : score, penalty,
                         max(winner.order, 0ll), left_g, left_h, size);
        }
    }
};

// A warp owns one feature of one pair, and a lane BINS_PER_LANE neighbouring bins of each run. It
// subtracts, stores the children's histograms if their own children will need them, and zeroes
// `staged`. For a numeric feature a prefix sum across the warp then scores every threshold.
// It needs over 128 registers, so blocks are small: more warps then fit a multiprocessor.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 1) search_numbers(
    Growth growth, Features features, Sums sums, int n_features) {
    constexpr int BINS_PER_LANE = 2;
    const int number = blockIdx.y;
    const int feature = blockIdx.x * (SEARCH_THREADS / 32) + (threadIdx.x >> 5);
    if (number >= growth.state->n_pairs || feature >= n_features) return;
    const Pair pair = growth.pairs[number];
    if (!pair.searched) return;
    const long long first = features.offsets[feature];
    const int size = (int)(features.offsets[feature + 1] - first), sign = growth.signs[feature];
    const Siblings siblings(growth, sums, number, first);
    const bool keeps_built = pair.kept && pair.spare >= 0;
    const bool keeps_other = pair.kept && pair.source >= 0;
    const bool is_numeric = !features.is_categorical[feature];
    const int nodes[2] = {pair.built, pair.other};
    const bool scored[2] = {is_numeric && may_split(growth, features, pair.built, feature),
                            is_numeric && may_split(growth, features, pair.other, feature)};
    const longlong2 zero = make_longlong2(0, 0);
    longlong2 missing[2] = {zero, zero}, carry[2] = {zero, zero};
    Best best[2];

    for (int run = 0; run < size; run += 32 * BINS_PER_LANE) {
        const int my_first = run + lane_id() * BINS_PER_LANE;
        longlong2 bins[2][BINS_PER_LANE];
#pragma unroll
        for (int k = 0; k < BINS_PER_LANE; ++k) {
            const int bin = my_first + k;
            bins[0][k] = bin < size ? siblings.built[bin] : zero;
            bins[1][k] = bin < size ? siblings.other(bin, bins[0][k]) : zero;
        }
#pragma unroll
        for (int k = 0; k < BINS_PER_LANE; ++k) {
            const int bin = my_first + k;
            if (bin >= size) continue;
            if (bins[0][k].x != 0 || bins[0][k].y != 0) {
                siblings.built[bin] = zero;
                if (keeps_other) siblings.source[bin] = bins[1][k];
            }
            if (siblings.summed) siblings.summed[bin] = zero;
            longlong2* slots = (longlong2*)sums.slots + first;
            if (keeps_built) slots[pair.spare * sums.n_bins + bin] = bins[0][k];
        }
#pragma unroll
        for (int side = 0; side < 2; ++side) {
            if (!scored[side]) continue;
            if (run == 0) {
                missing[side] = make_longlong2(__shfl_sync(WHOLE_WARP, bins[side][0].x, 0),
                                               __shfl_sync(WHOLE_WARP, bins[side][0].y, 0));
            }
            longlong2 mine = zero;
#pragma unroll
            for (int k = 0; k < BINS_PER_LANE; ++k) {
                mine.x += bins[side][k].x;
                mine.y += bins[side][k].y;
            }
            long long g = carry[side].x + warp_running_sum(mine.x);
            long long h = carry[side].y + warp_running_sum(mine.y);
            carry[side] = make_longlong2(__shfl_sync(WHOLE_WARP, g, 31),
                                         __shfl_sync(WHOLE_WARP, h, 31));
#pragma unroll
            for (int k = BINS_PER_LANE - 1; k >= 0; --k) {
                const int bin = my_first + k;
                if (bin < size - 1) {
                    best[side].consider(growth.state, growth.totals + nodes[side], sign, feature,
                                        bin, g, h, missing[side], 0.0, bin > 0);
                }
                g -= bins[side][k].x;
                h -= bins[side][k].y;
            }
        }
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
        if (!is_numeric || nodes[side] < 0) continue;
        const long long row = (nodes[side] - growth.state->first_fresh) * sums.n_candidates;
        Split* split = &writable(sums.candidates[row + feature]);
        best[side].write(warp_winner(best[side].bid), lane_id() == 0, split, 0.0, 0);
    }
}

// Sorts `size` (a power of two) keys ascending, and equal ones by code: a bitonic network.
__device__ __forceinline__ void sort_block(double* keys, int* codes, int size) {
    for (int span = 2; span <= size; span *= 2) {
        for (int gap = span / 2; gap > 0; gap /= 2) {
            for (int index = threadIdx.x; index < size / 2; index += THREADS) {
                const int low = 2 * index - (index & (gap - 1)), high = low + gap;
                const double a = keys[low], b = keys[high];
                const int code_a = codes[low], code_b = codes[high];
                if ((b < a || (b == a && code_b < code_a)) == ((low & span) == 0)) {
                    keys[low] = b, keys[high] = a, codes[low] = code_b, codes[high] = code_a;
                }
            }
            __syncthreads();
        }
    }
}

// A block owns one end of one categorical feature of one fresh node, and runs before
// search_numbers changes the histograms. It keeps the categories with the lowest keys by sorting
// them together with each further run, and a prefix sum then scores every leading set.
extern "C" __global__ void __launch_bounds__(THREADS) search_categories(
    Growth growth, Features features, Sums sums, int n_features, const int* categorical) {
    __shared__ double keys[2 * MOST_LISTED];
    __shared__ int codes[2 * MOST_LISTED];
    const State* tree = growth.state;
    const int fresh = blockIdx.y, node = (int)tree->first_fresh + fresh;
    if (fresh >= 2 * tree->n_pairs || node < 0 || !growth.pairs[fresh >> 1].searched) return;
    const int end = blockIdx.x & 1, feature = categorical[blockIdx.x >> 1];
    const long long column = end ? n_features + (blockIdx.x >> 1) : feature;
    Split* split = &writable(sums.candidates[fresh * sums.n_candidates + column]);
    const long long list = (long long)fresh * gridDim.x + blockIdx.x;
    int* listed = &writable(sums.listed[list * growth.list_size]);
    const long long first = features.offsets[feature];
    const int n_categories = (int)(features.offsets[feature + 1] - first) - 1;
    const bool one_hot = n_categories < tree->onehot_below;
    Best best;
    if (!may_split(growth, features, node, feature) || (one_hot && end)) {  // The whole block.
        best.write(no_bid(), threadIdx.x == 0, split, 0.0, 0);
        return;
    }
    const Siblings siblings(growth, sums, fresh >> 1, first);
    const bool is_built = node == growth.pairs[fresh >> 1].built;
    const auto read = [&](int bin) {
        const longlong2 built = siblings.built[bin];
        return is_built ? built : siblings.other(bin, built);
    };
    const Totals* total = growth.totals + node;
    const longlong2 missing = read(0);

    if (one_hot) {
        for (int code = threadIdx.x; code < n_categories; code += THREADS) {
            const longlong2 sum = read(code + 1);
            if (sum.y <= 0) continue;
            const long long g = total->g - sum.x, h = total->h - sum.y;
            best.consider(tree, total, 0, feature, code, g, h, missing, 0.0, true);
        }
        const Bid winner = block_winner(best.bid);
        best.write(winner, threadIdx.x == 0, split, 0.0, 1);
        if (threadIdx.x == 0) listed[0] = (int)(winner.order >> 1 & 0x7fffffff);
        return;
    }

    int kept = 1, size = 2;
    while (kept < growth.list_size) kept *= 2;
    while (size < n_categories && size < max(2 * kept, 2 * THREADS)) size *= 2;
    long long present = 0, n_present;
    for (int next = 0, from = 0; next < n_categories; next += size - from, from = kept) {
        for (int place = from + threadIdx.x; place < size; place += THREADS) {
            const int code = next + place - from;
            const longlong2 sum = code < n_categories ? read(code + 1) : make_longlong2(0, 0);
            present += sum.y > 0;
            keys[place] = sum.y > 0 ? (1.0 - 2.0 * end) * category_key(tree, total, sum.x, sum.y)
                                    : -no_bid().merit;
            codes[place] = code;
        }
        __syncthreads();
        sort_block(keys, codes, size);
    }
    block_sum_before(present, n_present);
    const int n_tried = (int)min(n_present, growth.list_size);
    long long rest_g = total->g, rest_h = total->h;
    for (int base = 0; base < n_tried; base += THREADS) {
        const int place = base + threadIdx.x;
        const longlong2 sum = place < n_tried ? read(codes[place] + 1) : make_longlong2(0, 0);
        long long all_g, all_h;
        const long long g = rest_g - block_sum_before(sum.x, all_g) - sum.x;
        const long long h = rest_h - block_sum_before(sum.y, all_h) - sum.y;
        rest_g -= all_g, rest_h -= all_h;
        if (place >= n_tried) continue;
        listed[place] = codes[place];
        const double penalty = subset_penalty(tree, features.n_log_n, place + 1, n_present);
        best.consider(tree, total, 0, feature, 2 * (place + 1) + end, g, h, missing, penalty, true);
    }
    const Bid winner = block_winner(best.bid);
    const int n_listed = (int)(max(winner.order, 0ll) >> 2 & 0x3fffffff);
    const double penalty = subset_penalty(tree, features.n_log_n, n_listed, n_present);
    best.write(winner, threadIdx.x == 0, split, penalty, n_listed);
}

// A block owns a fresh node: it finds the best of its candidates, and sorts that one's categories.
extern "C" __global__ void __launch_bounds__(THREADS) pick_splits(
    Growth growth, Features features, Sums sums, int n_features, const int* list_of) {
    __shared__ int winning_column;
    const int fresh = blockIdx.x, node = (int)growth.state->first_fresh + fresh;
    if (fresh >= 2 * growth.state->n_pairs || node < 0) return;  // The whole block.
    if (!growth.pairs[fresh >> 1].searched) return;
    const Split* candidates = sums.candidates + fresh * sums.n_candidates;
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
    const long long start = (fresh * n_lists + 2 * list_of[split.feature] + end) * growth.list_size;
    for (int index = threadIdx.x; index < split.n_categories; index += THREADS) {
        adopt_category(growth, node, sums.listed, start, split.n_categories, index);
    }
}
