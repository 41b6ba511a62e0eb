// Checks on every memory access: bounds, alignment, uninitialised reads and races.
//
// Device memory is one arena, whose first megabyte is the running block's shared memory. Beside it
// lie a state byte per byte, and a cell per four-byte word that holds one write and one read stamp.
#pragma once
#include "requests.h"

constexpr u64 ARENA_BYTES = 1ull << 35, SHARED_WINDOW = 1 << 20, STATIC_SHARED_START = 1 << 19;
constexpr u64 STACK_BYTES = 256 << 10, STACKS_BYTES = 1024 * STACK_BYTES;
constexpr u8 ALLOCATED = 1, WRITTEN = 3, POISON = 0xcd;  // also in memory.py

struct Cell { u64 write, read; };
static u8 *arena, *states;
static Cell* cells;
static char* stacks;

// A volatile access counts as atomic: the author has said that another thread may be there.
enum Access { READ, WRITE, VOLATILE_READ, VOLATILE_WRITE, ATOMIC };

// __threadfence() publishes a block's earlier accesses to blocks that have since used an atomic.
struct Published { u64 begin, end; };
static std::vector<Published> published;
static bool block_has_acquired;

COLD static bool is_published(u64 stamp) {
  auto after = std::upper_bound(published.begin(), published.end(), stamp,
                                [](u64 at, const Published& span) { return at < span.begin; });
  return after != published.begin() && stamp < after[-1].end;
}

// Whether nothing orders the stamped access before the running thread's next one.
static INLINE bool unordered(u64 stamp, bool shared) {
  if (stamp < barrier_tick) {
    if (shared || stamp < launch_tick || stamp >= block_tick) return false;
    return !(block_has_acquired && !published.empty() && is_published(stamp));
  }
  u32 other = stamp >> THREAD_SHIFT & 1023, self = now >> THREAD_SHIFT & 1023;
  if (other == self) return false;
  if (other / 32 != self / 32) return true;
  const Warp& warp = warps[self / 32];
  return stamp >= warp.synced && stamp >= warp.pair_synced[self % 32][other % 32];
}

static const char* space(u64 offset) { return offset < SHARED_WINDOW ? "shared" : "global"; }

[[noreturn]] COLD static void fail_race(u64 site, u64 offset, const char* mine, const char* theirs, u64 stamp) {
  if (stamp < block_tick)
    fail(site, "race between blocks: this %s of global memory meets another block's %s", mine, theirs);
  fail(site, "race on %s memory: no barrier separates this %s from the %s by thread %u", space(offset),
       mine, theirs, u32(stamp >> THREAD_SHIFT & 1023));
}

// Two writes race only if they differ, and a hook runs before its store. So the old bytes are kept,
// and compared when the thread next writes or yields.
struct Overwrite { u64 site, offset, stamp; u8 old[4]; u32 bytes; };
static std::vector<Overwrite> overwrites;

COLD static void compare_overwrites() {
  for (const Overwrite& write : overwrites)
    for (int i = 0; i < 4; i++)
      if (write.bytes >> i & 1 && arena[write.offset + i] != write.old[i])
        fail_race(write.site, write.offset, "write", "write", write.stamp);
  overwrites.clear();
}

static INLINE void settle_writes() {
  if (UNLIKELY(!overwrites.empty())) compare_overwrites();
}

COLD static void defer_overwrite(u64 site, u64 offset, u64 stamp, u32 bytes) {
  Overwrite write{site, offset, stamp, {}, bytes};
  memcpy(write.old, arena + offset, 4);
  overwrites.push_back(write);
}

// Of several reads (or atomics) that nothing orders, the cell keeps the first: a later write by
// anyone else conflicts with it, and a write by its own thread is met by the later readers.
template <Access KIND> static INLINE void check_word(u64 word, u32 bytes, bool shared, u64 site) {
  constexpr bool writes = KIND != READ && KIND != VOLATILE_READ, atomic = KIND != READ && KIND != WRITE;
  const char* mine = KIND == ATOMIC ? "atomic" : writes ? "write" : "read";
  Cell& cell = cells[word];
  u64 stamp = now | (atomic ? ATOMIC_BIT : 0) | bytes;
  bool keep = false;
  if (cell.write & bytes && unordered(cell.write, shared)) {
    if (atomic && cell.write & ATOMIC_BIT) keep = true;
    else if (KIND == WRITE && !(cell.write & ATOMIC_BIT)) defer_overwrite(site, word * 4, cell.write, cell.write & bytes);
    else fail_race(site, word * 4, mine, cell.write & ATOMIC_BIT ? "atomic" : "write", cell.write);
  }
  if (writes) {
    if (cell.read & bytes && !(atomic && cell.read & ATOMIC_BIT) && unordered(cell.read, shared))
      fail_race(site, word * 4, mine, "read", cell.read);
    if (!keep) cell.write = bytes != 15 && (cell.write ^ stamp) <= BYTE_BITS ? cell.write | stamp : stamp;
  } else if (bytes != 15 && (cell.read ^ stamp) <= BYTE_BITS) {
    cell.read |= stamp;
  } else if (!unordered(cell.read, shared)) {
    cell.read = stamp;
  }
}

