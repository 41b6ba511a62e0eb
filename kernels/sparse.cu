// Histograms of sparse data. Their cells are described in backends/stages/sparse.py.
//
// `route_rows` moves and lists the rows as it does for dense data. Its page has a single column,
// which `look_up_bins` fills for each step.

constexpr int FEW_CELLS = 8;  // Of a feature that one thread runs through.

// A thread owns a row, and finds its bin of the feature that splits its node.
extern "C" __global__ void __launch_bounds__(THREADS) look_up_bins(
    Growth growth, SparseBins bins, Page page, Lists lists, bool is_narrow) {
    const long long row = (long long)blockIdx.x * THREADS + threadIdx.x;
    if (row >= bins.n_rows || growth.state->n_pairs == 0) return;
    const int feature = growth.nodes[node_of(lists, (int)growth.state->first_child, row)].feature;
    if (feature < 0) return;
    const long long bin = bin_in_row(bins, row, feature);
    if (is_narrow) store(page.narrow[row], bin);
    else store(page.wide[row], bin);
}

// A group is WIDE_BINS cells, which are summed in shared memory, and a thread owns a row. Lanes
// start at different entries of their rows, or all would meet in the few cells of one category.
extern "C" __global__ void __launch_bounds__(HISTOGRAM_THREADS, 2) sparse_histogram(
    Growth growth, Gradients gradients, Page page, Lists lists, SparseBins bins,
    long long* summed) {
    __shared__ int cells[2 * WIDE_BINS];
    const int n_cells = (int)bins.n_cells, n_groups = (n_cells + WIDE_BINS - 1) / WIDE_BINS;
    for (int cell = threadIdx.x; cell < min(n_cells, WIDE_BINS); cell += HISTOGRAM_THREADS) {
        cells[cell] = cells[WIDE_BINS + cell] = 0;
    }
    __syncthreads();
    divide_regions(growth, page, lists);
    walk_line(growth, page, lists, n_groups, [&](int child, int group, int start, int stop) {
        const int first = group * WIDE_BINS;
        for (int at = start + threadIdx.x; at < stop; at += HISTOGRAM_THREADS) {
            const int2 entry = ((const int2*)lists.entries)[at];
            const unsigned short* own = bins.cells + bins.row_starts[entry.x];
            const int length = (int)(bins.row_starts[entry.x + 1] - bins.row_starts[entry.x]);
            for (int done = 0, place = lane_id() * length >> 5; done < length; ++done) {
                const unsigned cell = own[place] - first;
                place = place + 1 < length ? place + 1 : 0;
                if (cell >= WIDE_BINS) continue;
                atomicAdd(cells + cell, (int)(short)entry.y);
                atomicAdd(cells + WIDE_BINS + cell, entry.y >> 16);
            }
        }
        __syncthreads();
        long long* sums = summed + 2 * (summed_row(growth, child) * bins.n_cells + first);
        const int size = min(n_cells - first, WIDE_BINS);
        for (int word = threadIdx.x; word < 2 * size; word += HISTOGRAM_THREADS) {
            int& cell = cells[(word & 1) * WIDE_BINS + (word >> 1)];
            if (cell != 0) atomic_add(sums + word, cell);
            cell = 0;
        }
        __syncthreads();
    });

    walk_outliers(growth, gradients, page, lists, bins.n_cells, summed,
                  [&](int row, long long* sums, long long g, long long h) {
        const long long stop = bins.row_starts[row + 1];
        for (long long at = bins.row_starts[row] + lane_id(); at < stop; at += 32) {
            add_to_bin(sums, bins.cells[at], g, h);
        }
    });
}

// A warp replaces `count` sums by `carry` plus their running sums. If `sign` is -1, it goes
// backwards and subtracts them.
__device__ __forceinline__ void warp_run_up(long long* sums, int count, int sign, long long carry) {
    for (int base = 0; base < count; base += 32) {
        const int done = base + lane_id(), at = 2 * (sign > 0 ? done : count - 1 - done);
        const long long sum = carry + sign * warp_running_sum(done < count ? sums[at] : 0);
        if (done < count) sums[at] = sum;
        carry = __shfl_sync(WHOLE_WARP, sum, 31);
    }
}

