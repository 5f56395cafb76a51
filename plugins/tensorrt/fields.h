// The plugin's fields: the ONNX node's attributes, and what an engine stores.
#pragma once

#include <NvInferRuntime.h>

#include <array>
#include <cstdint>

#include "log.h"

namespace trtscatter::plugin {

// Stored in models and engines: never change these. A new field means a new format version.
inline constexpr char kPluginName[] = "TrtScatter";
inline constexpr char kPluginVersion[] = "1";
inline constexpr char kPluginNamespace[] = "";
inline constexpr int32_t kFormatVersion = 1;

struct Options {
  int32_t axis = 0;       // a negative one counts from the end
  int32_t reduction = 0;  // trtscatter_reduction
  int32_t include_self = 1;
  int32_t deterministic = 0;
  int32_t count_bad_indices = 0;  // 1 adds the second output
};

using Fields = std::array<nvinfer1::PluginField, 6>;

// The result points into `options`.
Fields to_fields(const Options& options) noexcept;

// False, with the reason logged, unless every field is there once and is valid.
bool from_fields(const nvinfer1::PluginFieldCollection* fields, const Log& log, Options& options) noexcept;

const char* reduction_name(const Options& options) noexcept;

}  // namespace trtscatter::plugin
