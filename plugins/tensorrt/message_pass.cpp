// TrtScatterMessages: gathers rows, scales them and reduces them.
#include <algorithm>

#include "messages.h"
#include "operation.h"

namespace trtscatter::plugin {
namespace {

enum : int32_t { kData, kIndices, kPositions, kRows, kSources, kWeights };

constexpr int32_t kRanks[] = {2, 1, 1, 2, 1, 2};
constexpr int32_t kEdgeLists[] = {kIndices, kPositions, kSources};

MessageProblem problem_of(const Options& options, const Tensors& inputs) noexcept {
  const int64_t *data = inputs[kData].dims.d, *weights = inputs[kWeights].dims.d;
  return {data[0],
          data[1],
          inputs[kRows].dims.d[0],
          inputs[kIndices].dims.d[0],
          weights[0],
          weights[1],
          kernel_type(inputs[kData].type),
          kernel_type(inputs[kIndices].type),
          kernel_type(inputs[kSources].type),
          options.reduction,
          options.include_self};
}

const char* check_ranks(const Options&, const Tensors& inputs) noexcept {
  for (int32_t i = kData; i <= kWeights; ++i) {
    if (inputs[i].dims.nbDims != kRanks[i]) {
      return "data, rows and weights must have two dimensions; indices, order and sources one";
    }
  }
  return nullptr;
}

void fill_unknown(const Options&, Tensors& inputs) noexcept {
  const auto fill = [&](int32_t input, int32_t axis, int64_t size) {
    if (inputs[input].dims.d[axis] < 0) inputs[input].dims.d[axis] = size;
  };
  int64_t edges = -1;
  for (const int32_t i : kEdgeLists) edges = std::max(edges, inputs[i].dims.d[0]);
  if (edges < 0) edges = std::max<int64_t>(inputs[kWeights].dims.d[0], 0);
  for (const int32_t i : kEdgeLists) fill(i, 0, edges);
  fill(kWeights, 0, 1);
  fill(kWeights, 1, 1);
  const int64_t width = std::max<int64_t>({inputs[kData].dims.d[1], inputs[kRows].dims.d[1], 0});
  for (const int32_t i : {kData, kRows}) fill(i, 0, 0), fill(i, 1, width);
}

// The weights do not bear on the workspace.
void fit_maxima(const Options&, Tensors& inputs) noexcept {
  int64_t edges = INT64_MAX;
  for (const int32_t i : kEdgeLists) edges = std::min(edges, inputs[i].dims.d[0]);
  for (const int32_t i : kEdgeLists) inputs[i].dims.d[0] = edges;
  inputs[kData].dims.d[1] = inputs[kRows].dims.d[1] = std::min(inputs[kData].dims.d[1], inputs[kRows].dims.d[1]);
  inputs[kWeights].dims.d[0] = inputs[kWeights].dims.d[1] = 1;
}

const char* check(const Options& options, const Tensors& inputs, size_t& workspace_bytes) noexcept {
  const MessageProblem problem = problem_of(options, inputs);
  for (const int32_t i : kEdgeLists) {
    if (inputs[i].dims.d[0] != problem.edges) return "indices, order and sources must have one length";
  }
  if (inputs[kRows].dims.d[1] != problem.width) return "rows must be as wide as data";
  if (const char* why = validate(problem)) return why;
  workspace_bytes = workspace_bound(problem);
  return nullptr;
}

trtscatter_status run(const Options& options, const Tensors& inputs, const Launch& at, size_t bytes) noexcept {
  const void* const* in = at.inputs;
  const MessageBuffers buffers{in[kData],     in[kIndices], static_cast<const int32_t*>(in[kPositions]),
                               in[kRows],     in[kSources], in[kWeights],
                               at.outputs[0], at.workspace, bytes};
  return launch(problem_of(options, inputs), buffers, at.stream);
}

}  // namespace

const Operation kMessages{"TrtScatterMessages",
                          kReduction | kIncludeSelf,
                          6,
                          {{"data", Types::kFloat},
                           {"indices", Types::kIndex},
                           {"order", Types::kInt32},
                           {"rows", Types::kOfData},
                           {"sources", Types::kIndex},
                           {"weights", Types::kOfData}},
                          1,
                          {{Types::kOfData, kData}},
                          "the layer takes six inputs: data, indices, order, rows, sources, weights",
                          "the layer has one output",
                          check_ranks,
                          fill_unknown,
                          fit_maxima,
                          check,
                          run};

}  // namespace trtscatter::plugin
