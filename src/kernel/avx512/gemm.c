#include "kernel/avx512/gemm_vector.h"
#include "kernel/gemm_formats.h"

const struct sley_gemm_format sley_gemm_avx512_f32 = {
    F32_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 24,
};

const struct sley_gemm_format sley_gemm_avx512_f16 = {
    F16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 24,
    .widen_rows = 64,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 24,
    .widen_rows = 36,
};

const struct sley_gemm_kernels sley_gemm_avx512 = {
    .f32 = &sley_gemm_avx512_f32,
    .f16 = &sley_gemm_avx512_f16,
    .bf16 = &bf16,
    INTEGER_KERNELS,
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = X_BLOCK_BYTES,
};
