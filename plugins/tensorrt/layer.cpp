#include "layer.h"

#include <algorithm>
#include <new>

namespace trtscatter::plugin {
namespace {

using nvinfer1::DataType;

constexpr int32_t kSuccess = 0;
constexpr int32_t kFailure = 1;

// getWorkspaceSize has no status. More than any device holds fails the build, where 0 would let it pass.
constexpr size_t kImpossibleWorkspace = size_t{1} << 56;

// nullptr if `type` is one of `types`; else the end of a sentence about the tensor.
const char* unmet(Types types, DataType type, DataType of_data) noexcept {
  const bool is_index = type == DataType::kINT32 || type == DataType::kINT64;
  const bool is_value = kernel_type(type) != kUnsupported;
  switch (types) {
    case Types::kValue: return is_value ? nullptr : "be float32, float16, bfloat16, int32 or int64";
    case Types::kFloat: return is_value && !is_index ? nullptr : "be float32, float16 or bfloat16";
    case Types::kIndex: return is_index ? nullptr : "be int32 or int64";
    case Types::kInt32: return type == DataType::kINT32 ? nullptr : "be int32";
    default: return type == of_data ? nullptr : "have the type of data";
  }
}

bool are_known(const Tensors& tensors) noexcept {
  return std::all_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) {
    return std::all_of(tensor.dims.d, tensor.dims.d + tensor.dims.nbDims, [](int64_t size) { return size >= 0; });
  });
}

template <class Make>
Tensors collect(int32_t count, Make make) noexcept {
  Tensors tensors{};
  for (int32_t i = 0; i < count; ++i) tensors[static_cast<size_t>(i)] = make(i);
  return tensors;
}

const char* explain(trtscatter_status status) noexcept {
  switch (status) {
    case TRTSCATTER_OK: return nullptr;
    case TRTSCATTER_INVALID_ARGUMENT: return "a tensor has no usable address";
    case TRTSCATTER_WORKSPACE_TOO_SMALL: return "the workspace is missing or too small";
    default: return "CUDA refused the launch: is the library built for this GPU and driver?";
  }
}

}  // namespace

Layer::Layer(const Operation& operation, const Options& options, const Log& log) noexcept
    : operation_(operation), options_(options), log_(log), fields_(options_, operation.fields) {
  fields_.summarise(summary_);
}

nvinfer1::IPluginCapability* Layer::getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept {
  switch (type) {
    case nvinfer1::PluginCapabilityType::kCORE: return static_cast<IPluginV3OneCore*>(this);
    case nvinfer1::PluginCapabilityType::kBUILD: return static_cast<IPluginV3OneBuild*>(this);
    case nvinfer1::PluginCapabilityType::kRUNTIME: return static_cast<IPluginV3OneRuntime*>(this);
    default: return nullptr;
  }
}

nvinfer1::IPluginV3* Layer::clone() noexcept { return new (std::nothrow) Layer(operation_, options_, log_); }

int32_t Layer::getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                                  int32_t input_count) const noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  if (!check_types(collect(input_count, [&](int32_t i) { return Tensor{{}, inputs[i], {}, 1}; }))) return kFailure;
  for (int32_t i = 0; i < output_count; ++i) {
    outputs[i] = operation_.outputs[i].types == Types::kOfData ? inputs[0] : DataType::kINT32;
  }
  return kSuccess;
}

int32_t Layer::getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs*, int32_t,
                               DimsExprs* outputs, int32_t output_count, nvinfer1::IExprBuilder& builder) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  const Tensors ranks = collect(input_count, [&](int32_t i) { return Tensor{{inputs[i].nbDims, {}}, {}, {}, 1}; });
  if (const char* why = operation_.check_ranks(options_, ranks)) return report(why);
  for (int32_t i = 0; i < output_count; ++i) {
    const int32_t model = operation_.outputs[i].shaped_like;
    outputs[i] = model == kOneElement ? DimsExprs{1, {builder.constant(1)}} : inputs[model];
  }
  return kSuccess;
}

bool Layer::supportsFormatCombination(int32_t position, const DynamicTensor* tensors, int32_t input_count,
                                      int32_t output_count) noexcept {
  if (check_counts(input_count, output_count) || position < 0 || position >= input_count + output_count) {
    return false;
  }
  const Tensor& tensor = tensors[position].desc;
  const Types types =
      position < input_count ? operation_.inputs[position].types : operation_.outputs[position - input_count].types;
  return tensor.format == nvinfer1::TensorFormat::kLINEAR && !unmet(types, tensor.type, tensors[0].desc.type);
}

