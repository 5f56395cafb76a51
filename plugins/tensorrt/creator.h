#pragma once

#include <NvInferRuntime.h>

#include <array>

namespace trtscatter::plugin {

using Creators = std::array<nvinfer1::IPluginCreatorInterface*, 3>;

// One for each kind of layer. They are never destroyed: a registry may use them while the process exits.
const Creators& creators() noexcept;

}  // namespace trtscatter::plugin
