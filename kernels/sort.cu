// A stable argsort of int64 keys, as a merge sort over tiles of THREADS * ITEMS keys.
//
// `sort_tiles` sorts each tile, and each launch of `merge_runs` then doubles the length of the
// sorted runs. In both, a block owns one tile of the output, which it overwrites, and a thread owns
// ITEMS adjacent places in that tile. No block waits for another and the grids depend only on the
// number of keys, so a graph can hold the launches.
//
// The keys come from float64, so all 64 bits count. A radix sort whose blocks do not wait for each
// other would take 24 launches at any size: a count, a scan and a scatter for each byte. Merging
// takes 1 for 1,000 keys, 6 for 50,000 and 11 for a million, where launches are much of the cost.
// At 50 million it takes 16, and moves about 1.5 times the bytes that the radix sort would.
//
// Work is divided by "merge path": the first k keys of a merge are the first i of the left run and
// the first k - i of the right, and a search finds i. Ties go to the left. With 1 4 4 on the left
// and 2 4 9 on the right, k = 4 gives i = 3.
//
// The launcher supplies THREADS and ITEMS. ITEMS is odd, so that the lanes of a warp start their
// places in different banks.

constexpr int TILE = THREADS * ITEMS;
constexpr long long LARGEST_KEY = 0x7fffffffffffffffLL;

// Merges keys[start, middle) with keys[middle, stop), and gives the slots of the ITEMS keys that
// land at `first` and after. Places from `stop` on get slots that must not be read.
__device__ __forceinline__ void merge_slots(
    const long long* keys, int start, int middle, int stop, int first, int (&slots)[ITEMS]) {
    const int taken = min(first, stop) - start;
    int left = max(start, start + taken - (stop - middle)), high = min(middle, start + taken);
    while (left < high) {
        const int probe = (left + high) >> 1;
        if (keys[probe] <= keys[middle + taken - 1 - (probe - start)]) left = probe + 1;
        else high = probe;
    }
    int right = middle + taken - (left - start);
    long long left_key = keys[min(left, stop - 1)], right_key = keys[min(right, stop - 1)];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const bool takes_left = left < middle && (right >= stop || left_key <= right_key);
        slots[item] = takes_left ? left++ : right++;
        const long long next = keys[min(slots[item] + 1, stop - 1)];
        if (takes_left) left_key = next;
        else right_key = next;
    }
}

// Between launches a position takes 32 bits. The last launch has no more use for the keys, and
// writes the positions in their place as int64.
__device__ __forceinline__ void write_place(long long place, long long key, unsigned position,
                                            bool is_last, long long* keys, unsigned* positions) {
    keys[place] = is_last ? position : key;
    if (!is_last) positions[place] = position;
}

// A thread sorts its keys in registers. Runs of ITEMS, 2 * ITEMS and so on are then merged in
// shared memory. A short tile is filled with the largest key, which stays last as ties keep order.
extern "C" __global__ void __launch_bounds__(THREADS)
sort_tiles(const long long* keys, long long count, bool is_last, long long* out_keys,
           unsigned* out_positions) {
    __shared__ long long tile_keys[TILE];
    __shared__ unsigned short tile_origins[TILE];  // The slot in which each key began.
    const long long base = (long long)blockIdx.x * TILE;
    const int length = (int)min(count - base, (long long)TILE), first = threadIdx.x * ITEMS;
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const int slot = item * THREADS + threadIdx.x;
        tile_keys[slot] = slot < length ? keys[base + slot] : LARGEST_KEY;
    }
    __syncthreads();

    long long own_keys[ITEMS];
    int own_origins[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        own_keys[item] = tile_keys[first + item];
        own_origins[item] = first + item;
    }
