// TrtScatter: any scatter.
#include <algorithm>

#include "operation.h"

namespace trtscatter::plugin {
namespace {

static_assert(nvinfer1::Dims::MAX_DIMS <= TRTSCATTER_MAX_RANK);

enum : int32_t { kData, kIndices, kUpdates };

int32_t axis_of(const Options& options, const Tensors& inputs) noexcept {
  return options.axis < 0 ? options.axis + inputs[kData].dims.nbDims : options.axis;
}

trtscatter_problem problem_of(const Options& options, const Tensors& inputs) noexcept {
  trtscatter_problem problem{};
  problem.rank = inputs[kData].dims.nbDims;
  problem.axis = axis_of(options, inputs);
  std::copy_n(inputs[kData].dims.d, problem.rank, problem.data_shape);
  std::copy_n(inputs[kIndices].dims.d, problem.rank, problem.index_shape);
  std::copy_n(inputs[kUpdates].dims.d, problem.rank, problem.updates_shape);
  problem.value_type = kernel_type(inputs[kData].type);
  problem.index_type = kernel_type(inputs[kIndices].type);
  problem.reduction = options.reduction;
  problem.include_self = options.include_self;
  problem.deterministic = options.deterministic;
  return problem;
}

const char* check_ranks(const Options& options, const Tensors& inputs) noexcept {
  const int32_t rank = inputs[kData].dims.nbDims;
  if (rank < 1 || rank > nvinfer1::Dims::MAX_DIMS) return "data must have 1 to 8 dimensions";
  if (inputs[kIndices].dims.nbDims != rank || inputs[kUpdates].dims.nbDims != rank) {
    return "data, indices and updates must have one rank";
  }
  return options.axis < -rank || options.axis >= rank ? "axis is outside the rank of data" : nullptr;
}

void fill_unknown(const Options&, Tensors& inputs) noexcept {
  for (int32_t d = 0; d < inputs[kData].dims.nbDims; ++d) {
    int64_t &data = inputs[kData].dims.d[d], &index = inputs[kIndices].dims.d[d], &updates = inputs[kUpdates].dims.d[d];
    if (updates < 0) updates = index < 0 || index == 1 ? 0 : index;
    if (index < 0) index = updates;
    if (data < 0) data = updates;
  }
}

void fit_maxima(const Options& options, Tensors& inputs) noexcept {
  for (int32_t d = 0; d < inputs[kData].dims.nbDims; ++d) {
    int64_t &index = inputs[kIndices].dims.d[d], &updates = inputs[kUpdates].dims.d[d];
    if (d != axis_of(options, inputs)) updates = std::min(updates, inputs[kData].dims.d[d]);
    if (index != 1) index = updates;
  }
}

const char* check(const Options& options, const Tensors& inputs, size_t& workspace_bytes) noexcept {
  const trtscatter_problem problem = problem_of(options, inputs);
  workspace_bytes = trtscatter_workspace_size(&problem);
  return trtscatter_validate(&problem);
}

trtscatter_status launch(const Options& options, const Tensors& inputs, const Launch& at, size_t bytes) noexcept {
  const trtscatter_problem problem = problem_of(options, inputs);
  int32_t* bad_count = options.count_bad_indices ? static_cast<int32_t*>(at.outputs[1]) : nullptr;
  return trtscatter_launch(&problem, at.inputs[kData], at.inputs[kIndices], at.inputs[kUpdates], at.outputs[0],
                           bad_count, at.workspace, bytes, at.stream);
}

}  // namespace

const Operation kScatter{
    "TrtScatter",
    kAxis | kReduction | kIncludeSelf | kDeterministic | kCountBadIndices,
    3,
    {{"data", Types::kValue}, {"indices", Types::kIndex}, {"updates", Types::kOfData}},
    1,
    {{Types::kOfData, kData}, {Types::kInt32, kOneElement}},
    "the layer takes three inputs: data, indices, updates",
    "the layer has one output, or two with count_bad_indices",
    check_ranks,
    fill_unknown,
    fit_maxima,
    check,
    launch};

}  // namespace trtscatter::plugin
