// TrtScatterOrder: an index, sorted for any number of TrtScatterMessages layers.
#include <algorithm>

#include "messages.h"
#include "operation.h"

namespace trtscatter::plugin {
namespace {

// Only the length of `bins` is read: a layer that runs learns sizes from tensors alone.
enum : int32_t { kBins, kIndices };

OrderProblem problem_of(const Tensors& inputs) noexcept {
  return {inputs[kBins].dims.d[0], inputs[kIndices].dims.d[0], kernel_type(inputs[kIndices].type)};
}

const char* check_ranks(const Options&, const Tensors& inputs) noexcept {
  const bool are_lists = inputs[kBins].dims.nbDims == 1 && inputs[kIndices].dims.nbDims == 1;
  return are_lists ? nullptr : "bins and indices must have one dimension";
}

void fill_unknown(const Options&, Tensors& inputs) noexcept {
  for (const int32_t i : {kBins, kIndices}) inputs[i].dims.d[0] = std::max<int64_t>(inputs[i].dims.d[0], 0);
}

void fit_maxima(const Options&, Tensors&) noexcept {}

const char* check(const Options&, const Tensors& inputs, size_t& workspace_bytes) noexcept {
  const OrderProblem problem = problem_of(inputs);
  if (const char* why = validate(problem)) return why;
  workspace_bytes = workspace_bound(problem);
  return nullptr;
}

trtscatter_status run(const Options&, const Tensors& inputs, const Launch& at, size_t bytes) noexcept {
  const OrderBuffers buffers{at.inputs[kIndices], static_cast<int32_t*>(at.outputs[0]),
                             static_cast<int32_t*>(at.outputs[1]), at.workspace, bytes};
  return launch(problem_of(inputs), buffers, at.stream);
}

}  // namespace

const Operation kOrder{"TrtScatterOrder",
                       0,
                       2,
                       {{"bins", Types::kInt32}, {"indices", Types::kIndex}},
                       2,
                       {{Types::kInt32, kIndices}, {Types::kInt32, kIndices}},
                       "the layer takes two inputs: bins, indices",
                       "the layer has two outputs: sorted_indices, order",
                       check_ranks,
                       fill_unknown,
                       fit_maxima,
                       check,
                       run};

}  // namespace trtscatter::plugin
