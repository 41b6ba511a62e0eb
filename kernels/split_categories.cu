// Finding each child's best set of categories. See split.cu.

// The best split that one thread has seen.
struct Best {
    Bid bid = no_bid();
    double score = 0.0, cost = 0.0;
    long long left_g = 0, left_h = 0;

    // Tries a set of categories, whose sums are `chosen`, with missing values on each side. If the
    // node has none they go with the bulk, and so does `other`, which is zero unless it `follows`.
    __device__ void consider(
        const State* state, const Totals* total, int feature, int rank, longlong2 chosen,
        longlong2 missing, longlong2 other, bool follows, double penalty) {
        const bool is_heavier = is_bulk(chosen.y, total->h - missing.y);
        const bool joins = is_heavier && follows;
        const longlong2 own = make_longlong2(total->g, total->h) - other;
        for (int default_left = 0; default_left < 2; ++default_left) {
            if (is_empty(missing) && default_left == is_heavier) continue;
            const longlong2 rest = default_left ? own - chosen : own - chosen - missing;
            const longlong2 left = joins ? rest : rest + other;
            const double my_score = split_score(state, total, 0, left.x, left.y);
            const double my_cost =
                penalty + owed_to_followers(state, total, my_score, rest.x, rest.y, own.x, own.y);
            const long long order = order_of(feature, 2 * rank + joins, default_left);
            const Bid mine = {my_score - my_cost, order};
            if (mine.beats(bid)) *this = {mine, my_score, my_cost, left.x, left.y};
        }
    }

    // Every thread calls it with the winner among them, and one writes.
    __device__ void write(Bid winner, bool is_first, Split* split, int size) const {
        if (winner.order < 0 ? is_first : winner.order == bid.order) {
            record_split(split, winner.order < 0 ? winner.merit : score, cost,
                         max(winner.order, 0ll), left_g, left_h, size);
        }
    }
};

// A block owns one categorical feature of one child, and runs before search_numbers changes the
// histograms. It shortlists the categories, which takes one sort unless more than `capacity` are
// present. Then a prefix sum scores every leading set, half the block taking each end. Unrolled,
// its loops would spill registers when it takes a table of lanes.
extern "C" __global__ void __launch_bounds__(THREADS) search_categories(
    Growth growth, Features features, Sums sums, const int* categorical, int capacity) {
    extern __shared__ long long keys[];  // And then as many codes.
    __shared__ longlong2 low_end_sum;
    const State* state = growth.state;
    const int child = blockIdx.y, node = (int)state->first_child + child;
    if (child >= 2 * state->n_pairs || node < 0 || !growth.pairs[child >> 1].searched) return;
    const int feature = categorical[blockIdx.x];
    Split* split = &writable(sums.candidates[child * sums.n_features + feature]);
    int* listed = &writable(sums.listed[(child * sums.n_lists + blockIdx.x) * growth.list_size]);
    const long long first = features.offsets[feature];
    const int other_code = (int)(features.offsets[feature + 1] - first) - 2;
    Best best;
    if (!may_split(growth, features, node, feature)) {  // The whole block.
        best.write(no_bid(), threadIdx.x == 0, split, 0);
        return;
    }
    const Pair& pair = growth.pairs[child >> 1];
    const bool is_larger = node != pair.smaller, subtracts = is_larger && pair.source >= 0;
    const Bins smaller_bins(growth, features, sums, child >> 1, feature, 0);
    const Bins own(growth, features, sums, child >> 1, feature, is_larger);
    const auto read = [&](int bin) { return subtracts ? own[bin] - smaller_bins[bin] : own[bin]; };
    const Totals* total = growth.totals + node;
    const longlong2 missing = read(0), last = read(other_code + 1);
    const long long present_h = total->h - missing.y;
    const bool follows = !features.is_pooled[feature] || last.y <= 0;
    const longlong2 other = follows ? last : make_longlong2(0, 0);
    const int n_categories = other_code + !follows, most_listed = (int)growth.list_size - 1;
    long long n_present = 0;

    if (other_code < state->onehot_below) {
        long long present = 0;
#pragma unroll 1
        for (int code = threadIdx.x; code < n_categories; code += THREADS) {
            present += read(code + 1).y > 0;
        }
        block_sum_before(present, n_present);
#pragma unroll 1
        for (int code = threadIdx.x; code < n_categories; code += THREADS) {
            const longlong2 sum = read(code + 1);
            if (sum.y <= 0 || has_lighter_twin(sum.y, present_h, n_present - 1, 1)) continue;
            best.consider(state, total, feature, code, sum, missing, other, follows, 0.0);
        }
        const Bid winner = block_winner<true>(best.bid);
        best.write(winner, threadIdx.x == 0, split, 1 + (int)(winner.order >> 1 & 1));
        const int code = (int)(winner.order >> 2 & 0x3fffffff);
        if (threadIdx.x == 0) listed[0] = code, listed[1] = other_code;
        return;
    }

    const Totals node_sums = *total;  // A copy, so that the keys share its one division.
    Shortlist list = {keys, (int*)(keys + capacity), most_listed};
#pragma unroll 1
    for (int base = 0;; base += THREADS) {
        const int code = base + threadIdx.x;
        const longlong2 sum = code < n_categories ? read(code + 1) : make_longlong2(0, 0);
        const long long key =
            sum.y > 0 ? as_ordered(category_key(state, &node_sums, sum.x, sum.y)) : 0;
        const bool is_admitted = sum.y > 0 && list.admits(key);
        long long counts;  // Of those present, above those admitted.
        const int place = (int)block_sum_before((long long)(sum.y > 0) << 32 | is_admitted, counts);
        n_present += counts >> 32;
        if (base >= n_categories || list.size + (int)counts > capacity) {
            list.sort();
            if (base >= n_categories) break;
            list.trim();
        }
        if (is_admitted) list.keys[list.size + place] = key, list.codes[list.size + place] = code;
        list.size += (int)counts;
    }

    constexpr int HALF = THREADS / 2;
    const int n_tried = min((int)n_present, most_listed), end = threadIdx.x / HALF;
    longlong2 before = {};
#pragma unroll 1
    for (int base = 0; base < n_tried; base += HALF) {
        const int place = base + threadIdx.x % HALF;
        const longlong2 sum =
            place < n_tried ? read(list.code_at(end, place) + 1) : make_longlong2(0, 0);
        longlong2 all;
        const longlong2 ahead = {block_sum_before(sum.x, all.x), block_sum_before(sum.y, all.y)};
        if (threadIdx.x == HALF) low_end_sum = ahead;
        __syncthreads();
        const longlong2 chosen = before + (end ? ahead - low_end_sum : ahead) + sum;
        before = before + (end ? all - low_end_sum : low_end_sum);
        if (place >= n_tried) continue;
        if (has_lighter_twin(chosen.y, present_h, n_present - place - 1, most_listed)) continue;
        const double penalty = subset_penalty(state, features.n_log_n, place + 1, n_present);
        const int rank = 2 * (place + 1) + end;
        best.consider(state, total, feature, rank, chosen, missing, other, follows, penalty);
    }
    const Bid winner = block_winner<true>(best.bid);
    const int bin = (int)(max(winner.order, 0ll) >> 1 & 0x7fffffff), n_listed = bin >> 2;
    best.write(winner, threadIdx.x == 0, split, n_listed + (bin & 1));
#pragma unroll 1
    for (int place = threadIdx.x; place <= n_listed; place += THREADS) {
        listed[place] = place < n_listed ? list.code_at(bin >> 1 & 1, place) : other_code;
    }
}
