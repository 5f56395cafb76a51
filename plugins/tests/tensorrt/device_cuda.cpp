#include <stdexcept>

#include "device.h"

namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

}  // namespace

DeviceMemory upload(const Bytes& bytes) {
  if (bytes.empty()) return nullptr;
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes.size()));
  check(cudaMemcpy(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice));
  check(cudaDeviceSynchronize());
  return {memory, cudaFree};
}

Bytes download(const DeviceMemory& memory, size_t size) {
  Bytes bytes(size, '\0');
  if (size) check(cudaMemcpy(bytes.data(), memory.get(), size, cudaMemcpyDeviceToHost));
  return bytes;
}

// Through a CUDA graph, whose capture fails if the plugin allocates, synchronises or uses another stream.
// The graph runs twice, so a result that depends on what the last run left behind is wrong.
int run_on_stream(const std::function<int(cudaStream_t)>& enqueue) {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  check(cudaStreamCreate(&stream));
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  const int status = enqueue(stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiateWithFlags(&executable, graph, 0));
  check(cudaGraphLaunch(executable, stream));
  check(cudaGraphLaunch(executable, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaGraphExecDestroy(executable));
  check(cudaGraphDestroy(graph));
  check(cudaStreamDestroy(stream));
  return status;
}
