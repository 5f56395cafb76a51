// Overwrites. They only move bits, so `Bits` is an unsigned type of the values' size.
#pragma once

#include "keys.cuh"

namespace trtscatter {

template <class Bits, int V>
TRTSCATTER_KERNEL void store_in_order(const Task task) {
  Lane lane;
  int64_t step, bin[1];
  if (!locate<V>(task.layout, thread_number(), 1, lane, step)) return;
  Bits* first_bin = static_cast<Bits*>(task.output) + lane.data;
  TRTSCATTER_NO_UNROLL
  for (int64_t position = 0; position < task.layout.length; ++position) {
    const Pack<Bits, V> update = Updates<Bits, V>(task, lane)[position];
    load_bins(task, lane.group, position, 1, 1, bin);
    if (bin[0] != kNoBin) store(first_bin + bin[0] * task.layout.bin_stride, update);
  }
}

template <class Bits, int V>
TRTSCATTER_KERNEL void gather_last(const Task task) {
  Lane lane;
  int64_t bin;
  if (!locate<V>(task.layout, thread_number(), task.layout.bins, lane, bin)) return;
  const int64_t offset = lane.data + bin * task.layout.bin_stride, last = cell_value(task, lane, bin);
  store(static_cast<Bits*>(task.output) + offset,
        last < 0 ? load<V>(static_cast<const Bits*>(task.data) + offset) : Updates<Bits, V>(task, lane)[last]);
}

template <class Bits, int V>
TRTSCATTER_KERNEL void store_last_keys(const Task task) {
  const Layout& layout = task.layout;
  Lane lane;
  int64_t key;
  if (!locate<V>(layout, thread_number(), layout.length, lane, key)) return;
  const Keys keys(task, lane.group);
  const int64_t bin = keys.bin(key);
  if (bin == layout.bins || (key + 1 < layout.length && keys.bin(key + 1) == bin)) return;
  store(static_cast<Bits*>(task.output) + lane.data + bin * layout.bin_stride,
        Updates<Bits, V>(task, lane)[keys.position(key)]);
}

template <class Bits, int V>
void run_overwrite(Queue& queue, const Task& task) {
  const int64_t lanes = task.layout.lanes() / V;
  if (task.plan.kernel == Kernel::kInOrder) {
    launch_threads(queue, store_in_order<Bits, V>, lanes, task);
  } else if (task.plan.kernel == Kernel::kSparse) {
    launch_threads(queue, store_last_keys<Bits, V>, lanes * task.layout.length, task);
  } else {
    launch_threads(queue, gather_last<Bits, V>, lanes * task.layout.bins, task);
  }
}

}  // namespace trtscatter
