// How a plan divides the caller's scratch memory, and how much of it to ask for.
#pragma once

#include "plan.h"

namespace trtscatter {

constexpr size_t kScratchAlignment = 256;

// The bytes of `count` elements, up to the next aligned one.
inline size_t bytes(int64_t count, size_t each) {
  return (static_cast<size_t>(count) * each + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
}

// The caller's pointer need not be aligned.
inline size_t with_slack(size_t size) { return size ? size + kScratchAlignment : 0; }

inline char* first_aligned(void* workspace) {
  return reinterpret_cast<char*>(bytes(static_cast<int64_t>(reinterpret_cast<uintptr_t>(workspace)), 1));
}

// Asking CUB would be a CUDA call. Its radix sort keeps 256 counters per tile of a few thousand keys, under a byte
// per key, and a histogram per pass. CUB refuses to run with too little.
inline size_t sort_storage_bytes(int64_t keys) { return bytes(2 * keys + (1 << 18), 1); }

// Offsets from the workspace's first aligned byte. The cells are at 0. From `values` on are the accumulator or
// the partial results, and before those exist, the cell problem's own scratch.
struct Scratch {
  size_t values, keys, spare_keys, sort_storage, end;
};

Scratch place_scratch(const trtscatter_problem& problem, const Plan& plan);

// What this plan needs for these very dimensions.
size_t workspace_used(const trtscatter_problem& problem, const Plan& plan, const Conditions& conditions,
                      const Tuning& tuning);

// A plan that needs more gives way to Kernel::kSparse. It grows with the updates alone.
size_t workspace_limit(const trtscatter_problem& problem, const Tuning& tuning);

// What suffices for these and all smaller dimensions, whichever kernel they get.
size_t workspace_bound(const trtscatter_problem& problem, const Tuning& tuning);

}  // namespace trtscatter
