// What NVRTC gives a kernel without any header, for g++. It includes no system header, to compile fast.
#pragma once

// g++ instruments neither a struct passed to a call nor one returned from it, so inline everything.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __constant__ const
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 750
#define EMULATOR_INLINE static inline __attribute__((always_inline))

typedef unsigned long size_t;
typedef long ptrdiff_t;

#define EMULATOR_VECTORS(name, T)                                             \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                          \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  EMULATOR_INLINE name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  EMULATOR_INLINE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMULATOR_VECTORS(char, signed char)
EMULATOR_VECTORS(uchar, unsigned char)
EMULATOR_VECTORS(short, short)
EMULATOR_VECTORS(ushort, unsigned short)
EMULATOR_VECTORS(int, int)
EMULATOR_VECTORS(uint, unsigned)
EMULATOR_VECTORS(longlong, long long)
EMULATOR_VECTORS(ulonglong, unsigned long long)
EMULATOR_VECTORS(float, float)
EMULATOR_VECTORS(double, double)

struct uint3 { unsigned x, y, z; };
struct EmulatorSharedSlot { size_t launch_tick, offset; };
constexpr int warpSize = 32;

extern "C" {
// Constant as far as one fiber can tell, which also keeps their reads from being instrumented.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
unsigned emulator_barrier(int vote, int line);
size_t emulator_warp(int operation, unsigned mask, size_t value, int source);
void emulator_fence();
__attribute__((const)) void* emulator_dynamic_shared();
void* emulator_static_shared(EmulatorSharedSlot*, size_t size, size_t alignment);
[[noreturn]] void emulator_trap(const char* reason);
}

#define DEFINE_ATOMIC(name, T, updated) T name(T*, T);
#define DEFINE_CAS(T) T atomicCAS(T*, T, T);
#include "atomics.h"

// Barriers and warp operations.

EMULATOR_INLINE void __syncthreads(int line = __builtin_LINE()) { emulator_barrier(0, line); }
EMULATOR_INLINE int __syncthreads_count(int vote, int line = __builtin_LINE()) { return emulator_barrier(vote, line); }
EMULATOR_INLINE int __syncthreads_or(int vote, int line = __builtin_LINE()) { return emulator_barrier(vote, line) != 0; }
EMULATOR_INLINE int __syncthreads_and(int vote, int line = __builtin_LINE()) { return emulator_barrier(!vote, line) == 0; }
EMULATOR_INLINE void __threadfence() { emulator_fence(); }
EMULATOR_INLINE void __threadfence_block() {}
EMULATOR_INLINE void __trap() { emulator_trap("__trap() was called"); }

enum { EMULATOR_SHUFFLE, EMULATOR_BALLOT, EMULATOR_MATCH, EMULATOR_SYNC };

EMULATOR_INLINE void __syncwarp(unsigned mask = ~0u) { emulator_warp(EMULATOR_SYNC, mask, 0, 0); }
EMULATOR_INLINE unsigned __ballot_sync(unsigned mask, int vote) { return emulator_warp(EMULATOR_BALLOT, mask, vote, 0); }
EMULATOR_INLINE int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
EMULATOR_INLINE int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

EMULATOR_INLINE int emulator_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }
// The hardware promises no more than this: any lane may find itself running alone.
EMULATOR_INLINE unsigned __activemask() { return 1u << emulator_lane(); }

// The lane to read, given one that may lie outside the caller's group of `width` lanes.
EMULATOR_INLINE int emulator_source(int wanted, int width, bool earlier_groups = false) {
  if (width < 1 || width > 32 || width & (width - 1)) emulator_trap("shuffle width is not a power of two up to 32");
  int first = emulator_lane() & -width;
  return wanted >= first + width || (wanted < first && !earlier_groups) ? emulator_lane() : wanted;
}

