// Checks the arguments, and carries out the plan.
#include "atomic_kernels.cuh"
#include "bad_index_kernel.cuh"
#include "bin_kernels.cuh"
#include "launch.h"
#include "overwrite_kernels.cuh"
#include "sorted_kernels.cuh"
#include "workspace.h"

namespace trtscatter {
namespace {

template <class T>
void reduce(Queue& queue, const Task& task) {
  const Kernel kernel = task.plan.kernel;
  if (kernel == Kernel::kBins) return run_bins<T>(queue, task);
  if constexpr (!std::is_integral_v<T>) {
    if (kernel == Kernel::kRows) return run_atomic<T, kVector>(queue, task);
    if (task.plan.sorts() && task.plan.vectorised) return run_sorted<SortedUpdates<T, kVector>>(queue, task);
  }
  task.plan.sorts() ? run_sorted<SortedUpdates<T, 1>>(queue, task) : run_atomic<T, 1>(queue, task);
}

template <class Bits>
void overwrite(Queue& queue, const Task& task) {
  task.plan.vectorised ? run_overwrite<Bits, kVector>(queue, task) : run_overwrite<Bits, 1>(queue, task);
}

void dispatch(Queue& queue, int32_t type, const Task& task) {
  if (task.reduction == TRTSCATTER_OVERWRITE) {
    switch (value_bytes(type)) {
      case 2: return overwrite<uint16_t>(queue, task);
      case 4: return overwrite<uint32_t>(queue, task);
      default: return overwrite<uint64_t>(queue, task);
    }
  }
  switch (type) {
    case TRTSCATTER_FLOAT32: return reduce<float>(queue, task);
    case TRTSCATTER_FLOAT16: return reduce<__half>(queue, task);
    case TRTSCATTER_BFLOAT16: return reduce<__nv_bfloat16>(queue, task);
    case TRTSCATTER_INT32: return reduce<int32_t>(queue, task);
    default: return reduce<int64_t>(queue, task);
  }
}

// `buffers.workspace` is aligned and large enough.
Kernel run(Queue& queue, const trtscatter_problem& problem, const Buffers& buffers, Source source,
           const Conditions& conditions, const Tuning& tuning) {
  const Layout layout = make_layout(problem);
  const Plan plan = choose(problem, conditions, tuning);
  const Scratch at = place_scratch(problem, plan);
  char* scratch = static_cast<char*>(buffers.workspace);

  if (plan.needs_cells) {
    const bool last = plan.kernel == Kernel::kLast;
    queue.fill(scratch, last ? 0xff : 0, static_cast<size_t>(layout.groups() * layout.bins) * sizeof(int64_t));
    run(queue, cell_problem(problem, last ? TRTSCATTER_MAX : TRTSCATTER_ADD),
        {scratch, buffers.index, nullptr, scratch, nullptr, scratch + at.values, 0},
        last ? Source::kPosition : Source::kOne, conditions, tuning);
  }

  // The other kernels write every bin of every lane, which is all of the output unless the updates are narrower.
  const bool writes_only_updated = plan.kernel == Kernel::kCopy || plan.kernel == Kernel::kInOrder ||
                                   plan.kernel == Kernel::kSparse || plan.in_output;
  if ((writes_only_updated || layout.lanes() * layout.bins < layout.data_size) && buffers.output != buffers.data &&
      layout.data_size > 0) {
    queue.copy(buffers.output, buffers.data, static_cast<size_t>(layout.data_size) * value_bytes(problem.value_type));
  }
  if (plan.kernel == Kernel::kCopy) return plan.kernel;

  Task task{layout,
            plan,
            problem.reduction,
            source,
            problem.include_self != 0,
            problem.index_type == TRTSCATTER_INT64,
            buffers.data,
            buffers.index,
            buffers.updates,
            buffers.output,
            scratch + at.values,
            reinterpret_cast<int64_t*>(scratch),
            nullptr,
            {}};
  if (plan.sorts()) task.keys = sort_keys(queue, task, scratch, at);
  dispatch(queue, problem.value_type, task);
  return plan.kernel;
}

}  // namespace

trtscatter_status launch(const trtscatter_problem& problem, const Buffers& given, void* stream, const Tuning& tuning,
                         Kernel* chosen) {
  if (trtscatter_validate(&problem)) return TRTSCATTER_INVALID_ARGUMENT;
  const Layout layout = make_layout(problem);
  const size_t each = value_bytes(problem.value_type);
  if (!usable(given.data, layout.data_size, each) || !usable(given.output, layout.data_size, each) ||
      !usable(given.updates, layout.updates_size(), each) ||
      !usable(given.index, layout.index_size(), value_bytes(problem.index_type)) ||
      !aligned(given.bad_count, sizeof(int32_t))) {
    return TRTSCATTER_INVALID_ARGUMENT;
  }
  // Against the bound rather than the need, so that a caller's mistake does not hide until another kernel is chosen.
  if ((given.workspace ? given.workspace_bytes : 0) < workspace_bound(problem, tuning)) {
    return TRTSCATTER_WORKSPACE_TOO_SMALL;
  }
  Buffers buffers = given;
  buffers.workspace = first_aligned(given.workspace);

  Queue queue(stream);
  if (given.bad_count) {
    (problem.index_type == TRTSCATTER_INT64 ? count_bad_indices<int64_t>
                                            : count_bad_indices<int32_t>)(queue, layout, given.index, given.bad_count);
  }
  const size_t vector = each * kVector;
  const Conditions conditions{
      aligned(given.data, vector) && aligned(given.updates, vector) && aligned(given.output, vector),
      queue.has_vector_atomics()};
  const Kernel kernel = run(queue, problem, buffers, Source::kUpdates, conditions, tuning);
  if (chosen) *chosen = kernel;
  return queue.ok() ? TRTSCATTER_OK : TRTSCATTER_CUDA_ERROR;
}

}  // namespace trtscatter

trtscatter_status trtscatter_launch(const trtscatter_problem* problem, const void* data, const void* index,
                                    const void* updates, void* output, int32_t* bad_count, void* workspace,
                                    size_t workspace_bytes, void* cuda_stream) {
  if (!problem) return TRTSCATTER_INVALID_ARGUMENT;
  return trtscatter::launch(*problem, {data, index, updates, output, bad_count, workspace, workspace_bytes},
                            cuda_stream, {});
}
