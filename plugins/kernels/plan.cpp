#include "plan.h"

#include <algorithm>

#include "workspace.h"

namespace trtscatter {
namespace {

constexpr int64_t kShortestRun = 4;
constexpr int64_t kEnoughBlocks = 64;

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Bits that hold every number below `count`.
int32_t bits_for(int64_t count) {
  int32_t bits = 0;
  while ((int64_t{1} << bits) < count) ++bits;
  return bits;
}

// False where the bins do not fit, or too few updates would share the cost of clearing and folding them.
bool tile_bins(const trtscatter_problem& problem, const Layout& layout, const Tuning& tuning, BinTiling& tiling) {
  const int64_t columns = std::min<int64_t>(layout.inner, kBinColumns);
  const int64_t rows = kThreads / columns;
  const int64_t room = kSharedBytes / static_cast<int64_t>(accumulator_bytes(problem.value_type));
  const int64_t copies_that_fit = room / columns / layout.bins;
  const bool thread_private = copies_that_fit >= rows;
  if (copies_that_fit == 0 || (needs_fixed_order(problem) && !thread_private)) return false;
  if (layout.length < kBinReuse * layout.bins || layout.length * columns < tuning.bin_block_updates / 4) return false;

  tiling.columns = static_cast<int32_t>(columns);
  // Copies shared by threads take atomics; past one per thread of a warp they avoid no more conflicts.
  tiling.copies = static_cast<int32_t>(thread_private ? rows : std::min(copies_that_fit, 32 / columns));
  tiling.column_tiles = divide_up(layout.inner, columns);
  const int64_t tiles = layout.outer * tiling.column_tiles;
  const int64_t shortest_chunk = std::max(tuning.bin_block_updates / columns, kBinReuse * layout.bins);
  tiling.chunks = std::max<int64_t>(1, std::min(tuning.bin_blocks / tiles, layout.length / shortest_chunk));
  tiling.chunk_length = divide_up(layout.length, tiling.chunks);
  return thread_private || tiles * tiling.chunks >= std::min(kEnoughBlocks, tuning.bin_blocks) ||
         tiling.chunk_length * columns <= 2 * tuning.bin_block_updates;
}

// Sorting costs by the index and saves by the update, so wide rows gain even where the order is free.
bool sorting_pays(const trtscatter_problem& problem, const Layout& layout, const Tuning& tuning) {
  return is_float(problem.value_type) && layout.length > tuning.serial_length &&
         layout.updates_size() >= tuning.sort_min_updates && layout.lanes() / layout.groups() >= tuning.sort_min_width;
}

Runs divide_lanes(const Layout& layout, int lanes_per_thread, const Tuning& tuning) {
  int64_t run = tuning.longest_run;
  while (run > kShortestRun && layout.updates_size() / lanes_per_thread / run < tuning.busy_threads) run /= 2;
  // Narrow rows: neighbouring threads take neighbouring rows.
  const int64_t stride =
      std::min(divide_up(tuning.adjacent_threads, layout.inner / lanes_per_thread), divide_up(layout.length, run));
  return {run, divide_up(layout.length, run * stride) * stride, static_cast<int32_t>(stride),
          layout.length >= tuning.hot_min_length};
}

// Four scalar atomics from one thread touch each memory sector four times; four threads touch it once.
// max and min read a vector first and seldom need the atomic.
bool gains_from_vectors(const trtscatter_problem& problem, const Conditions& conditions) {
  if (!is_float(problem.value_type) || problem.reduction == TRTSCATTER_MUL) return false;
  return conditions.vector_atomics || problem.reduction == TRTSCATTER_MAX || problem.reduction == TRTSCATTER_MIN;
}

Plan choose_dense(const trtscatter_problem& problem, const Layout& layout, const Conditions& conditions,
                  const Tuning& tuning) {
  Plan plan{};
  plan.vectorised = layout.whole_rows && conditions.aligned;
  const bool short_lanes = layout.length <= tuning.serial_length;

  if (problem.reduction == TRTSCATTER_OVERWRITE) {
    plan.kernel = short_lanes ? Kernel::kInOrder : Kernel::kLast;
    plan.needs_cells = !short_lanes;
    return plan;
  }
  if (tile_bins(problem, layout, tuning, plan.tiling)) {
    plan.kernel = Kernel::kBins;
    plan.vectorised = false;
    plan.needs_cells = needs_counts(problem);
    return plan;
  }
  const bool fixed_order = needs_fixed_order(problem);
  plan.sort = sort_shape(layout);
  if ((fixed_order && !short_lanes) || (sorting_pays(problem, layout, tuning) && plan.sort.fits())) {
    plan.kernel = Kernel::kSorted;
    return plan;
  }
  plan.vectorised = plan.vectorised && gains_from_vectors(problem, conditions);
  plan.kernel = plan.vectorised ? Kernel::kRows : Kernel::kAtomic;
  plan.in_output = accumulates_in_output(problem);
  plan.needs_cells = needs_counts(problem);
  // One thread's atomics on one address keep their order.
  plan.runs = fixed_order ? Runs{layout.length, 1, 1, false} : divide_lanes(layout, plan.vectorised ? kVector : 1, tuning);
  return plan;
}

}  // namespace

Plan choose(const trtscatter_problem& problem, const Conditions& conditions, const Tuning& tuning) {
  const Layout layout = make_layout(problem);
  if (layout.writes_nothing()) return {};
  const Plan dense = choose_dense(problem, layout, conditions, tuning);
  const bool affordable = workspace_used(problem, dense, conditions, tuning) <= workspace_limit(problem, tuning);
  return affordable ? dense : sparse_plan(layout, layout.whole_rows && conditions.aligned);
}

Plan sparse_plan(const Layout& layout, bool vectorised) {
  Plan plan{};
  plan.kernel = Kernel::kSparse;
  plan.vectorised = vectorised;
  plan.sort = sort_shape(layout);
  return plan;
}

SortShape sort_shape(const Layout& layout) {
  SortShape shape{bits_for(layout.length), bits_for(layout.groups() * (layout.bins + 1)),
                  layout.groups() * layout.length, 0, layout.inner};
  for (int64_t tiles = layout.length / kTile; tiles > 0; tiles /= kTile) shape.tiles += tiles;
  return shape;
}

bool needs_fixed_order(const trtscatter_problem& p) {
  const bool rounds = p.reduction == TRTSCATTER_ADD || p.reduction == TRTSCATTER_MUL || p.reduction == TRTSCATTER_MEAN;
  return p.deterministic && rounds && is_float(p.value_type);
}

bool needs_counts(const trtscatter_problem& p) { return p.reduction == TRTSCATTER_MEAN || !p.include_self; }

bool accumulates_in_output(const trtscatter_problem& p) {
  return !needs_counts(p) && value_bytes(p.value_type) == accumulator_bytes(p.value_type);
}

bool is_float(int32_t type) { return type != TRTSCATTER_INT32 && type != TRTSCATTER_INT64; }

size_t accumulator_bytes(int32_t type) { return type == TRTSCATTER_INT64 ? 8 : 4; }

size_t value_bytes(int32_t type) {
  return type == TRTSCATTER_FLOAT16 || type == TRTSCATTER_BFLOAT16 ? 2 : accumulator_bytes(type);
}

const char* name(Kernel kernel) {
  constexpr const char* kNames[] = {"copy", "atomic", "rows", "bins", "sorted", "sparse", "in-order", "last"};
  return kNames[static_cast<int>(kernel)];
}

}  // namespace trtscatter
