#include "plan.h"

namespace {

// Far above any memory, and low enough that sizes in bytes cannot overflow.
constexpr int64_t kMostElements = int64_t{1} << 48;

// Empty dimensions count as 1, so that every stride is in range too.
bool too_large(const int64_t* shape, int32_t rank) {
  int64_t product = 1;
  for (int32_t d = 0; d < rank; ++d) {
    if (shape[d] > kMostElements / product) return true;
    if (shape[d] > 0) product *= shape[d];
  }
  return false;
}

}  // namespace

const char* trtscatter_validate(const trtscatter_problem* problem) {
  if (!problem) return "the problem is NULL";
  const trtscatter_problem& p = *problem;
  if (p.rank < 1 || p.rank > TRTSCATTER_MAX_RANK) return "the rank must be between 1 and 8";
  if (p.axis < 0 || p.axis >= p.rank) return "the axis is outside the rank";
  if (p.value_type < TRTSCATTER_FLOAT32 || p.value_type > TRTSCATTER_INT64) {
    return "the values must be float32, float16, bfloat16, int32 or int64";
  }
  if (p.index_type != TRTSCATTER_INT32 && p.index_type != TRTSCATTER_INT64) {
    return "the index must be int32 or int64";
  }
  if (p.reduction < TRTSCATTER_OVERWRITE || p.reduction > TRTSCATTER_MEAN) return "the reduction is unknown";
  if (p.include_self != 0 && p.include_self != 1) return "include_self must be 0 or 1";
  if (p.deterministic != 0 && p.deterministic != 1) return "deterministic must be 0 or 1";
  for (int32_t d = 0; d < p.rank; ++d) {
    if (p.data_shape[d] < 0 || p.index_shape[d] < 0 || p.updates_shape[d] < 0) return "a dimension is negative";
    if (p.index_shape[d] != p.updates_shape[d] && p.index_shape[d] != 1) {
      return "each dimension of the index must be that of the updates, or 1";
    }
    if (d != p.axis && p.updates_shape[d] > p.data_shape[d]) {
      return "the updates are larger than the data on an axis other than the scatter axis";
    }
  }
  if (too_large(p.data_shape, p.rank) || too_large(p.updates_shape, p.rank)) {
    return "a tensor has more than 2^48 elements";
  }
  if (trtscatter::needs_fixed_order(p)) {
    const trtscatter::Layout layout = trtscatter::make_layout(p);
    if (!layout.writes_nothing() && !trtscatter::sort_shape(layout).fits()) {
      return "too large to be deterministic: an index's target and position must fit in 64 bits together";
    }
  }
  return nullptr;
}