#define EMULATOR_SHUFFLES(T, Bits)                                                                    \
  EMULATOR_INLINE T emulator_shuffle(unsigned mask, T value, int source) {                            \
    return __builtin_bit_cast(T, (Bits)emulator_warp(EMULATOR_SHUFFLE, mask, __builtin_bit_cast(Bits, value), source)); \
  }                                                                                                   \
  EMULATOR_INLINE T __shfl_sync(unsigned mask, T value, int lane, int width = 32) {                   \
    return emulator_shuffle(mask, value, emulator_source((emulator_lane() & -width) | (lane & (width - 1)), width)); \
  }                                                                                                   \
  EMULATOR_INLINE T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32) {          \
    return emulator_shuffle(mask, value, emulator_source(emulator_lane() - delta % 32, width));       \
  }                                                                                                   \
  EMULATOR_INLINE T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32) {        \
    return emulator_shuffle(mask, value, emulator_source(emulator_lane() + delta % 32, width));       \
  }                                                                                                   \
  EMULATOR_INLINE T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32) {               \
    return emulator_shuffle(mask, value, emulator_source(emulator_lane() ^ (flip & 31), width, true)); \
  }                                                                                                   \
  EMULATOR_INLINE unsigned __match_any_sync(unsigned mask, T value) {                                 \
    return emulator_warp(EMULATOR_MATCH, mask, __builtin_bit_cast(Bits, value), 0);                   \
  }
EMULATOR_SHUFFLES(int, unsigned)
EMULATOR_SHUFFLES(unsigned, unsigned)
EMULATOR_SHUFFLES(float, unsigned)
EMULATOR_SHUFFLES(long, size_t)
EMULATOR_SHUFFLES(unsigned long, size_t)
EMULATOR_SHUFFLES(long long, size_t)
EMULATOR_SHUFFLES(unsigned long long, size_t)
EMULATOR_SHUFFLES(double, size_t)

// Loads, stores and bits.

template <class T> EMULATOR_INLINE T __ldg(const T* address) { return *address; }
template <class T> EMULATOR_INLINE T __ldcs(const T* address) { return *address; }
template <class T> EMULATOR_INLINE T __ldcg(const T* address) { return *address; }

EMULATOR_INLINE void* memcpy(void* to, const void* from, size_t size) {
  for (size_t i = 0; i < size; i++) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}
EMULATOR_INLINE void* memset(void* to, int byte, size_t size) {
  for (size_t i = 0; i < size; i++) ((char*)to)[i] = byte;
  return to;
}
extern "C" int printf(const char*, ...);

EMULATOR_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
EMULATOR_INLINE int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
EMULATOR_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
EMULATOR_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
EMULATOR_INLINE int __ffs(int x) { return __builtin_ffs(x); }
EMULATOR_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
EMULATOR_INLINE unsigned __umulhi(unsigned a, unsigned b) { return (size_t)a * b >> 32; }
EMULATOR_INLINE unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }
EMULATOR_INLINE long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }

EMULATOR_INLINE size_t emulator_join(unsigned low, unsigned high) { return (size_t)high << 32 | low; }
EMULATOR_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) { return emulator_join(low, high) << shift % 32 >> 32; }
EMULATOR_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) { return emulator_join(low, high) >> shift % 32; }
EMULATOR_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) { return shift < 32 ? __funnelshift_l(low, high, shift) : low; }
EMULATOR_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) { return shift < 32 ? __funnelshift_r(low, high, shift) : high; }
EMULATOR_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  size_t bytes = emulator_join(low, high);
  return (bytes >> (selector & 7) * 8 & 255) | (bytes >> (selector >> 4 & 7) * 8 & 255) << 8 |
         (bytes >> (selector >> 8 & 7) * 8 & 255) << 16 | (bytes >> (selector >> 12 & 7) * 8 & 255) << 24;
}

EMULATOR_INLINE long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
EMULATOR_INLINE double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
EMULATOR_INLINE int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
EMULATOR_INLINE unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
EMULATOR_INLINE float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
EMULATOR_INLINE float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
EMULATOR_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
EMULATOR_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
EMULATOR_INLINE double __hiloint2double(int high, int low) { return __longlong_as_double(emulator_join(low, high)); }

// Arithmetic that IEEE 754 defines to the bit. exp and log are left out: CUDA's differ from the host's.

