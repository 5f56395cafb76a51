// libtrtscatter_register.so: registers the creators when the file is opened, for programs that do no more.
#include <link.h>

#include <cstring>
#include <exception>
#include <string>
#include <vector>

#include "creator.h"
#include "fields.h"
#include "loaded_library.h"
#include "log.h"

namespace {

using namespace trtscatter::plugin;

bool is_tensorrt(const char* path) noexcept {
  const char* slash = std::strrchr(path, '/');
  const char* file = slash ? slash + 1 : path;
  for (const char* name : {"libnvinfer.so", "libnvinfer_lean.so", "libtensorrt_rtx.so"}) {
    if (std::strncmp(file, name, std::strlen(name)) == 0) return true;
  }
  return false;
}

// By file name, because Python and onnxruntime load TensorRT with its symbols hidden from other libraries.
std::vector<std::string> loaded_tensorrts() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t, void* found) {
        if (is_tensorrt(info->dlpi_name)) static_cast<std::vector<std::string>*>(found)->push_back(info->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

void register_in(const char* path, const Log& log) noexcept {
  const LoadedLibrary tensorrt(path);
  if (tensorrt.major_version() != NV_TENSORRT_MAJOR) {
    log.error("not registered in %s: this library is for standard TensorRT %d. For another major version, run "
              "`trtscatter plugin build` with its headers", path, NV_TENSORRT_MAJOR);
    return;
  }
  auto* registry = tensorrt.call<nvinfer1::IPluginRegistry*>("getPluginRegistry");
  for (nvinfer1::IPluginCreatorInterface* creator : creators()) {
    if (!registry || !registry->registerCreator(*creator, kPluginNamespace)) {
      log.error("%s refused the creator: is another copy of the plugin loaded?", path);
      return;
    }
  }
}

[[gnu::constructor]] void register_on_load() noexcept {
  const Log log("libtrtscatter_register.so");
  try {
    std::vector<std::string> paths = loaded_tensorrts();
    if (paths.empty()) {  // as under LD_PRELOAD, where the program opens TensorRT later
      const std::string name = "libnvinfer.so." + std::to_string(NV_TENSORRT_MAJOR);
      if (!dlopen(name.c_str(), RTLD_LAZY)) {
        log.error("not registered: %s. Load TensorRT %d first, or add its folder to LD_LIBRARY_PATH", dlerror(),
                  NV_TENSORRT_MAJOR);
        return;
      }
      paths.push_back(name);
    }
    for (const std::string& path : paths) register_in(path.c_str(), log);
  } catch (const std::exception& error) {
    log.error("not registered: %s", error.what());
  }
}

}  // namespace
