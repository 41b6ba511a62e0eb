// Prediction from a ranked forest (gpuboost/backends/stages/predict.py).
//
// A thread owns a row. It ranks the row's values once, into shared memory, and then walks TREES
// trees at a time so that their loads overlap. A step is one 8-byte node from the read-only cache,
// which the block's warps share as they pass through the same trees, and one 2-byte rank. Lanes
// never diverge in a numeric tree: a leaf points to itself, and a warp stops as one. A thread
// touches only its own ranks, so there is no barrier. A forest with vector trees gets a kernel of
// its own (HAS_VECTORS), so others pay nothing for them.

constexpr int TREES = 4;

// A row's ranks. Two columns share a word and a lane owns a bank, so no data causes a conflict.
struct Ranks {
    unsigned short* cells;

    __device__ unsigned short& operator[](unsigned column) const {
        return cells[(column & ~1u) * blockDim.x + (column & 1u)];
    }
};

template <class Forest, class Values>
__device__ void rank_dense(const Forest& forest, int n_columns, const Values& values, long long row,
                           Ranks ranks) {
    for (int column = 0; column < n_columns; ++column) {
        const long long entry =
            row * values.row_stride + forest.features[column] * values.column_stride;
        ranks[column] = rank_of(forest, column, entry_value(values, entry, forest.xgboost_rules));
    }
}

template <class Forest, class Values>
__device__ void rank_sparse(const Forest& forest, int n_columns, const Values& values,
                            long long row, Ranks ranks) {
    const double absent = absent_value(values.missing, forest.xgboost_rules);
    for (int column = 0; column < n_columns; ++column) {
        ranks[column] = rank_of(forest, column, absent);
    }
    for (long long entry = values.indptr[row]; entry < values.indptr[row + 1]; ++entry) {
        const int column = forest.columns[values.indices[entry]];
        if (column < 0) continue;
        ranks[column] = rank_of(forest, column, entry_value(values, entry, forest.xgboost_rules));
    }
}

template <bool HAS_SETS, class Forest>
__device__ void descend(const Forest& forest, Ranks ranks, int depth, unsigned (&at)[TREES]) {
    const unsigned long long* nodes = reinterpret_cast<const unsigned long long*>(forest.nodes);
    for (int level = 0; level < depth; ++level) {
        unsigned long long loaded[TREES];
#pragma unroll
        for (int i = 0; i < TREES; ++i) loaded[i] = __ldg(nodes + at[i]);
        bool moved = false;
#pragma unroll
        for (int i = 0; i < TREES; ++i) {
            const unsigned low = static_cast<unsigned>(loaded[i]);
            const unsigned slot = low >> 16, left = static_cast<unsigned>(loaded[i] >> 32);
            unsigned rank = ranks[(slot & (SET_FLAG - 1)) >> 1];
            if ((rank == MISSING_RANK) & (slot & 1u)) rank = 0;
            bool goes_right = rank > (low & 0xffffu);
            if (HAS_SETS && (slot & SET_FLAG)) goes_right = in_set(forest, at[i], rank);
            moved |= left != at[i];
            at[i] = left + goes_right;
        }
        if (!__any_sync(0xffffffffu, moved)) break;
    }
}

// Adds the leaves `at` of `count` trees, from `first` on, to every output of one row. Each margin
// is loaded and stored once for all of them, and a warp's margins of one output are neighbours.
template <class Forest>
__device__ void add_to_every_output(const Forest& forest, int first, int count,
                                    const unsigned (&at)[TREES], double* margins, int n_outputs,
                                    long long margin_stride) {
    int outputs[TREES];
    const double* values[TREES];
#pragma unroll
    for (int i = 0; i < TREES; ++i) {
        outputs[i] = i < count ? forest.trees[first + i].output : n_outputs;
        values[i] = outputs[i] == EVERY_OUTPUT ? forest.vectors + forest.vector_starts[at[i]]
                                               : forest.values + at[i];
    }
    for (int output = 0; output < n_outputs; ++output) {
        double margin = margins[output * margin_stride];
#pragma unroll
        for (int i = 0; i < TREES; ++i) {
            if (outputs[i] == EVERY_OUTPUT) margin += __ldg(values[i] + output);
            if (outputs[i] == output) margin += __ldg(values[i]);
        }
        margins[output * margin_stride] = margin;
    }
}

// Writes each tree's leaf to `leaves` (rows, trees) or, if `margins` is not null, adds the trees to
// it in order. Both start at this launch's first row. Threads past the last row walk it again, so
// that warps stay whole, and write nothing.
template <class Forest, class RankRow>
__device__ void predict_rows(const Forest& forest, RankRow rank_row, long long n_rows, int n_trees,
                             double* margins, int n_outputs, long long margin_stride, int* leaves,
                             unsigned* tile) {
    const long long thread = static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x;
    const bool writes = thread < n_rows;
    const long long row = writes ? thread : n_rows - 1;
    const Ranks ranks{reinterpret_cast<unsigned short*>(tile + threadIdx.x)};
    rank_row(row, ranks);

    double margin = 0.0;  // Stays in a register while the output stays the same.
    double* cell = nullptr;
    for (int first = 0; first < n_trees; first += TREES) {
        unsigned at[TREES];
        int depth = 0, has_sets = 0;
        bool has_vectors = false;
#pragma unroll
        for (int i = 0; i < TREES; ++i) {
            const auto& tree = forest.trees[min(first + i, n_trees - 1)];
            at[i] = tree.root;
            depth = max(depth, tree.depth);
            has_sets |= tree.has_sets;
            has_vectors |= HAS_VECTORS && tree.output == EVERY_OUTPUT;
        }
        if (has_sets) {
            descend<true>(forest, ranks, depth, at);
        } else {
            descend<false>(forest, ranks, depth, at);
        }
        if (has_vectors && writes && margins != nullptr) {
            if (cell != nullptr) *cell = margin;
            cell = nullptr;
            add_to_every_output(forest, first, n_trees - first, at, margins + row, n_outputs,
                                margin_stride);
            continue;
        }
#pragma unroll
        for (int i = 0; i < TREES; ++i) {
            if (!writes || first + i >= n_trees) continue;
            const auto& tree = forest.trees[first + i];
            if (margins == nullptr) {
                leaves[row * n_trees + first + i] = at[i] - tree.root;
                continue;
            }
            double* const wanted = margins + tree.output * margin_stride + row;
            if (wanted != cell) {
                if (cell != nullptr) *cell = margin;
                cell = wanted;
                margin = *cell;
            }
            margin += __ldg(forest.values + at[i]);
        }
    }
    if (cell != nullptr) *cell = margin;
}
