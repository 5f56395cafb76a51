// The plugin's fields: the ONNX node's attributes, and what an engine stores.
#pragma once

#include <NvInferRuntime.h>

#include <array>
#include <cstdint>

#include "log.h"

namespace trtscatter::plugin {

// Stored in models and engines: never change these. A new field means a new format version.
inline constexpr char kPluginVersion[] = "1";
inline constexpr char kPluginNamespace[] = "";
inline constexpr int32_t kFormatVersion = 1;

// What a kind of layer may have, besides format_version.
enum Field : uint32_t { kAxis = 1, kReduction = 2, kIncludeSelf = 4, kDeterministic = 8, kCountBadIndices = 16 };

struct Options {
  int32_t axis = 0;       // a negative one counts from the end
  int32_t reduction = 0;  // trtscatter_reduction
  int32_t include_self = 1;
  int32_t deterministic = 0;
  int32_t count_bad_indices = 0;  // 1 adds the second output
};

class Fields {
 public:
  explicit Fields(uint32_t which) noexcept;                 // names and types alone
  Fields(const Options& options, uint32_t which) noexcept;  // points into `options`
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;

  const nvinfer1::PluginFieldCollection* collection() const noexcept { return &collection_; }
  void summarise(Text& text) const noexcept;

 private:
  std::array<nvinfer1::PluginField, 6> fields_;
  nvinfer1::PluginFieldCollection collection_{0, fields_.data()};
};

// False, with the reason logged, unless each of those fields is there once and is valid.
bool from_fields(const nvinfer1::PluginFieldCollection* fields, uint32_t which, const Log& log,
                 Options& options) noexcept;

}  // namespace trtscatter::plugin
