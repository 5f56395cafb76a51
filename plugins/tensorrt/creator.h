#pragma once

#include <NvInferRuntime.h>

namespace trtscatter::plugin {

// The creator of TrtScatter layers. It is never destroyed: a registry may use it while the process exits.
nvinfer1::IPluginCreatorV3One& creator() noexcept;

}  // namespace trtscatter::plugin
