// What a message pass adds to the sorted kernels: keys that name rows, and a reader that scales them.
#pragma once

#include "messages.h"
#include "sorted_kernels.cuh"

namespace trtscatter {

constexpr uint32_t kNoRow = ~uint32_t{0};

struct OrderTask {
  Task task;
  int32_t *sorted_index, *order;
};

static TRTSCATTER_KERNEL void unpack_keys(const OrderTask work) {
  const int64_t key = thread_number();
  if (key >= work.task.layout.length) return;
  const Keys keys(work.task, {0, 0});
  work.sorted_index[key] = static_cast<int32_t>(keys.bin(key));
  work.order[key] = static_cast<int32_t>(keys.position(key));
}

// The order is an input like any other, so it may not lead outside the tensors.
TRTSCATTER_DEVICE uint32_t edge_at(const int32_t* order, int64_t key, int64_t edges) {
  return smaller(static_cast<uint32_t>(order[key]), static_cast<uint32_t>(edges - 1));
}

struct EdgeTask {
  Task task;
  const void* sources;
  int64_t rows;
  bool wide_sources;
  void* sorted_weights;  // null where an edge has several, which are read in place
};

// Follows the order once, so that every later pass reads its edges in sequence.
template <class T>
TRTSCATTER_KERNEL void write_edges(const EdgeTask work) {
  const Task& task = work.task;
  const int64_t key = thread_number();
  if (key >= task.layout.length) return;
  const uint32_t edge = edge_at(task.weights.order, key, task.layout.length);
  const int64_t bin = bin_or_last(task, {0, 0}, key);
  if (bin == task.layout.bins) {
    task.keys[key] = Keys(task, {0, 0}).make(bin, kNoRow);
    return;
  }
  const int64_t source = work.wide_sources ? static_cast<const int64_t*>(work.sources)[edge]
                                           : static_cast<const int32_t*>(work.sources)[edge];
  if (work.sorted_weights) {
    static_cast<T*>(work.sorted_weights)[key] = static_cast<const T*>(task.weights.values)[edge * task.weights.stride];
  }
  task.keys[key] = Keys(task, {0, 0}).make(bin, static_cast<uint32_t>(to_bin(source, work.rows)));
}

template <class T, int V>
class Messages {
 public:
  using Value = T;
  static constexpr int kLanes = V;

  struct Place {
    uint32_t row, edge;
  };
  struct Fetched {
    Pack<T, V> row;
    T weight;
  };

  TRTSCATTER_DEVICE Messages(const Task& task, const Lane& lane)
      : task_(task),
        rows_(static_cast<const T*>(task.updates) + lane.data),
        weights_(static_cast<const T*>(task.weights.values)) {
    if (task.weights.order) weights_ += static_cast<uint32_t>(lane.data) / static_cast<uint32_t>(task.weights.head_width);
  }

  TRTSCATTER_DEVICE Place find(int64_t key) const {
    const int32_t* order = task_.weights.order;
    return {static_cast<uint32_t>(task_.keys[key]),
            order ? edge_at(order, key, task_.layout.length) : static_cast<uint32_t>(key)};
  }

  TRTSCATTER_DEVICE Fetched fetch(Place place) const {
    Fetched fetched{{}, weights_[uint64_t{place.edge} * static_cast<uint32_t>(task_.weights.stride)]};
    if (place.row != kNoRow) {
      fetched.row = load<V>(rows_ + uint64_t{place.row} * static_cast<uint32_t>(task_.layout.inner));
    }
    return fetched;
  }

  static TRTSCATTER_DEVICE Pack<float, V> value(const Fetched& fetched) {
    Pack<float, V> message = widen(fetched.row);
    TRTSCATTER_UNROLL
    for (int v = 0; v < V; ++v) message.at[v] = multiply(message.at[v], static_cast<float>(fetched.weight));
    return message;
  }

 private:
  const Task& task_;
  const T *rows_, *weights_;
};

}  // namespace trtscatter
