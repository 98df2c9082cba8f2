#include "base/tensor.h"

#include "base/util.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [SLEY_DTYPE_NONE] = {"no type", 0}, [SLEY_F32] = {"fp32", 4},   [SLEY_F16] = {"fp16", 2},
    [SLEY_BF16] = {"bf16", 2},          [SLEY_F64] = {"fp64", 8},   [SLEY_I8] = {"int8", 1},
    [SLEY_I16] = {"int16", 2},          [SLEY_I32] = {"int32", 4},  [SLEY_I64] = {"int64", 8},
    [SLEY_U8] = {"uint8", 1},           [SLEY_U16] = {"uint16", 2}, [SLEY_U32] = {"uint32", 4},
    [SLEY_U64] = {"uint64", 8},         [SLEY_BOOL] = {"bool", 1},  [SLEY_F8E4M3] = {"fp8e4m3", 1},
    [SLEY_F8E5M2] = {"fp8e5m2", 1},
};

size_t sley_dtype_size(sley_dtype dtype)
{
    return (size_t)dtype < SLEY_COUNT(dtypes) ? dtypes[dtype].size : 0;
}

const char *sley_dtype_name(sley_dtype dtype)
{
    return (size_t)dtype < SLEY_COUNT(dtypes) ? dtypes[dtype].name : "an unknown type";
}

sley_tensor sley_tensor_dense(const void *data, sley_dtype dtype, int ndim, const int64_t *shape)
{
    sley_tensor view = {.data = (void *)data, .dtype = dtype, .ndim = ndim};
    if (ndim < 0 || ndim > SLEY_MAX_DIMS || !shape)
        return view;
    uint64_t stride = 1; /* unsigned, so that a shape which the check will refuse can wrap */
    for (int d = ndim - 1; d >= 0; d--) {
        view.shape[d] = shape[d];
        view.stride[d] = (int64_t)stride;
        stride *= (uint64_t)shape[d];
    }
    return view;
}

sley_tensor sley_vector(const void *data, sley_dtype dtype, int64_t length)
{
    return sley_tensor_dense(data, dtype, 1, &length);
}

sley_tensor sley_matrix(const void *data, sley_dtype dtype, int64_t rows, int64_t cols)
{
    return sley_tensor_dense(data, dtype, 2, (const int64_t[]){rows, cols});
}

sley_tensor sley_transposed(sley_tensor view)
{
    sley_tensor swapped = view;
    if (view.ndim < 2 || view.ndim > SLEY_MAX_DIMS)
        return swapped;
    for (int i = 0; i < 2; i++) {
        swapped.shape[view.ndim - 1 - i] = view.shape[view.ndim - 2 + i];
        swapped.stride[view.ndim - 1 - i] = view.stride[view.ndim - 2 + i];
    }
    return swapped;
}

static bool within_limits(const sley_tensor *view)
{
    int64_t elements = 1;
    int64_t reach = 0;
    for (int d = 0; d < view->ndim; d++) {
        int64_t length = sley_max(view->shape[d], 1);
        int64_t step = 0;
        if (view->stride[d] < -SLEY_MAX_EXTENT || view->stride[d] > SLEY_MAX_EXTENT ||
            __builtin_mul_overflow(elements, length, &elements) || elements > SLEY_MAX_EXTENT ||
            __builtin_mul_overflow(length - 1, llabs(view->stride[d]), &step) ||
            step > SLEY_MAX_EXTENT)
            return false;
        reach += step;
    }
    return reach * (int64_t)sley_dtype_size(view->dtype) <= SLEY_MAX_EXTENT;
}

/* Fails with a message that still lacks its subject. */
static sley_status check_view(const sley_tensor *view)
{
    if (!view)
        return sley_fail(SLEY_EINVAL, "is null");
    if (sley_dtype_size(view->dtype) == 0)
        return sley_fail(SLEY_EINVAL, "has dtype %d, which is not a type", (int)view->dtype);
    if (view->ndim < 0 || view->ndim > SLEY_MAX_DIMS)
        return sley_fail(SLEY_EINVAL, "has %d dimensions; the limit is %d", view->ndim,
                         SLEY_MAX_DIMS);
    if (view->memory == SLEY_MEMORY_CUDA)
        return sley_fail(SLEY_EUNSUPPORTED, "is in CUDA memory, which this call does not take");
    if (view->memory != SLEY_MEMORY_HOST)
        return sley_fail(SLEY_EINVAL, "is in memory of unknown kind %d", (int)view->memory);
    for (int d = 0; d < view->ndim; d++) {
        if (view->shape[d] < 0)
            return sley_fail(SLEY_EINVAL, "has length %" PRId64 " in dimension %d", view->shape[d],
                             d);
    }
    if (!within_limits(view))
        return sley_fail(SLEY_EINVAL, "has more than 2^56 elements, or spans more than 2^56 bytes");
    if (!view->data && sley_tensor_count(view, view->ndim) > 0)
        return sley_fail(SLEY_EINVAL, "is not empty, but its data is null");
    return SLEY_OK;
}

sley_status sley_tensor_check(const sley_tensor *view, const char *name, int64_t index)
{
    sley_status st = check_view(view);
    if (st == SLEY_OK)
        return st;
    if (index < 0)
        return sley_fail(st, "%s %s", name, sley_last_error());
    return sley_fail(st, "%s[%" PRId64 "] %s", name, index, sley_last_error());
}

int64_t sley_tensor_count(const sley_tensor *view, int dims)
{
    int64_t count = 1;
    for (int d = 0; d < dims; d++)
        count *= view->shape[d];
    return count;
}

struct sley_span sley_tensor_span(const sley_tensor *view)
{
    int64_t size = (int64_t)sley_dtype_size(view->dtype);
    struct sley_span span = {(uintptr_t)view->data, (uintptr_t)view->data + (uintptr_t)size};
    for (int d = 0; d < view->ndim; d++) {
        if (view->shape[d] == 0)
            return (struct sley_span){0, 0};
        int64_t reach = (view->shape[d] - 1) * view->stride[d] * size;
        *(reach < 0 ? &span.low : &span.high) += (uintptr_t)reach;
    }
    return span;
}

bool sley_tensor_distinct(const sley_tensor *view)
{
    if (sley_tensor_count(view, view->ndim) == 0)
        return true;
    /* Each dimension must step past all that the dimensions with smaller steps reach. */
    for (int d = 0; d < view->ndim; d++) {
        int64_t reach = 0;
        for (int e = 0; e < view->ndim; e++) {
            if (e != d && llabs(view->stride[e]) <= llabs(view->stride[d]))
                reach += (view->shape[e] - 1) * llabs(view->stride[e]);
        }
        if (view->shape[d] > 1 && llabs(view->stride[d]) <= reach)
            return false;
    }
    return true;
}

static bool fills(const sley_tensor *view, struct sley_span span)
{
    size_t bytes = (size_t)sley_tensor_count(view, view->ndim) * sley_dtype_size(view->dtype);
    return bytes == span.high - span.low && sley_tensor_distinct(view);
}

bool sley_tensors_collide(const sley_tensor *a, const sley_tensor *b)
{
    struct sley_span in_a = sley_tensor_span(a);
    struct sley_span in_b = sley_tensor_span(b);
    return sley_spans_overlap(in_a, in_b) &&
           (a->data == b->data || (fills(a, in_a) && fills(b, in_b)));
}
