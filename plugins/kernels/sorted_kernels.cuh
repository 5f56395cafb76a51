// Kernel::kSorted and Kernel::kSparse, from sorted keys on.
//
// A thread reduces one bin. So that a crowded bin is not one thread's work, every aligned tile of kTile keys that
// lies within one bin is reduced beforehand, then every tile of kTile such tiles, and so on.
#pragma once

#include "keys.cuh"

namespace trtscatter {

constexpr int kGatherBatch = 8;

// What the kernels here are given to read: the values of a lane's keys, in three steps, so that a batch of loads is
// under way at once.
template <class T, int V>
class SortedUpdates {
 public:
  using Value = T;
  static constexpr int kLanes = V;

  TRTSCATTER_DEVICE SortedUpdates(const Task& task, const Lane& lane) : keys_(task, lane.group), updates_(task, lane) {}

  TRTSCATTER_DEVICE int64_t find(int64_t key) const { return keys_.position(key); }
  TRTSCATTER_DEVICE Pack<T, V> fetch(int64_t position) const { return updates_[position]; }
  static TRTSCATTER_DEVICE Pack<Accumulator<T>, V> value(const Pack<T, V>& fetched) { return widen(fetched); }

 private:
  Keys keys_;
  Updates<T, V> updates_;
};

template <class Reader>
using Total = Pack<Accumulator<typename Reader::Value>, Reader::kLanes>;

// At most 2 * kTile items of one level: `count` from `first` on, of which those after `head` lie `gap` further.
struct Span {
  int64_t first;
  int head, count;
  int64_t gap;

