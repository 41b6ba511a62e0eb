// Searching sorted columns. The entries and the candidates are in backends/stages/presorted.py.
//
// A pass cuts some nodes' ranges into tiles, and blocks stride over the tiles. A thread owns OWN
// neighbouring entries of a tile. Each pass is a prefix sum in three launches: the tiles' totals, a
// scan of those, and then a scan within each tile. A partition sums counts of the two sides. A
// search sums g and h straight through the segments, whose own sums are differences of the result.

constexpr int WARPS = THREADS / 32, WARP_TILE = 32 * OWN, TILE = THREADS * OWN;

// Unsigned, since a sum over many features may wrap around. Its differences do not.
struct Two {
    unsigned long long x, y;

    __device__ Two operator+(Two other) const { return {x + other.x, y + other.y}; }
    __device__ Two operator-(Two other) const { return {x - other.x, y - other.y}; }
};

__device__ __forceinline__ Two warp_running_two(Two value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const Two before = {__shfl_up_sync(WHOLE_WARP, value.x, step),
                            __shfl_up_sync(WHOLE_WARP, value.y, step)};
        if (lane_id() >= step) value = value + before;
    }
    return value;
}

// The sum over the threads before this one. `total` gets the whole block's.
__device__ __forceinline__ Two block_two_before(Two value, Two& total) {
    __shared__ Two warp_sums[WARPS];
    const Two running = warp_running_two(value);
    if (lane_id() == 31) warp_sums[threadIdx.x >> 5] = running;
    __syncthreads();
    Two before = running - value;
    total = {0, 0};
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
        if (warp == (int)(threadIdx.x >> 5)) before = before + total;
        total = total + warp_sums[warp];
    }
    __syncthreads();
    return before;
}

__device__ __forceinline__ Two side_counts(const PresortedWork& work, long long entry) {
    const int side = work.sides[row_of(work.presorted, entry)];
    return {side == 0, side == 1};
}

__device__ __forceinline__ Two derivatives(const PresortedWork& work, long long entry) {
    const long long row = row_of(work.presorted, entry);
    const auto [g, h] = unpacked_row(work.growth.state, work.gradients, row);
    return {(unsigned long long)g, (unsigned long long)h};
}

// A partition's items are the step's pairs, and a search's are its children.
struct Pass {
    const long long* firsts;  // Each item's first tile, and then the number of tiles.
    int n_items;

    __device__ Pass(const PresortedWork& work, const Tiles& tiles, bool searching)
        : firsts(searching ? tiles.child_firsts : tiles.pair_firsts),
          n_items((int)work.growth.state->n_pairs << searching) {}

    __device__ long long n_tiles() const { return firsts[n_items]; }
};

__device__ __forceinline__ long long node_of(const PresortedWork& work, bool searching, int item) {
    return searching ? work.growth.state->first_child + item : work.growth.pairs[item].parent;
}

// Where one tile is. Its node's range is from `start` to `stop`.
struct Tile {
    long long node, first_tile, next_items_tile, start, stop, first;
    int size;

    __device__ Tile(const PresortedWork& work, const Tiles& tiles, bool searching, long long tile) {
        const Pass pass(work, tiles, searching);
        const int item = (int)first_at_least(pass.firsts, 0, pass.n_items, tile + 1) - 1;
        node = node_of(work, searching, item);
        first_tile = pass.firsts[item], next_items_tile = pass.firsts[item + 1];
        start = tiles.ranges[2 * node], stop = tiles.ranges[2 * node + 1];
        first = start + (tile - first_tile) * TILE;
        size = (int)min(stop - first, (long long)TILE);
    }
};

// The root's entries are never written. Below it, levels take turns in the other two copies.
__device__ __forceinline__ long long children_start(const Presorted& presorted, long long start) {
    return start + (start >= 2 * presorted.n_entries ? -presorted.n_entries : presorted.n_entries);
}

// Gives a child its range, from its parent's and the partition's counts.
__device__ __forceinline__ void place_node(
    const PresortedWork& work, const Tiles& tiles, int child) {
    const long long node = node_of(work, true, child), parent = node_of(work, false, child >> 1);
    long long start = 0, stop = work.presorted.n_entries;
    if (parent >= 0) {
        const Two* before = (const Two*)tiles.before;
        const long long* firsts = tiles.pair_firsts + (child >> 1);
        const Two counts = before[firsts[1]] - before[firsts[0]];
        start = children_start(work.presorted, tiles.ranges[2 * parent]);
        start += child & 1 ? counts.x : 0;
        stop = start + (child & 1 ? counts.y : counts.x);
    }
    writable(tiles.ranges[2 * node]) = start;
    writable(tiles.ranges[2 * node + 1]) = stop;
}

