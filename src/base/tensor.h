/* Checks and arithmetic on the caller's views. */
#ifndef SLEY_BASE_TENSOR_H
#define SLEY_BASE_TENSOR_H

#include <sley/tensor.h>

/* No view has more elements than this, or spans more bytes, so sums of offsets cannot overflow. */
#define SLEY_MAX_EXTENT (INT64_C(1) << 56)

/* The addresses that a view touches lie in [low, high). Both are 0 when it is empty. */
struct sley_span {
    uintptr_t low, high;
};

/* Refuse a view that is malformed, too large or not in host memory. The message calls it `name`,
 * or `name[index]` if the index is not negative. */
sley_status sley_tensor_check(const sley_tensor *view, const char *name, int64_t index);

/* A view that may be in device memory, as the checks take it. They never touch the data. */
static inline sley_tensor sley_tensor_as_host(const sley_tensor *view)
{
    sley_tensor copy = *view;
    if (copy.memory == SLEY_MEMORY_CUDA)
        copy.memory = SLEY_MEMORY_HOST;
    return copy;
}

/* The rest take checked views. */

/* The product of the first `dims` dimensions. */
int64_t sley_tensor_count(const sley_tensor *view, int dims);

struct sley_span sley_tensor_span(const sley_tensor *view);

/* Whether the strides keep every element at an address of its own, as a written view needs. */
bool sley_tensor_distinct(const sley_tensor *view);

/* Whether two views certainly share a byte. Views that merely interleave do not count. */
bool sley_tensors_collide(const sley_tensor *a, const sley_tensor *b);

static inline bool sley_spans_overlap(struct sley_span a, struct sley_span b)
{
    return a.low < b.high && b.low < a.high;
}

/* The types that the matmul takes. */
static inline bool sley_dtype_is_matmul(sley_dtype dtype)
{
    return dtype == SLEY_F32 || dtype == SLEY_F16 || dtype == SLEY_BF16;
}

static inline bool sley_dtype_is_fp8(sley_dtype dtype)
{
    return dtype == SLEY_F8E4M3 || dtype == SLEY_F8E5M2;
}

static inline bool sley_dtype_is_real(sley_dtype dtype)
{
    return sley_dtype_is_matmul(dtype) || dtype == SLEY_F64 || sley_dtype_is_fp8(dtype);
}

#endif
