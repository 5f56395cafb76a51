// Runs a CUDA grid on host threads.
#include <pthread.h>

#include <thread>
#include <vector>

#include "platform.h"

namespace trtscatter {
namespace {

// Kernels without shared memory have no barrier, so a few host threads can take turns at being theirs.
// A prime, so that CUDA threads at the usual distances from one another get different host threads.
constexpr unsigned kWorkers = 7;

thread_local pthread_barrier_t* block_barrier;

void in_parallel(unsigned count, const std::function<void(unsigned)>& work) {
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < count; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
}

}  // namespace

void __syncthreads() { pthread_barrier_wait(block_barrier); }

void run_grid(unsigned blocks, unsigned threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (shared_bytes == 0) {
    return in_parallel(kWorkers, [&](unsigned worker) {
      gridDim.x = blocks;
      for (uint64_t i = worker; i < uint64_t{blocks} * threads; i += kWorkers) {
        blockIdx.x = static_cast<unsigned>(i / threads);
        threadIdx.x = static_cast<unsigned>(i % threads);
        kernel();
      }
    });
  }
  // Each block has memory of its own, of the exact size and full of rubbish.
  std::vector<std::vector<unsigned char>> memory(blocks, std::vector<unsigned char>(shared_bytes, 0x7b));
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, nullptr, threads);
  in_parallel(threads, [&](unsigned thread) {
    block_barrier = &barrier;
    gridDim.x = blocks;
    threadIdx.x = thread;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
      block_memory = memory[blockIdx.x].data();
      kernel();
    }
  });
  pthread_barrier_destroy(&barrier);
}

}  // namespace trtscatter
