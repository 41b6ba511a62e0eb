// The row-major copy: (groups, rows, 1 << lane_bits) words. A thread makes one word.
extern "C" __global__ void __launch_bounds__(THREADS) copy_by_row(
    Page page, int n_narrow, int lane_bits, unsigned* by_row) {
    const long long index = (long long)blockIdx.x * THREADS + threadIdx.x, row = index >> lane_bits;
    if (row >= page.n_rows) return;
    for (int group = blockIdx.y; 32 * group < n_narrow; group += gridDim.y) {
        const int first = 32 * group + 4 * (threadIdx.x & ((1 << lane_bits) - 1));
        unsigned word = 0;
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            if (first + k >= n_narrow) continue;
            word |= (unsigned)page.narrow[(first + k) * page.n_rows + row] << 8 * k;
        }
        by_row[(group * page.n_rows << lane_bits) + index] = word;
    }
}
