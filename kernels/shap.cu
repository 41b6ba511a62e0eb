// One pass of TreeSHAP (gpuboost/backends/stages/shap.py).
//
// A block owns THREADS rows in a stretch of the trees, and a thread one of those rows. So every
// lane of a warp is at the same edge: control flow never diverges, the forest is read by broadcast,
// and values and sums are coalesced.
//
// The product and the subtree's total stay in registers. Going down to a split saves what is needed
// on return: the product if it is a left child, or else its sibling's total. The stack is
// [level][cell][thread], and lies in shared memory or, for deep trees, in `deep_stacks`.
//
// Credits are integers, whose order does not matter. Siblings have one column, so theirs are added
// together. Those of the `n_held` most used columns then gather in shared memory until the stretch
// or the output ends. The others, and interactions, go straight to `all_sums` with atomics.

constexpr int LEVEL_CELLS = POINTS + 1;  // What is saved, and the state.

using Points = double[POINTS];

struct Edges {
    const Node* nodes;
    const Edge* edges;
    const double* table;

    __device__ const double* cells(int node, int state) const {
        return table + static_cast<long long>(node) * EDGE_CELLS + state * STATE_CELLS;
    }
};

struct Stack {
    double* cells;

    __device__ double& at(int level, int cell) const {
        return cells[((level - 1) * LEVEL_CELLS + cell) * THREADS];
    }
    __device__ int state(int level) const {
        return level == 0 ? FOLLOWS : static_cast<int>(__double_as_longlong(at(level, POINTS)));
    }
};

__device__ __forceinline__ int sibling_state(int state) {
    return state == STRAYED ? STRAYED : STRAYS + FOLLOWS - state;
}

// A row's cells for one output.
struct Sums {
    long long* cells;
    long long n_rows;
    int n_columns;
    bool pairs, writes;
    long long* held;  // [rank][thread]
    int n_held;
    const int *ranks, *by_rank;

    __device__ void add(int column, int other, long long amount) const {
        const long long cell = pairs ? static_cast<long long>(column) * n_columns + other : column;
        if (writes && amount != 0) atomic_add(cells + cell * n_rows, amount);
    }
    __device__ void add_own(int column, long long amount) const {
        const int rank = ranks[column];
        if (rank < n_held) held[rank * THREADS] += amount;
        else add(column, column, amount);
    }
    __device__ void flush() const {
        for (int rank = 0; rank < n_held; ++rank) {
            add(by_rank[rank], by_rank[rank], held[rank * THREADS]);
            held[rank * THREADS] = 0;
        }
    }
};

__device__ __forceinline__ long long whole_sum(const Points& terms) {
    return static_cast<long long>(terms[0] + terms[1] + terms[2] + terms[3]);
}

// Credits a split's column, and its pairs with the columns above, with the totals below its two
// edges. `node` is the right child, and has `state`.
__device__ void credit(const Edges& forest, int node, int state, const Points& left_totals,
                       const Points& right_totals, const Stack& stack, const Sums& sums) {
    const int column = forest.edges[node].column;
    const double* left_changes = forest.cells(node - 1, sibling_state(state)) + POINTS;
    const double* changes = forest.cells(node, state) + POINTS;
    Points left, right;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) {
        left[point] = left_totals[point] * left_changes[point];
        right[point] = right_totals[point] * changes[point];
    }
    sums.add_own(column, whole_sum(left) + whole_sum(right));
    if (!sums.pairs) return;
    for (int level = forest.edges[node].level - 1; level > 0; --level) {
        node = forest.nodes[node].parent;
        if (forest.edges[node].column == column) continue;
        changes = forest.cells(node, stack.state(level)) + POINTS;
        Points with_left, with_right;
#pragma unroll
        for (int point = 0; point < POINTS; ++point) {
            with_left[point] = left[point] * changes[point];
            with_right[point] = right[point] * changes[point];
        }
        sums.add(column, forest.edges[node].column, whole_sum(with_left) + whole_sum(with_right));
    }
}

