#include "workspace.h"

#include <algorithm>

namespace trtscatter {

Scratch place_scratch(const trtscatter_problem& problem, const Plan& plan) {
  const Layout layout = make_layout(problem);
  const bool sorted = plan.sorts();
  int64_t cells = plan.needs_cells ? layout.groups() * layout.bins : 0;
  int64_t values = 0;
  if (sorted) {
    if (plan.kernel == Kernel::kSorted) cells = layout.groups() * (layout.bins + 1);
    if (problem.reduction != TRTSCATTER_OVERWRITE) values = layout.lanes() * plan.sort.tiles;
  } else if (plan.kernel == Kernel::kBins && plan.tiling.chunks > 1) {
    values = layout.lanes() * layout.bins * plan.tiling.chunks;
  } else if ((plan.kernel == Kernel::kAtomic || plan.kernel == Kernel::kRows) && !plan.in_output) {
    values = layout.data_size;
  }
  const size_t keys = sorted ? bytes(plan.sort.keys, 8) : 0;
  Scratch at;
  at.values = bytes(cells, 8);
  at.keys = at.values + bytes(values, accumulator_bytes(problem.value_type));
  at.spare_keys = at.keys + keys;
  at.sort_storage = at.spare_keys + keys;
  at.end = at.sort_storage + (sorted ? sort_storage_bytes(plan.sort.keys) : 0);
  return at;
}

size_t workspace_used(const trtscatter_problem& problem, const Plan& plan, const Conditions& conditions,
                      const Tuning& tuning) {
  const Scratch at = place_scratch(problem, plan);
  if (!plan.needs_cells) return with_slack(at.end);
  const trtscatter_problem cells = cell_problem(problem, TRTSCATTER_ADD);
  return with_slack(std::max(at.end, at.values + place_scratch(cells, choose(cells, conditions, tuning)).end));
}

size_t workspace_limit(const trtscatter_problem& problem, const Tuning& tuning) {
  const Plan sparse = sparse_plan(make_layout(problem), false);
  if (!sparse.sort.fits()) return SIZE_MAX;
  return 2 * place_scratch(problem, sparse).end + static_cast<size_t>(tuning.dense_bytes);
}

// Every term and every condition here grows with each dimension. That is what covers the smaller problems.
static size_t dense_bound(const trtscatter_problem& problem, const Tuning& tuning) {
  const Layout layout = make_layout(problem);
  const bool overwrite = problem.reduction == TRTSCATTER_OVERWRITE;
  const bool short_lanes = layout.length <= tuning.serial_length;
  if (layout.writes_nothing() || (overwrite && short_lanes)) return 0;
  const size_t each = accumulator_bytes(problem.value_type);
  const int64_t updates = layout.updates_size();

  const bool has_cells = overwrite || needs_counts(problem);
  const size_t cells = has_cells ? bytes(layout.groups() * layout.bins, 8) : 0;
  const size_t accumulator = overwrite || accumulates_in_output(problem) ? 0 : bytes(layout.data_size, each);
  const int64_t block_bins =
      std::min<int64_t>(layout.bins * std::min<int64_t>(layout.inner, kBinColumns), kSharedBytes);
  const size_t bin_bytes = has_cells ? 8 : each;
  const size_t partial_bins =
      std::min({bytes(updates / kBinReuse, bin_bytes), bytes(tuning.bin_blocks * block_bins, bin_bytes),
                bytes(tuning.bin_blocks, kSharedBytes)});
  const size_t unsorted = cells + std::max(accumulator, partial_bins);

  const bool must_sort = needs_fixed_order(problem);
  const bool may_sort = !overwrite && is_float(problem.value_type) && updates >= tuning.sort_min_updates &&
                        layout.lanes() >= tuning.sort_min_width;
  if (short_lanes || !(must_sort || may_sort)) return with_slack(unsorted);
  const int64_t groups =
      must_sort ? layout.groups() : std::min(layout.groups(), layout.lanes() / tuning.sort_min_width);
  const int64_t keys = groups * layout.length;
  const size_t sorted = bytes(groups * (layout.bins + 1), 8) + bytes(layout.lanes() * sort_shape(layout).tiles, each) +
                        2 * bytes(keys, 8) + sort_storage_bytes(keys);
  return with_slack(std::max(unsorted, sorted));
}

// Kernel::kSparse runs only where both of these are more than it needs.
size_t workspace_bound(const trtscatter_problem& problem, const Tuning& tuning) {
  const size_t dense = dense_bound(problem, tuning);
  return dense ? std::min(dense, workspace_limit(problem, tuning)) : 0;
}

}  // namespace trtscatter

size_t trtscatter_workspace_size(const trtscatter_problem* problem) {
  return trtscatter_validate(problem) ? 0 : trtscatter::workspace_bound(*problem, {});
}
