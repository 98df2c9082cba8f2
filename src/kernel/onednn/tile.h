/* A tile of plain weights, computed by oneDNN block by block. */
#ifndef SLEY_KERNEL_ONEDNN_TILE_H
#define SLEY_KERNEL_ONEDNN_TILE_H

#include "kernel/onednn/block.h"

/* Sley's own kernels share the scratch, so this is at least what they need. */
size_t sley_dnnl_scratch_bytes(void);

/* sley_gemm_run(), with the operands handed over as `dtype`: their own type, or fp32. Returns
 * oneDNN's status; after a failure the output is undefined. */
int sley_dnnl_run(const struct sley_dnnl *dnnl, sley_dtype dtype, const struct sley_family *family,
                  const struct sley_gemm_tile *tile, void *scratch);

#endif