// One row in one tree. `values` starts at the row.
__device__ __forceinline__ void explain(
    const Edges& forest, int* categories, int root, const double* weights, const double* values,
    const Stack& stack, const Sums& sums) {
    const Node* nodes = forest.nodes;
    Points products, left_totals = {}, totals;
#pragma unroll
    for (int point = 0; point < POINTS; ++point) products[point] = weights[point];
    for (int node = nodes[root].left, state = STRAYED;;) {
        const Edge edge = forest.edges[node];
        if (edge.is_right) {
            state = sibling_state(state);
        } else {
            const double value = values[edge.column * sums.n_rows];
            const bool follows = child(nodes, categories, nodes[node].parent, value) == node;
            state = stack.state(edge.previous) == FOLLOWS ? STRAYS + follows : STRAYED;
        }
        const double* factors = forest.cells(node, state);
        if (nodes[node].feature != LEAF) {
#pragma unroll
            for (int point = 0; point < POINTS; ++point) {
                stack.at(edge.level, point) = edge.is_right ? left_totals[point] : products[point];
                products[point] *= factors[point];
            }
            stack.at(edge.level, POINTS) = __longlong_as_double(state);
            node = nodes[node].left;
            continue;
        }
#pragma unroll
        for (int point = 0; point < POINTS; ++point) {
            totals[point] = edge.value * (products[point] * factors[point]);
        }
        while (forest.edges[node].is_right) {
            credit(forest, node, state, left_totals, totals, stack, sums);
            node = nodes[node].parent;
            if (node == root) return;
            const int level = forest.edges[node].level;
            state = stack.state(level);
#pragma unroll
            for (int point = 0; point < POINTS; ++point) {
                totals[point] += left_totals[point];
                products[point] = left_totals[point] = stack.at(level, point);  // One of the two.
            }
        }
#pragma unroll
        for (int point = 0; point < POINTS; ++point) left_totals[point] = totals[point];
        ++node;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
shap(Node* nodes, int* categories, const TreeHeader* trees, const Edge* __restrict__ edges,
     const double* __restrict__ table, const double* __restrict__ weights, int n_columns, int depth,
     const int* __restrict__ ranks, const int* __restrict__ by_rank, int n_held, int n_trees,
     int n_stretches, const double* __restrict__ values, long long* all_sums, long long n_rows,
     bool pairs, double* deep_stacks) {
    extern __shared__ long long held[];  // And then the stacks, if they fit.
    const long long block_cells = static_cast<long long>(depth - 1) * LEVEL_CELLS * THREADS;
    double* shallow_stacks = reinterpret_cast<double*>(held + n_held * THREADS);
    const Stack stack{(deep_stacks ? deep_stacks + blockIdx.x * block_cells : shallow_stacks) +
                      threadIdx.x};
    const Edges forest{nodes, edges, table};
    const long long n_tiles = (n_rows + THREADS - 1) / THREADS;
    const long long output_cells = static_cast<long long>(n_columns) * (pairs ? n_columns : 1);
    for (int rank = 0; rank < n_held; ++rank) held[rank * THREADS + threadIdx.x] = 0;

    // Blocks that run together have neighbouring items: the same trees, and other rows.
    for (long long item = blockIdx.x; item < n_tiles * n_stretches; item += gridDim.x) {
        const long long stretch = item / n_tiles, wanted = item % n_tiles * THREADS + threadIdx.x;
        const long long row = wanted < n_rows ? wanted : n_rows - 1;
        const int stop = static_cast<int>((stretch + 1) * n_trees / n_stretches);
        for (int index = static_cast<int>(stretch * n_trees / n_stretches); index < stop; ++index) {
            const TreeHeader tree = trees[index];
            const Sums sums{all_sums + tree.output * output_cells * n_rows + row, n_rows, n_columns,
                            pairs, wanted < n_rows, held + threadIdx.x, n_held, ranks, by_rank};
            if (tree.depth > 0) {
                explain(forest, categories, tree.root, weights, values + row, stack, sums);
            }
            if (index + 1 == stop || trees[index + 1].output != tree.output) sums.flush();
        }
    }
}
