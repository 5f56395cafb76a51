// Sorted keys. After a stable sort each group's keys are `length` neighbours, ordered by bin, then by position.
#pragma once

#include "task.cuh"
#include "workspace.h"

namespace trtscatter {

// The first position in [low, high) that is not `before`.
template <class Before>
TRTSCATTER_DEVICE int64_t partition_point(int64_t low, int64_t high, Before before) {
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    before(middle) ? low = middle + 1 : high = middle;
  }
  return low;
}

// The keys of one group. A bad index has the bin `bins`.
class Keys {
 public:
  TRTSCATTER_DEVICE Keys(const Task& task, const Position& group) : position_bits_(task.plan.sort.position_bits) {
    const int64_t number = group.outer * task.layout.index_inner + group.inner;
    keys_ = task.keys + number * task.layout.length;
    first_cell_ = number * (task.layout.bins + 1);
  }

  TRTSCATTER_DEVICE uint64_t make(int64_t bin, int64_t position) const {
    return static_cast<uint64_t>(first_cell_ + bin) << position_bits_ | static_cast<uint64_t>(position);
  }

  TRTSCATTER_DEVICE int64_t bin(int64_t key) const {
    return static_cast<int64_t>(keys_[key] >> position_bits_) - first_cell_;
  }

  TRTSCATTER_DEVICE int64_t position(int64_t key) const {
    return static_cast<int64_t>(keys_[key] & ((uint64_t{1} << position_bits_) - 1));
  }

  // The first key in [low, high) of this bin or a later one.
  TRTSCATTER_DEVICE int64_t start(int64_t bin, int64_t low, int64_t high) const {
    const uint64_t lowest = make(bin, 0);
    return partition_point(low, high, [&](int64_t key) { return keys_[key] < lowest; });
  }

 private:
  const uint64_t* keys_;
  int64_t first_cell_;
  int32_t position_bits_;
};

// Reads this thread's number as a position in (index_outer, steps, index_inner).
TRTSCATTER_DEVICE bool locate_group(const Layout& layout, int64_t steps, Position& group, int64_t& step) {
  group.outer = thread_number();
  group.inner = take_digit(group.outer, layout.index_inner);
  step = take_digit(group.outer, steps);
  return group.outer < layout.index_outer;
}

TRTSCATTER_DEVICE int64_t bin_or_last(const Task& task, const Position& group, int64_t position) {
  int64_t bin[1];
  load_bins(task, group, position, 1, 1, bin);
  return bin[0] == kNoBin ? task.layout.bins : bin[0];
}

static TRTSCATTER_KERNEL void write_keys(const Task task) {
  Position group;
  int64_t position;
  if (!locate_group(task.layout, task.layout.length, group, position)) return;
  task.keys[thread_number()] = Keys(task, group).make(bin_or_last(task, group, position), position);
}

static TRTSCATTER_KERNEL void find_starts(const Task task) {
  Position group;
  int64_t bin;
  if (!locate_group(task.layout, task.layout.bins + 1, group, bin)) return;
  task.cells[thread_number()] = Keys(task, group).start(bin, 0, task.layout.length);
}

// Returns the sorted keys, which lie in the scratch memory.
static uint64_t* sort_keys(Queue& queue, Task task, char* scratch, const Scratch& at) {
  const SortShape& sort = task.plan.sort;
  task.keys = reinterpret_cast<uint64_t*>(scratch + at.keys);
  launch_threads(queue, write_keys, sort.keys, task);
  return queue.sort(task.keys, reinterpret_cast<uint64_t*>(scratch + at.spare_keys), sort.keys, sort.position_bits,
                    sort.position_bits + sort.cell_bits, scratch + at.sort_storage, at.end - at.sort_storage);
}

}  // namespace trtscatter
