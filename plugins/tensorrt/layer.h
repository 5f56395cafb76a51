// A layer of any of the kinds. It owns no resource, and makes no CUDA call before enqueue.
#pragma once

#include <NvInferRuntime.h>

#include "log.h"
#include "operation.h"

static_assert(NV_TENSORRT_MAJOR > 10 || (NV_TENSORRT_MAJOR == 10 && NV_TENSORRT_MINOR >= 1),
              "The plugin needs the headers of standard TensorRT 10.1 or later; TensorRT-RTX takes no plugins");

namespace trtscatter::plugin {

class Layer final : public nvinfer1::IPluginV3,
                    public nvinfer1::IPluginV3OneCore,
                    public nvinfer1::IPluginV3OneBuild,
                    public nvinfer1::IPluginV3OneRuntime {
 public:
  using DataType = nvinfer1::DataType;
  using DimsExprs = nvinfer1::DimsExprs;
  using DynamicTensor = nvinfer1::DynamicPluginTensorDesc;

  Layer(const Operation& operation, const Options& options, const Log& log) noexcept;
  Layer(const Layer&) = delete;  // fields_ points into this object
  Layer& operator=(const Layer&) = delete;

  // IPluginV3
  nvinfer1::IPluginCapability* getCapabilityInterface(nvinfer1::PluginCapabilityType type) noexcept override;
  nvinfer1::IPluginV3* clone() noexcept override;

  // IPluginV3OneCore
  const char* getPluginName() const noexcept override { return operation_.name; }
  const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }

  // IPluginV3OneBuild
  int32_t getNbOutputs() const noexcept override { return operation_.output_count + options_.count_bad_indices; }
  int32_t getOutputDataTypes(DataType* outputs, int32_t output_count, const DataType* inputs,
                             int32_t input_count) const noexcept override;
  int32_t getOutputShapes(const DimsExprs* inputs, int32_t input_count, const DimsExprs* shape_inputs,
                          int32_t shape_input_count, DimsExprs* outputs, int32_t output_count,
                          nvinfer1::IExprBuilder& builder) noexcept override;
  bool supportsFormatCombination(int32_t position, const DynamicTensor* tensors, int32_t input_count,
                                 int32_t output_count) noexcept override;
  int32_t configurePlugin(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor* outputs,
                          int32_t output_count) noexcept override;
  size_t getWorkspaceSize(const DynamicTensor* inputs, int32_t input_count, const DynamicTensor* outputs,
                          int32_t output_count) const noexcept override;
  const char* getTimingCacheID() noexcept override { return summary_.c_str(); }
  const char* getMetadataString() noexcept override { return summary_.c_str(); }

  // IPluginV3OneRuntime
  int32_t onShapeChange(const Tensor* inputs, int32_t input_count, const Tensor* outputs,
                        int32_t output_count) noexcept override;
  int32_t enqueue(const Tensor* input_tensors, const Tensor* output_tensors, const void* const* inputs,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override;
  nvinfer1::IPluginV3* attachToContext(nvinfer1::IPluginResourceContext*) noexcept override { return clone(); }
  const nvinfer1::PluginFieldCollection* getFieldsToSerialize() noexcept override { return fields_.collection(); }

 private:
  const char* check_counts(int32_t input_count, int32_t output_count) const noexcept;
  // False, with the reason logged. The outline is all but the dimensions: types, ranks and formats.
  bool check_types(const Tensors& inputs) const noexcept;
  bool check_outline(const Tensors& inputs) const noexcept;
  // TensorRT's status for a sentence that says what is wrong, or for nullptr.
  int32_t report(const char* why) const noexcept;
  int32_t report(const char* why, const Tensors& inputs) const noexcept;

  const Operation& operation_;
  const Options options_;
  const Log log_;
  const Fields fields_;
  Text summary_;
};

}  // namespace trtscatter::plugin
