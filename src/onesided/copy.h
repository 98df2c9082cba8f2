/* A copy between two strided views, reduced to as few and as long runs as their strides allow. */
#ifndef SLEY_ONESIDED_COPY_H
#define SLEY_ONESIDED_COPY_H

#include "onesided/rows.h"

#include <sley/tensor.h>

struct sley_copy {
    char *dst;
    const char *src;
    int64_t bytes; /* in all */
    int64_t run;   /* bytes that are contiguous on both sides */
    int ndim;
    struct sley_axis axes[SLEY_MAX_DIMS]; /* that repeat the run, the innermost first */
};

/* The views are checked, and agree in type and shape. */
void sley_copy_describe(struct sley_copy *copy, const sley_tensor *dst, const sley_tensor *src);

static inline void sley_copy_describe_run(struct sley_copy *copy, void *dst, const void *src,
                                          int64_t bytes)
{
    copy->dst = dst;
    copy->src = src;
    copy->bytes = copy->run = bytes;
    copy->ndim = 0;
}

/* A copy's bytes are numbered from 0, so that it can be cut anywhere. These are the most rows that
 * start at byte `from` and end by byte `to`, which is greater. */
struct sley_rows sley_copy_rows_at(const struct sley_copy *copy, int64_t from, int64_t to);

/* Whether it would leave every byte where it is. */
bool sley_copy_stays(const struct sley_copy *copy);

/* Carry it out, with both sides in reach of plain loads and stores. */
void sley_copy_run(const struct sley_copy *copy);

#endif
