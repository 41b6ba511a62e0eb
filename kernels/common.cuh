// What every kernel, and the C++ printed from portable functions, may use.

constexpr unsigned WHOLE_WARP = 0xffffffffu;

// Loads widen to long long or double. We compile with -ftz=true, which would flush a subnormal
// float32 in any float instruction, so those are rebuilt from their bits.
template <class T>
__device__ __forceinline__ long long widen(T value) { return (long long)value; }
__device__ __forceinline__ bool widen(bool value) { return value; }
__device__ __forceinline__ double widen(double value) { return value; }
__device__ __forceinline__ double widen(float value) {
    const unsigned bits = __float_as_uint(value);
    if (bits & 0x7f800000u) return (double)value;
    const double magnitude = (double)(int)(bits & 0x7fffffu) * 0x1p-149;
    return bits >> 31 ? -magnitude : magnitude;
}

// Portable functions see every array as const, so that any kernel's pointers convert.
template <class T>
__device__ __forceinline__ T& writable(const T& place) { return const_cast<T&>(place); }
template <class T, class V>
__device__ __forceinline__ void store(const T& place, V value) { writable(place) = (T)value; }
__device__ __forceinline__ void store(const float& place, double value) {
    const unsigned sign = (unsigned)__double2hiint(value) & 0x80000000u;
    writable(place) = fabs(value) < 0x1p-126
        ? __uint_as_float(sign | (unsigned)__double2int_rn(fabs(value) * 0x1p149))
        : (float)value;
}

// Python's rules: a tie or a NaN gives the first argument, and quotients round down.
template <class T>
__device__ __forceinline__ T smaller(T first, T second) { return second < first ? second : first; }
template <class T>
__device__ __forceinline__ T larger(T first, T second) { return second > first ? second : first; }
__device__ __forceinline__ long long floor_divide(long long a, long long b) {
    const long long quotient = a / b;
    return quotient - (quotient * b != a && (a ^ b) < 0);
}
__device__ __forceinline__ long long floor_remainder(long long a, long long b) {
    return a - floor_divide(a, b) * b;
}

__device__ __forceinline__ long long atomic_add(int* place, long long value) {
    return atomicAdd(place, (int)value);
}
__device__ __forceinline__ long long atomic_add(long long* place, long long value) {
    return (long long)atomicAdd((unsigned long long*)place, (unsigned long long)value);
}
__device__ __forceinline__ long long atomic_or(long long* place, long long value) {
    return (long long)atomicOr((unsigned long long*)place, (unsigned long long)value);
}
template <class T>
__device__ __forceinline__ long long atomic_min(T* place, long long value) {
    return atomicMin(place, (T)value);
}
template <class T>
__device__ __forceinline__ long long atomic_max(T* place, long long value) {
    return atomicMax(place, (T)value);
}
