// The C interface of the scatter kernels. It needs neither CUDA's nor TensorRT's headers.
#ifndef TRTSCATTER_H
#define TRTSCATTER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TRTSCATTER_MAX_RANK 8

// The numbers of these enums are stored in engines: never change one.
typedef enum {
  TRTSCATTER_OVERWRITE = 0,  // the last write wins
  TRTSCATTER_ADD = 1,
  TRTSCATTER_MUL = 2,
  TRTSCATTER_MAX = 3,
  TRTSCATTER_MIN = 4,
  TRTSCATTER_MEAN = 5,  // integers round down, as in PyTorch
} trtscatter_reduction;

typedef enum {
  TRTSCATTER_FLOAT32 = 0,
  TRTSCATTER_FLOAT16 = 1,
  TRTSCATTER_BFLOAT16 = 2,
  TRTSCATTER_INT32 = 3,
  TRTSCATTER_INT64 = 4,
} trtscatter_type;

typedef enum {
  TRTSCATTER_OK = 0,
  TRTSCATTER_INVALID_ARGUMENT = 1,
  TRTSCATTER_WORKSPACE_TOO_SMALL = 2,
  TRTSCATTER_CUDA_ERROR = 3,
} trtscatter_status;

// ScatterElements over dense row-major tensors of one rank.
// Off `axis`, updates_shape[d] <= data_shape[d]; on `axis` it is free.
// index_shape[d] is updates_shape[d], or 1 to use one index along all of d.
typedef struct {
  int32_t rank;
  int32_t axis;  // in [0, rank)
  int64_t data_shape[TRTSCATTER_MAX_RANK];
  int64_t index_shape[TRTSCATTER_MAX_RANK];
  int64_t updates_shape[TRTSCATTER_MAX_RANK];
  int32_t value_type;     // trtscatter_type
  int32_t index_type;     // TRTSCATTER_INT32 or TRTSCATTER_INT64
  int32_t reduction;      // trtscatter_reduction
  int32_t include_self;   // 0: an element that receives an update forgets the data's value
  int32_t deterministic;  // 1: equal inputs give equal bits
} trtscatter_problem;

// NULL when the problem is valid, else a static sentence that says what is wrong. Makes no CUDA call.
const char* trtscatter_validate(const trtscatter_problem* problem);

// Bytes of scratch memory that suffice for this problem and for each one whose dimensions are no
// larger, on any device, so that a caller can size it from a profile's maxima. Makes no CUDA call.
size_t trtscatter_workspace_size(const trtscatter_problem* problem);

// Writes all of `output`, which has data's shape and may be `data` itself. Negative indices wrap.
// An index outside [-size, size) is skipped; `bad_count` (device memory, may be NULL) is set to the
// number of such elements of `index`, saturating. Neither allocates nor synchronises.
trtscatter_status trtscatter_launch(const trtscatter_problem* problem, const void* data,
                                    const void* index, const void* updates, void* output,
                                    int32_t* bad_count, void* workspace, size_t workspace_bytes,
                                    void* cuda_stream);

#ifdef __cplusplus
}
#endif

#endif
