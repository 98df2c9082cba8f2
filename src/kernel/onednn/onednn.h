/* oneDNN, for the matrix units that Sley has no kernels for. docs/onednn.md gives the picture. The
 * first of these calls to need it loads the library, and decides once what it will be used for. */
#ifndef SLEY_KERNEL_ONEDNN_ONEDNN_H
#define SLEY_KERNEL_ONEDNN_ONEDNN_H

#include "kernel/gemm.h"

/* SLEY_EUNSUPPORTED if SLEY_ONEDNN is on, and cannot be met. Loads nothing otherwise. */
sley_status sley_onednn_check(void);

/* Whether it is given any tiles of plain weights of this type. */
bool sley_onednn_takes(sley_dtype dtype);

/* 0 if it is not used. */
size_t sley_onednn_scratch_bytes(void);

/* sley_gemm_run(), or else false: the tile is not for oneDNN, or oneDNN has failed. */
bool sley_onednn_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                     void *scratch);

#endif
