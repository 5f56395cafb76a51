#include "fields.h"

#include <cstring>
#include <string_view>

#include "trtscatter.h"

namespace trtscatter::plugin {
namespace {

using nvinfer1::PluginField;
using nvinfer1::PluginFieldCollection;
using nvinfer1::PluginFieldType;

// ONNX's names, in the order of trtscatter_reduction.
constexpr std::array<const char*, 6> kReductions = {"none", "add", "mul", "max", "min", "mean"};
static_assert(TRTSCATTER_MEAN + 1 == kReductions.size());

// A field's data has no promised alignment.
template <typename T>
T load(const void* data) noexcept {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

class FieldReader {
 public:
  FieldReader(const PluginFieldCollection* fields, const Log& log) noexcept : fields_(fields), log_(log) {}

  bool integer(const char* name, int32_t low, int32_t high, int32_t& value) const noexcept {
    const PluginField* field = find(name);
    if (!field) return false;
    const bool wide = field->type == PluginFieldType::kINT64;
    if ((!wide && field->type != PluginFieldType::kINT32) || field->length != 1) {
      return log_.error("field '%s' must be one integer", name);
    }
    const long long given = wide ? load<int64_t>(field->data) : load<int32_t>(field->data);
    if (given < low || given > high) {
      return log_.error("field '%s' is %lld, outside [%d, %d]", name, given, low, high);
    }
    value = static_cast<int32_t>(given);
    return true;
  }

  bool reduction(int32_t& value) const noexcept {
    const PluginField* field = find("reduction");
    if (!field) return false;
    if (field->type == PluginFieldType::kCHAR && field->length > 0) {
      std::string_view text(static_cast<const char*>(field->data), static_cast<size_t>(field->length));
      if (text.back() == '\0') text.remove_suffix(1);  // the ONNX parser counts it; Python callers do not
      for (size_t i = 0; i < kReductions.size(); ++i) {
        if (text != kReductions[i]) continue;
        value = static_cast<int32_t>(i);
        return true;
      }
    }
    return log_.error("field 'reduction' must be one of the strings none, add, mul, max, min, mean");
  }

 private:
  // No field has a default: the parser drops a misspelt attribute, and a default would hide that.
  const PluginField* find(const char* name) const noexcept {
    const PluginField* found = nullptr;
    for (int32_t i = 0; fields_ && fields_->fields && i < fields_->nbFields; ++i) {
      const PluginField& field = fields_->fields[i];
      if (!field.name || !field.data || std::strcmp(field.name, name) != 0) continue;
      if (found) {
        log_.error("field '%s' is given twice", name);
        return nullptr;
      }
      found = &field;
    }
    if (!found) log_.error("field '%s' is missing", name);
    return found;
  }

  const PluginFieldCollection* fields_;
  const Log& log_;
};

}  // namespace

const char* reduction_name(const Options& options) noexcept {
  return kReductions[static_cast<size_t>(options.reduction)];
}

Fields to_fields(const Options& options) noexcept {
  const char* reduction = reduction_name(options);
  return {{
      {"format_version", &kFormatVersion, PluginFieldType::kINT32, 1},
      {"axis", &options.axis, PluginFieldType::kINT32, 1},
      {"reduction", reduction, PluginFieldType::kCHAR, static_cast<int32_t>(std::strlen(reduction) + 1)},
      {"include_self", &options.include_self, PluginFieldType::kINT32, 1},
      {"deterministic", &options.deterministic, PluginFieldType::kINT32, 1},
      {"count_bad_indices", &options.count_bad_indices, PluginFieldType::kINT32, 1},
  }};
}

bool from_fields(const PluginFieldCollection* fields, const Log& log, Options& options) noexcept {
  const FieldReader read(fields, log);
  int32_t version = 0;
  if (!read.integer("format_version", 1, INT32_MAX, version)) return false;
  if (version > kFormatVersion) {
    return log.error("format_version is %d, and this library reads up to %d: build it from a newer trtscatter",
                     version, kFormatVersion);
  }
  return read.integer("axis", -TRTSCATTER_MAX_RANK, TRTSCATTER_MAX_RANK - 1, options.axis) &&
         read.reduction(options.reduction) && read.integer("include_self", 0, 1, options.include_self) &&
         read.integer("deterministic", 0, 1, options.deterministic) &&
         read.integer("count_bad_indices", 0, 1, options.count_bad_indices);
}

}  // namespace trtscatter::plugin
