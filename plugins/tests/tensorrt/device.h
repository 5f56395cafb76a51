// Where the driver keeps tensors: on the host or on a GPU, chosen when it is linked.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string>

using Bytes = std::string;
using DeviceMemory = std::shared_ptr<void>;

// Exactly as large as `bytes`, so that a sanitizer sees any access past the end. Null if there are none.
DeviceMemory upload(const Bytes& bytes);
Bytes download(const DeviceMemory& memory, size_t size);

// Runs `enqueue` to its end and returns its status.
int run_on_stream(const std::function<int(cudaStream_t)>& enqueue);
