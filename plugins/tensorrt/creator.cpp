#include "creator.h"

#include <new>

#include "scatter_plugin.h"

namespace trtscatter::plugin {
namespace {

class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  Creator() noexcept : fields_(to_fields({})), collection_{static_cast<int32_t>(fields_.size()), fields_.data()} {
    for (nvinfer1::PluginField& field : fields_) field = {field.name, nullptr, field.type, 1};
  }

  // A node's attributes and an engine's stored fields have one format, so the phase does not matter.
  nvinfer1::IPluginV3* createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase) noexcept override {
    const Log log(name);
    Options options;
    return from_fields(fields, log, options) ? new (std::nothrow) ScatterPlugin(options, log) : nullptr;
  }

  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return &collection_; }
  const char* getPluginName() const noexcept override { return kPluginName; }
  const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }

 private:
  Fields fields_;
  nvinfer1::PluginFieldCollection collection_;
};

}  // namespace

nvinfer1::IPluginCreatorV3One& creator() noexcept {
  alignas(Creator) static unsigned char storage[sizeof(Creator)];
  static Creator* const instance = new (storage) Creator;
  return *instance;
}

}  // namespace trtscatter::plugin
