// A problem of any rank, seen as updates of shape (outer, length, inner).
//
// A lane is one (outer, inner) position: an independent 1-D scatter of `length` updates into `bins` elements.
// A group is the lanes that share their indices, such as the columns of a row. A cell is one bin of one group.
#pragma once

#include <cstdint>

#include "trtscatter.h"

namespace trtscatter {

constexpr int kVector = 4;  // lanes that one thread takes where the layout has whole rows

// The updates' dimensions on one side of the axis, innermost first, merged where strides allow.
struct Dims {
  int32_t rank;
  int64_t size[TRTSCATTER_MAX_RANK - 1];
  int64_t data_stride[TRTSCATTER_MAX_RANK - 1];
  int64_t group_stride[TRTSCATTER_MAX_RANK - 1];  // 0 where the index is shared
};

struct Layout {
  int64_t outer, length, inner;
  int64_t index_outer, index_length, index_inner;
  int64_t bins, bin_stride, data_size;
  Dims before, after;
  bool whole_rows;  // every kVector adjacent lanes share a group and are aligned neighbours in the data

  int64_t lanes() const { return outer * inner; }
  int64_t groups() const { return index_outer * index_inner; }
  int64_t updates_size() const { return lanes() * length; }
  int64_t index_size() const { return groups() * index_length; }
  bool writes_nothing() const { return updates_size() == 0 || data_size == 0; }
};

Layout make_layout(const trtscatter_problem& problem);

// The scatter, with the same index, into one int64 per cell. It counts updates or finds the last one.
trtscatter_problem cell_problem(const trtscatter_problem& problem, trtscatter_reduction reduction);

}  // namespace trtscatter