// One block. A thread owns an item, and a scan numbers the tiles.
extern "C" __global__ void __launch_bounds__(THREADS) plan_tiles(
    PresortedWork work, Tiles tiles, bool searching) {
    const Pass pass(work, tiles, searching);
    long long n_tiles = 0;
    for (int base = 0; base < pass.n_items; base += THREADS) {
        const int item = base + threadIdx.x;
        const long long node = item < pass.n_items ? node_of(work, searching, item) : -1;
        long long count = 0, total;
        if (node >= 0 && work.growth.pairs[item >> searching].searched) {
            if (searching) place_node(work, tiles, item);
            count = (tiles.ranges[2 * node + 1] - tiles.ranges[2 * node] + TILE - 1) / TILE;
        }
        const long long first = n_tiles + block_sum_before(count, total);
        if (item < pass.n_items) writable(pass.firsts[item]) = first;
        n_tiles += total;
    }
    if (threadIdx.x == 0) writable(pass.firsts[pass.n_items]) = n_tiles;
}

// Writes each tile's total to `before`, and the sum before each warp's part of it to `within`.
extern "C" __global__ void __launch_bounds__(THREADS) total_tiles(
    PresortedWork work, Tiles tiles, bool searching) {
    const long long n_tiles = Pass(work, tiles, searching).n_tiles();
    for (long long number = blockIdx.x; number < n_tiles; number += gridDim.x) {
        const Tile tile(work, tiles, searching, number);
        Two sum = {0, 0}, total;
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const int place = (threadIdx.x >> 5) * WARP_TILE + 32 * k + lane_id();
            if (place >= tile.size) continue;
            const long long entry = work.presorted.entries[tile.first + place];
            sum = sum + (searching ? derivatives(work, entry) : side_counts(work, entry));
        }
        const Two before = block_two_before(sum, total);
        if (lane_id() == 0) ((Two*)tiles.within)[number * WARPS + (threadIdx.x >> 5)] = before;
        if (threadIdx.x == 0) ((Two*)tiles.before)[number] = total;
    }
}

// One block turns the totals into the sums before each tile, and before the end.
extern "C" __global__ void __launch_bounds__(THREADS) scan_totals(
    PresortedWork work, Tiles tiles, bool searching) {
    const long long n_tiles = Pass(work, tiles, searching).n_tiles();
    Two* before = (Two*)tiles.before;
    Two carry = {0, 0};
    for (long long base = 0; base <= n_tiles; base += TILE) {
        const long long first = base + threadIdx.x * OWN;
        Two mine[OWN], sum = {0, 0}, total;
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            mine[k] = sum;
            if (first + k < n_tiles) sum = sum + before[first + k];
        }
        sum = carry + block_two_before(sum, total);
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            if (first + k <= n_tiles) before[first + k] = sum + mine[k];
        }
        carry = carry + total;
    }
}

// A warp owns its part of a tile, and places 32 neighbouring entries at a time by ballot.
extern "C" __global__ void __launch_bounds__(THREADS) move_entries(
    PresortedWork work, Tiles tiles) {
    const long long n_tiles = Pass(work, tiles, false).n_tiles();
    const Two* before = (const Two*)tiles.before;
    const unsigned earlier = (1u << lane_id()) - 1;
    for (long long number = blockIdx.x; number < n_tiles; number += gridDim.x) {
        const Tile tile(work, tiles, false, number);
        const Two within = ((const Two*)tiles.within)[number * WARPS + (threadIdx.x >> 5)];
        Two next = before[number] - before[tile.first_tile] + within;
        next.y += before[tile.next_items_tile].x - before[tile.first_tile].x;
        long long* target =
            &writable(work.presorted.entries[children_start(work.presorted, tile.start)]);
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const int place = (threadIdx.x >> 5) * WARP_TILE + 32 * k + lane_id();
            const long long entry =
                place < tile.size ? work.presorted.entries[tile.first + place] : 0;
            const Two side = place < tile.size ? side_counts(work, entry) : Two{0, 0};
            const unsigned left = __ballot_sync(WHOLE_WARP, side.x != 0);
            const unsigned right = __ballot_sync(WHOLE_WARP, side.y != 0);
            if (side.x) target[next.x + __popc(left & earlier)] = entry;
            if (side.y) target[next.y + __popc(right & earlier)] = entry;
            next.x += __popc(left), next.y += __popc(right);
        }
    }
}

