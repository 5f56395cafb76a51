// The launch with its thresholds and its choice of kernel laid open, for ctypes.
#include "launch.h"
#include "messages.h"

using namespace trtscatter;

// A NULL tuning stands for the defaults.
extern "C" size_t probe_workspace_size(const trtscatter_problem* problem, const Tuning* tuning) {
  return workspace_bound(*problem, tuning ? *tuning : Tuning{});
}

extern "C" int probe_launch(const trtscatter_problem* problem, const Tuning* tuning, const Buffers* buffers,
                            void* stream, const char** kernel) {
  Kernel chosen{};
  const trtscatter_status status = launch(*problem, *buffers, stream, tuning ? *tuning : Tuning{}, &chosen);
  *kernel = name(chosen);
  return status;
}

extern "C" size_t probe_order_workspace(const OrderProblem* problem) { return workspace_bound(*problem); }

extern "C" int probe_order(const OrderProblem* problem, const OrderBuffers* buffers, void* stream) {
  return launch(*problem, *buffers, stream);
}

extern "C" size_t probe_message_workspace(const MessageProblem* problem, const Tuning* tuning) {
  return workspace_bound(*problem, tuning ? *tuning : Tuning{});
}

extern "C" int probe_messages(const MessageProblem* problem, const Tuning* tuning, const MessageBuffers* buffers,
                              void* stream, const char** kernel) {
  Kernel chosen{};
  const trtscatter_status status = launch(*problem, *buffers, stream, tuning ? *tuning : Tuning{}, &chosen);
  *kernel = name(chosen);
  return status;
}

extern "C" void probe_default_tuning(Tuning* tuning) { *tuning = {}; }
