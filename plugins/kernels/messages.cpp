#include "messages.h"

#include <algorithm>

namespace trtscatter {
namespace {

constexpr int64_t kLineBytes = 128;  // narrower passes would waste the cache's lines

// Past this, Kernel::kSparse does without them.
int64_t most_starts(const MessageProblem& problem, const Tuning& tuning) {
  return 4 * problem.edges + tuning.dense_bytes / 8;
}

// A row is read once for each of its edges. A pass over few columns finds it in the cache again.
int64_t cached_columns(const MessageProblem& problem, const Tuning& tuning) {
  const auto each = static_cast<int64_t>(value_bytes(problem.value_type));
  if (problem.edges < 2 * problem.rows) return problem.width;
  for (int64_t columns = problem.width;; columns /= 2) {
    if (problem.rows * columns * each <= tuning.cached_bytes) return columns;
    if (columns * each % (2 * kLineBytes)) return problem.width;
  }
}

}  // namespace

trtscatter_problem as_scatter(const MessageProblem& p) {
  return {2,           0, {p.bins, p.width}, {p.edges, 1}, {p.edges, p.width}, p.value_type, p.index_type,
          p.reduction, p.include_self, 0};
}

trtscatter_problem as_scatter(const OrderProblem& p) {
  return {1, 0, {p.bins}, {p.edges}, {p.edges}, TRTSCATTER_INT32, p.index_type, TRTSCATTER_OVERWRITE, 1, 0};
}

const char* validate(const OrderProblem& problem) {
  const trtscatter_problem scatter = as_scatter(problem);
  if (const char* why = trtscatter_validate(&scatter)) return why;
  return std::max(problem.bins, problem.edges) > INT32_MAX ? "bins and edges must number less than 2^31" : nullptr;
}

const char* validate(const MessageProblem& p) {
  const trtscatter_problem scatter = as_scatter(p);
  if (const char* why = trtscatter_validate(&scatter)) return why;
  if (const char* why = validate(OrderProblem{p.bins, p.edges, p.source_type})) return why;
  if (!is_float(p.value_type)) return "the values must be float32, float16 or bfloat16";
  if (p.reduction == TRTSCATTER_OVERWRITE || p.reduction == TRTSCATTER_MUL) {
    return "the reduction must be add, mean, max or min";
  }
  if (p.rows < 0 || p.rows > INT32_MAX || p.width > INT32_MAX) return "rows and columns must number less than 2^31";
  if (p.weight_rows != p.edges && p.weight_rows != 1) return "the weights must have a row for each edge, or one row";
  if (p.heads < 0 || (p.width > 0 && (p.heads == 0 || p.width % p.heads))) {
    return "the columns of the weights must divide those of the rows";
  }
  return nullptr;
}

Plan choose(const MessageProblem& problem, bool aligned, const Tuning& tuning) {
  const Layout layout = make_layout(as_scatter(problem));
  if (layout.writes_nothing()) return {};
  Plan plan = sparse_plan(layout, aligned && problem.width / problem.heads % kVector == 0);
  if (problem.bins < most_starts(problem, tuning)) plan.kernel = Kernel::kSorted;
  plan.sort.position_bits = kRowBits;
  plan.sort.columns = cached_columns(problem, tuning);
  return plan;
}

MessageScratch place_scratch(const MessageProblem& problem, int64_t starts) {
  MessageScratch at;
  at.values = bytes(starts, 8);
  at.keys = at.values + bytes(problem.width * sort_shape(make_layout(as_scatter(problem))).tiles, sizeof(float));
  at.weights = at.keys + bytes(problem.edges, 8);
  at.end = at.weights + bytes(problem.edges, 4);
  return at;
}

size_t workspace_bound(const OrderProblem& problem) {
  const trtscatter_problem scatter = as_scatter(problem);
  return problem.edges ? with_slack(place_scratch(scatter, sparse_plan(make_layout(scatter), false)).end) : 0;
}

size_t workspace_bound(const MessageProblem& problem, const Tuning& tuning) {
  return with_slack(place_scratch(problem, std::min(problem.bins + 1, most_starts(problem, tuning))).end);
}

}  // namespace trtscatter