// A block calls `run_up` for some features: a thread for one with few cells, or else a warp.
__device__ __forceinline__ void run_up_tile(
    const SparseBins& bins, int first, int stop, const Totals* total, long long* sums) {
    for (int base = first + (threadIdx.x & ~31); base < stop; base += THREADS) {
        const Column* mine = bins.columns + base + lane_id();
        const int size = base + lane_id() < stop ? mine->stop - mine->start : 0;
        if (size > 0 && size <= FEW_CELLS) run_up(mine, total, sums, sums);
        unsigned waiting = __ballot_sync(WHOLE_WARP, size > FEW_CELLS);
        for (; waiting != 0; waiting &= waiting - 1) {
            const Column column = bins.columns[base + __ffs(waiting) - 1];
            const int n_below = column.middle - column.start, n_above = column.stop - column.middle;
            for (int is_h = 0; is_h < 2; ++is_h) {
                const long long all = is_h ? total->h : total->g;
                warp_run_up(sums + 2 * column.start + is_h, n_below, 1, 0);
                warp_run_up(sums + 2 * column.middle + is_h, n_above, -1, all);
            }
        }
    }
}

// A block owns a tile of features of one pair, and a thread some of its cells. It offers a split to
// each child, then moves their sums to the cache and leaves `summed` zero.
extern "C" __global__ void __launch_bounds__(THREADS, 2) search_cells(
    Growth growth, Features features, SparseBins bins, CellSums sums) {
    if (blockIdx.y >= growth.state->n_pairs || !growth.pairs[blockIdx.y].searched) return;
    const Pair pair = growth.pairs[blockIdx.y];
    const int first = (int)sums.tiles[blockIdx.x], stop = (int)sums.tiles[blockIdx.x + 1];
    const int low = bins.columns[first].start, high = bins.columns[stop - 1].stop;
    longlong2* smaller = (longlong2*)sums.summed + blockIdx.y * bins.n_cells;
    longlong2* parent = (longlong2*)sums.slots + max(pair.source, 0) * bins.n_cells;
    run_up_tile(bins, first, stop, growth.totals + pair.smaller, (long long*)smaller);
    __syncthreads();

    for (int side = 0; side < 1 + (pair.larger >= 0); ++side) {
        const int node = side ? pair.larger : pair.smaller;
        const auto read = [&](int cell) -> Two {
            const longlong2 sum = smaller[cell];
            return side ? Two{parent[cell].x - sum.x, parent[cell].y - sum.y} : Two{sum.x, sum.y};
        };
        Best best = {no_bid().merit, 0, 0, 0};
        for (int cell = low + threadIdx.x; cell < high; cell += THREADS) {
            const int feature = sums.owners[cell];
            if (!may_split(growth, features, node, feature)) continue;
            const Column* column = bins.columns + feature;
            const Two missing = has_missing_cell(column) ? read(column->start) : Two{0, 0};
            const long long order = order_of(feature, threshold_of(column, cell), 0);
            best = try_threshold(growth.state, growth.totals + node, growth.signs[feature], order,
                                 read(cell), missing, best);
        }
        const auto [merit, order, left_g, left_h] = best;
        const Bid winner = block_winner({merit, order});
        const bool is_none = winner.merit == no_bid().merit;
        if (is_none ? threadIdx.x == 0 : merit == winner.merit && order == winner.order) {
            const long long offer = (node - growth.state->first_child) * gridDim.x + blockIdx.x;
            record_split(sums.offers + offer, merit, 0.0, order, left_g, left_h, 0);
        }
    }

    for (int cell = low + threadIdx.x; cell < high; cell += THREADS) {  // Past a barrier.
        const longlong2 sum = smaller[cell];
        smaller[cell] = make_longlong2(0, 0);
        if (!pair.kept) continue;
        ((longlong2*)sums.slots)[pair.spare * bins.n_cells + cell] = sum;
        if (pair.larger >= 0) {
            parent[cell] = make_longlong2(parent[cell].x - sum.x, parent[cell].y - sum.y);
        }
    }
}

// A thread owns a child: it takes the best of the tiles' offers, and empties the child's list.
extern "C" __global__ void __launch_bounds__(THREADS) pick_tiles(
    Growth growth, Features features, CellSums sums, int n_tiles, Lists lists) {
    const int child = blockIdx.x * THREADS + threadIdx.x;
    if (child >= 2 * growth.state->n_pairs) return;
    pick_split(child, growth, features, sums.offers, n_tiles);
    empty_list(growth, lists, child);
}
