// Counts bad indices in a pass of its own, so that an index shared by many lanes counts once.
#pragma once

#include <algorithm>

#include "task.cuh"

namespace trtscatter {

template <class Index>
struct BadIndexTask {
  const Index* index;
  int64_t size, bins;
  unsigned* count;
};

// The count is clamped after each addition, by which time it cannot have wrapped: see count_bad_indices.
template <class Index>
TRTSCATTER_KERNEL void count_bad(const BadIndexTask<Index> task) {
  unsigned bad = 0;
  for (int64_t i = thread_number(); i < task.size; i += int64_t{gridDim.x} * kThreads) {
    bad += to_bin(task.index[i], task.bins) == kNoBin;
  }
  if (bad == 0) return;
  atomicAdd(task.count, bad);
  atomicMin(task.count, unsigned{INT32_MAX});
}

template <class Index>
void count_bad_indices(Queue& queue, const Layout& layout, const void* index, int32_t* count) {
  constexpr int64_t kSlice = int64_t{1} << 30;  // a launch adds at most this to a count below 2^31
  constexpr int64_t kPerThread = 16;
  queue.fill(count, 0, sizeof *count);
  for (int64_t first = 0; first < layout.index_size(); first += kSlice) {
    const BadIndexTask<Index> task{static_cast<const Index*>(index) + first,
                                   std::min(kSlice, layout.index_size() - first), layout.bins,
                                   reinterpret_cast<unsigned*>(count)};
    launch_threads(queue, count_bad<Index>, (task.size + kPerThread - 1) / kPerThread, task);
  }
}

}  // namespace trtscatter
