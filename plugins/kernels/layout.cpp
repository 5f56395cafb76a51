#include "layout.h"

namespace trtscatter {
namespace {

struct Sizes {
  int64_t updates = 1, index = 1;
};

// Takes dimensions [first, last) and moves `data_stride` past them.
Sizes collapse(const trtscatter_problem& p, int first, int last, int64_t& data_stride, Dims& dims) {
  Sizes sizes;
  for (int d = last - 1; d >= first; --d) {
    const int64_t size = p.updates_shape[d];
    const int64_t group_stride = p.index_shape[d] == 1 ? 0 : sizes.index;
    const int top = dims.rank - 1;
    if (size != 1) {
      if (top >= 0 && data_stride == dims.data_stride[top] * dims.size[top] &&
          group_stride == dims.group_stride[top] * dims.size[top]) {
        dims.size[top] *= size;
      } else {
        dims.size[dims.rank] = size;
        dims.data_stride[dims.rank] = data_stride;
        dims.group_stride[dims.rank++] = group_stride;
      }
    }
    data_stride *= p.data_shape[d];
    sizes.updates *= size;
    sizes.index *= p.index_shape[d];
  }
  return sizes;
}

// The strides before the axis are multiples of bin_stride.
bool has_whole_rows(const Layout& layout) {
  const Dims& dims = layout.after;
  if (dims.rank == 0 || dims.size[0] % kVector || dims.data_stride[0] != 1 || dims.group_stride[0] != 0) return false;
  for (int d = 1; d < dims.rank; ++d) {
    if (dims.data_stride[d] % kVector) return false;
  }
  return layout.bin_stride % kVector == 0;
}

}  // namespace

Layout make_layout(const trtscatter_problem& p) {
  Layout layout{};
  int64_t stride = 1;
  const Sizes after = collapse(p, p.axis + 1, p.rank, stride, layout.after);
  layout.bins = p.data_shape[p.axis];
  layout.bin_stride = stride;
  stride *= layout.bins;
  const Sizes before = collapse(p, 0, p.axis, stride, layout.before);
  layout.data_size = stride;
  layout.outer = before.updates;
  layout.length = p.updates_shape[p.axis];
  layout.inner = after.updates;
  layout.index_outer = before.index;
  layout.index_length = p.index_shape[p.axis];
  layout.index_inner = after.index;
  layout.whole_rows = has_whole_rows(layout);
  return layout;
}

trtscatter_problem cell_problem(const trtscatter_problem& problem, trtscatter_reduction reduction) {
  trtscatter_problem cells = problem;
  for (int d = 0; d < problem.rank; ++d) {
    if (d != problem.axis) cells.data_shape[d] = cells.updates_shape[d] = problem.index_shape[d];
  }
  cells.value_type = TRTSCATTER_INT64;
  cells.reduction = reduction;
  cells.include_self = 1;
  return cells;
}

}  // namespace trtscatter
