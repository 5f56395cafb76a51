// Stands in for kernels/cuda/platform.h, so that the kernels' own source runs on host threads under sanitizers.
// "Device memory" is host memory, and work is done by the time a call returns.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#define TRTSCATTER_DEVICE inline
#define TRTSCATTER_KERNEL
#define TRTSCATTER_UNROLL
#define TRTSCATTER_NO_UNROLL

namespace trtscatter {

struct Coordinate {
  unsigned x;
};
inline thread_local Coordinate threadIdx, blockIdx, gridDim;
inline thread_local void* block_memory;

void __syncthreads();
void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel);

class Queue {
 public:
  explicit Queue(void*) {}

  bool ok() const { return ok_; }
  bool has_vector_atomics() { return true; }

  template <class Arguments>
  void launch(void (*kernel)(Arguments), int64_t blocks, int threads, size_t shared_bytes, Arguments arguments) {
    ok_ = ok_ && blocks > 0 && blocks <= INT32_MAX && shared_bytes <= 48 * 1024;  // CUDA's own limits
    if (!ok_) return;
    run_grid(static_cast<unsigned>(blocks), static_cast<unsigned>(threads), shared_bytes, [&] { kernel(arguments); });
  }

  void fill(void* target, int byte, size_t bytes) { std::memset(target, byte, bytes); }
  void copy(void* target, const void* source, size_t bytes) { std::memcpy(target, source, bytes); }

  // CUB does not run on the host. This keeps its contract, and spoils all the memory that it may spoil.
  uint64_t* sort(uint64_t* keys, uint64_t* spare, int64_t count, int first_bit, int end_bit, void* storage,
                 size_t storage_bytes) {
    const auto bits = [=](uint64_t key) { return key << (64 - end_bit) >> (64 - end_bit + first_bit); };
    std::copy_n(keys, count, spare);
    std::fill_n(keys, count, ~uint64_t{0});
    std::memset(storage, 0xff, storage_bytes);
    std::stable_sort(spare, spare + count, [&](uint64_t a, uint64_t b) { return bits(a) < bits(b); });
    return spare;
  }

 private:
  bool ok_ = true;
};

template <class T>
T* shared_memory() {
  return static_cast<T*>(block_memory);
}

template <class T>
T load_once(const T* source) {
  return *source;
}

inline float multiply(float a, float b) {
  volatile float product = a * b;
  return product;
}

// Relaxed, like CUDA's: a stronger order would hide races from ThreadSanitizer.
template <class T>
T peek(const T* source) {
  T value;
  __atomic_load(source, &value, __ATOMIC_RELAXED);
  return value;
}

template <class T>
T atomicCAS(T* target, T expected, T desired) {
  __atomic_compare_exchange(target, &expected, &desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}

template <class T, class Change>
T atomic_change(T* target, Change change) {
  T seen = peek(target), desired;
  do {
    desired = change(seen);
  } while (!__atomic_compare_exchange(target, &seen, &desired, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  return seen;
}

template <class T>
T atomicExch(T* target, T value) {
  return __atomic_exchange_n(target, value, __ATOMIC_RELAXED);
}

template <class T>
T atomicAdd(T* target, T value) {
  return atomic_change(target, [=](T held) { return held + value; });
}

template <class T>
T atomicMax(T* target, T value) {
  return atomic_change(target, [=](T held) { return std::max(held, value); });
}

template <class T>
T atomicMin(T* target, T value) {
  return atomic_change(target, [=](T held) { return std::min(held, value); });
}

// A GPU faults on a vector that is not aligned.
inline void require_vector_alignment(const float* pointer) {
  if (reinterpret_cast<uintptr_t>(pointer) % 16) __builtin_trap();
}

inline void peek4(const float* source, float (&values)[4]) {
  require_vector_alignment(source);
  for (int v = 0; v < 4; ++v) values[v] = peek(source + v);
}

inline void atomic_add4(float* target, const float (&values)[4]) {
  require_vector_alignment(target);
  for (int v = 0; v < 4; ++v) atomicAdd(target + v, values[v]);
}

}  // namespace trtscatter
