/* Arguments that the fused operators and the MoE layer share. */
#ifndef PYTHON_FUSED_H
#define PYTHON_FUSED_H

#include "call.h"

struct norm_storage {
    sley_norm norm;
    sley_tensor weight, residual, residual_out;
};

/* A sley.Norm, or null for None. */
const sley_norm *take_norm(struct call *call, struct norm_storage *storage);

#endif
