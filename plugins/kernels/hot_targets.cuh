// Atomics on one address take turns. So a block samples its updates, reduces those of a target that it met twice in
// shared memory, and issues one atomic for them all. A target is an offset in the accumulator.
#pragma once

#include "task.cuh"

namespace trtscatter {

template <class A, int V>
class HotTargets {
  static constexpr int kSamples = 4;  // of each thread
  static constexpr int kSeenBits = 10, kSlotBits = 8;
  static constexpr unsigned long long kEmpty = ~0ull;
  static_assert(1 << kSlotBits == kThreads, "a thread clears and flushes one slot");

  struct Table {
    unsigned long long targets[kThreads];
    A totals[V][kThreads];
    unsigned seen[1 << kSeenBits];
    unsigned any;
  };

 public:
  static constexpr size_t kBytes = sizeof(Table);

  TRTSCATTER_DEVICE explicit HotTargets(const Task& task) : task_(task) {}

  // Every thread of the block must call this, or none.
  TRTSCATTER_DEVICE void find(const Lane& lane, int64_t first, int64_t count) {
    int64_t bins[kSamples];
    load_bins(task_, lane.group, first, task_.plan.runs.stride, static_cast<int>(smaller<int64_t>(count, kSamples)),
              bins);
    Table& table = *shared_memory<Table>();
    const Pack<A, V> nothing = identity<A, V>(task_.reduction);
    table.targets[threadIdx.x] = kEmpty;
    for (int v = 0; v < V; ++v) table.totals[v][threadIdx.x] = nothing.at[v];
    for (unsigned i = threadIdx.x; i < 1 << kSeenBits; i += kThreads) table.seen[i] = 1;
    if (threadIdx.x == 0) table.any = 0;
    __syncthreads();

    TRTSCATTER_UNROLL
    for (int k = 0; k < kSamples; ++k) {
      if (bins[k] == kNoBin || (k > 0 && bins[k] == bins[k - 1])) continue;
      const int64_t target = lane.data + bins[k] * task_.layout.bin_stride;
      const unsigned mark = hash(target);
      if (atomicExch(&table.seen[mark >> (32 - kSeenBits)], mark) != mark) continue;
      atomicExch(&table.targets[mark >> (32 - kSlotBits)], static_cast<unsigned long long>(target));
      atomicExch(&table.any, 1u);
    }
    __syncthreads();
    any_ = table.any;
  }

  // False if the target is not hot.
  template <class Op>
  TRTSCATTER_DEVICE bool absorb(Op op, int64_t target, const Pack<A, V>& total) const {
    if (!any_) return false;
    Table& table = *shared_memory<Table>();
    const unsigned slot = hash(target) >> (32 - kSlotBits);
    if (table.targets[slot] != static_cast<unsigned long long>(target)) return false;
    TRTSCATTER_UNROLL
    for (int v = 0; v < V; ++v) op.atomic(&table.totals[v][slot], total.at[v], op.template identity<A>());
    return true;
  }

  // Calls emit(op, target, total) for each hot target. Every thread of the block must call this.
  template <class Emit>
  TRTSCATTER_DEVICE void flush(Emit emit) const {
    if (!any_) return;
    __syncthreads();
    const Table& table = *shared_memory<Table>();
    if (table.targets[threadIdx.x] == kEmpty) return;
    Pack<A, V> total;
    for (int v = 0; v < V; ++v) total.at[v] = table.totals[v][threadIdx.x];
    with_op(task_.reduction, [&](auto op) { emit(op, static_cast<int64_t>(table.targets[threadIdx.x]), total); });
  }

 private:
  // Each block has its own, so that two hot targets do not meet in the same slot everywhere.
  static TRTSCATTER_DEVICE unsigned hash(int64_t target) {
    return static_cast<unsigned>(target / V) * ((blockIdx.x * 2 + 1) * 0x9e3779b1u);
  }

  const Task& task_;
  bool any_ = false;
};

}  // namespace trtscatter
