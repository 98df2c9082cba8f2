/* A checked view as rows: all its dimensions before the last count, in row-major order. */
#ifndef SLEY_FUSED_ROWS_H
#define SLEY_FUSED_ROWS_H

#include "base/tensor.h"

static inline int64_t sley_view_rows(const sley_tensor *view)
{
    return sley_tensor_count(view, view->ndim - 1);
}

static inline int64_t sley_view_width(const sley_tensor *view)
{
    return view->shape[view->ndim - 1];
}

/* Elements from one column to the next. */
static inline int64_t sley_view_step(const sley_tensor *view)
{
    return view->stride[view->ndim - 1];
}

/* The start of a row of a view that is not empty. */
static inline char *sley_view_row(const sley_tensor *view, int64_t row, int64_t element_bytes)
{
    int64_t offset = 0;
    for (int d = view->ndim - 2; d > 0; d--) {
        offset += row % view->shape[d] * view->stride[d];
        row /= view->shape[d];
    }
    return (char *)view->data + (offset + row * view->stride[0]) * element_bytes;
}

#endif
