// Reading the histograms, for the kernels that search them. See split.cu.

// One feature's (g, h) bins for one side of a pair. Side 0 is the smaller child. Side 1 is the
// parent's slot, or else the larger child's row of `summed`, or for the root nothing.
struct Bins {
    longlong2* words = nullptr;
    bool is_short = false;  // Two bins to a word: see histogram.cu.

    __device__ Bins(const Growth& growth, const Features& features, const Sums& sums, int number,
                    int feature, int side) {
        const Pair& pair = growth.pairs[number];
        const long long first = features.offsets[feature];
        if (side && pair.source >= 0) {
            words = (longlong2*)sums.slots + pair.source * sums.n_bins + first;
        } else if (!side || pair.larger >= 0) {
            const long long row = side * growth.state->step_width + number;
            const int place = features.places[feature];
            words = (longlong2*)sums.summed + row * sums.n_bins + first;
            is_short = place >= 0 && sums.is_short[row * sums.n_groups + (place >> 5)];
        }
    }

    static __device__ longlong2 halves(long long two) { return {(int)two, two >> 32}; }

    __device__ longlong2 operator[](int bin) const {
        return is_short ? halves(((const long long*)words)[bin]) : words[bin];
    }
};

__device__ __forceinline__ bool is_empty(longlong2 sum) { return (sum.x | sum.y) == 0; }

__device__ __forceinline__ longlong2 operator+(longlong2 sum, longlong2 more) {
    return make_longlong2(sum.x + more.x, sum.y + more.y);
}

__device__ __forceinline__ longlong2 operator-(longlong2 whole, longlong2 part) {
    return make_longlong2(whole.x - part.x, whole.y - part.y);
}
