#pragma once

#include "plan.h"

namespace trtscatter {

struct Buffers {
  const void *data, *index, *updates;
  void* output;
  int32_t* bad_count;
  void* workspace;
  size_t workspace_bytes;
};

// trtscatter_launch with other thresholds. `chosen`, where given, receives the kernel that ran.
trtscatter_status launch(const trtscatter_problem& problem, const Buffers& buffers, void* stream, const Tuning& tuning,
                         Kernel* chosen = nullptr);

}  // namespace trtscatter
