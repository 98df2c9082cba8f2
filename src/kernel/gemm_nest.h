/* Sley's own matmul: the loop nest behind the tile interface of gemm.h, whose contracts it keeps.
 */
#ifndef SLEY_KERNEL_GEMM_NEST_H
#define SLEY_KERNEL_GEMM_NEST_H

#include "kernel/gemm.h"

size_t sley_nest_scratch_bytes(void);
void sley_nest_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch);

/* The values of row `k` of packed weights, in the unit that starts at column `col`. `dst` has room
 * for a whole unit. */
void sley_nest_unpack(const struct sley_family *family, float *dst,
                      const struct sley_gemm_weights *weights, int64_t k, int64_t col);

#endif
