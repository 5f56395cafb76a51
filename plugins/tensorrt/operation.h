// What sets one kind of layer apart: its tensors, its fields and its kernels. Layer does the rest.
#pragma once

#include <NvInferRuntime.h>

#include <array>

#include "fields.h"
#include "trtscatter.h"

namespace trtscatter::plugin {

using Tensor = nvinfer1::PluginTensorDesc;

constexpr int32_t kMaxInputs = 6, kMaxOutputs = 2;
using Tensors = std::array<Tensor, kMaxInputs>;

enum class Types { kValue, kFloat, kIndex, kInt32, kOfData };  // the data is the first input

struct Input {
  const char* name;
  Types types;
};

constexpr int32_t kOneElement = -1;

struct Output {
  Types types;          // kInt32 or kOfData
  int32_t shaped_like;  // an input, or kOneElement
};

struct Launch {
  const void* const* inputs;
  void* const* outputs;
  void* workspace;
  cudaStream_t stream;
};

// A `const char*` result is nullptr, or a static sentence that says what is wrong. Types are checked beforehand.
struct Operation {
  const char* name;  // stored in models and engines: never change it
  uint32_t fields;   // bits of Field
  int32_t input_count;
  Input inputs[kMaxInputs];
  int32_t output_count;  // without that of count_bad_indices, which follows them
  Output outputs[kMaxOutputs];
  const char *wrong_input_count, *wrong_output_count;

  // Reads no dimension.
  const char* (*check_ranks)(const Options&, const Tensors&) noexcept;
  // Gives each dimension that is still unknown a size that fits the others.
  void (*fill_unknown)(const Options&, Tensors&) noexcept;
  // TensorRT bounds each tensor by itself. This makes the maxima fit together, and need no less workspace.
  void (*fit_maxima)(const Options&, Tensors&) noexcept;
  // For dimensions that are all known. The workspace also serves all smaller ones.
  const char* (*check)(const Options&, const Tensors&, size_t& workspace_bytes) noexcept;
  trtscatter_status (*launch)(const Options&, const Tensors&, const Launch&, size_t workspace_bytes) noexcept;
};

extern const Operation kScatter, kOrder, kMessages;

constexpr int32_t kUnsupported = -1;

// As trtscatter_type.
inline int32_t kernel_type(nvinfer1::DataType type) noexcept {
  switch (type) {
    case nvinfer1::DataType::kFLOAT: return TRTSCATTER_FLOAT32;
    case nvinfer1::DataType::kHALF: return TRTSCATTER_FLOAT16;
    case nvinfer1::DataType::kBF16: return TRTSCATTER_BFLOAT16;
    case nvinfer1::DataType::kINT32: return TRTSCATTER_INT32;
    case nvinfer1::DataType::kINT64: return TRTSCATTER_INT64;
    default: return kUnsupported;
  }
}

}  // namespace trtscatter::plugin
