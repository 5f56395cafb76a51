// The choice of kernel. Plain host code.
#pragma once

#include <cstddef>
#include <cstdint>

#include "layout.h"

namespace trtscatter {

constexpr int kThreads = 256;            // in every block
constexpr int kSharedBytes = 48 * 1024;  // what a block gets on any GPU without asking
constexpr int kBinColumns = 32;          // the most lanes in a block of kBins
constexpr int kBinReuse = 8;             // such a block takes at least this many updates per bin
constexpr int kTile = 64;                // sorted updates, or tiles, that one partial result covers

enum class Kernel {
  kCopy,     // nothing to scatter
  kAtomic,   // a thread walks along a lane, combines equal neighbours and issues atomics
  kRows,     // the same on kVector lanes at once
  kBins,     // private bins in shared memory
  kSorted,   // sort the indices, then gather each bin's updates in a fixed order
  kSparse,   // the same with no memory per bin: copy the data, then visit the bins that the keys name
  kInOrder,  // overwrite, short lanes: one thread stores a whole lane
  kLast,     // overwrite: find each cell's last update, then gather it
};

const char* name(Kernel kernel);

// Thresholds. Only tests and the benchmark pass other values.
struct Tuning {
  int64_t longest_run = 16;            // updates per thread of the atomic kernels
  int64_t busy_threads = 1 << 18;      // runs shrink until there are this many threads
  int64_t serial_length = 32;          // lanes up to this long may go to a single thread
  int64_t bin_blocks = 1024;           // a lane is split until there are this many blocks
  int64_t bin_block_updates = 4096;    // and while each block keeps this many updates
  int64_t sort_min_width = 32;         // sorting pays from this many lanes per index
  int64_t sort_min_updates = 1 << 25;  // and this many updates
  int64_t adjacent_threads = 32;       // this many threads of the atomic kernels read adjacent memory
  int64_t hot_min_length = 1 << 15;    // from this many updates in a lane, they look for hot targets
  int64_t dense_bytes = 1 << 24;       // scratch memory that may follow the data rather than the updates
  int64_t cached_bytes = 1 << 25;      // messages: the columns of the rows that one pass reads fit in this
};

// What is known only at launch. It never changes the bits of a deterministic result.
struct Conditions {
  bool aligned;         // data, updates and output are aligned to kVector elements
  bool vector_atomics;  // the GPU adds four floats in one atomic
};

// A lane has `count` threads. Each takes `length` updates that lie `stride` apart.
struct Runs {
  int64_t length, count;
  int32_t stride;
  bool finds_hot;  // a block gathers its updates of hot targets in shared memory
};

// A block takes `columns` lanes over `chunk_length` updates, and keeps `copies` sets of their bins.
struct BinTiling {
  int32_t columns, copies;
  int64_t column_tiles, chunks, chunk_length;
};

// A key is (group, bin or `bins` for a bad index, position on the axis), from the high bits down.
struct SortShape {
  int32_t position_bits, cell_bits;
  int64_t keys, tiles;  // `tiles` is per lane, all levels together
  int64_t columns;      // adjacent lanes that go through all bins before the next ones start

  bool fits() const { return position_bits + cell_bits <= 64; }
};

struct Plan {
  Kernel kernel;
  bool vectorised;
  bool in_output;    // kAtomic, kRows: no separate accumulator
  bool needs_cells;  // the cell problem runs first
  Runs runs;         // kAtomic, kRows
  BinTiling tiling;  // kBins
  SortShape sort;    // kSorted, kSparse

  bool sorts() const { return kernel == Kernel::kSorted || kernel == Kernel::kSparse; }
};

Plan choose(const trtscatter_problem& problem, const Conditions& conditions, const Tuning& tuning);

size_t value_bytes(int32_t type);
size_t accumulator_bytes(int32_t type);
bool is_float(int32_t type);

// Whether the order of the updates can change the result's bits, and the caller minds.
bool needs_fixed_order(const trtscatter_problem& problem);
bool needs_counts(const trtscatter_problem& problem);
bool accumulates_in_output(const trtscatter_problem& problem);
SortShape sort_shape(const Layout& layout);
Plan sparse_plan(const Layout& layout, bool vectorised);

}  // namespace trtscatter
