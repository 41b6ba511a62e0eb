// Inclusive running sums of int64 rows, in two passes over tiles of THREADS * ROUNDS values.
//
// A block owns one tile of one row. `sum_tiles` writes each tile's total; the launcher scans those
// in the same way; `scan_tiles` then starts each tile from the total of the tiles before it.

// The sum of `value` over this thread and those before it, and in `total` over the whole block.
__device__ __forceinline__ long long scan_block(long long value, long long& total) {
    __shared__ long long warp_totals[THREADS / 32];
    const int lane = threadIdx.x & 31, warp = threadIdx.x >> 5;
    for (int distance = 1; distance < 32; distance *= 2) {
        const long long earlier = __shfl_up_sync(0xffffffffu, value, distance);
        if (lane >= distance) value += earlier;
    }
    if (lane == 31) warp_totals[warp] = value;
    __syncthreads();
    total = 0;
    for (int other = 0; other < THREADS / 32; ++other) {
        if (other == warp) value += total;
        total += warp_totals[other];
    }
    __syncthreads();
    return value;
}

extern "C" __global__ void __launch_bounds__(THREADS)
sum_tiles(const long long* values, long long length, long long n_tiles, long long* tile_totals) {
    const long long row = blockIdx.x / n_tiles, tile = blockIdx.x % n_tiles;
    const long long stop = min(length, (tile + 1) * THREADS * ROUNDS);
    long long own = 0, total;
    for (long long place = tile * THREADS * ROUNDS + threadIdx.x; place < stop; place += THREADS)
        own += values[row * length + place];
    scan_block(own, total);
    if (threadIdx.x == 0) tile_totals[blockIdx.x] = total;
}

// `tile_sums` is not read when a row is a single tile.
extern "C" __global__ void __launch_bounds__(THREADS)
scan_tiles(const long long* values, long long length, long long n_tiles, const long long* tile_sums,
           long long* sums) {
    const long long row = blockIdx.x / n_tiles, tile = blockIdx.x % n_tiles;
    const long long stop = min(length, (tile + 1) * THREADS * ROUNDS);
    long long before = tile > 0 ? tile_sums[blockIdx.x - 1] : 0;
    for (long long first = tile * THREADS * ROUNDS; first < stop; first += THREADS) {
        const long long place = first + threadIdx.x;
        long long total;
        const long long sum = scan_block(place < stop ? values[row * length + place] : 0, total);
        if (place < stop) sums[row * length + place] = before + sum;
        before += total;
    }
}
