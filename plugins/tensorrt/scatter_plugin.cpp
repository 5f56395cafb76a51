#include "scatter_plugin.h"

#include <algorithm>
#include <cstdio>
#include <new>

#include "problem.h"

namespace trtscatter::plugin {
namespace {

constexpr int32_t kSuccess = 0;
constexpr int32_t kFailure = 1;

// getWorkspaceSize has no status. More than any device holds fails the build, where 0 would let it pass.
constexpr size_t kImpossibleWorkspace = size_t{1} << 56;

struct ShapeText {
  explicit ShapeText(const nvinfer1::Dims& dims) noexcept {
    size_t used = 0;
    for (int32_t d = 0; d < std::min(dims.nbDims, nvinfer1::Dims::MAX_DIMS); ++d) {
      used += static_cast<size_t>(std::snprintf(text + used, sizeof text - used, d ? ",%lld" : "%lld",
                                                static_cast<long long>(dims.d[d])));
    }
  }
  char text[nvinfer1::Dims::MAX_DIMS * sizeof ",-9223372036854775808"] = "";
};

const char* explain(trtscatter_status status) noexcept {
  switch (status) {
    case TRTSCATTER_OK: return nullptr;
    case TRTSCATTER_INVALID_ARGUMENT: return "a tensor has no usable address";
    case TRTSCATTER_WORKSPACE_TOO_SMALL: return "the workspace is missing or too small";
    default: return "CUDA refused the launch: is the library built for this GPU and driver?";
  }
}

}  // namespace

ScatterPlugin::ScatterPlugin(const Options& options, const Log& log) noexcept
    : options_(options),
      log_(log),
      fields_(to_fields(options_)),
      collection_{static_cast<int32_t>(fields_.size()), fields_.data()} {
  std::snprintf(summary_, sizeof summary_,
                "axis=%d reduction=%s include_self=%d deterministic=%d count_bad_indices=%d", options.axis,
                reduction_name(options), options.include_self, options.deterministic, options.count_bad_indices);
}

nvinfer1::IPluginCapability* ScatterPlugin::getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept {
  switch (type) {
    case nvinfer1::PluginCapabilityType::kCORE: return static_cast<IPluginV3OneCore*>(this);
    case nvinfer1::PluginCapabilityType::kBUILD: return static_cast<IPluginV3OneBuild*>(this);
    case nvinfer1::PluginCapabilityType::kRUNTIME: return static_cast<IPluginV3OneRuntime*>(this);
    default: return nullptr;
  }
}

nvinfer1::IPluginV3* ScatterPlugin::clone() noexcept { return new (std::nothrow) ScatterPlugin(options_, log_); }

int32_t ScatterPlugin::getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                                          int32_t input_count) const noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  if (const char* why = check_types(inputs[kData], inputs[kIndices], inputs[kUpdates])) return report(why);
  outputs[0] = inputs[kData];
  if (options_.count_bad_indices) outputs[1] = DataType::kINT32;
  return kSuccess;
}

int32_t ScatterPlugin::getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                                       DimsExprs* outputs, int32_t output_count,
                                       nvinfer1::IExprBuilder& builder) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  if (const char* why = check_ranks(options_, inputs[kData].nbDims, inputs[kIndices].nbDims, inputs[kUpdates].nbDims)) {
    return report(why);
  }
  outputs[0] = inputs[kData];
  if (options_.count_bad_indices) {
    outputs[1].nbDims = 1;
    outputs[1].d[0] = builder.constant(1);
  }
  return kSuccess;
}

bool ScatterPlugin::supportsFormatCombination(int32_t position, const DynamicTensor* tensors, int32_t input_count,
                                              int32_t output_count) noexcept {
  if (check_counts(input_count, output_count) || position < 0 || position >= input_count + output_count) {
    return false;
  }
  const Tensor& tensor = tensors[position].desc;
  if (tensor.format != nvinfer1::TensorFormat::kLINEAR) return false;
  if (position == kData) return is_value_type(tensor.type);
  if (position == kIndices) return is_index_type(tensor.type);
  if (position == kInputCount + 1) return tensor.type == DataType::kINT32;
  return tensor.type == tensors[kData].desc.type;
}

