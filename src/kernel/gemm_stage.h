/* Bringing a block of x into the form that a plan's kernel reads. */
#ifndef SLEY_KERNEL_GEMM_STAGE_H
#define SLEY_KERNEL_GEMM_STAGE_H

#include "kernel/gemm_plan.h"

/* Each row may be padded to whole lines, widened, and then padded to an odd number of lines. As
 * int16 it grows by an eighth at most, for its scales. */
#define SLEY_STAGE_BYTES (SLEY_PLAN_MAX_X_BYTES / 8 * 9 + SLEY_GEMM_MAX_ROWS * 3 * SLEY_LINE)

struct sley_stage {
    const char *source[SLEY_GEMM_MAX_ROWS]; /* dense rows, in x or in `gathered` */
    const char *ready[SLEY_GEMM_MAX_ROWS];  /* for the kernel: the same, or in `staged` */
    int depth;
    bool copies;
    char *next; /* in `staged`, for a row of integers */
    _Alignas(SLEY_LINE) char staged[SLEY_STAGE_BYTES];
    _Alignas(SLEY_LINE) char gathered[SLEY_STAGE_BYTES];
};

/* Start on the `depth` elements from `k` of every row, and set `source`. */
void sley_stage_block(struct sley_stage *stage, const struct sley_gemm_kernels *kernels,
                      const struct sley_plan *plan, const struct sley_gemm_tile *tile, int64_t k,
                      int depth);

/* Set `ready` for the next rows. Doing so just before their first use leaves time to prefetch them.
 */
void sley_stage_rows(struct sley_stage *stage, const struct sley_plan *plan, int first, int count);

#endif
