/* Element-wise reductions in the one order that Sley promises. */
#ifndef SLEY_KERNEL_REDUCE_H
#define SLEY_KERNEL_REDUCE_H

#include "base/tensor.h"
#include "kernel/family.h"

#include <sley/collective.h>

/* The kinds of op that are made at run time. These numbers are stored in stamps. */
#define SLEY_OP_PREMUL_SUM ((sley_op)8)
#define SLEY_OP_CUSTOM ((sley_op)9)

/* One value of the type of a reduction's partial results. */
union sley_scalar {
    uint64_t integer;
    float single;
    double real;
};

/* What such an op needs besides its kind. */
struct sley_recipe {
    sley_op_fn *fn;
    void *arg;
    union sley_scalar factor;         /* this rank's */
    const union sley_scalar *factors; /* each source's */
};

/* dst[i] = src[0][i] op src[1][i] op ... as a pairwise tree: a range of sources is split at the
 * largest power of two below its length, and the halves are combined. */
struct sley_reduction {
    void *dst;            /* any alignment; may be one of the sources, if the types are the same */
    void *copy;           /* null, or a second destination that receives the same bytes */
    sley_dtype dst_dtype; /* `src_dtype`; a sum may also mix the floats narrower than fp64 */
    sley_dtype src_dtype;
    sley_op op;
    int sources;            /* 1 to SLEY_MAX_RANKS */
    const void *const *src; /* any alignment */
    size_t count;
    const struct sley_recipe *recipe; /* only for an op that has one */
};

/* 8- and 16-bit floats are combined in fp32 and rounded once, to nearest even. Every NaN leaves as
 * the positive quiet NaN with no payload. All families give the same bits. Touches nothing past
 * `count`. The caller has set the default floating-point mode. */
void sley_reduce_local(const struct sley_family *family, const struct sley_reduction *reduction);

/* A whole subtree of the pairwise tree, and its value: the input of a lone rank as it is, or else a
 * partial result, in sley_term_dtype(). */
struct sley_term {
    const void *data; /* any alignment */
    int first, ranks;
};

sley_dtype sley_term_dtype(sley_op op, sley_dtype dtype);

/* Join `count` consecutive terms that make up a subtree of `reduction`, whose `src` is not used. If
 * that is the whole tree, the result has the bits of sley_reduce_local(); otherwise it is a term.
 */
void sley_reduce_terms(const struct sley_family *family, const struct sley_reduction *reduction,
                       const struct sley_term *terms, int count);

/* The length of the left half of a range of at least two sources. */
static inline int sley_tree_split(int sources)
{
    return 1 << (31 - __builtin_clz((unsigned)sources - 1));
}

/* "sum", "premultiplied sum". Never null. */
const char *sley_op_name(sley_op kind);

/* The type in which partial results are kept. */
static inline sley_dtype sley_partial_dtype(sley_dtype dtype)
{
    return dtype == SLEY_F16 || dtype == SLEY_BF16 || sley_dtype_is_fp8(dtype) ? SLEY_F32 : dtype;
}

/* Whether a reduction can be built from ones of fewer sources, by passing partial results. Any
 * other must be given all its sources at once. */
static inline bool sley_reduction_splits(sley_dtype dtype, sley_op op)
{
    return dtype <= SLEY_U64 && op <= SLEY_BXOR && op != SLEY_AVG;
}

/* sley_reduce_local(), for what the kernels below do not cover. */
void sley_reduce_staged(const struct sley_family *family, const struct sley_reduction *reduction);

/* The rest is what an instruction set supplies. */

#define SLEY_REDUCE_FAN_IN 8

/* A reduction of at most SLEY_REDUCE_FAN_IN sources, in one pass. */
typedef void sley_reduce_fn(void *dst, void *copy, const void *const *src, int sources,
                            size_t count);

struct sley_reduce_kernels {
    sley_reduce_fn *run[SLEY_BXOR + 1][SLEY_F8E5M2 + 1][SLEY_F8E5M2 + 1]; /* [op][from][to] */
    const struct sley_reduce_kernels *rest; /* serves the null entries */
};

extern const struct sley_reduce_kernels sley_reduce_portable;
extern const struct sley_reduce_kernels sley_reduce_avx2;
extern const struct sley_reduce_kernels sley_reduce_avx512;
extern const struct sley_reduce_kernels sley_reduce_neon;
extern const struct sley_reduce_kernels sley_reduce_neonbf16;

#endif