int32_t ScatterPlugin::configurePlugin(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor*,
                                       int32_t output_count) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  // Dimensions that are fixed can be refused now, in the build. The others wait for onShapeChange.
  Tensor fixed[kInputCount] = {inputs[kData].desc, inputs[kIndices].desc, inputs[kUpdates].desc};
  for (int32_t d = 0; d < std::min(fixed[kData].dims.nbDims, nvinfer1::Dims::MAX_DIMS); ++d) {
    int64_t &data = fixed[kData].dims.d[d], &index = fixed[kIndices].dims.d[d], &updates = fixed[kUpdates].dims.d[d];
    if (updates < 0) updates = index < 0 || index == 1 ? 0 : index;
    if (index < 0) index = updates;
    if (data < 0) data = updates;
  }
  trtscatter_problem problem;
  const Tensor declared[kInputCount] = {inputs[kData].desc, inputs[kIndices].desc, inputs[kUpdates].desc};
  return report(describe(options_, fixed, problem), declared);
}

size_t ScatterPlugin::getWorkspaceSize(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor*,
                                       int32_t output_count) const noexcept {
  trtscatter_problem problem;
  const char* why = check_counts(input_count, output_count);
  if (!why) why = describe_largest(options_, inputs, problem);
  return report(why) == kSuccess ? trtscatter_workspace_size(&problem) : kImpossibleWorkspace;
}

int32_t ScatterPlugin::onShapeChange(const Tensor* inputs, int32_t input_count, const Tensor*,
                                     int32_t output_count) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  // A size that depends on data is still unknown here; enqueue checks it.
  for (int32_t i = 0; i < kInputCount; ++i) {
    for (int32_t d = 0; d < std::min(inputs[i].dims.nbDims, nvinfer1::Dims::MAX_DIMS); ++d) {
      if (inputs[i].dims.d[d] < 0) return kSuccess;
    }
  }
  trtscatter_problem problem;
  return report(describe(options_, inputs, problem), inputs);
}

int32_t ScatterPlugin::enqueue(const Tensor* input_tensors, const Tensor*, const void* const* inputs,
                               void* const* outputs, void* workspace, cudaStream_t stream) noexcept {
  trtscatter_problem problem;
  if (const char* why = describe(options_, input_tensors, problem)) return report(why, input_tensors);
  int32_t* bad_count = options_.count_bad_indices ? static_cast<int32_t*>(outputs[1]) : nullptr;
  // TensorRT does not pass the workspace's size. It gave what the profile's maxima need, which covers this.
  const size_t workspace_bytes = workspace ? trtscatter_workspace_size(&problem) : 0;
  return report(explain(trtscatter_launch(&problem, inputs[kData], inputs[kIndices], inputs[kUpdates], outputs[0],
                                          bad_count, workspace, workspace_bytes, stream)),
                input_tensors);
}

const char* ScatterPlugin::check_counts(int32_t input_count, int32_t output_count) const noexcept {
  if (input_count != kInputCount) return "the layer takes three inputs: data, indices, updates";
  if (output_count != getNbOutputs()) return "the layer has one output, or two with count_bad_indices";
  return nullptr;
}

int32_t ScatterPlugin::report(const char* why) const noexcept {
  if (!why) return kSuccess;
  log_.error("%s (%s)", why, summary_);
  return kFailure;
}

int32_t ScatterPlugin::report(const char* why, const Tensor* inputs) const noexcept {
  if (!why) return kSuccess;
  log_.error("%s (data [%s], indices [%s], updates [%s], %s)", why, ShapeText(inputs[kData].dims).text,
             ShapeText(inputs[kIndices].dims).text, ShapeText(inputs[kUpdates].dims).text, summary_);
  return kFailure;
}

}  // namespace trtscatter::plugin
