// Checks the arguments of an order or of a message pass, and carries it out.
#include "message_kernels.cuh"

namespace trtscatter {
namespace {

Task task_of(const trtscatter_problem& scatter, const Plan& plan, const void* index) {
  Task task{};
  task.layout = make_layout(scatter);
  task.plan = plan;
  task.reduction = scatter.reduction;
  task.include_self = scatter.include_self != 0;
  task.wide_index = scatter.index_type == TRTSCATTER_INT64;
  task.index = index;
  return task;
}

template <class T>
void pass_messages(Queue& queue, const EdgeTask& edges) {
  Task task = edges.task;
  launch_threads(queue, write_edges<T>, task.layout.length, edges);
  task.weights.order = static_cast<const int32_t*>(edges.by_key);
  if (edges.one_head) task.weights = {edges.by_key, nullptr, 1, task.layout.inner};
  task.plan.vectorised ? run_sorted<Messages<T, kVector>>(queue, task) : run_sorted<Messages<T, 1>>(queue, task);
}

}  // namespace

trtscatter_status launch(const OrderProblem& problem, const OrderBuffers& buffers, void* stream) {
  if (validate(problem) || !usable(buffers.index, problem.edges, value_bytes(problem.index_type)) ||
      !usable(buffers.sorted_index, problem.edges, sizeof(int32_t)) ||
      !usable(buffers.order, problem.edges, sizeof(int32_t))) {
    return TRTSCATTER_INVALID_ARGUMENT;
  }
  if ((buffers.workspace ? buffers.workspace_bytes : 0) < workspace_bound(problem)) {
    return TRTSCATTER_WORKSPACE_TOO_SMALL;
  }
  if (problem.edges == 0) return TRTSCATTER_OK;

  const trtscatter_problem scatter = as_scatter(problem);
  Task task = task_of(scatter, sparse_plan(make_layout(scatter), false), buffers.index);
  task.plan.sort.cell_bits = std::max(task.plan.sort.cell_bits, 1);  // with no bins there is nothing to sort by
  Queue queue(stream);
  task.keys = sort_keys(queue, task, first_aligned(buffers.workspace), place_scratch(scatter, task.plan));
  launch_threads(queue, unpack_keys, problem.edges, OrderTask{task, buffers.sorted_index, buffers.order});
  return queue.ok() ? TRTSCATTER_OK : TRTSCATTER_CUDA_ERROR;
}

trtscatter_status launch(const MessageProblem& p, const MessageBuffers& buffers, void* stream, const Tuning& tuning,
                         Kernel* chosen) {
  if (validate(p)) return TRTSCATTER_INVALID_ARGUMENT;
  const size_t each = value_bytes(p.value_type), vector = each * kVector;
  if (!usable(buffers.data, p.bins * p.width, each) || !usable(buffers.output, p.bins * p.width, each) ||
      !usable(buffers.rows, p.rows * p.width, each) || !usable(buffers.weights, p.width ? p.weight_rows : 0, each) ||
      !usable(buffers.index, p.edges, value_bytes(p.index_type)) || !usable(buffers.order, p.edges, sizeof(int32_t)) ||
      !usable(buffers.sources, p.edges, value_bytes(p.source_type))) {
    return TRTSCATTER_INVALID_ARGUMENT;
  }
  if ((buffers.workspace ? buffers.workspace_bytes : 0) < workspace_bound(p, tuning)) {
    return TRTSCATTER_WORKSPACE_TOO_SMALL;
  }
  const Plan plan = choose(
      p, aligned(buffers.data, vector) && aligned(buffers.rows, vector) && aligned(buffers.output, vector), tuning);
  if (chosen) *chosen = plan.kernel;

  Queue queue(stream);
  const bool writes_all = plan.kernel == Kernel::kSorted;
  if (!writes_all && buffers.output != buffers.data && p.bins * p.width > 0) {
    queue.copy(buffers.output, buffers.data, static_cast<size_t>(p.bins * p.width) * each);
  }
  if (plan.sorts()) {
    char* scratch = first_aligned(buffers.workspace);
    const MessageScratch at = place_scratch(p, writes_all ? p.bins + 1 : 0);
    Task task = task_of(as_scatter(p), plan, buffers.index);
    task.data = buffers.data;
    task.updates = buffers.rows;
    task.output = buffers.output;
    task.cells = reinterpret_cast<int64_t*>(scratch);
    task.values = scratch + at.values;
    task.keys = reinterpret_cast<uint64_t*>(scratch + at.keys);
    task.weights = {buffers.weights, buffers.order, p.weight_rows == 1 ? 0 : p.heads, p.width / p.heads};
    const EdgeTask edges{task, buffers.sources, p.rows, p.source_type == TRTSCATTER_INT64,
                         p.heads == 1, scratch + at.weights};
    switch (p.value_type) {
      case TRTSCATTER_FLOAT32: pass_messages<float>(queue, edges); break;
      case TRTSCATTER_FLOAT16: pass_messages<__half>(queue, edges); break;
      default: pass_messages<__nv_bfloat16>(queue, edges);
    }
  }
  return queue.ok() ? TRTSCATTER_OK : TRTSCATTER_CUDA_ERROR;
}

}  // namespace trtscatter
