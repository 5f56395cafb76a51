// What every kernel is given, and the steps they share: find a lane, read its updates, write a result.
#pragma once

#include "plan.h"
#include "reductions.cuh"

namespace trtscatter {

// The cell problems have no tensor of updates.
enum class Source : int32_t { kUpdates, kOne, kPosition };

struct Task {
  Layout layout;
  Plan plan;
  int32_t reduction;
  Source source;
  bool include_self, wide_index;
  const void *data, *index, *updates;
  void* output;
  void* values;    // the accumulator, or partial results
  int64_t* cells;  // per cell: its count, its last update or its first sorted key
  uint64_t* keys;
};

template <class Arguments>
void launch_threads(Queue& queue, void (*kernel)(Arguments), int64_t threads, const Arguments& arguments) {
  queue.launch(kernel, (threads + kThreads - 1) / kThreads, kThreads, 0, arguments);
}

TRTSCATTER_DEVICE int64_t thread_number() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }

template <class T>
TRTSCATTER_DEVICE T smaller(T a, T b) {
  return a < b ? a : b;
}

// Removes the lowest digit of a mixed-radix number and returns it. GPUs divide slowly, so the common cases do not.
TRTSCATTER_DEVICE int64_t take_digit(int64_t& number, int64_t radix) {
  if (radix == 1) return 0;
  const int64_t before = number;
  number = before < radix ? 0 : static_cast<int64_t>(static_cast<uint64_t>(before) / static_cast<uint64_t>(radix));
  return before - number * radix;
}

// A position off the axis in a tensor of shape (outer, any length, inner).
struct Position {
  int64_t outer, inner;

  TRTSCATTER_DEVICE int64_t offset(int64_t step, int64_t length, int64_t inner_size) const {
    return (outer * length + step) * inner_size + inner;
  }
};

struct Lane {
  Position updates, group;
  int64_t data;  // the offset of bin 0
};

TRTSCATTER_DEVICE int64_t walk(const Dims& dims, int64_t number, int64_t& data) {
  int64_t group = 0;
  TRTSCATTER_NO_UNROLL
  for (int d = 0; d < dims.rank; ++d) {
    const int64_t digit = take_digit(number, dims.size[d]);
    data += digit * dims.data_stride[d];
    group += digit * dims.group_stride[d];
  }
  return group;
}

TRTSCATTER_DEVICE Lane lane_at(const Layout& layout, int64_t outer, int64_t inner) {
  Lane lane{{outer, inner}, {}, 0};
  lane.group.outer = walk(layout.before, outer, lane.data);
  lane.group.inner = walk(layout.after, inner, lane.data);
  return lane;
}

// Reads `number` as a position in (outer, steps, inner / V). False past the end.
template <int V>
TRTSCATTER_DEVICE bool locate(const Layout& layout, int64_t number, int64_t steps, Lane& lane, int64_t& step) {
  const int64_t inner = take_digit(number, layout.inner / V) * V;
  step = take_digit(number, steps);
  if (number >= layout.outer) return false;
  lane = lane_at(layout, number, inner);
  return true;
}

template <int V, class T>
TRTSCATTER_DEVICE Pack<T, V> load(const T* source) {
  return *reinterpret_cast<const Pack<T, V>*>(source);
}

template <int V, class T>
TRTSCATTER_DEVICE void store(T* target, const Pack<T, V>& pack) {
  *reinterpret_cast<Pack<T, V>*>(target) = pack;
}

template <class T, int V>
TRTSCATTER_DEVICE Pack<T, V> load_update(const Task& task, const Lane& lane, int64_t position) {
  if constexpr (std::is_same_v<T, int64_t> && V == 1) {
    if (task.source != Source::kUpdates) return {{task.source == Source::kOne ? 1 : position}};
  }
  const T* source =
      static_cast<const T*>(task.updates) + lane.updates.offset(position, task.layout.length, task.layout.inner);
  if constexpr (V > 1 && sizeof(T) * V <= 16) {
    return load_once(reinterpret_cast<const Pack<T, V>*>(source));
  } else {
    return load<V>(source);
  }
}

constexpr int64_t kNoBin = -1;

