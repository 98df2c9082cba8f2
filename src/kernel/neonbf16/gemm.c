/* bf16 through BFDOT, which takes a word of x and of each column as they lie in memory. BFMLALB and
 * BFMLALT would round as IEEE 754 does, but make no more products an instruction than FMLA. */
#include "kernel/neon/gemm_vector.h"

#include "kernel/gemm_formats.h"

DEFINE_STRIP_KERNEL(panel_bf16_pairs, PANEL, BF16_PAIRS)
DEFINE_STRIP_KERNEL(dot_bf16_pairs, DOT, BF16_PAIRS)
DEFINE_STRIP_KERNEL(coded_bf16_pairs, CODED, BF16_PAIRS)
DEFINE_STRIP_KERNEL(keep_coded_bf16_pairs, KEEP_CODED, BF16_PAIRS)

static const struct sley_gemm_format bf16 = {
    BF16_SHARED_KERNELS,       .native_x = true,
    .panel = panel_bf16_pairs, .dot = dot_bf16_pairs,
    .coded = coded_bf16_pairs, .keep_coded = keep_coded_bf16_pairs,
    .sweep_rows = 4,           .dot_rows = 24,
};

const struct sley_gemm_kernels sley_gemm_neonbf16 = {
    .f32 = &sley_gemm_neon_f32,
    .f16 = &sley_gemm_neon_f16,
    .bf16 = &bf16,
    .int8 = {sley_neon_panel_int8, round_x_int8},
    .int4 = {sley_neondot_panel_int4, round_x_int4},
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = X_BLOCK_BYTES,
};
