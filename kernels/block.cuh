// Sums and maxima across a warp or a block. Every thread of it must make the call.

__device__ __forceinline__ int lane_id() { return threadIdx.x & 31; }

// The sum over this lane and those before it.
__device__ __forceinline__ long long warp_running_sum(long long value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const long long before = __shfl_up_sync(WHOLE_WARP, value, step);
        if (lane_id() >= step) value += before;
    }
    return value;
}

// The sum over the threads before this one. `total` gets the whole block's.
__device__ __forceinline__ long long block_sum_before(long long value, long long& total) {
    __shared__ long long warp_sums[32];
    const long long running = warp_running_sum(value);
    const int warp = threadIdx.x >> 5;
    if (lane_id() == 31) warp_sums[warp] = running;
    __syncthreads();
    const long long mine = lane_id() < (int)(blockDim.x >> 5) ? warp_sums[lane_id()] : 0;
    const long long warps = warp_running_sum(mine);
    total = __shfl_sync(WHOLE_WARP, warps, 31);
    const long long before = __shfl_sync(WHOLE_WARP, warps - mine, warp);
    __syncthreads();
    return before + running - value;
}

// A contestant. The highest merit wins, and then the lowest order.
struct Bid {
    double merit;
    long long order;

    __device__ bool beats(const Bid& rival) const {
        return merit > rival.merit || (merit == rival.merit && order < rival.order);
    }
};

__device__ __forceinline__ Bid no_bid() {
    return {__longlong_as_double((long long)0xfff0000000000000ull), -1};
}

// An integer that compares as the value does, unless that is NaN. Most cards compare it far faster.
__device__ __forceinline__ long long as_ordered(double value) {
    const long long bits = __double_as_longlong(value);
    return bits < 0 ? -(bits & 0x7fffffffffffffffll) : bits;
}

// AS_INTEGERS spares float64 but takes more registers. No merit that came through `beats` is NaN.
template <bool AS_INTEGERS = false>
__device__ __forceinline__ Bid warp_winner(Bid bid) {
#pragma unroll
    for (int flip = 16; flip > 0; flip /= 2) {
        const Bid rival = {__shfl_xor_sync(WHOLE_WARP, bid.merit, flip),
                           __shfl_xor_sync(WHOLE_WARP, bid.order, flip)};
        const long long theirs = as_ordered(rival.merit), ours = as_ordered(bid.merit);
        const bool wins = theirs > ours || (theirs == ours && rival.order < bid.order);
        if (AS_INTEGERS ? wins : rival.beats(bid)) bid = rival;
    }
    return bid;
}

template <bool AS_INTEGERS = false>
__device__ __forceinline__ Bid block_winner(Bid bid) {
    __shared__ Bid warp_bids[32];
    bid = warp_winner<AS_INTEGERS>(bid);
    if (lane_id() == 0) warp_bids[threadIdx.x >> 5] = bid;
    __syncthreads();
    bid = lane_id() < (int)(blockDim.x >> 5) ? warp_bids[lane_id()] : no_bid();
    bid = warp_winner<AS_INTEGERS>(bid);
    __syncthreads();
    return bid;
}