// A read is uninitialised only if all its bytes are, so that a struct's padding raises no alarm.
__attribute__((noinline)) static void check_states(u64 offset, u64 size, bool reads, bool writes, u64 site) {
  bool initialised = false;
  for (u64 at = offset; at < offset + size; at++) {
    if (!states[at])
      fail(site, "out-of-bounds %s of %lu bytes of %s memory%s", writes ? "write" : "read", size,
           space(offset), offset < SHARED_WINDOW ? "" : ", or use after free");
    initialised |= states[at] == WRITTEN || arena[at] != POISON;
  }
  if (reads && !initialised) fail(site, "uninitialised read of %lu bytes of %s memory", size, space(offset));
  if (writes) memset(states + offset, WRITTEN, size);
}

// Outside the arena a kernel may touch its own stack and its module's constants. Hooks also fire
// while a module is being loaded, when no thread is running.
static INLINE void check_outside(u64 address, u64 site) {
  if (address - (u64)stacks < STACKS_BYTES || !current) return;
  if (address >= launch.image_begin && address < launch.image_end) return;
  fail(site, "out-of-bounds access at %#lx: %s", address, address < 1 << 24 ? "a null pointer" : "not device memory");
}

template <int SIZE> static INLINE bool all_are(const u8* bytes, u8 state) {
  if constexpr (SIZE == 16) return all_are<8>(bytes, state) && all_are<8>(bytes + 8, state);
  else {
    u64 found = 0;
    memcpy(&found, bytes, SIZE);
    return found == (0x0101010101010101ull * state) >> (64 - 8 * SIZE);
  }
}

template <int SIZE, Access KIND> static INLINE void check_access(const void* address, u64 site) {
  constexpr bool writes = KIND != READ && KIND != VOLATILE_READ, reads = !writes || KIND == ATOMIC;
  u64 offset = (const u8*)address - arena;
  if (offset >= ARENA_BYTES) return check_outside((u64)address, site);
  // Sixteen bytes may be a struct of two doubles. Vector types are left to -fsanitize=alignment.
  if (UNLIKELY(offset % std::min(SIZE, 8))) fail(site, "misaligned access of %d bytes to %s memory", SIZE, space(offset));
  if (writes) settle_writes();
  if (!all_are<SIZE>(states + offset, WRITTEN)) {
    if (!reads && all_are<SIZE>(states + offset, ALLOCATED)) memset(states + offset, WRITTEN, SIZE);
    else check_states(offset, SIZE, reads, writes, site);
  }
  bool shared = offset < SHARED_WINDOW;
  if constexpr (SIZE < 4) check_word<KIND>(offset / 4, ((1 << SIZE) - 1) << offset % 4, shared, site);
  else for (int i = 0; i < SIZE / 4; i++) check_word<KIND>(offset / 4 + i, 15, shared, site);
  current->accesses++;
  if (UNLIKELY(launch.counting)) note_request(site, offset, SIZE, shared, KIND == ATOMIC);
}

template <Access KIND> static void check_range(const void* address, u64 size, u64 site) {
  u64 offset = (const u8*)address - arena, end = offset + size;
  if (size == 0) return;
  if (offset >= ARENA_BYTES) return check_outside((u64)address, site);
  if (KIND == WRITE) settle_writes();
  check_states(offset, size, KIND == READ, KIND == WRITE, site);
  for (u64 word = offset / 4; word * 4 < end; word++) {
    u32 bytes = 15;
    if (word * 4 < offset) bytes &= 15 << offset % 4;
    if (word * 4 + 4 > end) bytes &= (1 << end % 4) - 1;
    check_word<KIND>(word, bytes, offset < SHARED_WINDOW, site);
  }
  current->accesses++;
  if (launch.counting) note_request(site, offset, size, offset < SHARED_WINDOW, false);
}

// Static shared variables are placed when a launch first reaches them, with a gap after each.
struct SharedSlot { u64 launch_tick, offset; };
struct Span { u64 offset, size; };
static std::vector<Span> shared_spans;
static u64 static_shared_bytes;

static void poison(Span span) {
  memset(arena + span.offset, POISON, span.size);
  memset(states + span.offset, ALLOCATED, span.size);
}

COLD static void place_shared(SharedSlot* slot, u64 size, u64 alignment, u64 site) {
  static_shared_bytes = (static_shared_bytes + alignment - 1) / alignment * alignment + size;
  if (static_shared_bytes > 48 << 10 || static_shared_bytes + launch.dynamic_shared > launch.shared_limit)
    fail(site, "too much shared memory: %lu static (at most 49152) and %lu dynamic bytes, with a limit of %lu in all",
         static_shared_bytes, launch.dynamic_shared, launch.shared_limit);
  u64 after = std::max(STATIC_SHARED_START, shared_spans.back().offset + shared_spans.back().size);
  // Aligned as declared and no better, so that a cast to a wider type shows.
  *slot = {launch_tick, (after + 2048) / 1024 * 1024 + alignment};
  shared_spans.push_back({slot->offset, size});
  poison(shared_spans.back());
}
