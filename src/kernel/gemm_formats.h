/* The templates made into functions, for fp32 and for the 16-bit types that widen to it. Each
 * *_KERNELS macro initializes the part of a struct sley_gemm_format that is not tuning. */
#ifndef SLEY_KERNEL_GEMM_FORMATS_H
#define SLEY_KERNEL_GEMM_FORMATS_H

#include "kernel/gemm_coded.h"
#include "kernel/gemm_integer.h"
#include "kernel/gemm_layout.h"
#include "kernel/gemm_multiply.h"

INLINE void multiply_rows(enum walk walk, enum format format, int rows, struct sley_strip *strip)
{
    struct shape shape = {walk, format, rows, strip_vectors(rows)};
    if (walk == DOT && shape.vectors > DOT_STREAMS)
        shape.vectors = DOT_STREAMS;
    if ((walk == KEEP_PANEL || walk == KEEP_CODED) && rows < STRIP_ROWS / 2)
        return; /* one of several strips is never so short */
    const bool panels = walk == PANEL || walk == KEEP_PANEL;
    if (panels && shape.vectors > LINE_VECTORS && strip->cols <= SLEY_PANEL_COLUMNS)
        panel_strip((struct shape){walk, format, rows, LINE_VECTORS}, strip);
    else if (panels)
        panel_strip(shape, strip);
    else if (walk == SWEEP)
        sweep_strip(shape, strip);
    else if (walk == DOT)
        dot_strip(shape, strip);
    else if (walk == CODED || walk == KEEP_CODED)
        coded_strip(shape, strip);
    else
        integer_strip(shape, strip);
}

/* A copy of the kernel for each height of strip. */
INLINE void multiply(enum walk walk, enum format format, struct sley_strip *strip)
{
    _Static_assert(STRIP_ROWS == 2 || STRIP_ROWS == SLEY_STRIP_MAX_ROWS, "a case for each height");
    switch (strip->rows) {
#if STRIP_ROWS == SLEY_STRIP_MAX_ROWS
    case 6:
        multiply_rows(walk, format, 6, strip);
        break;
    case 5:
        multiply_rows(walk, format, 5, strip);
        break;
    case 4:
        multiply_rows(walk, format, 4, strip);
        break;
    case 3:
        multiply_rows(walk, format, 3, strip);
        break;
#endif
    case 2:
        multiply_rows(walk, format, 2, strip);
        break;
    default:
        multiply_rows(walk, format, 1, strip);
    }
}

#define DEFINE_STRIP_KERNEL(name, walk, format)                                                    \
    static inline void name(struct sley_strip *strip)                                              \
    {                                                                                              \
        multiply(walk, format, strip);                                                             \
    }

#define DEFINE_PACKERS(kn_name, nk_name, format)                                                   \
    static inline void kn_name(char *panels, int64_t panel_stride, const char *w, int64_t stride,  \
                               int words, struct sley_prefetch *ahead)                             \
    {                                                                                              \
        pack_kn(format, panels, panel_stride, w, stride, words, ahead);                            \
    }                                                                                              \
    static inline void nk_name(char *panel, const char *w, int64_t stride, int lines)              \
    {                                                                                              \
        pack_nk(format, panel, w, stride, lines);                                                  \
    }

#define DEFINE_CONVERTER(name, template, format)                                                   \
    static inline void name(char *dst, const char *src, int lines)                                 \
    {                                                                                              \
        template(format, dst, src, lines);                                                         \
    }

#define DEFINE_INTEGER_KERNELS(strip_name, round_name, format)                                     \
    DEFINE_STRIP_KERNEL(strip_name, INTEGER, format)                                               \
    static inline char *round_name(char *dst, const float *x, int count)                           \
    {                                                                                              \
        return round_block(format, dst, x, count);                                                 \
    }

DEFINE_STRIP_KERNEL(panel_f32, PANEL, F32)
DEFINE_STRIP_KERNEL(sweep_f32, SWEEP, F32)
DEFINE_STRIP_KERNEL(dot_f32, DOT, F32)
DEFINE_PACKERS(pack_kn_f32, pack_nk_f32, F32)

#define F32_KERNELS                                                                                \
    .size = 4, .native_x = true, .panel = panel_f32, .sweep = sweep_f32, .dot = dot_f32,           \
    .pack_kn = pack_kn_f32, .pack_nk = pack_nk_f32

DEFINE_STRIP_KERNEL(panel_f16, PANEL, F16)
DEFINE_STRIP_KERNEL(keep_panel_f16, KEEP_PANEL, F16)
DEFINE_STRIP_KERNEL(sweep_f16, SWEEP, F16)
DEFINE_STRIP_KERNEL(dot_f16, DOT, F16)
DEFINE_PACKERS(pack_kn_f16, pack_nk_f16, F16)
DEFINE_CONVERTER(widen_panel_f16, widen, F16)
DEFINE_CONVERTER(convert_f16, convert, F16)

#define F16_KERNELS                                                                                \
    .size = 2, .panel = panel_f16, .keep_panel = keep_panel_f16, .sweep = sweep_f16,               \
    .dot = dot_f16, .pack_kn = pack_kn_f16, .pack_nk = pack_nk_f16, .widen = widen_panel_f16,      \
    .convert = convert_f16

DEFINE_STRIP_KERNEL(panel_bf16, PANEL, BF16)
DEFINE_STRIP_KERNEL(sweep_bf16, SWEEP, BF16)
DEFINE_STRIP_KERNEL(dot_bf16, DOT, BF16)
DEFINE_PACKERS(pack_kn_bf16, pack_nk_bf16, BF16)
DEFINE_CONVERTER(widen_panel_bf16, widen, BF16)
DEFINE_CONVERTER(convert_bf16, convert, BF16)
DEFINE_STRIP_KERNEL(coded_bf16, CODED, BF16)
DEFINE_STRIP_KERNEL(keep_panel_bf16, KEEP_PANEL, BF16)
DEFINE_STRIP_KERNEL(keep_coded_bf16, KEEP_CODED, BF16)

/* What bf16 has in common, whichever instruction multiplies it. */
#define BF16_SHARED_KERNELS                                                                        \
    .size = 2, .sweep = sweep_bf16, .pack_kn = pack_kn_bf16, .pack_nk = pack_nk_bf16,              \
    .widen = widen_panel_bf16, .convert = convert_bf16

#define BF16_KERNELS                                                                               \
    BF16_SHARED_KERNELS, .panel = panel_bf16, .dot = dot_bf16, .coded = coded_bf16,                \
                         .keep_panel = keep_panel_bf16, .keep_coded = keep_coded_bf16

DEFINE_INTEGER_KERNELS(panel_int8, round_x_int8, INT8)
DEFINE_INTEGER_KERNELS(panel_int4, round_x_int4, INT4)

/* This one is for a struct sley_gemm_kernels. */
#define INTEGER_KERNELS .int8 = {panel_int8, round_x_int8}, .int4 = {panel_int4, round_x_int4}

#endif
