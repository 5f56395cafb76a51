// Runs a CUDA grid on host threads.
#include <pthread.h>
#include <semaphore.h>

#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "platform.h"

namespace trtscatter {
namespace {

// Kernels without shared memory have no barrier, so a few host threads can take turns at being theirs.
// A prime, so that CUDA threads at the usual distances from one another get different host threads.
constexpr unsigned kWorkers = 7;

thread_local pthread_barrier_t* block_barrier;

// Threads that are kept between launches: under a sanitizer, starting one takes longer than its work.
// A worker waits only for the caller, so ThreadSanitizer sees no order among workers that would hide a race.
class Pool {
 public:
  Pool() { sem_init(&finished_, 0, 0); }

  void run(unsigned count, const std::function<void(unsigned)>& work) {
    const std::lock_guard<std::mutex> one_caller(mutex_);
    work_ = &work;
    while (starts_.size() < count) add_worker();
    for (unsigned i = 0; i < count; ++i) sem_post(&starts_[i]);
    for (unsigned i = 0; i < count; ++i) wait_for(&finished_);
  }

 private:
  static void wait_for(sem_t* semaphore) {
    while (sem_wait(semaphore) != 0) continue;  // a signal interrupted it
  }

  void add_worker() {
    const auto number = static_cast<unsigned>(starts_.size());
    sem_t* start = &starts_.emplace_back();
    sem_init(start, 0, 0);
    std::thread([this, number, start] {
      for (;;) {
        wait_for(start);
        (*work_)(number);
        sem_post(&finished_);
      }
    }).detach();
  }

  std::mutex mutex_;
  std::deque<sem_t> starts_;
  sem_t finished_;
  const std::function<void(unsigned)>* work_ = nullptr;
};

void in_parallel(unsigned count, const std::function<void(unsigned)>& work) {
  static Pool& pool = *new Pool;  // never destroyed, since its threads wait until the process ends
  pool.run(count, work);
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
