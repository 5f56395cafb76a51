#include "creator.h"

#include <new>

#include "layer.h"

namespace trtscatter::plugin {
namespace {

class Creator final : public nvinfer1::IPluginCreatorV3One {
 public:
  explicit Creator(const Operation& operation) noexcept : operation_(operation), fields_(operation.fields) {}

  // A node's attributes and an engine's stored fields have one format, so the phase does not matter.
  nvinfer1::IPluginV3* createPlugin(const char* name, const nvinfer1::PluginFieldCollection* fields,
                                    nvinfer1::TensorRTPhase) noexcept override {
    const Log log(name);
    Options options;
    if (!from_fields(fields, operation_.fields, log, options)) return nullptr;
    return new (std::nothrow) Layer(operation_, options, log);
  }

  const nvinfer1::PluginFieldCollection* getFieldNames() noexcept override { return fields_.collection(); }
  const char* getPluginName() const noexcept override { return operation_.name; }
  const char* getPluginVersion() const noexcept override { return kPluginVersion; }
  const char* getPluginNamespace() const noexcept override { return kPluginNamespace; }

 private:
  const Operation& operation_;
  const Fields fields_;
};

template <const Operation& kOperation>
Creator* lasting_creator() noexcept {
  alignas(Creator) static unsigned char storage[sizeof(Creator)];
  return new (storage) Creator(kOperation);
}

}  // namespace

const Creators& creators() noexcept {
  static const Creators all{lasting_creator<kScatter>(), lasting_creator<kOrder>(), lasting_creator<kMessages>()};
  return all;
}

}  // namespace trtscatter::plugin
