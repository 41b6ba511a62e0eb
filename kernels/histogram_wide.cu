// Features with more bins, one to a group, a thread to a row. The first WIDE_BINS bins of a feature
// are summed in shared memory, and rows in any further ones go straight to `summed`. The grid has
// two blocks to a multiprocessor. Unless told so, a compiler may aim for four, and spill.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, 2) wide_histogram(
    Growth growth, Gradients gradients, Page page, Lists lists,
    Features features, const int* wide, int n_wide, long long n_bins, long long* summed) {
    __shared__ int cells[2 * WIDE_BINS];
    for (int cell = threadIdx.x; cell < 2 * WIDE_BINS; cell += HISTOGRAM_THREADS) cells[cell] = 0;
    __syncthreads();
    divide_regions(growth, page, lists);
    walk_line(growth, page, lists, n_wide, [&](int child, int group, int start, int stop) {
        const long long first = features.offsets[wide[group]];
        long long* sums = summed + 2 * (summed_row(growth, child) * n_bins + first);
        for (int at = start + threadIdx.x; at < stop; at += HISTOGRAM_THREADS) {
            const int2 entry = ((const int2*)lists.entries)[at];
            const int bin = page.wide[group * page.n_rows + entry.x];
            if (bin < WIDE_BINS) {
                atomicAdd(cells + bin, (int)(short)entry.y);
                atomicAdd(cells + WIDE_BINS + bin, entry.y >> 16);
            } else {
                add_to_bin(sums, bin, (short)entry.y, entry.y >> 16);
            }
        }
        __syncthreads();
        const int size = (int)min(features.offsets[wide[group] + 1] - first, 1ll * WIDE_BINS);
        for (int word = threadIdx.x; word < 2 * size; word += HISTOGRAM_THREADS) {
            int& cell = cells[(word & 1) * WIDE_BINS + (word >> 1)];
            if (cell != 0) atomic_add(sums + word, cell);
            cell = 0;
        }
        __syncthreads();
    });

    walk_outliers(growth, gradients, page, lists, n_bins, summed,
                  [&](int row, long long* sums, long long g, long long h) {
        for (int group = lane_id(); group < n_wide; group += 32) {
            const int bin = page.wide[group * page.n_rows + row];
            add_to_bin(sums, features.offsets[wide[group]] + bin, g, h);
        }
    });
}
