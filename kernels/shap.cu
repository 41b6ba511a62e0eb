// One pass of TreeSHAP (gpuboost/backends/stages/shap.py).
//
// A thread owns a row in a tree. A block owns THREADS rows in one tree after another, so every lane
// of a warp is at the same edge: control flow never diverges, the forest is read by broadcast, and
// values and sums are coalesced. Credits are added to `sums` with 64-bit integer atomics, whose
// order does not matter.
//
// The product and the subtree's total stay in registers. Only going down to a split saves them, on
// a stack of [level][cell][thread]. It lies in shared memory or, for deep trees, in `deep_stacks`.

constexpr int LEVEL_CELLS = 2 * POINTS + 1;  // The products, the totals and the state.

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
        return level == 0 ? FOLLOWS : static_cast<int>(__double_as_longlong(at(level, 2 * POINTS)));
    }
};

// A row's cells for one output.
struct Sums {
    long long* cells;
    long long n_rows;
    int n_columns;
    bool pairs, writes;

    __device__ void add(int column, int other, double credit) const {
        const long long cell = pairs ? static_cast<long long>(column) * n_columns + other : column;
        const long long amount = static_cast<long long>(credit);
        if (writes && amount != 0) {
            atomicAdd(reinterpret_cast<unsigned long long*>(cells + cell * n_rows),
                      static_cast<unsigned long long>(amount));
        }
    }
};

// Credits an edge's column, and its pairs with the columns above, with the totals below the edge.
__device__ void credit(const Edges& forest, int node, int state, const double (&totals)[POINTS],
                       const Stack& stack, const Sums& sums) {
    const int column = forest.edges[node].column;
    const double* changes = forest.cells(node, state) + POINTS;
    double terms[POINTS];
#pragma unroll
    for (int point = 0; point < POINTS; ++point) terms[point] = totals[point] * changes[point];
    sums.add(column, column, terms[0] + terms[1] + terms[2] + terms[3]);
    if (!sums.pairs) return;
    for (int level = forest.edges[node].level - 1; level > 0; --level) {
        node = forest.nodes[node].parent;
        if (forest.edges[node].column == column) continue;
        changes = forest.cells(node, stack.state(level)) + POINTS;
        sums.add(column, forest.edges[node].column,
                 terms[0] * changes[0] + terms[1] * changes[1] + terms[2] * changes[2] +
                     terms[3] * changes[3]);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
shap(Node* nodes, int* categories, const TreeHeader* trees, const Edge* __restrict__ edges,
     const double* __restrict__ table, const double* __restrict__ weights, int n_columns, int depth,
     int n_trees, const double* __restrict__ values, long long* all_sums, long long n_rows,
     bool pairs, double* deep_stacks) {
    extern __shared__ double shallow_stacks[];
    const long long block_cells = static_cast<long long>(depth - 1) * LEVEL_CELLS * THREADS;
    const Stack stack{(deep_stacks ? deep_stacks + blockIdx.x * block_cells : shallow_stacks) +
                      threadIdx.x};
    const Edges forest{nodes, edges, table};
    const long long n_tiles = (n_rows + THREADS - 1) / THREADS;
    const long long output_cells = static_cast<long long>(n_columns) * (pairs ? n_columns : 1);

    // Blocks that run together have neighbouring items: the same tree, and other rows.
    for (long long item = blockIdx.x; item < n_tiles * n_trees; item += gridDim.x) {
        const TreeHeader tree = trees[item / n_tiles];
        if (tree.depth == 0) continue;
        const long long wanted = item % n_tiles * THREADS + threadIdx.x;
        const long long row = wanted < n_rows ? wanted : n_rows - 1;
        const Sums sums{all_sums + tree.output * output_cells * n_rows + row, n_rows, n_columns,
                        pairs, wanted < n_rows};
        double products[POINTS], totals[POINTS];
#pragma unroll
        for (int point = 0; point < POINTS; ++point) {
            products[point] = weights[point];
            totals[point] = 0.0;
        }
        int node = nodes[tree.root].left, state = STRAYED;
        while (node != tree.root) {
            const Edge edge = edges[node];
            if (edge.is_right) {  // `state` is still the left sibling's.
                state = state == STRAYED ? STRAYED : STRAYS + FOLLOWS - state;
            } else {
                const double value = values[edge.column * n_rows + row];
                const bool follows = child(nodes, categories, nodes[node].parent, value) == node;
                state = stack.state(edge.previous) == FOLLOWS ? STRAYS + follows : STRAYED;
            }
            const double* factors = forest.cells(node, state);
            if (nodes[node].feature != LEAF) {
#pragma unroll
                for (int point = 0; point < POINTS; ++point) {
                    stack.at(edge.level, point) = products[point];
                    stack.at(edge.level, POINTS + point) = totals[point];
                    products[point] *= factors[point];
                    totals[point] = 0.0;
                }
                stack.at(edge.level, 2 * POINTS) = __longlong_as_double(state);
                node = nodes[node].left;
                continue;
            }
            double leaf[POINTS];
#pragma unroll
            for (int point = 0; point < POINTS; ++point) {
                leaf[point] = edge.value * (products[point] * factors[point]);
                totals[point] += leaf[point];
            }
            credit(forest, node, state, leaf, stack, sums);
            while (edges[node].is_right) {
                node = nodes[node].parent;
                if (node == tree.root) break;
                const int level = edges[node].level;
                state = stack.state(level);
                credit(forest, node, state, totals, stack, sums);
#pragma unroll
                for (int point = 0; point < POINTS; ++point) {
                    products[point] = stack.at(level, point);
                    totals[point] += stack.at(level, POINTS + point);
                }
            }
            if (node != tree.root) ++node;
        }
    }
}
