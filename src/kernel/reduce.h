/* Element-wise reductions in the one order that Sley promises. */
#ifndef SLEY_KERNEL_REDUCE_H
#define SLEY_KERNEL_REDUCE_H

#include "kernel/family.h"

#include <sley/collective.h>

/* dst[i] = src[0][i] op src[1][i] op ... as a pairwise tree: a range of sources is split at the
 * largest power of two below its length, and the halves are combined. */
struct sley_reduction {
    void *dst;            /* any alignment; may be one of the sources, if the types are the same */
    void *copy;           /* null, or a second destination that receives the same bytes */
    sley_dtype dst_dtype; /* `src_dtype`; a sum may also mix fp32, fp16 and bf16 */
    sley_dtype src_dtype;
    sley_op op;
    int sources;            /* 1 to SLEY_MAX_RANKS */
    const void *const *src; /* any alignment */
    size_t count;
};

/* 16-bit floats are combined in fp32 and rounded once, to nearest even. Every NaN leaves as the
 * positive quiet NaN with no payload. All families give the same bits. Touches nothing past
 * `count`. The caller has set the default floating-point mode. */
void sley_reduce_local(const struct sley_family *family, const struct sley_reduction *reduction);

/* The rest is what an instruction set supplies. */

#define SLEY_REDUCE_FAN_IN 8

/* A reduction of at most SLEY_REDUCE_FAN_IN sources, in one pass. */
typedef void sley_reduce_fn(void *dst, void *copy, const void *const *src, int sources,
                            size_t count);

struct sley_reduce_kernels {
    sley_reduce_fn *run[SLEY_MAX + 1][SLEY_U64 + 1][SLEY_U64 + 1]; /* [op][from][to] */
    const struct sley_reduce_kernels *rest;                        /* serves the null entries */
};

extern const struct sley_reduce_kernels sley_reduce_portable;
extern const struct sley_reduce_kernels sley_reduce_avx2;
extern const struct sley_reduce_kernels sley_reduce_avx512;

#endif