// Dimensions that are fixed can be refused now, in the build. The others wait for onShapeChange.
int32_t Layer::configurePlugin(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor*,
                               int32_t output_count) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  const Tensors declared = collect(input_count, [&](int32_t i) { return inputs[i].desc; });
  if (!check_outline(declared)) return kFailure;
  Tensors filled = declared;
  operation_.fill_unknown(options_, filled);
  size_t workspace_bytes = 0;
  return report(operation_.check(options_, filled, workspace_bytes), declared);
}

size_t Layer::getWorkspaceSize(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor*,
                               int32_t output_count) const noexcept {
  if (report(check_counts(input_count, output_count))) return kImpossibleWorkspace;
  Tensors largest = collect(input_count, [&](int32_t i) {
    return Tensor{inputs[i].max, inputs[i].desc.type, inputs[i].desc.format, 1};
  });
  if (!check_outline(largest) || report(are_known(largest) ? nullptr : "a dimension has no upper bound")) {
    return kImpossibleWorkspace;
  }
  operation_.fit_maxima(options_, largest);
  size_t bytes = 0;
  return report(operation_.check(options_, largest, bytes)) ? kImpossibleWorkspace : bytes;
}

int32_t Layer::onShapeChange(const Tensor* inputs, int32_t input_count, const Tensor*, int32_t output_count) noexcept {
  if (const char* why = check_counts(input_count, output_count)) return report(why);
  const Tensors tensors = collect(input_count, [&](int32_t i) { return inputs[i]; });
  if (!check_outline(tensors)) return kFailure;
  // A size that depends on data is still unknown here; enqueue checks it.
  size_t workspace_bytes = 0;
  return are_known(tensors) ? report(operation_.check(options_, tensors, workspace_bytes), tensors) : kSuccess;
}

int32_t Layer::enqueue(const Tensor* input_tensors, const Tensor*, const void* const* inputs, void* const* outputs,
                       void* workspace, cudaStream_t stream) noexcept {
  const Tensors tensors = collect(operation_.input_count, [&](int32_t i) { return input_tensors[i]; });
  // TensorRT does not pass the workspace's size. It gave what the profile's maxima need, which covers this.
  size_t bytes = 0;
  if (!check_outline(tensors) || report(operation_.check(options_, tensors, bytes), tensors)) return kFailure;
  const Launch launch{inputs, outputs, workspace, stream};
  return report(explain(operation_.launch(options_, tensors, launch, workspace ? bytes : 0)), tensors);
}

const char* Layer::check_counts(int32_t input_count, int32_t output_count) const noexcept {
  if (input_count != operation_.input_count) return operation_.wrong_input_count;
  return output_count != getNbOutputs() ? operation_.wrong_output_count : nullptr;
}

bool Layer::check_types(const Tensors& inputs) const noexcept {
  for (int32_t i = 0; i < operation_.input_count; ++i) {
    const Input& input = operation_.inputs[i];
    if (const char* requirement = unmet(input.types, inputs[static_cast<size_t>(i)].type, inputs[0].type)) {
      return log_.error("%s must %s (%s)", input.name, requirement, summary_.c_str());
    }
  }
  return true;
}

bool Layer::check_outline(const Tensors& inputs) const noexcept {
  const bool are_linear = std::all_of(inputs.begin(), inputs.end(), [](const Tensor& tensor) {
    return tensor.format == nvinfer1::TensorFormat::kLINEAR;
  });
  return check_types(inputs) && !report(operation_.check_ranks(options_, inputs)) &&
         !report(are_linear ? nullptr : "tensors must have the linear format");
}

int32_t Layer::report(const char* why) const noexcept {
  if (!why) return kSuccess;
  log_.error("%s (%s)", why, summary_.c_str());
  return kFailure;
}

int32_t Layer::report(const char* why, const Tensors& inputs) const noexcept {
  if (!why) return kSuccess;
  Text shapes;
  for (int32_t i = 0; i < operation_.input_count; ++i) {
    const nvinfer1::Dims& dims = inputs[static_cast<size_t>(i)].dims;
    shapes.append("%s [", operation_.inputs[i].name);
    for (int32_t d = 0; d < dims.nbDims; ++d) shapes.append(d ? ",%lld" : "%lld", static_cast<long long>(dims.d[d]));
    shapes.append("], ");
  }
  log_.error("%s (%s%s)", why, shapes.c_str(), summary_.c_str());
  return kFailure;
}

}  // namespace trtscatter::plugin
