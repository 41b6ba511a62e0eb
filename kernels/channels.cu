// Histograms with many channels. The launcher supplies THREADS and BLOCK_ROWS.
//
// A block owns BLOCK_ROWS rows of one column and, by blockIdx.y, one of each row's amounts. Its
// threads stride over the rows. Neighbouring blocks take the same rows in different columns, so
// they share the targets and amounts in L2. If the column's bins fit `n_cells` for every target,
// the block sums in shared memory, in as many copies as fit (a lane takes copy `lane % copies`,
// which spreads a column of few values over the banks). Otherwise rows go straight to the
// histograms, whose many cells keep contention low. The histograms are added to.
template <class Bin>
__device__ __forceinline__ void add_channels(
    const Bin* bins, const long long* ranges, int n_columns, long long page_rows,
    const int* targets, const long long* amounts, long long n_rows, long long* histograms,
    long long n_targets, long long n_bins, int n_cells, unsigned* cells) {
    const int column = blockIdx.x % n_columns;
    const long long first = (long long)(blockIdx.x / n_columns) * BLOCK_ROWS;
    const long long last = smaller(first + BLOCK_ROWS, page_rows);
    const int size = (int)(ranges[2 * column + 1] - ranges[2 * column]);
    const int n_sums = n_targets * size <= n_cells ? (int)n_targets * size : 0;
    int copies = 1;
    while (copies < 32 && 2 * copies * n_sums <= n_cells) copies *= 2;
    unsigned* lows = cells;
    unsigned* highs = cells + n_sums * copies;
    const long long target_stride = gridDim.y * n_bins;
    bins += column * page_rows;
    amounts += blockIdx.y * n_rows;
    histograms += blockIdx.y * n_bins + ranges[2 * column];

    for (int cell = threadIdx.x; cell < 2 * n_sums * copies; cell += THREADS) cells[cell] = 0u;
    __syncthreads();

    for (long long row = first + threadIdx.x; row < last; row += THREADS) {
        const int target = targets[row];
        if (target < 0) continue;
        const long long amount = amounts[row];
        if (n_sums == 0) {
            atomic_add(histograms + target * target_stride + bins[row], amount);
        } else {
            // Shared atomics are native only at 32 bits. Whoever wraps the low word carries.
            const int cell = (target * size + bins[row]) * copies + (threadIdx.x & (copies - 1));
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
            amount += (long long)((unsigned long long)highs[cell] << 32 | lows[cell]);
        }
        if (amount != 0) atomic_add(histograms + sum / size * target_stride + sum % size, amount);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) add_narrow_channels(
    const unsigned char* bins, const long long* ranges, int n_columns, long long page_rows,
    const int* targets, const long long* amounts, long long n_rows, long long* histograms,
    long long n_targets, long long n_bins, int n_cells) {
    extern __shared__ unsigned cells[];
    add_channels(bins, ranges, n_columns, page_rows, targets, amounts, n_rows, histograms,
                 n_targets, n_bins, n_cells, cells);
}

extern "C" __global__ void __launch_bounds__(THREADS) add_wide_channels(
    const int* bins, const long long* ranges, int n_columns, long long page_rows,
    const int* targets, const long long* amounts, long long n_rows, long long* histograms,
    long long n_targets, long long n_bins, int n_cells) {
    extern __shared__ unsigned cells[];
    add_channels(bins, ranges, n_columns, page_rows, targets, amounts, n_rows, histograms,
                 n_targets, n_bins, n_cells, cells);
}
