/* bf16 through VDPBF16PS, which takes a word of x and of each column as they lie in memory, and
 * integers through VNNI, which every CPU with that instruction has. */
#define WITH_BF16_PAIRS
#include "kernel/avx512/gemm_vector.h"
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

const struct sley_gemm_kernels sley_gemm_avx512bf16 = {
    .f32 = &sley_gemm_avx512_f32,
    .f16 = &sley_gemm_avx512_f16,
    .bf16 = &bf16,
    INTEGER_KERNELS,
    .lossless_wins = true,
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = X_BLOCK_BYTES,
};
