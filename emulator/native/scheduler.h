// Runs a block's threads as fibers, in a random order. A thread runs until it ends or has to wait.
#pragma once
#include "memory.h"

static Thread* ready[1024];  // a stack, so a warp finishes its shuffles while it is in cache
static int ready_count, free_stacks[1024], free_stack_count;
static u32 thread_count, warp_count, live_count;

static struct {
  u32 arrived, votes, result;
  int line;
  u64 site;
} barrier;

static INLINE void enter(Thread* thread) {
  current = thread;
  threadIdx = thread->index;
  now = tick | thread->id << THREAD_SHIFT;
}

// Warps in a random order, and each warp's lanes in one of 512 affine orders.
static void make_all_ready() {
  u32 order[32];
  random_order(order, warp_count);
  for (u32 i = 0; i < warp_count; i++) {
    u32 draw = random_below(1024), step = draw / 32 | 1;
    for (u32 lane = 0; lane < 32; lane++) {
      u32 id = order[i] * 32 + (lane * step + draw) % 32;
      if (id < thread_count) ready[ready_count++] = threads + id;
    }
  }
}

[[noreturn]] COLD static void fail_deadlock() {
  for (u32 i = 0; i < warp_count; i++) {
    if (!warps[i].waiting) continue;
    Thread* stuck = threads + i * 32 + __builtin_ctz(warps[i].waiting);
    fail(stuck->site, "bad warp mask: %#x in warp %u names lanes that never reach the same operation with the same mask",
         stuck->mask, i);
  }
  fail(barrier.site, "divergent barrier: %u of %u threads reached __syncthreads and the rest ended",
       barrier.arrived, thread_count);
}

static void run_threads();

static INLINE void run_next(Context* from) {
  if (UNLIKELY(ready_count == 0)) fail_deadlock();
  Thread* next = ready[--ready_count];
  enter(next);
  if (next->stack < 0) {
    next->stack = free_stacks[--free_stack_count];
    // Staggered tops keep the stacks from sharing cache sets.
    make_context(&next->context, stacks + next->stack * STACK_BYTES, STACK_BYTES - next->stack % 128 * 448, run_threads);
  }
  if (from != &next->context) switch_context(from, &next->context);
}

enum Operation { SHUFFLE, BALLOT, MATCH, SYNC };  // also in shim.h

#define FOR_LANES(lane, lanes) \
  for (u32 rest_##lane = lanes, lane; rest_##lane && (lane = __builtin_ctz(rest_##lane), true); rest_##lane &= rest_##lane - 1)

// Completes the operation that `waiter` is in, if all its live partners have arrived.
static bool try_complete(Thread* waiter) {
  u32 warp_id = waiter->id / 32;
  Warp& warp = warps[warp_id];
  Thread* lanes = threads + warp_id * 32;
  u32 members = waiter->mask & warp.live, votes = 0;
  if ((warp.waiting & members) != members) return false;
  FOR_LANES(lane, members) {
    if (lanes[lane].mask != waiter->mask || lanes[lane].operation != waiter->operation) return false;
    votes |= u32(lanes[lane].value != 0) << lane;
  }
  if (waiter->operation == SYNC) {
    tick += TICK, now += TICK;
    if (members == warp.live && members == ~0u) warp.synced = tick;
    else FOR_LANES(lane, members) FOR_LANES(other, members) warp.pair_synced[lane][other] = tick;
  }
  u32 flip = random_below(32);
  for (u32 i = 0; i < 32; i++) {
    if (!(members >> (i ^ flip) & 1)) continue;
    Thread& thread = lanes[i ^ flip];
    if (waiter->operation == SHUFFLE) {
      if (UNLIKELY(!(members >> thread.source & 1)))
        fail(thread.site, "bad warp mask: lane %u shuffles from lane %d, which has ended or is not in %#x",
             i ^ flip, thread.source, waiter->mask);
      thread.result = lanes[thread.source].value;
    } else if (waiter->operation == MATCH) {
      thread.result = 0;
      FOR_LANES(other, members) thread.result |= u64(lanes[other].value == thread.value) << other;
    } else {
      thread.result = votes;
    }
    ready[ready_count++] = &thread;
  }
  warp.waiting &= ~members;
  if (UNLIKELY(launch.counting) && members == warp.live) count_requests(warp_id);
  return true;
}

// A fiber's body. It takes on threads that have not started, so a kernel that never waits needs one stack.
static void run_threads() {
  for (;;) {
    launch.entry(launch.arguments);
    settle_writes();
    Thread* ended = current;
    Warp& warp = warps[ended->id / 32];
    warp.live &= ~(1u << ended->id % 32);
    FOR_LANES(lane, warp.waiting)
      if (warp.waiting >> lane & 1) try_complete(threads + ended->id / 32 * 32 + lane);
    if (--live_count == 0) switch_context(&ended->context, &host_context);
    if (ready_count && ready[ready_count - 1]->stack < 0) {
      enter(ready[--ready_count]);
      current->stack = ended->stack;
    } else {
      run_next(&ended->context);
    }
  }
}

static void count_all_requests() {
  if (launch.counting)
    for (u32 i = 0; i < warp_count; i++) count_requests(i);
}

static INLINE u32 wait_at_barrier(int vote, int line, u64 site) {
  settle_writes();
  if (barrier.arrived++ == 0) barrier.line = line, barrier.site = site, barrier.votes = 0;
  if (UNLIKELY(line != barrier.line))
    fail(site, "divergent barrier: other threads wait at the __syncthreads on line %d", barrier.line);
  barrier.votes += vote != 0;
  if (barrier.arrived == thread_count) {
    barrier.arrived = 0, barrier.result = barrier.votes;
    barrier_tick = tick += TICK;
    count_all_requests();
    make_all_ready();
  }
  run_next(&current->context);
  return barrier.result;
}

static INLINE u64 wait_in_warp(int operation, u32 mask, u64 value, int source, u64 site) {
  settle_writes();
  Thread* self = current;
  Warp& warp = warps[self->id / 32];
  u32 bit = 1u << self->id % 32;
  if (UNLIKELY(!(mask & bit))) fail(site, "bad warp mask: %#x leaves out the calling lane", mask);
  self->mask = mask, self->operation = operation, self->value = value, self->source = source, self->site = site;
  warp.waiting |= bit;
  if (!(mask & warp.live & ~warp.waiting)) try_complete(self);
  run_next(&self->context);
  return self->result;
}

static void run_block() {
  block_tick = barrier_tick = tick += TICK;
  block_has_acquired = false;
  for (Span span : shared_spans) poison(span);
  for (u32 i = 0; i < warp_count; i++) {
    warps[i].live = thread_count - i * 32 >= 32 ? ~0u : (1u << thread_count % 32) - 1;
    warps[i].waiting = 0;
  }
  for (u32 i = 0; i < thread_count; i++) threads[i].stack = -1, threads[i].accesses = 0, free_stacks[i] = thread_count - 1 - i;
  free_stack_count = live_count = thread_count;
  ready_count = barrier.arrived = 0;
  make_all_ready();
  run_next(&host_context);
}
