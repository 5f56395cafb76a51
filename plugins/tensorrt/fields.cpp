#include "fields.h"

#include <algorithm>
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

struct Declaration {
  Field field;
  const char* name;
  int32_t Options::*value;
  int32_t low, high;
};

// In the order in which engines store them.
constexpr Declaration kDeclarations[] = {
    {kAxis, "axis", &Options::axis, -TRTSCATTER_MAX_RANK, TRTSCATTER_MAX_RANK - 1},
    {kReduction, "reduction", &Options::reduction, 0, TRTSCATTER_MEAN},
    {kIncludeSelf, "include_self", &Options::include_self, 0, 1},
    {kDeterministic, "deterministic", &Options::deterministic, 0, 1},
    {kCountBadIndices, "count_bad_indices", &Options::count_bad_indices, 0, 1},
};

constexpr Options kDefaults;

}  // namespace

Fields::Fields(uint32_t which) noexcept : Fields(kDefaults, which) {
  for (PluginField& field : fields_) field = {field.name, nullptr, field.type, 1};
}

Fields::Fields(const Options& options, uint32_t which) noexcept {
  const auto add = [&](PluginField field) { fields_[static_cast<size_t>(collection_.nbFields++)] = field; };
  add({"format_version", &kFormatVersion, PluginFieldType::kINT32, 1});
  for (const Declaration& declared : kDeclarations) {
    if (!(which & declared.field)) continue;
    if (declared.field == kReduction) {
      const char* name = kReductions[static_cast<size_t>(options.reduction)];
      add({declared.name, name, PluginFieldType::kCHAR, static_cast<int32_t>(std::strlen(name) + 1)});
    } else {
      add({declared.name, &(options.*declared.value), PluginFieldType::kINT32, 1});
    }
  }
}

// Never empty, since it also names the layer in timing caches.
void Fields::summarise(Text& text) const noexcept {
  const int32_t first = collection_.nbFields > 1 ? 1 : 0;
  for (int32_t i = first; i < collection_.nbFields; ++i) {
    const PluginField& field = collection_.fields[i];
    text.append("%s%s=", i == first ? "" : " ", field.name);
    if (field.type == PluginFieldType::kCHAR) {
      text.append("%s", static_cast<const char*>(field.data));
    } else {
      text.append("%d", load<int32_t>(field.data));
    }
  }
}

bool from_fields(const PluginFieldCollection* fields, uint32_t which, const Log& log, Options& options) noexcept {
  const FieldReader read(fields, log);
  int32_t version = 0;
  if (!read.integer("format_version", 1, INT32_MAX, version)) return false;
  if (version > kFormatVersion) {
    return log.error("format_version is %d, and this library reads up to %d: build it from a newer trtscatter",
                     version, kFormatVersion);
  }
  return std::all_of(std::begin(kDeclarations), std::end(kDeclarations), [&](const Declaration& declared) {
    if (!(which & declared.field)) return true;
    int32_t& value = options.*declared.value;
    return declared.field == kReduction ? read.reduction(value)
                                        : read.integer(declared.name, declared.low, declared.high, value);
  });
}

}  // namespace trtscatter::plugin