// A warp's search for the first entry of a range that is not below `wanted`, 32 ways at a time.
__device__ __forceinline__ long long warp_find(
    const long long* entries, long long start, long long stop, long long wanted) {
    while (start < stop) {
        const long long step = (stop - start + 31) >> 5, probe = start + (lane_id() + 1) * step - 1;
        start += step * __popc(__ballot_sync(WHOLE_WARP, probe < stop && entries[probe] < wanted));
        stop = min(stop, start + step - 1);
    }
    return start;
}

// The running sum before the node's first entry that is not below `wanted`. A whole warp calls it.
__device__ __forceinline__ Two warp_sum_below(
    const PresortedWork& work, const Tiles& tiles, const Tile& tile, long long wanted) {
    const long long* entries = work.presorted.entries;
    const long long stop = warp_find(entries, tile.start, tile.stop, wanted);
    if (stop == tile.stop) return ((const Two*)tiles.before)[tile.next_items_tile];
    const long long part = (stop - tile.start) / WARP_TILE;
    Two sum = {0, 0};
    for (long long at = tile.start + part * WARP_TILE + lane_id(); at < stop; at += 32) {
        sum = sum + derivatives(work, entries[at]);
    }
    sum = warp_running_two(sum);
    sum = {__shfl_sync(WHOLE_WARP, sum.x, 31), __shfl_sync(WHOLE_WARP, sum.y, 31)};
    return sum + ((const Two*)tiles.before)[tile.first_tile + part / WARPS] +
           ((const Two*)tiles.within)[tile.first_tile * WARPS + part];
}

// The nearest set bit of a bitmap, at or before a place, and after it. There must be one.
__device__ __forceinline__ int last_set(const unsigned* bits, int place) {
    unsigned word = bits[place >> 5] << (31 - (place & 31));
    while (word == 0) place = (place & ~31) - 1, word = bits[place >> 5];
    return place - __clz(word);
}

__device__ __forceinline__ int next_set(const unsigned* bits, int place) {
    ++place;
    unsigned word = bits[place >> 5] >> (place & 31);
    while (word == 0) place = (place | 31) + 1, word = bits[place >> 5];
    return place + __ffs(word) - 1;
}

