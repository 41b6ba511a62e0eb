// Float32 bounds on a split's float64 score, since most cards run float64 at 1/32 or 1/64 the rate.
//
// A child with sums (g, h) and a = h + lambda scores f(w) = -(2 g w + 2 alpha |w| + a w^2) at its
// best weight w within the bounds. With c the node's weight, the two children's f(c) add up to the
// same for every split. So splits are compared on f(w) - f(c), which leaves out the node's own
// score, however far that exceeds the gains.
//
// Let u = 2^-24 and M = 1 + |g| + alpha + a (|w| + |c|), so that f's slope is at most 2 M. Inputs
// are converted to within 2 u, and the reciprocal is within 4 u. Then the unclipped weight v, and
// so w, is within 11 u M / a of the true one, and a child's value is off by at most:
//
//     31 u M |w - c|            from evaluating f(w) - f(c), and adding the children and the error;
//     4 u M min(|v - w|, |w|)   from a rounded bound: 2 u |w| times the slope there;
//     300 u^2 M^2 / a           from the error in v, near which f is flat;
//     2 u^2 M^2 / a             from the rounding in the float64 score.
//
// SLACK is 64 u, and `error` is SLACK M (|w - c| + min(|v - w|, |w|) + SLACK M / a). As a < 2^64,
// that is over 2^-100 M, which covers whatever is flushed to zero. An error under 2^100 shows that
// nothing overflowed. A larger one, or NaN, gives the split no bounds.

constexpr float SLACK = 0x1p-18f;

__device__ __forceinline__ float endless() { return __int_as_float(0x7f800000); }

// Converting from a 64-bit type is as slow as float64, so these two take the halves apart.
__device__ __forceinline__ float narrow(long long whole) {
    const int low = (int)whole, high = (int)(whole >> 32) + (low < 0);
    return fmaf((float)high, 0x1p32f, (float)low);
}

// NaN unless the size is 0, infinite, or from 2^-62 to 2^62.
__device__ __forceinline__ float narrow(double value) {
    const unsigned high = __double2hiint(value), low = __double2loint(value);
    const unsigned size = high & 0x7fffffffu;
    unsigned bits = __funnelshift_l(low, size - ((1023 - 127) << 20), 3);
    if ((size >> 20) - (1023 - 62) >= 124) bits = 0x7fc00000u;
    if (low == 0 && (size == 0 || size == 0x7ff00000u)) bits = size & 0x7f800000u;
    return __uint_as_float(bits | (high & 0x80000000u));
}

// Holds a split's score less a constant of the node. `high` is -infinity if the split cannot be
// taken, and `low` if it may not be.
struct Interval {
    float low, high;
};

// What bounding one node's splits needs. PLAIN code is for those with no alpha and no bounds.
struct Screen {
    longlong2 whole;
    long long least_h;
    float lambda, alpha, lower, upper, node_score, least_size, centre = 0.0f;
    int sign, node_hold;
    bool is_plain;

    struct Child {
        float value, error, size, weight, drift;  // `drift` bounds the error in the weight.
        int hold;  // What surely fixes the weight: 1 or 2 for a bound, 3 for alpha, or else 0.
    };

    __device__ Screen(const State& state, const Totals& total, int sign)
        : whole(make_longlong2(total.g, total.h)), least_h(state.least_h),
          lambda(narrow(state.scaled_lambda)), alpha(narrow(state.scaled_alpha)), sign(sign),
          is_plain(state.bounded == 0 && alpha == 0.0f) {
        least_size = 1.0f + alpha;
        if (is_plain) {
            centre = child<true>(whole).weight;
            return;
        }
        lower = narrow(total.lower), upper = narrow(total.upper), node_score = narrow(total.score);
        if (!(lower <= upper)) least_size = endless();  // Clipping would hide a NaN.
        const Child node = child<false>(whole);
        centre = node.weight, node_hold = node.hold;
    }

    template <bool PLAIN>
    __device__ Child child(longlong2 sum) const {
        const float g = narrow(sum.x), a = narrow(sum.y) + lambda, inverse = __fdividef(1.0f, a);
        const float free = (PLAIN ? -g : min(max(g, -alpha), alpha) - g) * inverse;
        const float weight = PLAIN ? free : min(max(free, lower), upper), step = weight - centre;
        const float size = fmaf(a, fabsf(weight) + fabsf(centre), fabsf(g) + least_size);
        const float margin = SLACK * size, drift = margin * inverse;
        if (PLAIN) return {a * step * step, margin * (fabsf(step) + drift), size, weight, drift, 0};
        const float penalty = 2.0f * alpha * (fabsf(weight) - fabsf(centre));
        const float value = -fmaf(step, fmaf(a, weight + centre, 2.0f * g), penalty);
        const float reach = fabsf(step) + min(fabsf(free - weight), fabsf(weight)) + drift;
        const int hold = free + drift < lower ? 1
            : free - drift > upper ? 2 : fabsf(g) + margin < alpha ? 3 : 0;
        return {value, margin * reach, size, weight, drift, hold};
    }

    template <bool PLAIN>
    __device__ Interval bound(longlong2 left_sum) const {
        const Interval never = {-endless(), -endless()};
        const longlong2 right_sum = whole - left_sum;
        if (left_sum.y < least_h || right_sum.y < least_h) return never;
        const Child left = child<PLAIN>(left_sum), right = child<PLAIN>(right_sum);
        const float value = left.value + right.value, error = left.error + right.error;
        if (!(error < 0x1p100f)) return {-endless(), endless()};
        if (PLAIN) return {value - error, value + error};
        // Children that keep the node's weight all tie. They gain only the float64 rounding, under
        // 2^-48 |c| M, which this shows to be less than LEAST_GAIN of the node's score.
        if (node_hold != 0 && left.hold == node_hold && right.hold == node_hold &&
            fabsf(centre) * (left.size + right.size) <= 64.0f * fabsf(node_score)) {
            return never;
        }
        const float rise = (float)sign * (right.weight - left.weight);
        const float doubt = sign == 0 ? 0.0f : left.drift + right.drift;
        if (rise < -doubt) return never;
        return {rise < doubt ? -endless() : value - error, value + error};
    }
};
