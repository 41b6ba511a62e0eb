// Rebuilds warp-wide memory requests from lanes that ran one at a time, and counts their cost.
// Lanes' n-th visits to one instruction since the warp last converged make up one request.
#pragma once
#include "state.h"

struct Request {
  u32 lanes = 0;
  u64 offsets[32];
};

struct Site {
  u32 size = 0, visits[32] = {};
  bool shared = false, atomic = false;
  std::vector<Request> requests;
};

static std::unordered_map<u64, Site> sites[32];  // per warp, by instruction and address space
static std::unordered_set<u64> block_sectors;

__attribute__((noinline)) static void note_request(u64 instruction, u64 offset, u32 size, bool shared, bool atomic) {
  Site& site = sites[current->id / 32][instruction * 2 + shared];
  site.size = size, site.shared = shared, site.atomic = atomic;
  u32 lane = current->id % 32, visit = site.visits[lane]++;
  if (visit == site.requests.size()) site.requests.emplace_back();
  site.requests[visit].lanes |= 1u << lane;
  site.requests[visit].offsets[lane] = offset;
}

// The units of `unit` bytes that lanes [first, last) touch, sorted, repeats kept if asked.
static const std::vector<u64>& units(const Request& request, u32 size, u32 unit, u32 first, u32 last, bool repeats) {
  static std::vector<u64> found;
  found.clear();
  for (u32 lane = first; lane < last; lane++)
    if (request.lanes >> lane & 1)
      for (u64 at = request.offsets[lane] / unit; at <= (request.offsets[lane] + size - 1) / unit; at++)
        found.push_back(at);
  if (!repeats) {
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
  }
  return found;
}

// Extra passes over the 32 banks. Wide accesses are served by half or quarter warps. Plain accesses
// to one word are a broadcast, but atomics on one word take turns.
static u64 bank_conflicts(const Site& site, const Request& request) {
  u32 group = site.size <= 4 ? 32 : site.size <= 8 ? 16 : 8, unavoidable = (site.size + 15) / 16;
  u64 conflicts = 0;
  for (u32 first = 0; first < 32; first += group) {
    u32 load[32] = {}, passes = unavoidable;
    for (u64 word : units(request, site.size, 4, first, first + group, site.atomic))
      passes = std::max(passes, ++load[word % 32]);
    conflicts += passes - unavoidable;
  }
  return conflicts;
}

static void count_requests(u32 warp) {
  Counts& counts = *launch.counts;
  for (auto& [key, site] : sites[warp]) {
    for (const Request& request : site.requests) {
      if (site.shared) {
        u64 conflicts = bank_conflicts(site, request);
        counts.bank_conflicts += conflicts;
        if (site.atomic) counts.atomic_bank_conflicts += conflicts, counts.shared_atomic_requests++;
      } else {
        for (u64 sector : units(request, site.size, 32, 0, 32, false)) {
          counts.request_sectors++;
          counts.block_sectors += block_sectors.insert(sector).second;
        }
      }
    }
  }
  sites[warp].clear();
}
