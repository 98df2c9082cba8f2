/* What an instruction set supplies to the matmul's loop nest. docs/kernels.md gives the picture.
 *
 * A word is 4 bytes of one column of weights: one fp32, or the 16-bit values at k and k + 1.
 * A panel is 16 columns, stored as a cache line for each word along K. A line of bf16 holds 16
 * words side by side; a line of fp16 holds the 16 values at k, then the 16 at k + 1.
 * A strip is the few rows of x whose sums a kernel keeps in registers. */
#ifndef SLEY_KERNEL_GEMM_KERNELS_H
#define SLEY_KERNEL_GEMM_KERNELS_H

#include "kernel/gemm.h"
#include "kernel/prefetch.h"

#define SLEY_WORD 4
#define SLEY_LINE_WORDS (SLEY_LINE / SLEY_WORD)
#define SLEY_PANEL_COLUMNS SLEY_LINE_WORDS
#define SLEY_UNIT_PANELS (SLEY_GEMM_COLUMN_UNIT / SLEY_PANEL_COLUMNS)
#define SLEY_STRIP_MAX_ROWS 6
#define SLEY_BLOCK_MAX_WORDS 384 /* along K, in a block of panels, widened or not */
#define SLEY_KEPT_STRIDE ((SLEY_BLOCK_MAX_WORDS + 1) * SLEY_LINE) /* from panel to panel */

/* Whether a kernel prefetches its streams of weights itself. Such a strip should be given long
 * streams rather than blocks. The dot kernel's are short, and it needs several. */
static inline bool sley_strip_streams(int64_t rows, bool dot, int vectors)
{
    return rows <= 4 && (!dot || vectors >= 4);
}

struct sley_coded;

/* out = start + x * w, for one strip. */
struct sley_strip {
    int rows;
    int cols;
    int depth;            /* elements along K */
    const char *const *x; /* each row, in the form that the kernel names */
    const char *w;
    int64_t w_stride;               /* bytes */
    const struct sley_coded *coded; /* in place of `w`, for lossless weights */
    int block;                      /* of int8 and int4 weights */
    char *kept;                     /* for the kernels that keep their weights */
    const float *start;             /* `out`, or a row of bias with a stride of 0 */
    int64_t start_stride;
    float *out;
    int64_t out_stride;
    const float *next_out;               /* the next call's `out`, to prefetch */
    struct sley_prefetch next_w, next_x; /* the kernel uses these up */
};

typedef void sley_strip_kernel(struct sley_strip *strip);

/* The kernels for one type of weights. Their pointers may have any alignment. */
struct sley_gemm_format {
    int size; /* bytes in an element */
    /* The panel and dot kernels take x in the weights' type. If not, they take fp32. */
    bool native_x;

    /* `w` is panels, `w_stride` apart, and the strip takes all its vectors of lanes, or only the
     * first panel if `cols` ends there. Each row of x is padded with zeros to a whole word. Every
     * sum ascends K in one accumulator. */
    sley_strip_kernel *panel;
    /* `w` is [K,N] in place, `w_stride` a row; `cols` is whole units; x is fp32. */
    sley_strip_kernel *sweep;
    /* `w` is [N,K] in place, `w_stride` a column. A part of a line at
     * the end of the depth is read as the whole line that ends there. x has that form too, with
     * zeros where the lines overlap, and unless it is native it has been through `widen`. */
    sley_strip_kernel *dot;

    /* Pack `words` words of a unit's columns from [K,N], whose rows are `stride` bytes apart. */
    void (*pack_kn)(char *panels, int64_t panel_stride, const char *w, int64_t stride, int words,
                    struct sley_prefetch *ahead);
    /* Pack `lines` lines of each of a panel's columns from [N,K]. */
    void (*pack_nk)(char *panel, const char *w, int64_t stride, int lines);
    /* Turn each line of a 16-bit panel into two lines of an fp32 one. */
    void (*widen)(char *dst, const char *panel, int lines);
    /* Turn lines of 16-bit values into fp32, in order. */
    void (*convert)(char *dst, const char *src, int lines);

    /* Only for bf16. As `panel`, on lossless weights. */
    sley_strip_kernel *coded;
    /* For the first of several strips. These two also keep the weights as they multiplied them, in
     * panels of fp32 unless x is native, and so spare the other strips that work. */
    sley_strip_kernel *keep_panel, *keep_coded;

    int sweep_rows; /* the most rows for which reading in place beats packing, for [K,N] */
    int dot_rows;   /* and for [N,K] */
    int widen_rows; /* above this many, the first strip widens a panel for all */
};

/* The kernels for int8 or int4 weights. */
struct sley_gemm_integers {
    sley_strip_kernel *panel; /* x has been through `round_x`, a block at a time */
    /* Write the runs of `count` values, which are whole chunks, and return their end. */
    char *(*round_x)(char *dst, const float *x, int count);
};

struct sley_gemm_kernels {
    const struct sley_gemm_format *f32, *f16, *bf16;
    struct sley_gemm_integers int8, int4;
    bool lossless_wins; /* decoding keeps up with memory, so that it is the default for bf16 */
    int strip_rows;
    int decode_rows; /* if not 0, the most that leave registers for decoding lossless weights */
    int lanes;       /* floats in a vector */
    /* Vectors of sums in a row of a strip: the same for all of at least strip_rows / 2 rows. */
    int (*strip_vectors)(int rows);
    int x_block_bytes; /* how much of x stays in the level 2 cache beside the weights */
};

extern const struct sley_gemm_kernels sley_gemm_portable;
extern const struct sley_gemm_kernels sley_gemm_avx2;
extern const struct sley_gemm_kernels sley_gemm_avx512;
extern const struct sley_gemm_kernels sley_gemm_avx512bf16;
extern const struct sley_gemm_kernels sley_gemm_neon;
extern const struct sley_gemm_kernels sley_gemm_neonbf16;

static inline const struct sley_gemm_format *
sley_gemm_format_of(const struct sley_gemm_kernels *kernels, sley_dtype dtype)
{
    return dtype == SLEY_F32 ? kernels->f32 : dtype == SLEY_F16 ? kernels->f16 : kernels->bf16;
}

/* The words that hold `depth` elements. */
static inline int64_t sley_gemm_words(const struct sley_gemm_format *format, int64_t depth)
{
    return sley_div_up(depth * format->size, SLEY_WORD);
}

/* `bytes` rounded up to an odd number of lines: rows that far apart spread over all cache sets. */
static inline int64_t sley_odd_lines(int64_t bytes)
{
    return sley_round_up(bytes, SLEY_LINE) | SLEY_LINE;
}

#endif
