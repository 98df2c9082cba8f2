/* The matmul on any 64-bit Arm CPU. */
#include "kernel/neon/gemm_vector.h"

#include "kernel/gemm_formats.h"

#include <sys/auxv.h>

void sley_neon_panel_int8(struct sley_strip *strip)
{
    panel_int8(strip);
}

/* The bits are the same either way, so SDOT needs no family of its own. */
static void best_panel_int4(struct sley_strip *strip)
{
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP)
        sley_neondot_panel_int4(strip);
    else
        panel_int4(strip);
}

const struct sley_gemm_format sley_gemm_neon_f32 = {
    F32_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 30,
};

/* Widening shares its pipes with multiplying, so doing it once pays from the second strip on. */
const struct sley_gemm_format sley_gemm_neon_f16 = {
    F16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 18,
    .widen_rows = 6,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS,
    .sweep_rows = 6,
    .dot_rows = 18,
    .widen_rows = 6,
};

const struct sley_gemm_kernels sley_gemm_neon = {
    .f32 = &sley_gemm_neon_f32,
    .f16 = &sley_gemm_neon_f16,
    .bf16 = &bf16,
    .int8 = {sley_neon_panel_int8, round_x_int8},
    .int4 = {best_panel_int4, round_x_int4},
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = X_BLOCK_BYTES,
};
