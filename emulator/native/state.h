// What the emulator knows while a kernel runs. One launch runs at a time, one block after another.
#pragma once
#include <algorithm>
#include <cstdarg>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "fibers.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define INLINE inline __attribute__((always_inline))
#define COLD __attribute__((noinline, cold))
#define CALLER ((u64)__builtin_return_address(0))
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)

using u8 = uint8_t;
using u32 = uint32_t;
using u64 = uint64_t;

struct Index { u32 x, y, z; };
extern "C" {
__attribute__((visibility("default"))) Index threadIdx, blockIdx, blockDim, gridDim;
}

// Mirrored by KernelCounts in counters.py.
struct Counts {
  u64 threads, accesses, busiest_thread_accesses, shared_atomics, global_atomics, request_sectors,
      block_sectors, bank_conflicts, atomic_bank_conflicts, shared_atomic_requests;
};

// Mirrored by Launch in native.py.
struct Launch {
  void (*entry)(const char*);
  const char* arguments;
  Index grid, block;
  u64 dynamic_shared, shared_limit, seed, counting, image_begin, image_end;
  Counts* counts;
};

struct Thread {
  Context context;
  Index index;
  u32 id;
  int stack;  // -1 until the thread starts
  u64 accesses;
  u32 mask;  // this and the rest describe the warp operation it waits in
  int operation, source;
  u64 value, result, site;
};

// A stamp says when an access happened and who made it: tick (48 bits), thread (10), a spare bit,
// "atomic" (1), bytes touched in the word (4). The tick advances at each launch, block and barrier.
constexpr u64 TICK = 1 << 16, ATOMIC_BIT = 16, BYTE_BITS = 15;
constexpr int THREAD_SHIFT = 6;

struct Warp {
  u32 live, waiting;
  u64 synced;               // tick of the last __syncwarp of all live lanes
  u64 pair_synced[32][32];  // and of the last partial one that two lanes shared
};

static Launch launch;
static Thread threads[1024];
static Warp warps[32];
static Thread* current;
static Context host_context;
static u64 tick = TICK, launch_tick, block_tick, barrier_tick;
static u64 now;  // the running thread's stamp
static char error_text[512];
static u64 error_site;

// Abandons every fiber and returns from the launch.
[[noreturn]] COLD __attribute__((format(printf, 2, 3))) static void fail(u64 site, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(error_text, 400, format, arguments);
  va_end(arguments);
  snprintf(error_text + std::min(length, 399), 100, " (block %u,%u,%u, thread %u)", blockIdx.x,
           blockIdx.y, blockIdx.z, current->id);
  error_site = site;
  switch_context(&current->context, &host_context);
  __builtin_unreachable();
}

// SplitMix64, reduced to [0, bound).
static INLINE u32 random_below(u32 bound) {
  u64 z = launch.seed += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return (z >> 32) * bound >> 32;
}

static void random_order(u32* order, u32 count) {
  for (u32 i = 0; i < count; i++) {
    order[i] = i;
    std::swap(order[i], order[random_below(i + 1)]);
  }
}
