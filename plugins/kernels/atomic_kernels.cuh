// Kernel::kAtomic (V = 1) and Kernel::kRows (V = kVector).
#pragma once

#include "task.cuh"

namespace trtscatter {

template <class A, int V>
TRTSCATTER_KERNEL void clear_accumulator(const Task task) {
  const int64_t offset = thread_number() * V;
  if (offset < task.layout.data_size) store(static_cast<A*>(task.values) + offset, identity<A, V>(task.reduction));
}

template <class T, int V>
TRTSCATTER_KERNEL void scatter_runs(const Task task) {
  const int64_t length = task.layout.length, run = task.plan.run;
  Lane lane;
  int64_t step;
  if (!locate<V>(task.layout, thread_number(), task.plan.runs, lane, step)) return;
  auto* first_bin = static_cast<Accumulator<T>*>(task.values) + lane.data;
  reduce_runs<T, V, 4>(task, lane, step * run, 1, smaller(run, length - step * run),
                       [&](auto op, int64_t bin, const auto& total) {
                         auto* target = first_bin + bin * task.layout.bin_stride;
                         if constexpr (V == 1) {
                           op.atomic(target, total.at[0], op.guess(target));
                         } else {
                           op.atomic4(target, total.at);
                         }
                       });
}

template <class T, int V>
TRTSCATTER_KERNEL void finish_accumulator(const Task task) {
  Lane lane;
  int64_t bin;
  if (!locate<V>(task.layout, thread_number(), task.layout.bins, lane, bin)) return;
  const auto* values = static_cast<const Accumulator<T>*>(task.values);
  finish<T, V>(task, lane, bin, load<V>(values + lane.data + bin * task.layout.bin_stride));
}

template <class T, int V>
void run_atomic(Queue& queue, Task task) {
  const Layout& layout = task.layout;
  if (task.plan.in_output) {
    task.values = task.output;
  } else {
    launch_threads(queue, clear_accumulator<Accumulator<T>, V>, layout.data_size / V, task);
  }
  launch_threads(queue, scatter_runs<T, V>, layout.lanes() / V * task.plan.runs, task);
  if (!task.plan.in_output) launch_threads(queue, finish_accumulator<T, V>, layout.lanes() / V * layout.bins, task);
}

}  // namespace trtscatter
