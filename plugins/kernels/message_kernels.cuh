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

TRTSCATTER_DEVICE int64_t index_at(const void* index, bool wide, int64_t position) {
  return wide ? static_cast<const int64_t*>(index)[position] : static_cast<const int32_t*>(index)[position];
}

// Where the index with the `key`-th bin stands. An ascending index holds bad ones, negative ones that wrap, and then
// the rest: this merges the last two runs and puts the first behind them. Whatever the index holds, it stays in range.
TRTSCATTER_DEVICE int64_t position_by_bin(const Task& task, int64_t key) {
  const int64_t length = task.layout.length, bins = task.layout.bins;
  const auto at = [&](int64_t position) { return index_at(task.index, task.wide_index, position); };
  if (at(0) >= 0) return key;
  const int64_t wrapping = partition_point(0, length, [&](int64_t i) { return at(i) < -bins; });
  if (key >= length - wrapping) return key - (length - wrapping);
  const int64_t rest = partition_point(wrapping, length, [&](int64_t i) { return at(i) < 0; });
  // Of the earlier keys, those that wrap end at `i`, and the others at `ends - i`.
  const int64_t ends = wrapping + rest + key;
  const auto wraps_first = [&](int64_t i, int64_t j) { return at(j) >= bins || (at(j) >= 0 && at(i) <= at(j) - bins); };
  const int64_t i = partition_point(ends - smaller(length, rest + key), smaller(rest, wrapping + key),
                                    [&](int64_t each) { return wraps_first(each, ends - each - 1); });
  return i < rest && (ends - i == length || wraps_first(i, ends - i)) ? i : ends - i;
}

struct EdgeTask {
  Task task;
  const void* sources;
  int64_t rows;
  bool wide_sources;
  bool one_head;
  void* by_key;  // each key's weight if it has one, else its edge
};

// Follows the order once, so that every later pass reads its edges in sequence.
template <class T>
TRTSCATTER_KERNEL void write_edges(const EdgeTask work) {
  const Task& task = work.task;
  const int64_t key = thread_number();
  if (key >= task.layout.length) return;
  const int64_t position = position_by_bin(task, key);
  // The order is an input like any other, so it may not lead outside the tensors.
  const uint32_t edge =
      smaller(static_cast<uint32_t>(task.weights.order[position]), static_cast<uint32_t>(task.layout.length - 1));
  if (work.one_head) {
    static_cast<T*>(work.by_key)[key] = static_cast<const T*>(task.weights.values)[edge * task.weights.stride];
  } else {
    static_cast<uint32_t*>(work.by_key)[key] = edge;
  }
  const int64_t row = to_bin(index_at(work.sources, work.wide_sources, edge), work.rows);
  task.keys[key] = Keys(task, {0, 0}).make(bin_or_last(task, {0, 0}, position), static_cast<uint32_t>(row));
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
    return {static_cast<uint32_t>(task_.keys[key]), static_cast<uint32_t>(order ? order[key] : key)};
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
