/* Element types and strided views of memory. */
#ifndef SLEY_TENSOR_H
#define SLEY_TENSOR_H

#include <sley/core.h>

#define SLEY_MAX_DIMS 8

typedef enum sley_dtype {
    SLEY_DTYPE_NONE = 0,
    SLEY_F32 = 1,
    SLEY_F16 = 2,
    SLEY_BF16 = 3,
    SLEY_F64 = 4,
    SLEY_I8 = 5,
    SLEY_I16 = 6,
    SLEY_I32 = 7,
    SLEY_I64 = 8,
    SLEY_U8 = 9,
    SLEY_U16 = 10,
    SLEY_U32 = 11,
    SLEY_U64 = 12,
    SLEY_BOOL = 13,   /* a byte; any but 0 is true */
    SLEY_F8E4M3 = 14, /* has no infinity: what rounds to more than 448 becomes 448 */
    SLEY_F8E5M2 = 15
} sley_dtype;

typedef enum sley_memory {
    SLEY_MEMORY_HOST = 0,
    SLEY_MEMORY_CUDA = 1 /* see <sley/cuda.h> */
} sley_memory;

/* A view of memory that the caller owns. Element (i0, i1, ...) lies sum(i[d] * stride[d])
 * elements from `data`, which may have any alignment, and may be null when the view is empty.
 * Strides may be negative, and zero in a view that is only read. Calls copy the view itself. */
typedef struct sley_tensor {
    void *data;
    sley_dtype dtype;
    int32_t ndim;
    sley_memory memory;
    int32_t device; /* which device of that kind; 0 for the host */
    int64_t shape[SLEY_MAX_DIMS];
    int64_t stride[SLEY_MAX_DIMS];
} sley_tensor;

/* Bytes in one element, or 0 if `dtype` is not a type. */
SLEY_API size_t sley_dtype_size(sley_dtype dtype);

/* A short name such as "bf16" or "int32". Never null. */
SLEY_API const char *sley_dtype_name(sley_dtype dtype);

/* A dense row-major view of host memory. A bad `ndim` is reported by the call that uses it. */
SLEY_API sley_tensor sley_tensor_dense(const void *data, sley_dtype dtype, int ndim,
                                       const int64_t *shape);

/* The same, with one dimension and with two. */
SLEY_API sley_tensor sley_vector(const void *data, sley_dtype dtype, int64_t length);
SLEY_API sley_tensor sley_matrix(const void *data, sley_dtype dtype, int64_t rows, int64_t cols);

/* `view` with its last two dimensions swapped. No data moves. */
SLEY_API sley_tensor sley_transposed(sley_tensor view);

/* Convert `count` elements of host memory between the floating types, rounding once to
 * nearest even. The buffers must not overlap. */
SLEY_API sley_status sley_convert(void *dst, sley_dtype dst_dtype, const void *src,
                                  sley_dtype src_dtype, size_t count);

#endif
