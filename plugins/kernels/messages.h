// A whole message pass, and the order of an index, which any number of passes can share.
// Like trtscatter_launch, a launch neither allocates nor synchronises, and nothing else here makes a CUDA call.
#pragma once

#include "workspace.h"

namespace trtscatter {

// Sorts `edges` indices into `bins` bins. Negative ones wrap; one outside [-bins, bins) becomes `bins`.
struct OrderProblem {
  int64_t bins, edges;
  int32_t index_type;
};

struct OrderBuffers {
  const void* index;
  int32_t* sorted_index;
  int32_t* order;  // where each of those stood; equal ones keep their order
  void* workspace;
  size_t workspace_bytes;
};

// For each k in turn, with e = order[k]:
//   output[index[k]] = reduce(output[index[k]], rows[sources[e]] * weights[e])
// `index` must ascend. As everywhere, negative ones wrap and bad ones are skipped. A bad source reads zeros.
struct MessageProblem {
  int64_t bins, width;         // of the data and the output
  int64_t rows, edges;         // `rows` has the data's width
  int64_t weight_rows, heads;  // `edges` or 1; a head scales width / heads adjacent columns
  int32_t value_type, index_type, source_type;
  int32_t reduction, include_self;
};

struct MessageBuffers {
  const void *data, *index;
  const int32_t* order;
  const void *rows, *sources, *weights;
  void* output;
  void* workspace;
  size_t workspace_bytes;
};

// nullptr, or a static sentence that says what is wrong.
const char* validate(const OrderProblem& problem);
const char* validate(const MessageProblem& problem);

// What suffices for these and all smaller dimensions.
size_t workspace_bound(const OrderProblem& problem);
size_t workspace_bound(const MessageProblem& problem, const Tuning& tuning = {});

trtscatter_status launch(const OrderProblem& problem, const OrderBuffers& buffers, void* stream);
trtscatter_status launch(const MessageProblem& problem, const MessageBuffers& buffers, void* stream,
                         const Tuning& tuning = {}, Kernel* chosen = nullptr);

// The scatter that would take the stored messages.
trtscatter_problem as_scatter(const OrderProblem& problem);
trtscatter_problem as_scatter(const MessageProblem& problem);

// A key's position is the row of its source.
constexpr int32_t kRowBits = 32;

Plan choose(const MessageProblem& problem, bool aligned, const Tuning& tuning);

// The bins' starts are at 0.
struct MessageScratch {
  size_t values, keys, weights, end;  // `weights`: for each key its one weight, or else its edge
};

MessageScratch place_scratch(const MessageProblem& problem, int64_t starts);

}  // namespace trtscatter