// A block scans a tile in shared memory and offers its best split. A segment's sums come from the
// running sums at three marks: its start, the end of its missing bin, and its end. Only the tile's
// first and last segments can have marks outside it, and a warp finds each of those. The other
// segments' marks are in bitmaps of where segments and bins start.
extern "C" __global__ void __launch_bounds__(THREADS, 2) search_tiles(
    PresortedWork work, Tiles tiles) {
    __shared__ long long padded[TILE + 2];
    __shared__ Two running[TILE + 1], outer[2][3];
    __shared__ unsigned segment_starts[TILE / 32], bin_starts[TILE / 32];
    const Presorted presorted = work.presorted;  // In a table of lanes, a reference spills more.
    const int n_tiles = (int)Pass(work, tiles, true).n_tiles();
    const int warp = threadIdx.x >> 5;
    long long* entries = padded + 1;
    for (int number = blockIdx.x; number < n_tiles; number += gridDim.x) {
        const Tile tile(work, tiles, true, number);
        for (int place = (int)threadIdx.x - 1; place <= tile.size; place += THREADS) {
            const long long at = tile.first + place;
            entries[place] = tile.start <= at && at < tile.stop ? presorted.entries[at] : -1;
        }
        __syncthreads();
        Two carry = ((const Two*)tiles.before)[number];
        if (threadIdx.x == 0) running[0] = carry;
        carry = carry + ((const Two*)tiles.within)[number * WARPS + warp];
#pragma unroll
        for (int k = 0; k < OWN; ++k) {
            const int place = warp * WARP_TILE + 32 * k + lane_id();
            const Two mine = place < tile.size ? derivatives(work, entries[place]) : Two{0, 0};
            const Two sum = running[place + 1] = carry + warp_running_two(mine);
            carry = {__shfl_sync(WHOLE_WARP, sum.x, 31), __shfl_sync(WHOLE_WARP, sum.y, 31)};
            const long long change = place < tile.size ? entries[place] ^ entries[place - 1] : 0;
            const unsigned heads =
                __ballot_sync(WHOLE_WARP, change >> presorted.feature_shift != 0);
            const unsigned bins = __ballot_sync(WHOLE_WARP, change >> presorted.bin_shift != 0);
            if (lane_id() == 0) segment_starts[place >> 5] = heads, bin_starts[place >> 5] = bins;
        }
        const long long ends[2] = {entries[0] >> presorted.feature_shift,
                                   entries[tile.size - 1] >> presorted.feature_shift};
        if (warp < (ends[0] == ends[1] ? 3 : 6)) {
            const int mark = warp % 3;
            const long long feature = warp < 3 ? ends[0] : ends[1];
            const long long wanted = first_entry(presorted, feature + (mark >> 1), mark & 1);
            const Two sum = warp_sum_below(work, tiles, tile, wanted);
            if (lane_id() == 0) outer[warp / 3][mark] = sum;
        }
        __syncthreads();

        const Totals* total = work.growth.totals + tile.node;
        Best best = {no_bid().merit, 0, 0, 0};
        for (int place = threadIdx.x; place < tile.size; place += THREADS) {
            const long long entry = entries[place], feature = entry >> presorted.feature_shift;
            const long long change = (entry ^ entries[place - 1]) | (entry ^ entries[place + 1]);
            if (change >> presorted.bin_shift == 0) continue;  // No threshold lies inside a bin.
            if (!may_split(work.growth, presorted, tile.node, feature)) continue;
            const Two* marks[3];
            if (feature == ends[0] || feature == ends[1]) {
#pragma unroll
                for (int mark = 0; mark < 3; ++mark) marks[mark] = &outer[feature != ends[0]][mark];
            } else {
                const int start = last_set(segment_starts, place);
                const bool has_missing = entries[start] < first_entry(presorted, feature, 1);
                marks[0] = running + start;
                marks[1] = running + (has_missing ? next_set(bin_starts, start) : start);
                marks[2] = running + next_set(segment_starts, place);
            }
            const Two base = *marks[0], missing = *marks[1] - base, all = *marks[2] - base;
            const Two before = running[place] - base, after = running[place + 1] - base;
            const auto segment = describe_segment(
                total, presorted.absent[feature], all.x, all.y, missing.x, missing.y);
            best = try_entry(
                work.growth.state, total, presorted, work.growth.signs[feature], segment,
                {entries[place - 1], entry, entries[place + 1]},
                {(long long)before.x, (long long)before.y, (long long)after.x, (long long)after.y},
                best);
        }
        const auto [merit, order, left_g, left_h] = best;
        const Bid winner = block_winner({merit, order});
        const bool is_none = winner.merit == no_bid().merit;
        if (is_none ? threadIdx.x == 0 : merit == winner.merit && order == winner.order) {
            // The range is read again, which spares registers.
            write_offer(tiles.offers + number, best, tiles.ranges[2 * tile.node],
                        tiles.ranges[2 * tile.node + 1]);
        }
    }
}

// A block owns a child, and takes the best of its tiles' offers.
extern "C" __global__ void __launch_bounds__(THREADS) pick_offers(PresortedWork work, Tiles tiles) {
    const Pass pass(work, tiles, true);
    if ((int)blockIdx.x >= pass.n_items) return;
    Bid best = no_bid();
    long long mine = -1;
    for (long long tile = pass.firsts[blockIdx.x] + threadIdx.x; tile < pass.firsts[blockIdx.x + 1];
         tile += THREADS) {
        const Bid bid = {tiles.offers[tile].merit, tiles.offers[tile].order};
        if (bid.beats(best)) best = bid, mine = tile;
    }
    const Bid winner = block_winner(best);
    Offer& offer = writable(work.offers[blockIdx.x]);
    if (winner.order < 0) {
        if (threadIdx.x == 0) offer.merit = winner.merit;
    } else if (best.order == winner.order) {
        offer = tiles.offers[mine];
    }
}
