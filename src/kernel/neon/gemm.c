/* The matmul on any 64-bit Arm CPU. */
#include "kernel/neon/gemm_vector.h"

#include "kernel/gemm_formats.h"

const struct sley_gemm_format sley_gemm_neon_f32 = {
    F32_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 30,
};

/* Widening shares its pipes with multiplying, so doing it once pays from the third strip on. */
const struct sley_gemm_format sley_gemm_neon_f16 = {
    F16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 18,
    .widen_rows = 12,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 18,
    .widen_rows = 12,
};

const struct sley_gemm_kernels sley_gemm_neon = {
    .f32 = &sley_gemm_neon_f32,
    .f16 = &sley_gemm_neon_f16,
    .bf16 = &bf16,
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = X_BLOCK_BYTES,
};
