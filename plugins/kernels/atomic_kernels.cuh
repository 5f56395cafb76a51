// Kernel::kAtomic (V = 1) and Kernel::kRows (V = kVector).
#pragma once

#include "hot_targets.cuh"

namespace trtscatter {

template <class A, int V>
TRTSCATTER_KERNEL void clear_accumulator(const Task task) {
  const int64_t offset = thread_number() * V;
  if (offset < task.layout.data_size) store(static_cast<A*>(task.values) + offset, identity<A, V>(task.reduction));
}

template <class Op, class A, int V>
TRTSCATTER_DEVICE void absorb_atomically(Op op, A* target, const Pack<A, V>& total) {
  if constexpr (V == 1) {
    op.atomic(target, total.at[0], op.guess(target));
  } else {
    op.atomic4(target, total.at);
  }
}

template <class T, int V>
TRTSCATTER_KERNEL void scatter_runs(const Task task) {
  using A = Accumulator<T>;
  const Layout& layout = task.layout;
  const Runs& runs = task.plan.runs;
  Lane lane{};
  int64_t step, first = 0, count = 0;
  if (locate<V>(layout, thread_number(), runs.count, lane, step)) {
    first = take_digit(step, runs.stride);
    first += step * runs.stride * runs.length;
    count = first + (runs.length - 1) * runs.stride < layout.length
                ? runs.length
                : (layout.length - first + runs.stride - 1) / runs.stride;
  }

  HotTargets<A, V> hot(task);
  if (runs.finds_hot) hot.find(lane, first, count);
  A* accumulator = static_cast<A*>(task.values);
  reduce_runs<T, V, 4>(task, lane, first, runs.stride, count, [&](auto op, int64_t bin, const auto& total) {
    const int64_t target = lane.data + bin * layout.bin_stride;
    if (!hot.absorb(op, target, total)) absorb_atomically(op, accumulator + target, total);
  });
  hot.flush([&](auto op, int64_t target, const auto& total) { absorb_atomically(op, accumulator + target, total); });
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
  launch_threads(queue, scatter_runs<T, V>, layout.lanes() / V * task.plan.runs.count, task,
                 task.plan.runs.finds_hot ? HotTargets<Accumulator<T>, V>::kBytes : 0);
  if (!task.plan.in_output) launch_threads(queue, finish_accumulator<T, V>, layout.lanes() / V * layout.bins, task);
}

}  // namespace trtscatter
