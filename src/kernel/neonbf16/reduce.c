/* The floating sums, with one instruction to round to bf16. The rest is left to plain NEON. */
#define WITH_BFCVTN
#include "kernel/neon/reduce_vector.h"

const struct sley_reduce_kernels sley_reduce_neonbf16 = {
    .run = {FLOAT_SUMS(TABLE_ENTRY)},
    .rest = &sley_reduce_neon,
};
