// One sort that serves both ends of a feature's categories. See split_categories.cu.

// The categories that may yet be among the `most` lowest keys or the `most` highest. At either end
// a tie goes to the lower code. They are in shared memory, and the whole block makes each call but
// `code_at`.
struct Shortlist {
    long long* keys;
    int* codes;
    int most, size = 0;
    long long low_cut = 0x7fffffffffffffffll, high_cut = 0;

    // Codes come in rising order, so a new one loses a tie.
    __device__ bool admits(long long key) const { return key < low_cut || key > high_cut; }

    // By key and then code. This bitonic network only moves the greater up, so it takes any size.
    __device__ void sort() const {
#pragma unroll 1
        for (int span = 2; span < 2 * size; span *= 2) {
#pragma unroll 1
            for (int gap = span / 2, flip = span - 1; gap > 0; flip = gap /= 2) {
#pragma unroll 1
                for (int index = threadIdx.x;; index += THREADS) {
                    const int low = 2 * index - (index & (gap - 1)), high = low ^ flip;
                    if (low >= size) break;
                    if (high >= size) continue;
                    const long long a = keys[low], b = keys[high];
                    const int code_a = codes[low], code_b = codes[high];
                    if (b < a || (b == a && code_b < code_a)) {
                        keys[low] = b, keys[high] = a, codes[low] = code_b, codes[high] = code_a;
                    }
                }
                __syncthreads();
            }
        }
    }

    __device__ int count_below(long long key) const {
        int low = 0;
#pragma unroll 1
        for (int high = size; low < high;) {
            const int middle = (low + high) >> 1;
            if (keys[middle] < key) low = middle + 1;
            else high = middle;
        }
        return low;
    }

    // Once sorted: the category at some place from the low end, 0, or the high one. From there, a
    // run of equal keys is still read upwards.
    __device__ int code_at(int end, int place) const {
        if (end == 0) return codes[place];
        const int from_low = size - 1 - place;
        const long long key = keys[from_low];
        return codes[count_below(key) + count_below(key + 1) - 1 - from_low];
    }

    // Once sorted: drops those that neither end needs. The high end has all above its cut, and the
    // first of those at its cut.
    __device__ void trim() {
        low_cut = keys[most - 1], high_cut = keys[size - most];
        const int tied = count_below(high_cut), above = count_below(high_cut + 1);
        const int from = max(tied, most), n_tied = max(tied + most - (size - above) - from, 0);
        const int n_moved = n_tied + size - above;
#pragma unroll 1
        for (int base = 0; base < n_moved; base += THREADS) {
            const int index = min(base + (int)threadIdx.x, n_moved - 1);
            const int source = index < n_tied ? from + index : above + index - n_tied;
            const long long key = keys[source];
            const int code = codes[source];
            __syncthreads();
            if (index == base + threadIdx.x) keys[most + index] = key, codes[most + index] = code;
        }
        size = most + n_moved;
        __syncthreads();
    }
};