#define EMULATOR_ROUNDED(name)                                           \
  EMULATOR_INLINE double name(double x) { return __builtin_##name(x); }  \
  EMULATOR_INLINE float name(float x) { return __builtin_##name((double)x); } \
  EMULATOR_INLINE float name##f(float x) { return name(x); }
EMULATOR_ROUNDED(sqrt)
EMULATOR_ROUNDED(rint)
EMULATOR_ROUNDED(floor)
EMULATOR_ROUNDED(ceil)
EMULATOR_ROUNDED(trunc)
EMULATOR_ROUNDED(fabs)
EMULATOR_INLINE double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
EMULATOR_INLINE double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
EMULATOR_INLINE double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
EMULATOR_INLINE float fmaf(float a, float b, float c) {
  float sum = __builtin_fmaf(a, b, c);
  return fabs(sum) < 0x1p-126f ? __builtin_copysignf(0.0f, sum) : sum;
}
// A card's quotient may be two units in the last place from this one.
EMULATOR_INLINE float __fdividef(float a, float b) { return a / b; }
EMULATOR_INLINE bool isnan(double x) { return x != x; }
EMULATOR_INLINE bool isinf(double x) { return __builtin_isinf(x); }
EMULATOR_INLINE bool isfinite(double x) { return __builtin_isfinite(x); }
EMULATOR_INLINE bool signbit(double x) { return __builtin_signbit(x); }
EMULATOR_INLINE long long __double2ll_rn(double x) { return (long long)rint(x); }
EMULATOR_INLINE long long __double2ll_rz(double x) { return (long long)x; }
EMULATOR_INLINE long long __double2ll_rd(double x) { return (long long)floor(x); }
EMULATOR_INLINE long long llrint(double x) { return (long long)rint(x); }
EMULATOR_INLINE int __double2int_rn(double x) { return (int)rint(x); }
EMULATOR_INLINE double __ll2double_rn(long long x) { return x; }
EMULATOR_INLINE double __ull2double_rn(unsigned long long x) { return x; }
EMULATOR_INLINE float __double2float_rn(double x) { return x; }

// A NaN loses to a number, and -0 is below +0.
EMULATOR_INLINE double fmin(double a, double b) { return a < b || b != b || (a == b && signbit(a)) ? a : b; }
EMULATOR_INLINE double fmax(double a, double b) { return a > b || b != b || (a == b && signbit(b)) ? a : b; }
EMULATOR_INLINE double min(double a, double b) { return fmin(a, b); }
EMULATOR_INLINE double max(double a, double b) { return fmax(a, b); }
EMULATOR_INLINE float min(float a, float b) { return fmin(a, b); }
EMULATOR_INLINE float max(float a, float b) { return fmax(a, b); }

#define EMULATOR_EXTREMES(Result, A, B)                                          \
  EMULATOR_INLINE Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
  EMULATOR_INLINE Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMULATOR_INTEGERS(T)                            \
  EMULATOR_EXTREMES(T, T, T)                            \
  EMULATOR_EXTREMES(unsigned T, unsigned T, unsigned T) \
  EMULATOR_EXTREMES(unsigned T, T, unsigned T)          \
  EMULATOR_EXTREMES(unsigned T, unsigned T, T)          \
  EMULATOR_INLINE T abs(T x) { return x < 0 ? -x : x; }
EMULATOR_INTEGERS(int)
EMULATOR_INTEGERS(long)
EMULATOR_INTEGERS(long long)
EMULATOR_INLINE long long llabs(long long x) { return abs(x); }
EMULATOR_INLINE double abs(double x) { return fabs(x); }

// Entry points. Arguments arrive packed, each padded to a multiple of 16 bytes.

template <int... I> struct EmulatorIndices {};
template <class Function> struct EmulatorKernel;
template <class... A> struct EmulatorKernel<void(A...)> {
  static constexpr size_t sizes[] = {sizeof(A)..., 0};
  static constexpr size_t offset(int i) { return i ? offset(i - 1) + (sizes[i - 1] + 15) / 16 * 16 : 0; }
  template <int I> static constexpr size_t offset_of = offset(I);
  template <void (*KERNEL)(A...), int... I>
  __attribute__((no_sanitize("thread"))) static void call(const char* packed, EmulatorIndices<I...>) {
    KERNEL(*(const A*)(packed + offset_of<I>)...);
  }
  template <void (*KERNEL)(A...)> __attribute__((no_sanitize("thread"))) static void entry(const char* packed) {
    call<KERNEL>(packed, EmulatorIndices<__integer_pack(sizeof...(A))...>());
  }
};

// Mirrored by Description in compiler.py.
struct EmulatorDescription {
  void (*entry)(const char*);
  const size_t* sizes;
  size_t max_threads;
  const char *image_begin, *image_end;
};
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];
constexpr size_t emulator_bound(size_t threads = 1024, size_t = 0, size_t = 0) { return threads; }

#define EMULATOR_DESCRIBE(name, ...)                                                       \
  extern "C" __attribute__((visibility("default"))) const EmulatorDescription emulator_kernel_##name = { \
      EmulatorKernel<decltype(name)>::entry<name>, EmulatorKernel<decltype(name)>::sizes,  \
      emulator_bound(__VA_ARGS__), __ehdr_start, _end};