TRTSCATTER_DEVICE int64_t to_bin(int64_t index, int64_t bins) {
  if (index < 0) index += bins;
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(bins) ? index : kNoBin;
}

// The bins of updates first, first + stride, ...; kNoBin for a bad index and from `end` on.
template <int N>
TRTSCATTER_DEVICE void load_bins(const Task& task, const Position& group, int64_t first, int64_t stride, int64_t end,
                                 int64_t (&bins)[N]) {
  const Layout& layout = task.layout;
  const int64_t step = layout.index_length == 1 ? 0 : layout.index_inner;
  const int64_t start = group.offset(0, layout.index_length, layout.index_inner) + first * step;
  const auto read = [&](const auto* index) {
    TRTSCATTER_UNROLL
    for (int k = 0; k < N; ++k) bins[k] = k * stride < end - first ? index[start + k * stride * step] : layout.bins;
  };
  task.wide_index ? read(static_cast<const int64_t*>(task.index)) : read(static_cast<const int32_t*>(task.index));
  TRTSCATTER_UNROLL
  for (int k = 0; k < N; ++k) bins[k] = to_bin(bins[k], layout.bins);
}

// Reduces updates first, first + stride, ... below `end`, N loads at a time. Neighbours with one bin are combined
// in registers, and emit(op, bin, total) is called once for them.
template <class T, int V, int N, class Emit>
TRTSCATTER_DEVICE void reduce_runs(const Task& task, const Lane& lane, int64_t first, int64_t stride, int64_t end,
                                   Emit emit) {
  int64_t open = kNoBin;
  Pack<Accumulator<T>, V> total{};
  TRTSCATTER_NO_UNROLL
  for (; first < end; first += N * stride) {
    Pack<T, V> values[N] = {};
    TRTSCATTER_UNROLL
    for (int k = 0; k < N; ++k) {
      if (k * stride < end - first) values[k] = load_update<T, V>(task, lane, first + k * stride);
    }
    int64_t bins[N];
    load_bins(task, lane.group, first, stride, end, bins);
    with_op(task.reduction, [&](auto op) {
      TRTSCATTER_UNROLL
      for (int k = 0; k < N; ++k) {
        if (bins[k] == open) {
          absorb(op, total, widen(values[k]));
        } else {
          if (open != kNoBin) emit(op, open, total);
          open = bins[k];
          total = widen(values[k]);
        }
      }
    });
  }
  if (open != kNoBin) with_op(task.reduction, [&](auto op) { emit(op, open, total); });
}

TRTSCATTER_DEVICE int64_t cell_value(const Task& task, const Lane& lane, int64_t bin) {
  return task.cells[lane.group.offset(bin, task.layout.bins, task.layout.index_inner)];
}

// Writes one bin of the output from the data and the reduction of its `count` updates.
template <class T, int V>
TRTSCATTER_DEVICE void finish(const Task& task, const Lane& lane, int64_t bin, Pack<Accumulator<T>, V> total,
                              int64_t count) {
  const int64_t offset = lane.data + bin * task.layout.bin_stride;
  Pack<T, V> result{};
  if (task.include_self || count == 0) result = load<V>(static_cast<const T*>(task.data) + offset);
  if (count > 0) {
    if (task.include_self) {
      auto own = widen(result);
      with_op(task.reduction, [&](auto op) { absorb(op, own, total); });
      total = own;
    }
    TRTSCATTER_UNROLL
    for (int v = 0; v < V; ++v) {
      if (task.reduction == TRTSCATTER_MEAN) total.at[v] = mean(total.at[v], count + task.include_self);
      result.at[v] = static_cast<T>(total.at[v]);
    }
  }
  store(static_cast<T*>(task.output) + offset, result);
}

// Where nothing was counted, the count cannot matter: a bin without updates holds the identity.
template <class T, int V>
TRTSCATTER_DEVICE void finish(const Task& task, const Lane& lane, int64_t bin, const Pack<Accumulator<T>, V>& total) {
  finish<T, V>(task, lane, bin, total, task.plan.needs_cells ? cell_value(task, lane, bin) : 1);
}

}  // namespace trtscatter
