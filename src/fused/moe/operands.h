/* The views that dispatch and combine take: checking them, and reaching their elements. */
#ifndef SLEY_FUSED_MOE_OPERANDS_H
#define SLEY_FUSED_MOE_OPERANDS_H

#include "comm/comm.h"

#include <sley/tensor.h>

#include <string.h>

/* Sets of types. */
#define SLEY_TYPE(dtype) (1U << (dtype))
#define SLEY_INDEX_TYPES (SLEY_TYPE(SLEY_I32) | SLEY_TYPE(SLEY_I64))
#define SLEY_MATMUL_TYPES (SLEY_TYPE(SLEY_F32) | SLEY_TYPE(SLEY_F16) | SLEY_TYPE(SLEY_BF16))

struct sley_operand_rule {
    const char *name;
    const sley_tensor *given; /* may be null */
    sley_tensor *copy;        /* zeroed if it is */
    int ndim;                 /* 1 or 2 */
    unsigned types;           /* 0 for any */
    bool written;             /* and so apart from all the others */
    bool adjacent;            /* the elements of a row are */
};

sley_status sley_operands_read(const sley_comm *comm, const struct sley_operand_rule *rules,
                               int count);

static inline bool sley_operand_given(const sley_tensor *view)
{
    return view->ndim > 0;
}

/* If the view was given, its dimension `dim` must be `wanted`, which `source` explains. */
sley_status sley_operand_check_length(const sley_tensor *view, const char *name, int dim,
                                      int64_t wanted, const char *source);

/* Element [row][column] of a view whose elements have `size` bytes. A vector has column 0. */
static inline char *sley_operand_at(const sley_tensor *view, int64_t size, int64_t row,
                                    int64_t column)
{
    return (char *)view->data + (row * view->stride[0] + column * view->stride[1]) * size;
}

/* These two take either of SLEY_INDEX_TYPES. */
static inline int64_t sley_index_load(const sley_tensor *view, int64_t row, int64_t column)
{
    int64_t wide = 0;
    int32_t narrow = 0;
    if (view->dtype == SLEY_I64)
        memcpy(&wide, sley_operand_at(view, sizeof wide, row, column), sizeof wide);
    else
        memcpy(&narrow, sley_operand_at(view, sizeof narrow, row, column), sizeof narrow);
    return wide + narrow;
}

static inline void sley_index_store(const sley_tensor *view, int64_t row, int64_t column,
                                    int32_t value)
{
    int64_t wide = value;
    if (view->dtype == SLEY_I64)
        memcpy(sley_operand_at(view, sizeof wide, row, column), &wide, sizeof wide);
    else
        memcpy(sley_operand_at(view, sizeof value, row, column), &value, sizeof value);
}

#endif
