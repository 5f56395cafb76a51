// How a plan divides the caller's scratch memory, and how much of it to ask for.
#pragma once

#include "plan.h"

namespace trtscatter {

constexpr size_t kScratchAlignment = 256;

// Offsets from the workspace's first aligned byte. The cells are at 0. From `values` on are the accumulator or
// the partial results, and before those exist, the cell problem's own scratch.
struct Scratch {
  size_t values, keys, spare_keys, sort_storage, end;
};

Scratch place_scratch(const trtscatter_problem& problem, const Plan& plan);

// What these very dimensions need.
size_t workspace_used(const trtscatter_problem& problem, const Conditions& conditions, const Tuning& tuning);

// What suffices for these and all smaller dimensions, whichever kernel they get.
size_t workspace_bound(const trtscatter_problem& problem, const Tuning& tuning);

}  // namespace trtscatter
