#include <cub/device/device_radix_sort.cuh>

#include "platform.h"

namespace trtscatter {

uint64_t* Queue::sort(uint64_t* keys, uint64_t* spare, int64_t count, int first_bit, int end_bit, void* storage,
                      size_t storage_bytes) {
  cub::DoubleBuffer<uint64_t> buffers(keys, spare);
  if (ok_) check(cub::DeviceRadixSort::SortKeys(storage, storage_bytes, buffers, count, first_bit, end_bit, stream_));
  return buffers.Current();
}

}  // namespace trtscatter
