/* The reductions, epilogues and token loops on any 64-bit Arm CPU. */
#include "kernel/neon/reduce_vector.h"

#include "kernel/epilogue_loop.h"
#include "kernel/reduce_ops.h"
#include "kernel/token_loop.h"

const struct sley_reduce_kernels sley_reduce_neon = {
    .run = {FLOAT_SUMS(TABLE_ENTRY) OTHER_REDUCTIONS(TABLE_ENTRY)},
};

const struct sley_epilogue_kernels sley_epilogue_neon = {norm_row, swiglu};

const struct sley_token_kernels sley_token_neon = {weighted_sum, hand_over, int8_scale, quantize};
