#include <cstring>
#include <new>

#include "device.h"

DeviceMemory upload(const Bytes& bytes) {
  if (bytes.empty()) return nullptr;
  constexpr std::align_val_t kAlignment{256};  // as TensorRT's
  DeviceMemory memory(operator new(bytes.size(), kAlignment), [](void* p) { operator delete(p, kAlignment); });
  std::memcpy(memory.get(), bytes.data(), bytes.size());
  return memory;
}

Bytes download(const DeviceMemory& memory, size_t size) {
  return size ? Bytes(static_cast<const char*>(memory.get()), size) : Bytes();
}

int run_on_stream(const std::function<int(cudaStream_t)>& enqueue) { return enqueue(nullptr); }
