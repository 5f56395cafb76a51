// What every kernel is given, and the steps they share: find a lane, read its updates, write a result.
#pragma once

#include "plan.h"
#include "reductions.cuh"

namespace trtscatter {

// The cell problems have no tensor of updates.
enum class Source : int32_t { kUpdates, kOne, kPosition };

// Messages: the weights of key k are row order[k] of `values`, or row k without `order`.
struct Weights {
  const void* values;
  const int32_t* order;
  int64_t stride, head_width;
};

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
  Weights weights;
};

inline bool aligned(const void* pointer, size_t bytes) { return reinterpret_cast<uintptr_t>(pointer) % bytes == 0; }

inline bool usable(const void* pointer, int64_t elements, size_t each) {
  return elements == 0 || (pointer && aligned(pointer, each));
}

template <class Arguments>
void launch_threads(Queue& queue, void (*kernel)(Arguments), int64_t threads, const Arguments& arguments,
                    size_t shared_bytes = 0) {
  queue.launch(kernel, (threads + kThreads - 1) / kThreads, kThreads, shared_bytes, arguments);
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

// Reads `number` as a position in (outer, inner / columns, steps, columns / V). False past the end.
template <int V>
TRTSCATTER_DEVICE bool locate(const Layout& layout, int64_t number, int64_t steps, int64_t columns, Lane& lane,
                              int64_t& step) {
  int64_t inner = take_digit(number, columns / V) * V;
  step = take_digit(number, steps);
  if (columns < layout.inner) {
    number *= columns;
    inner += take_digit(number, layout.inner);
  }
  if (number >= layout.outer) return false;
  lane = lane_at(layout, number, inner);
  return true;
}

template <int V>
TRTSCATTER_DEVICE bool locate(const Layout& layout, int64_t number, int64_t steps, Lane& lane, int64_t& step) {
  return locate<V>(layout, number, steps, layout.inner, lane, step);
}

template <int V, class T>
TRTSCATTER_DEVICE Pack<T, V> load(const T* source) {
  return *reinterpret_cast<const Pack<T, V>*>(source);
}

template <int V, class T>
TRTSCATTER_DEVICE void store(T* target, const Pack<T, V>& pack) {
  *reinterpret_cast<Pack<T, V>*>(target) = pack;
}

// Reads the updates of one lane.
template <class T, int V>
class Updates {
 public:
  TRTSCATTER_DEVICE Updates(const Task& task, const Lane& lane)
      : task_(task), start_(lane.updates.offset(0, task.layout.length, task.layout.inner)) {}

  TRTSCATTER_DEVICE Pack<T, V> operator[](int64_t position) const {
    Pack<T, V> value[1];
    read(position, 0, 1, value);
    return value[0];
  }

  // The first `count` of N, from `first` in steps of `stride`.
  template <int N>
  TRTSCATTER_DEVICE void read(int64_t first, int stride, int count, Pack<T, V> (&values)[N]) const {
    if constexpr (std::is_same_v<T, int64_t> && V == 1) {
      if (task_.source != Source::kUpdates) {
        TRTSCATTER_UNROLL
        for (int k = 0; k < N; ++k) values[k].at[0] = task_.source == Source::kOne ? 1 : first + k * stride;
        return;
      }
    }
    const T* source = static_cast<const T*>(task_.updates) + start_ + first * task_.layout.inner;
    const int64_t step = stride * task_.layout.inner;
    TRTSCATTER_UNROLL
    for (int k = 0; k < N; ++k, source += step) {
      if constexpr (V > 1 && sizeof(T) * V <= 16) {
        if (k < count) values[k] = load_once(reinterpret_cast<const Pack<T, V>*>(source));
      } else {
        if (k < count) values[k] = load<V>(source);
      }
    }
  }

 private:
  const Task& task_;
  int64_t start_;
};

constexpr int64_t kNoBin = -1;

TRTSCATTER_DEVICE int64_t to_bin(int64_t index, int64_t bins) {
  if (index < 0) index += bins;
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(bins) ? index : kNoBin;
}

// The bins of `count` updates, from `first` in steps of `stride`; kNoBin for a bad index and for the rest of N.
template <int N>
TRTSCATTER_DEVICE void load_bins(const Task& task, const Position& group, int64_t first, int stride, int count,
                                 int64_t (&bins)[N]) {
  const Layout& layout = task.layout;
  const int64_t unit = layout.index_length == 1 ? 0 : layout.index_inner, step = stride * unit;
  const auto read = [&](const auto* index) {
    index += group.offset(0, layout.index_length, layout.index_inner) + first * unit;
    TRTSCATTER_UNROLL
    for (int k = 0; k < N; ++k, index += step) bins[k] = k < count ? *index : layout.bins;
  };
  task.wide_index ? read(static_cast<const int64_t*>(task.index)) : read(static_cast<const int32_t*>(task.index));
  TRTSCATTER_UNROLL
  for (int k = 0; k < N; ++k) bins[k] = to_bin(bins[k], layout.bins);
}

// Reduces `count` updates, from `first` in steps of `stride`, N loads at a time. Neighbours with one bin are
// combined in registers, and emit(op, bin, total) is called once for them.
template <class T, int V, int N, class Emit>
TRTSCATTER_DEVICE void reduce_runs(const Task& task, const Lane& lane, int64_t first, int stride, int64_t count,
                                   Emit emit) {
  const Updates<T, V> updates(task, lane);
  int64_t open = kNoBin;
  Pack<Accumulator<T>, V> total{};
  TRTSCATTER_NO_UNROLL
  for (; count > 0; count -= N, first += N * stride) {
    const int batch = static_cast<int>(smaller<int64_t>(count, N));
    Pack<T, V> values[N] = {};
    int64_t bins[N];
    updates.read(first, stride, batch, values);
    load_bins(task, lane.group, first, stride, batch, bins);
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
