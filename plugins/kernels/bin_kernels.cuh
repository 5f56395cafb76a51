// Kernel::kBins. No atomic touches global memory; with a copy of the bins per thread there is none at all, and the
// order of the sums depends on the shapes alone.
#pragma once

#include "task.cuh"

namespace trtscatter {

constexpr int kFoldWidth = 16;  // a block folds its copies to this many, then to one
constexpr int kFoldBins = 8;    // bins per block of fold_chunks

// Reduces values[0], values[stride], ... : `count` of them.
template <class A, class Count>
TRTSCATTER_DEVICE A fold(int32_t reduction, const A* values, Count stride, Count count) {
  constexpr int kBatch = 8;
  const A nothing = identity<A, 1>(reduction).at[0];
  A total = nothing;
  TRTSCATTER_NO_UNROLL
  for (Count first = 0; first < count; first += kBatch) {
    A batch[kBatch];
    TRTSCATTER_UNROLL
    for (int k = 0; k < kBatch; ++k) batch[k] = first + k < count ? values[(first + k) * stride] : nothing;
    with_op(reduction, [&](auto op) {
      TRTSCATTER_UNROLL
      for (int k = 0; k < kBatch; ++k) total = op.combine(total, batch[k]);
    });
  }
  return total;
}

// Shared memory is (bin, copy, column), so that the threads of a warp fall in different banks.
template <class T>
TRTSCATTER_KERNEL void scatter_bins(const Task task) {
  using A = Accumulator<T>;
  const Layout& layout = task.layout;
  const BinTiling& tiling = task.plan.tiling;
  const int bins = static_cast<int>(layout.bins), columns = tiling.columns, copies = tiling.copies;
  const int thread = static_cast<int>(threadIdx.x), rows = kThreads / columns, bin_size = copies * columns;
  const int column = thread % columns, row = thread / columns;
  int64_t outer = blockIdx.x;
  const int64_t inner = take_digit(outer, tiling.column_tiles) * columns + column;
  const int64_t chunk = take_digit(outer, tiling.chunks);
  const bool active = row < rows && inner < layout.inner;
  const Lane lane = lane_at(layout, outer, active ? inner : 0);

  A* shared = shared_memory<A>();
  const A nothing = identity<A, 1>(task.reduction).at[0];
  for (int i = thread; i < bins * bin_size; i += kThreads) shared[i] = nothing;
  __syncthreads();

  if (active) {
    A* mine = shared + row % copies * columns + column;
    const int64_t first = chunk * tiling.chunk_length;
    const int64_t count = (smaller(tiling.chunk_length, layout.length - first) - row + rows - 1) / rows;
    reduce_runs<T, 1, 8>(task, lane, first + row, rows, count, [&](auto op, int64_t bin, const auto& total) {
      A* target = mine + static_cast<int>(bin) * bin_size;
      if (copies == rows) {
        *target = op.combine(*target, total.at[0]);
      } else {
        op.atomic(target, total.at[0], nothing);
      }
    });
  }
  __syncthreads();

  if (active && copies > kFoldWidth) {
    for (int i = row; i < bins * kFoldWidth; i += rows) {
      const int copy = i % kFoldWidth;
      A* target = shared + i / kFoldWidth * bin_size + copy * columns + column;
      *target = fold(task.reduction, target, kFoldWidth * columns, (copies - copy + kFoldWidth - 1) / kFoldWidth);
    }
  }
  __syncthreads();

  if (!active) return;
  for (int bin = row; bin < bins; bin += rows) {
    const A total = fold(task.reduction, shared + bin * bin_size + column, columns, smaller(copies, kFoldWidth));
    if (tiling.chunks == 1) {
      finish<T, 1>(task, lane, bin, {{total}});
    } else {
      const int64_t chunk_size = layout.outer * bins * layout.inner;
      static_cast<A*>(task.values)[chunk * chunk_size + lane.updates.offset(bin, bins, layout.inner)] = total;
    }
  }
}

// Reduces the partial results, of shape (chunk, outer, bin, inner), over the chunks.
template <class T>
TRTSCATTER_KERNEL void fold_chunks(const Task task) {
  using A = Accumulator<T>;
  constexpr int kParts = kThreads / kFoldBins;
  const Layout& layout = task.layout;
  const int64_t chunks = task.plan.tiling.chunks, chunk_size = layout.outer * layout.bins * layout.inner;
  const int64_t number = int64_t{blockIdx.x} * kFoldBins + threadIdx.x % kFoldBins, part = threadIdx.x / kFoldBins;
  A* shared = shared_memory<A>() + threadIdx.x;
  if (number < chunk_size && part < chunks) {
    const A* first = static_cast<const A*>(task.values) + part * chunk_size + number;
    *shared = fold(task.reduction, first, kParts * chunk_size, (chunks - part + kParts - 1) / kParts);
  }
  __syncthreads();

  Lane lane;
  int64_t bin;
  if (part > 0 || !locate<1>(layout, number, layout.bins, lane, bin)) return;
  const int parts = static_cast<int>(smaller<int64_t>(chunks, kParts));
  finish<T, 1>(task, lane, bin, {{fold(task.reduction, shared, kFoldBins, parts)}});
}

template <class T>
void run_bins(Queue& queue, const Task& task) {
  const Layout& layout = task.layout;
  const BinTiling& tiling = task.plan.tiling;
  constexpr size_t kEach = sizeof(Accumulator<T>);
  queue.launch(scatter_bins<T>, layout.outer * tiling.chunks * tiling.column_tiles, kThreads,
               static_cast<size_t>(layout.bins * tiling.copies * tiling.columns) * kEach, task);
  if (tiling.chunks == 1) return;
  queue.launch(fold_chunks<T>, (layout.lanes() * layout.bins + kFoldBins - 1) / kFoldBins, kThreads, kThreads * kEach,
               task);
}

}  // namespace trtscatter
