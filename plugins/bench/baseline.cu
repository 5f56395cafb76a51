// What a plain scatter plugin such as NVIDIA's does: copy the data, then one thread and one atomic for each update,
// with an int64 index of the updates' own shape.
#include "task.cuh"

namespace trtscatter {
namespace {

struct Baseline {
  const int64_t* index;
  const float* updates;
  float* output;
  int32_t size, width, reduction;
};

TRTSCATTER_KERNEL void one_atomic_each(const Baseline task) {
  if (thread_number() >= task.size) return;
  const auto i = static_cast<int32_t>(thread_number());
  float* target = task.output + task.index[i] * task.width + i % task.width;
  with_op(task.reduction, [&](auto op) { op.atomic(target, task.updates[i], op.template identity<float>()); });
}

}  // namespace

extern "C" int probe_baseline(const trtscatter_problem* problem, const float* data, const int64_t* index,
                              const float* updates, float* output, void* stream) {
  const Layout layout = make_layout(*problem);
  const Baseline task{index, updates, output, static_cast<int32_t>(layout.updates_size()),
                      static_cast<int32_t>(layout.inner), problem->reduction};
  Queue queue(stream);
  queue.copy(output, data, static_cast<size_t>(layout.data_size) * sizeof(float));
  launch_threads(queue, one_atomic_each, task.size, task);
  return queue.ok() ? TRTSCATTER_OK : TRTSCATTER_CUDA_ERROR;
}

}  // namespace trtscatter
