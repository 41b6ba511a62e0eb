// The emulator's library: what Python calls, and the hooks that compiled kernels call.
#include <sys/mman.h>

#include "scheduler.h"

static void* reserve(u64 bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  madvise(memory, bytes, MADV_DONTDUMP);
  return memory;
}

// Reserves address space only: a page costs memory once it is touched. Returns the arena's size.
EXPORT u64 emulator_start(u8** arena_out, u8** states_out, Cell** cells_out) {
  *arena_out = arena = (u8*)reserve(ARENA_BYTES);
  *states_out = states = (u8*)reserve(ARENA_BYTES);
  *cells_out = cells = (Cell*)reserve(ARENA_BYTES / 4 * sizeof(Cell));
  stacks = (char*)reserve(STACKS_BYTES);
  return arena && states && cells && stacks ? ARENA_BYTES : 0;
}

constexpr u64 DYNAMIC_SHARED_START = 4096;

// Returns null, or what went wrong; `site` is then the address of the instruction at fault.
EXPORT const char* emulator_launch(const Launch* request, u64 seed, u64* site) {
  launch = *request;
  launch.seed = seed;
  gridDim = launch.grid, blockDim = launch.block;
  thread_count = blockDim.x * blockDim.y * blockDim.z, warp_count = (thread_count + 31) / 32;
  Thread* thread = threads;
  for (u32 z = 0; z < blockDim.z; z++)
    for (u32 y = 0; y < blockDim.y; y++)
      for (u32 x = 0; x < blockDim.x; x++, thread++) thread->id = thread - threads, thread->index = {x, y, z};
  launch_tick = tick += TICK;
  error_text[0] = 0;
  for (Span span : shared_spans) memset(states + span.offset, 0, span.size);
  shared_spans = {{DYNAMIC_SHARED_START, launch.dynamic_shared}};
  static_shared_bytes = 0;
  published.clear();
  overwrites.clear();

  std::vector<u32> order(gridDim.x * gridDim.y * gridDim.z);
  random_order(order.data(), order.size());
  u64 busiest = 0;
  for (u32 block : order) {
    blockIdx = {block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y};
    run_block();
    current = nullptr;
    count_all_requests();
    if (launch.counting) block_sectors = {};
    if (error_text[0]) return *site = error_site, error_text;
    for (u32 i = 0; i < thread_count; i++) {
      launch.counts->accesses += threads[i].accesses;
      busiest = std::max(busiest, threads[i].accesses);
    }
  }
  launch.counts->threads += order.size() * thread_count;
  launch.counts->busiest_thread_accesses += busiest;
  return nullptr;
}

// Called by shim.h.

EXPORT u32 emulator_barrier(int vote, int line) { return wait_at_barrier(vote, line, CALLER); }

EXPORT u64 emulator_warp(int operation, u32 mask, u64 value, int source) {
  return wait_in_warp(operation, mask, value, source, CALLER);
}

EXPORT void emulator_fence() {
  if (published.empty() || published.back().begin != block_tick) published.push_back({block_tick, 0});
  tick += TICK, now += TICK;
  published.back().end = tick;
}

EXPORT void* emulator_dynamic_shared() { return arena + DYNAMIC_SHARED_START; }

EXPORT void* emulator_static_shared(SharedSlot* slot, u64 size, u64 alignment) {
  if (UNLIKELY(slot->launch_tick != launch_tick)) place_shared(slot, size, alignment, CALLER);
  return arena + slot->offset;
}

EXPORT void emulator_trap(const char* reason) { fail(CALLER, "%s", reason); }

template <class T> static INLINE T check_atomic(T* address, u64 site) {
  u64 offset = (u8*)address - arena;
  if (UNLIKELY(offset >= ARENA_BYTES)) fail(site, "out-of-bounds atomic: neither shared nor global memory");
  check_access<sizeof(T), ATOMIC>(address, site);
  if (offset < SHARED_WINDOW) launch.counts->shared_atomics++;
  else launch.counts->global_atomics++, block_has_acquired = true;
  return *address;
}

#define VISIBLE __attribute__((visibility("default")))
#define DEFINE_ATOMIC(name, T, updated)    \
  VISIBLE T name(T* address, T value) {    \
    T old = check_atomic(address, CALLER); \
    *address = updated;                    \
    return old;                            \
  }
#define DEFINE_CAS(T)                                    \
  VISIBLE T atomicCAS(T* address, T expected, T value) { \
    T old = check_atomic(address, CALLER);               \
    if (old == expected) *address = value;               \
    return old;                                          \
  }
#include "atomics.h"

// Called by the code that -fsanitize adds.

#define HOOKS(N)                                                                               \
  EXPORT void __tsan_read##N(void* at) { check_access<N, READ>(at, CALLER); }                  \
  EXPORT void __tsan_write##N(void* at) { check_access<N, WRITE>(at, CALLER); }                \
  EXPORT void __tsan_volatile_read##N(void* at) { check_access<N, VOLATILE_READ>(at, CALLER); } \
  EXPORT void __tsan_volatile_write##N(void* at) { check_access<N, VOLATILE_WRITE>(at, CALLER); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)

EXPORT void __tsan_read_range(void* at, u64 size) { check_range<READ>(at, size, CALLER); }
EXPORT void __tsan_write_range(void* at, u64 size) { check_range<WRITE>(at, size, CALLER); }
EXPORT void __tsan_init() {}
EXPORT void __ubsan_handle_float_cast_overflow_abort() { fail(CALLER, "float-to-integer cast out of range"); }
EXPORT void __ubsan_handle_type_mismatch_v1_abort() { fail(CALLER, "misaligned access: the address is no multiple of the type's alignment"); }
EXPORT void __ubsan_handle_divrem_overflow_abort() { fail(CALLER, "integer division by zero"); }
EXPORT void __ubsan_handle_shift_out_of_bounds_abort() { fail(CALLER, "shift by a negative count, or by the type's width or more"); }
EXPORT void __ubsan_handle_out_of_bounds_abort() { fail(CALLER, "out-of-bounds index into an array of fixed size"); }
