// libtrtscatter.so: the entry points of IPluginRegistry::loadLibrary and trtexec --dynamicPlugins.
#include <atomic>

#include "creator.h"
#include "loaded_library.h"
#include "log.h"

namespace {

using namespace trtscatter::plugin;

std::atomic<int32_t> caller_major{0};

// An object's virtual table lies in the library that made it. Another TensorRT may be loaded beside that one.
int32_t major_version_of_maker(const void* object) noexcept {
  Dl_info info;
  if (!object || !dladdr(*static_cast<const void* const*>(object), &info)) return 0;
  return LoadedLibrary(info.dli_fname).major_version();
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void setLoggerFinder(nvinfer1::ILoggerFinder* finder) noexcept {
  caller_major = major_version_of_maker(finder);
  set_logger_finder(caller_major == NV_TENSORRT_MAJOR ? finder : nullptr);
}

extern "C" [[gnu::visibility("default")]] nvinfer1::IPluginCreatorInterface* const* getCreators(
    int32_t& count) noexcept {
  count = static_cast<int32_t>(creators().size());
  // TensorRT-RTX aborts the process when a user's plugin matches a node.
  const int32_t major = caller_major;
  if (major != 0 && major != 10 && major != 11 && major != NV_TENSORRT_MAJOR) {
    Log("libtrtscatter.so").error("not loaded: it is for standard TensorRT 10.1 to 11.x, not version %d", major);
    count = 0;
  }
  return creators().data();
}
