// Turns values into bin numbers, stored by column.
//
// A block owns a tile of TILE features by TILE_ROWS rows. It first copies the tile's keys to shared
// memory along whichever axis is contiguous in the input. Then a warp owns one feature at a time,
// and each lane searches that feature's lows for one row, so that a warp writes adjacent bins.
// `Value` is float or double. `places` says where a feature lies in the page (see `page_places`).

extern "C" __global__ void __launch_bounds__(THREADS)
assign_bins(const Value* data, long long n_rows, long long n_features, long long row_stride,
            long long column_stride, double missing, const long long* offsets,
            const long long* low_keys, const unsigned char* is_categorical,
            const long long* places, unsigned char* narrow, int* wide) {
    __shared__ long long keys[TILE][TILE_ROWS + 1];
    const long long feature_tiles = (n_features + TILE - 1) / TILE;
    const long long first_feature = blockIdx.x % feature_tiles * TILE;
    const long long first_row = blockIdx.x / feature_tiles * TILE_ROWS;
    const int width = (int)min((long long)TILE, n_features - first_feature);
    const int height = (int)min((long long)TILE_ROWS, n_rows - first_row);

    const bool by_row = column_stride < row_stride;
    for (int cell = threadIdx.x; cell < width * height; cell += THREADS) {
        const int column = by_row ? cell % width : cell / height;
        const int row = by_row ? cell / width : cell % height;
        const long long place =
            (first_row + row) * row_stride + (first_feature + column) * column_stride;
        keys[column][row] = key_at(data, place, missing);
    }
    __syncthreads();

    for (int column = threadIdx.x / 32; column < width; column += THREADS / 32) {
        const long long feature = first_feature + column;
        const long long* lows = low_keys + offsets[feature];
        const int n_bins = (int)(offsets[feature + 1] - offsets[feature]);
        const bool categorical = is_categorical[feature];
        const long long place = places[feature];
        for (int row = threadIdx.x % 32; row < height; row += 32) {
            const long long key = keys[column][row];
            int bin = 1;
            for (int span = n_bins - 1; span > 1; span -= span / 2)
                if (lows[bin + span / 2] <= key) bin += span / 2;
            if (key == MISSING_KEY || (categorical && lows[bin] != key)) bin = MISSING_BIN;
            if (place >= 0) narrow[place * n_rows + first_row + row] = (unsigned char)bin;
            else wide[~place * n_rows + first_row + row] = bin;
        }
    }
}
