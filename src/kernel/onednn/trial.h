/* Finding out what a oneDNN can do on this CPU, by having it compute one small tile. */
#ifndef SLEY_KERNEL_ONEDNN_TRIAL_H
#define SLEY_KERNEL_ONEDNN_TRIAL_H

#include "kernel/gemm.h"
#include "kernel/onednn/library.h"

enum sley_dnnl_skill {
    SLEY_DNNL_UNABLE, /* it has no fast code for the type, or that failed or was wrong */
    SLEY_DNNL_VECTORS,
    SLEY_DNNL_MATRIX_UNIT
};

/* How it multiplies `dtype`, without widening. `scratch` is as for sley_dnnl_run(). */
enum sley_dnnl_skill sley_dnnl_try(const struct sley_dnnl *dnnl, sley_dtype dtype,
                                   const struct sley_family *family, void *scratch);

#endif
