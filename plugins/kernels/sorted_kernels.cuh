// Kernel::kSorted. After a stable sort each group's keys are `length` neighbours, ordered by bin, then by position.
//
// A thread reduces one bin. So that a crowded bin is not one thread's work, every aligned tile of kTile keys that
// lies within one bin is reduced beforehand, then every tile of kTile such tiles, and so on.
#pragma once

#include "task.cuh"

namespace trtscatter {

constexpr int kGatherBatch = 8;

TRTSCATTER_DEVICE int64_t group_number(const Layout& layout, const Position& group) {
  return group.outer * layout.index_inner + group.inner;
}

// Reads this thread's number as a position in (index_outer, steps, index_inner).
TRTSCATTER_DEVICE bool locate_group(const Layout& layout, int64_t steps, Position& group, int64_t& step) {
  group.outer = thread_number();
  group.inner = take_digit(group.outer, layout.index_inner);
  step = take_digit(group.outer, steps);
  return group.outer < layout.index_outer;
}

TRTSCATTER_DEVICE uint64_t make_key(const Task& task, const Position& group, int64_t bin, int64_t position) {
  const int64_t cell = group_number(task.layout, group) * (task.layout.bins + 1) + bin;
  return static_cast<uint64_t>(cell) << task.plan.sort.position_bits | static_cast<uint64_t>(position);
}

TRTSCATTER_DEVICE const uint64_t* keys_of(const Task& task, const Position& group) {
  return task.keys + group_number(task.layout, group) * task.layout.length;
}

static TRTSCATTER_KERNEL void write_keys(const Task task) {
  Position group;
  int64_t position, bin[1];
  if (!locate_group(task.layout, task.layout.length, group, position)) return;
  load_bins(task, group, position, 1, 1, bin);
  task.keys[thread_number()] = make_key(task, group, bin[0] == kNoBin ? task.layout.bins : bin[0], position);
}

static TRTSCATTER_KERNEL void find_starts(const Task task) {
  Position group;
  int64_t bin;
  if (!locate_group(task.layout, task.layout.bins + 1, group, bin)) return;
  const uint64_t* keys = keys_of(task, group);
  const uint64_t lowest = make_key(task, group, bin, 0);
  int64_t low = 0, high = task.layout.length;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (keys[middle] < lowest) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  task.cells[thread_number()] = low;
}

// At most 2 * kTile items of one level: `count` from `first` on, of which those after `head` lie `gap` further.
struct Span {
  int64_t first;
  int head, count;
  int64_t gap;

  TRTSCATTER_DEVICE int64_t operator[](int i) const { return first + i + (i < head ? 0 : gap); }
};

template <class T, int V>
TRTSCATTER_DEVICE void absorb_updates(const Task& task, const Lane& lane, const Span& span, Pack<float, V>& total) {
  const uint64_t* keys = keys_of(task, lane.group);
  const Updates<T, V> updates(task, lane);
  const uint64_t mask = (uint64_t{1} << task.plan.sort.position_bits) - 1;
  TRTSCATTER_NO_UNROLL
  for (int i = 0; i < span.count; i += kGatherBatch) {
    int64_t positions[kGatherBatch];
    Pack<T, V> values[kGatherBatch] = {};
    TRTSCATTER_UNROLL
    for (int k = 0; k < kGatherBatch; ++k) {
      positions[k] = static_cast<int64_t>(keys[span[smaller(i + k, span.count - 1)]] & mask);
    }
    TRTSCATTER_UNROLL
    for (int k = 0; k < kGatherBatch; ++k) {
      if (i + k < span.count) values[k] = updates[positions[k]];
    }
    with_op(task.reduction, [&](auto op) {
      TRTSCATTER_UNROLL
      for (int k = 0; k < kGatherBatch; ++k) {
        if (i + k < span.count) absorb(op, total, widen(values[k]));
      }
    });
  }
}

// Partial results have the shape (outer, tile, inner), with the levels one after another along `tile`.
TRTSCATTER_DEVICE float* tile_at(const Task& task, const Lane& lane, int64_t tile) {
  return static_cast<float*>(task.values) + lane.updates.offset(tile, task.plan.sort.tiles, task.layout.inner);
}

template <int V>
TRTSCATTER_DEVICE void absorb_tiles(const Task& task, const Lane& lane, const Span& span, Pack<float, V>& total) {
  constexpr int kBatch = 4;
  TRTSCATTER_NO_UNROLL
  for (int i = 0; i < span.count; i += kBatch) {
    Pack<float, V> values[kBatch];
    TRTSCATTER_UNROLL
    for (int k = 0; k < kBatch; ++k) values[k] = load<V>(tile_at(task, lane, span[smaller(i + k, span.count - 1)]));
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

template <class T, int V>
TRTSCATTER_KERNEL void reduce_tiles(const Level level) {
  const Task& task = level.task;
  Lane lane;
  int64_t tile;
  if (!locate<V>(task.layout, thread_number(), level.tiles, lane, tile)) return;
  const uint64_t* keys = keys_of(task, lane.group) + tile * level.keys_per_tile;
  if ((keys[0] ^ keys[level.keys_per_tile - 1]) >> task.plan.sort.position_bits) return;
  Pack<float, V> total = identity<float, V>(task.reduction);
  const Span span{level.start_below + tile * kTile, kTile, kTile, 0};
  level.start == 0 ? absorb_updates<T>(task, lane, span, total) : absorb_tiles(task, lane, span, total);
  store(tile_at(task, lane, level.start + tile), total);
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

template <class T, int V>
TRTSCATTER_KERNEL void reduce_bins(const Task task) {
  const Layout& layout = task.layout;
  Lane lane;
  int64_t bin;
  if (!locate<V>(layout, thread_number(), layout.bins, lane, bin)) return;
  const int64_t* starts = task.cells + lane.group.offset(bin, layout.bins + 1, layout.index_inner);
  int64_t first = starts[0], end = starts[layout.index_inner];
  const int64_t count = end - first;
  Pack<float, V> total = identity<float, V>(task.reduction);
  absorb_updates<T>(task, lane, take_edges(first, end, 0), total);
  for (int64_t start = 0, tiles = layout.length / kTile; first < end; start += tiles, tiles /= kTile) {
    absorb_tiles(task, lane, take_edges(first, end, start), total);
  }
  finish<T, V>(task, lane, bin, total, count);
}

struct SortBuffers {
  uint64_t* spare_keys;
  void* storage;
  size_t storage_bytes;
};

template <class T, int V>
void run_sorted(Queue& queue, Task task, const SortBuffers& buffers) {
  const Layout& layout = task.layout;
  const SortShape& sort = task.plan.sort;
  launch_threads(queue, write_keys, sort.keys, task);
  task.keys = queue.sort(task.keys, buffers.spare_keys, sort.keys, sort.position_bits,
                         sort.position_bits + sort.cell_bits, buffers.storage, buffers.storage_bytes);
  launch_threads(queue, find_starts, layout.groups() * (layout.bins + 1), task);
  for (Level level{task, kTile, layout.length / kTile, 0, 0}; level.tiles > 0;) {
    launch_threads(queue, reduce_tiles<T, V>, layout.lanes() / V * level.tiles, level);
    level = {task, level.keys_per_tile * kTile, level.tiles / kTile, level.start + level.tiles, level.start};
  }
  launch_threads(queue, reduce_bins<T, V>, layout.lanes() / V * layout.bins, task);
}

}  // namespace trtscatter
