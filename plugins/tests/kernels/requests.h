// What the drivers share. They run the requests on stdin and answer on stdout; tests/kernels/driver.py is the other side.
// Every tensor is an allocation of its exact size, so that AddressSanitizer knows its bounds.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "workspace.h"

struct Request {
  int32_t launch, default_tuning, in_place, unaligned, vector_atomics, missing_workspace;
};

struct Answer {
  char invalid[128], kernel[16];
  uint64_t workspace_used, workspace_bound;
  int32_t status, bad_count;
};

class Memory {
 public:
  Memory(size_t size, size_t offset) : size(size), offset_(offset) {
    if (posix_memalign(&block_, trtscatter::kScratchAlignment, size + offset)) std::abort();
    std::memset(get(), 0x7b, size);
  }
  Memory(const Memory&) = delete;
  ~Memory() { std::free(block_); }
  char* get() const { return static_cast<char*>(block_) + offset_; }

  const size_t size;

 private:
  void* block_;
  size_t offset_;
};

inline void receive(void* target, size_t size) {
  if (std::fread(target, 1, size, stdin) != size) std::abort();
}
