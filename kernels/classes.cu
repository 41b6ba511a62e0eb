// Histograms with a channel for each (node, class). The launcher supplies THREADS and BLOCK_ROWS.
//
// A block owns BLOCK_ROWS rows of one column, and its threads stride over them. Neighbouring blocks
// take the same rows in different columns, so they share the channels and amounts in L2. If the
// column's bins fit `n_cells` for every channel, the block sums in shared memory, in as many copies
// as fit (a lane takes copy `lane % copies`, which spreads a column of few values over the banks).
// Otherwise rows go straight to the histograms, whose many cells keep contention low.
// The histograms are added to.
template <class Bin>
__device__ __forceinline__ void add_classes(
    const Bin* bins, const long long* starts, const long long* sizes, const int* channels,
    const long long* amounts, long long* histograms, int n_columns, long long n_rows,
    long long n_channels, long long n_bins, int n_cells, unsigned* cells) {
    const int column = blockIdx.x % n_columns;
    const long long first = (long long)(blockIdx.x / n_columns) * BLOCK_ROWS;
    const long long last = smaller(first + BLOCK_ROWS, n_rows);
    const int size = (int)sizes[column];
    const int n_sums = n_channels * size <= n_cells ? (int)n_channels * size : 0;
    int copies = 1;
    while (copies < 32 && 2 * copies * n_sums <= n_cells) copies *= 2;
    unsigned* lows = cells;
    unsigned* highs = cells + n_sums * copies;
    bins += column * n_rows;
    histograms += starts[column];

    for (int cell = threadIdx.x; cell < 2 * n_sums * copies; cell += THREADS) cells[cell] = 0u;
    __syncthreads();

    for (long long row = first + threadIdx.x; row < last; row += THREADS) {
        const int channel = channels[row];
        if (channel < 0) continue;
        const long long amount = amounts[row];
        if (n_sums == 0) {
            atomic_add(histograms + channel * n_bins + bins[row], amount);
        } else {
            // Shared atomics are native only at 32 bits. Whoever wraps the low word carries.
            const int cell = (channel * size + bins[row]) * copies + (threadIdx.x & (copies - 1));
            const unsigned low = (unsigned)amount;
            const unsigned carry = atomicAdd(lows + cell, low) + low < low;
            atomicAdd(highs + cell, (unsigned)(amount >> 32) + carry);
        }
    }
    __syncthreads();

    for (int sum = threadIdx.x; sum < n_sums; sum += THREADS) {
        long long amount = 0;
        for (int turn = 0; turn < copies; ++turn) {
            const int cell = sum * copies + ((turn + sum) & (copies - 1));
            amount += ((long long)highs[cell] << 32) | lows[cell];
        }
        if (amount != 0) atomic_add(histograms + sum / size * n_bins + sum % size, amount);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) add_narrow_classes(
    const unsigned char* bins, const long long* starts, const long long* sizes, const int* channels,
    const long long* amounts, long long* histograms, int n_columns, long long n_rows,
    long long n_channels, long long n_bins, int n_cells) {
    extern __shared__ unsigned cells[];
    add_classes(bins, starts, sizes, channels, amounts, histograms, n_columns, n_rows, n_channels,
                n_bins, n_cells, cells);
}

extern "C" __global__ void __launch_bounds__(THREADS) add_wide_classes(
    const int* bins, const long long* starts, const long long* sizes, const int* channels,
    const long long* amounts, long long* histograms, int n_columns, long long n_rows,
    long long n_channels, long long n_bins, int n_cells) {
    extern __shared__ unsigned cells[];
    add_classes(bins, starts, sizes, channels, amounts, histograms, n_columns, n_rows, n_channels,
                n_bins, n_cells, cells);
}