  TRTSCATTER_DEVICE int64_t operator[](int i) const { return first + i + (i < head ? 0 : gap); }
};

template <class Reader>
TRTSCATTER_DEVICE void absorb_updates(const Task& task, const Lane& lane, const Span& span, Total<Reader>& total) {
  const Reader reader(task, lane);
  TRTSCATTER_NO_UNROLL
  for (int i = 0; i < span.count; i += kGatherBatch) {
    decltype(reader.find(0)) places[kGatherBatch];
    decltype(reader.fetch(places[0])) fetched[kGatherBatch] = {};
    TRTSCATTER_UNROLL
    for (int k = 0; k < kGatherBatch; ++k) places[k] = reader.find(span[smaller(i + k, span.count - 1)]);
    TRTSCATTER_UNROLL
    for (int k = 0; k < kGatherBatch; ++k) {
      if (i + k < span.count) fetched[k] = reader.fetch(places[k]);
    }
    with_op(task.reduction, [&](auto op) {
      TRTSCATTER_UNROLL
      for (int k = 0; k < kGatherBatch; ++k) {
        if (i + k < span.count) absorb(op, total, reader.value(fetched[k]));
      }
    });
  }
}

// Partial results have the shape (outer, tile, inner), with the levels one after another along `tile`.
template <class A>
TRTSCATTER_DEVICE A* tile_at(const Task& task, const Lane& lane, int64_t tile) {
  return static_cast<A*>(task.values) + lane.updates.offset(tile, task.plan.sort.tiles, task.layout.inner);
}

template <class A, int V>
TRTSCATTER_DEVICE void absorb_tiles(const Task& task, const Lane& lane, const Span& span, Pack<A, V>& total) {
  constexpr int kBatch = 4;
  TRTSCATTER_NO_UNROLL
  for (int i = 0; i < span.count; i += kBatch) {
    Pack<A, V> values[kBatch];
    TRTSCATTER_UNROLL
    for (int k = 0; k < kBatch; ++k) values[k] = load<V>(tile_at<A>(task, lane, span[smaller(i + k, span.count - 1)]));
    with_op(task.reduction, [&](auto op) {
      TRTSCATTER_UNROLL
      for (int k = 0; k < kBatch; ++k) {
        if (i + k < span.count) absorb(op, total, values[k]);
      }
    });
  }
}

struct Level {
  Task task;
  int64_t keys_per_tile, tiles;
  int64_t start, start_below;  // of this level and of the one it reduces, along `tile`
};

template <class Reader>
TRTSCATTER_KERNEL void reduce_tiles(const Level level) {
  using A = Accumulator<typename Reader::Value>;
  constexpr int V = Reader::kLanes;
  const Task& task = level.task;
  Lane lane;
  int64_t tile;
  if (!locate<V>(task.layout, thread_number(), level.tiles, task.plan.sort.columns, lane, tile)) return;
  const Keys keys(task, lane.group);
  const int64_t bin = keys.bin(tile * level.keys_per_tile);
  if (bin == task.layout.bins || bin != keys.bin((tile + 1) * level.keys_per_tile - 1)) return;
  Pack<A, V> total = identity<A, V>(task.reduction);
  const Span span{level.start_below + tile * kTile, kTile, kTile, 0};
  level.start == 0 ? absorb_updates<Reader>(task, lane, span, total) : absorb_tiles(task, lane, span, total);
  store(tile_at<A>(task, lane, level.start + tile), total);
}

// Returns what no whole tile covers of [first, end), and turns that range into the tiles that cover the rest.
TRTSCATTER_DEVICE Span take_edges(int64_t& first, int64_t& end, int64_t level_start) {
  const int64_t first_tile = (first + kTile - 1) / kTile;
  const int64_t tiles = end / kTile > first_tile ? end / kTile - first_tile : 0;
  const Span edges{level_start + first, static_cast<int>(first_tile * kTile - first),
                   static_cast<int>(end - first - tiles * kTile), tiles * kTile};
  first = first_tile;
  end = first_tile + tiles;
  return edges;
}

// A step is a bin; for Kernel::kSparse it is a key, and the first of a bin's keys does the work.
template <class Reader>
TRTSCATTER_KERNEL void reduce_bins(const Task task) {
  using T = typename Reader::Value;
  constexpr int V = Reader::kLanes;
  const Layout& layout = task.layout;
  const bool sparse = task.plan.kernel == Kernel::kSparse;
  Lane lane;
  int64_t bin, first, end;
  if (!locate<V>(layout, thread_number(), sparse ? layout.length : layout.bins, task.plan.sort.columns, lane, bin)) {
    return;
  }
  if (sparse) {
    const Keys keys(task, lane.group);
    first = bin;
    bin = keys.bin(first);
    if (bin == layout.bins || (first > 0 && keys.bin(first - 1) == bin)) return;
    end = keys.start(bin + 1, first + 1, layout.length);
  } else {
    const int64_t* starts = task.cells + lane.group.offset(bin, layout.bins + 1, layout.index_inner);
    first = starts[0], end = starts[layout.index_inner];
  }
  const int64_t count = end - first;
  Total<Reader> total = identity<Accumulator<T>, V>(task.reduction);
  absorb_updates<Reader>(task, lane, take_edges(first, end, 0), total);
  for (int64_t start = 0, tiles = layout.length / kTile; first < end; start += tiles, tiles /= kTile) {
    absorb_tiles(task, lane, take_edges(first, end, start), total);
  }
  finish<T, V>(task, lane, bin, total, count);
}

template <class Reader>
void run_sorted(Queue& queue, const Task& task) {
  const Layout& layout = task.layout;
  const int64_t threads = layout.lanes() / Reader::kLanes;
  const bool sparse = task.plan.kernel == Kernel::kSparse;
  if (!sparse) launch_threads(queue, find_starts, layout.groups() * (layout.bins + 1), task);
  for (Level level{task, kTile, layout.length / kTile, 0, 0}; level.tiles > 0;) {
    launch_threads(queue, reduce_tiles<Reader>, threads * level.tiles, level);
    level = {task, level.keys_per_tile * kTile, level.tiles / kTile, level.start + level.tiles, level.start};
  }
  launch_threads(queue, reduce_bins<Reader>, threads * (sparse ? layout.length : layout.bins), task);
}

}  // namespace trtscatter
