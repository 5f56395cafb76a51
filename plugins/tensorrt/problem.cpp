#include "problem.h"

#include <algorithm>

namespace trtscatter::plugin {
namespace {

using nvinfer1::DataType;
using nvinfer1::PluginTensorDesc;

static_assert(nvinfer1::Dims::MAX_DIMS <= TRTSCATTER_MAX_RANK);

constexpr int32_t kUnsupported = -1;

int32_t kernel_type(DataType type) noexcept {
  switch (type) {
    case DataType::kFLOAT: return TRTSCATTER_FLOAT32;
    case DataType::kHALF: return TRTSCATTER_FLOAT16;
    case DataType::kBF16: return TRTSCATTER_BFLOAT16;
    case DataType::kINT32: return TRTSCATTER_INT32;
    case DataType::kINT64: return TRTSCATTER_INT64;
    default: return kUnsupported;
  }
}

// Everything but the check of the dimensions against each other.
const char* transcribe(const Options& options, const PluginTensorDesc* inputs,
                       trtscatter_problem& problem) noexcept {
  const PluginTensorDesc &data = inputs[kData], &indices = inputs[kIndices], &updates = inputs[kUpdates];
  const int32_t rank = data.dims.nbDims;
  if (const char* why = check_types(data.type, indices.type, updates.type)) return why;
  if (const char* why = check_ranks(options, rank, indices.dims.nbDims, updates.dims.nbDims)) return why;
  for (int32_t i = 0; i < kInputCount; ++i) {
    if (inputs[i].format != nvinfer1::TensorFormat::kLINEAR) return "tensors must have the linear format";
  }
  problem = {};
  problem.rank = rank;
  problem.axis = options.axis < 0 ? options.axis + rank : options.axis;
  std::copy_n(data.dims.d, rank, problem.data_shape);
  std::copy_n(indices.dims.d, rank, problem.index_shape);
  std::copy_n(updates.dims.d, rank, problem.updates_shape);
  problem.value_type = kernel_type(data.type);
  problem.index_type = kernel_type(indices.type);
  problem.reduction = options.reduction;
  problem.include_self = options.include_self;
  problem.deterministic = options.deterministic;
  return nullptr;
}

}  // namespace

bool is_value_type(DataType type) noexcept { return kernel_type(type) != kUnsupported; }

bool is_index_type(DataType type) noexcept { return type == DataType::kINT32 || type == DataType::kINT64; }

const char* check_types(DataType data, DataType indices, DataType updates) noexcept {
  if (!is_value_type(data)) return "data must be float32, float16, bfloat16, int32 or int64";
  if (!is_index_type(indices)) return "indices must be int32 or int64";
  if (updates != data) return "updates must have the type of data";
  return nullptr;
}

const char* check_ranks(const Options& options, int32_t data, int32_t indices, int32_t updates) noexcept {
  if (data < 1 || data > nvinfer1::Dims::MAX_DIMS) return "data must have 1 to 8 dimensions";
  if (indices != data || updates != data) return "data, indices and updates must have one rank";
  if (options.axis < -data || options.axis >= data) return "axis is outside the rank of data";
  return nullptr;
}

const char* describe(const Options& options, const PluginTensorDesc* inputs, trtscatter_problem& problem) noexcept {
  if (const char* why = transcribe(options, inputs, problem)) return why;
  return trtscatter_validate(&problem);
}

const char* describe_largest(const Options& options, const nvinfer1::DynamicPluginTensorDesc* inputs,
                             trtscatter_problem& problem) noexcept {
  PluginTensorDesc largest[kInputCount];
  for (int32_t i = 0; i < kInputCount; ++i) {
    largest[i] = inputs[i].desc;
    largest[i].dims = inputs[i].max;
  }
  if (const char* why = transcribe(options, largest, problem)) return why;
  // TensorRT bounds each tensor by itself, so the three maxima need not fit together.
  for (int32_t d = 0; d < problem.rank; ++d) {
    int64_t &data = problem.data_shape[d], &index = problem.index_shape[d], &updates = problem.updates_shape[d];
    if (data < 0 || index < 0 || updates < 0) return "a dimension has no upper bound";
    if (d != problem.axis) updates = std::min(updates, data);
    if (index != 1) index = updates;
  }
  return trtscatter_validate(&problem);
}

}  // namespace trtscatter::plugin
