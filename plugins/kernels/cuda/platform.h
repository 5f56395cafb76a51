// All that the kernels take from CUDA beyond the language. The host tests supply another header of this name.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <cstring>

#define TRTSCATTER_DEVICE __device__ __forceinline__
#define TRTSCATTER_KERNEL __global__ __launch_bounds__(::trtscatter::kThreads)
#define TRTSCATTER_UNROLL _Pragma("unroll")
#define TRTSCATTER_NO_UNROLL _Pragma("unroll 1")

namespace trtscatter {

// Enqueues work on a stream, and does nothing more after its first failure.
class Queue {
 public:
  explicit Queue(void* stream) : stream_(static_cast<cudaStream_t>(stream)) {}

  bool ok() const { return ok_; }

  bool has_vector_atomics() {
    int device = 0, major = 0;
    if (ok_) check(cudaGetDevice(&device));
    if (ok_) check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
    return major >= 9;
  }

  template <class Arguments>
  void launch(void (*kernel)(Arguments), int64_t blocks, int threads, size_t shared_bytes, Arguments arguments) {
    void* pointers[] = {&arguments};
    ok_ = ok_ && blocks <= INT32_MAX;
    if (ok_) check(cudaLaunchKernel(kernel, static_cast<unsigned>(blocks), threads, pointers, shared_bytes, stream_));
  }

  void fill(void* target, int byte, size_t bytes) {
    if (ok_) check(cudaMemsetAsync(target, byte, bytes, stream_));
  }

  void copy(void* target, const void* source, size_t bytes) {
    if (ok_) check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream_));
  }

  // A stable sort by bits [first_bit, end_bit). Returns whichever of the two buffers holds the result.
  uint64_t* sort(uint64_t* keys, uint64_t* spare, int64_t count, int first_bit, int end_bit, void* storage,
                 size_t storage_bytes);

 private:
  void check(cudaError_t error) {
    if (error == cudaSuccess) return;
    ok_ = false;
    cudaGetLastError();  // or CUB would report it again in a later launch
  }

  cudaStream_t stream_;
  bool ok_ = true;
};

template <class T>
TRTSCATTER_DEVICE T* shared_memory() {
  extern __shared__ __align__(8) unsigned char block_memory[];
  return reinterpret_cast<T*>(block_memory);
}

// Reads 8 or 16 bytes that are needed once, so that they do not push the output out of the cache.
template <class T>
TRTSCATTER_DEVICE T load_once(const T* source) {
  T value;
  if constexpr (sizeof(T) == 16) {
    const uint4 bits = __ldcs(reinterpret_cast<const uint4*>(source));
    memcpy(&value, &bits, sizeof value);
  } else {
    const uint2 bits = __ldcs(reinterpret_cast<const uint2*>(source));
    memcpy(&value, &bits, sizeof value);
  }
  return value;
}

// Rounded, and never merged into a later addition, so that every kernel gives the same bits.
TRTSCATTER_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }

// Reads global memory that other threads may be changing with atomics.
template <class T>
TRTSCATTER_DEVICE T peek(const T* source) {
  return *static_cast<const volatile T*>(source);
}

TRTSCATTER_DEVICE void peek4(const float* source, float (&values)[4]) {
  const float4 v = __ldcg(reinterpret_cast<const float4*>(source));
  values[0] = v.x, values[1] = v.y, values[2] = v.z, values[3] = v.w;
}

TRTSCATTER_DEVICE void atomic_add4(float* target, const float (&values)[4]) {
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
  atomicAdd(reinterpret_cast<float4*>(target), make_float4(values[0], values[1], values[2], values[3]));
#else
  for (int v = 0; v < 4; ++v) atomicAdd(target + v, values[v]);
#endif
}

}  // namespace trtscatter
