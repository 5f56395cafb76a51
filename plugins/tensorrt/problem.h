// From TensorRT's tensor descriptions to the kernels' problem.
#pragma once

#include <NvInferRuntime.h>

#include "fields.h"
#include "trtscatter.h"

namespace trtscatter::plugin {

enum Input : int32_t { kData, kIndices, kUpdates, kInputCount };

bool is_value_type(nvinfer1::DataType type) noexcept;
bool is_index_type(nvinfer1::DataType type) noexcept;

// These return nullptr, or a static sentence that says what is wrong.
const char* check_types(nvinfer1::DataType data, nvinfer1::DataType indices, nvinfer1::DataType updates) noexcept;
const char* check_ranks(const Options& options, int32_t data, int32_t indices, int32_t updates) noexcept;

// The problem of kInputCount tensors whose dimensions are all known.
const char* describe(const Options& options, const nvinfer1::PluginTensorDesc* inputs,
                     trtscatter_problem& problem) noexcept;

// A valid problem that is no smaller than any valid one within the profile.
const char* describe_largest(const Options& options, const nvinfer1::DynamicPluginTensorDesc* inputs,
                             trtscatter_problem& problem) noexcept;

}  // namespace trtscatter::plugin