#pragma unroll
    for (int sweep = 0; sweep < ITEMS; ++sweep) {  // Only neighbours swap, so ties keep order.
#pragma unroll
        for (int item = sweep & 1; item + 1 < ITEMS; item += 2) {
            if (own_keys[item] > own_keys[item + 1]) {
                const long long key = own_keys[item];
                const int origin = own_origins[item];
                own_keys[item] = own_keys[item + 1];
                own_origins[item] = own_origins[item + 1];
                own_keys[item + 1] = key;
                own_origins[item + 1] = origin;
            }
        }
    }

    for (int run = ITEMS, n_threads = 2;; run *= 2, n_threads *= 2) {
#pragma unroll
        for (int item = 0; item < ITEMS; ++item) {
            tile_keys[first + item] = own_keys[item];
            tile_origins[first + item] = (unsigned short)own_origins[item];
        }
        __syncthreads();
        if (run >= length) break;
        const int start = (threadIdx.x & -n_threads) * ITEMS;  // These threads share two runs.
        int slots[ITEMS];
        merge_slots(tile_keys, start, start + run, start + 2 * run, first, slots);
#pragma unroll
        for (int item = 0; item < ITEMS; ++item) {
            own_keys[item] = tile_keys[slots[item]];
            own_origins[item] = tile_origins[slots[item]];
        }
        __syncthreads();
    }

    for (int slot = threadIdx.x; slot < length; slot += THREADS) {
        const unsigned position = (unsigned)(base + tile_origins[slot]);
        write_place(base + slot, tile_keys[slot], position, is_last, out_keys, out_positions);
    }
}

// How many of the first `taken` keys of a merge come from the left. A whole warp makes the call and
// probes 32 places at once, since a binary search would wait for memory five times as often. The
// steps start from the runs' length, so the blocks of a merge share their first probes in cache.
__device__ __forceinline__ long long count_from_left(const long long* left, long long n_left,
                                                     long long n_right, long long taken) {
    const long long* right = left + n_left;
    long long low = max(0LL, taken - n_right), high = min(taken, n_left);
    for (long long step = n_left; low < high;) {
        step = (step + 31) >> 5;
        const long long probe = low + ((threadIdx.x & 31) + 1) * step - 1;
        const bool is_taken = probe < high && left[probe] <= right[taken - 1 - probe];
        low += __popc(__ballot_sync(WHOLE_WARP, is_taken)) * step;
        high = min(high, low + step - 1);
    }
    return low;
}

// Merges each pair of runs of `run_tiles` tiles, a power of two. The block's first two warps find
// where its tile begins and ends in the pair. It loads those two stretches and merges them.
extern "C" __global__ void __launch_bounds__(THREADS)
merge_runs(const long long* keys, const unsigned* positions, long long count, int run_tiles,
           bool is_last, long long* out_keys, unsigned* out_positions) {
    __shared__ long long tile_keys[TILE];
    __shared__ unsigned short merged_slots[TILE];
    __shared__ long long from_left[2];
    const long long base = (long long)blockIdx.x * TILE, run = (long long)run_tiles * TILE;
    const long long start = (long long)(blockIdx.x & -(2 * run_tiles)) * TILE;
    const long long middle = min(start + run, count), stop = min(middle + run, count);
    const int length = (int)min(count - base, (long long)TILE), warp = threadIdx.x >> 5;
    if (warp < 2) {
        const long long taken = base - start + warp * length;
        const long long found = count_from_left(keys + start, middle - start, stop - middle, taken);
        if ((threadIdx.x & 31) == 0) from_left[warp] = found;
    }
    __syncthreads();

    const int n_left = (int)(from_left[1] - from_left[0]);
    const long long left = start + from_left[0], right = middle + (base - left);
    const auto source_of = [&](int slot) {
        return slot < n_left ? left + slot : right + (slot - n_left);
    };
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const int slot = item * THREADS + threadIdx.x;
        tile_keys[slot] = keys[source_of(min(slot, length - 1))];
    }
    __syncthreads();

    const int first = threadIdx.x * ITEMS;
    int slots[ITEMS];
    merge_slots(tile_keys, 0, n_left, length, first, slots);
#pragma unroll
    for (int item = 0; item < ITEMS; ++item)
        merged_slots[first + item] = (unsigned short)slots[item];
    __syncthreads();

    // Lanes take adjacent places again, so that a warp reads two stretches and writes one. All the
    // loads come before any store, to be in flight together.
    unsigned own_positions[ITEMS];
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        slots[item] = merged_slots[min(item * THREADS + (int)threadIdx.x, length - 1)];
        own_positions[item] = positions[source_of(slots[item])];
    }
#pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        const int place = item * THREADS + threadIdx.x;
        if (place < length)
            write_place(base + place, tile_keys[slots[item]], own_positions[item], is_last,
                        out_keys, out_positions);
    }
}
