// A TensorRT library in this process. The plugin is not linked to one, so that it can ask for the version
// first: the logger's and the registry's layouts differ between major versions.
#pragma once

#include <dlfcn.h>

#include <cstdint>

namespace trtscatter::plugin {

class LoadedLibrary {
 public:
  // Loads nothing: the result is empty unless `path` is loaded already.
  explicit LoadedLibrary(const char* path) noexcept : handle_(dlopen(path, RTLD_LAZY | RTLD_NOLOAD)) {}
  LoadedLibrary(const LoadedLibrary&) = delete;
  LoadedLibrary& operator=(const LoadedLibrary&) = delete;
  ~LoadedLibrary() {
    if (handle_) dlclose(handle_);
  }

  // The result of an exported function without arguments, or zero if there is none.
  template <typename Result>
  Result call(const char* name) const noexcept {
    void* function = handle_ ? dlsym(handle_, name) : nullptr;
    return function ? reinterpret_cast<Result (*)()>(function)() : Result{};
  }

  // 0 if unknown. TensorRT-RTX counts from 1; before 10.0 the encoding gives 0 too.
  int32_t major_version() const noexcept { return call<int32_t>("getInferLibVersion") / 10000; }

 private:
  void* handle_;
};

}  // namespace trtscatter::plugin
