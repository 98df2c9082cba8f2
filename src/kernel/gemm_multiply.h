/* Templates for the three strip kernels. struct sley_gemm_format gives their contracts. A shape is
 * a constant wherever it is used, so the loops over it unroll and the sums stay in registers. */
#ifndef SLEY_KERNEL_GEMM_MULTIPLY_H
#define SLEY_KERNEL_GEMM_MULTIPLY_H

#include "kernel/gemm_vector.h"

#include <stdatomic.h>

#define MAX_VECTORS 8 /* in a row of a strip */
#define MAX_SUMS 24

/* Multiplications that each sum receives between two steps of prefetching. */
#define PERIOD 8

enum walk {
    PANEL,
    SWEEP,
    DOT
};

struct shape {
    enum walk walk;
    enum format format;
    int rows, vectors;
};

/* Where a strip's operands start: each row of x, and the weights of each vector of sums. */
struct operands {
    const char *x[STRIP_ROWS];
    const char *w[MAX_VECTORS];
};

/* One multiplication for every sum: byte offsets from the operands, and which piece of a line. */
struct step {
    int64_t x, w;
    int part, index;
};

INLINE vec load_x(struct shape shape, const struct operands *from, struct step step, int row)
{
    const char *address = from->x[row] + step.x;
    return shape.walk == DOT ? load(address) : load_splat(address);
}

INLINE vec load_w(struct shape shape, const struct operands *from, struct step step, int vector)
{
    const char *address = from->w[vector] + step.w;
    if (shape.walk == SWEEP)
        return load_elements(shape.format, address);
    return load_part(shape.format, address, step.part,
                     shape.walk == DOT ? step.index : vector % LINE_VECTORS);
}

/* Holds the shorter side of the strip in registers, and streams the longer one past it. */
INLINE void accumulate(struct shape shape, floats *sums, const struct operands *from,
                       struct step step)
{
    const bool hold_x = shape.rows < shape.vectors;
    const int held_count = hold_x ? shape.rows : shape.vectors;
    const int streamed_count = hold_x ? shape.vectors : shape.rows;
    vec held[MAX_VECTORS];
    UNROLL
    for (int h = 0; h < held_count; h++)
        held[h] = hold_x ? load_x(shape, from, step, h) : load_w(shape, from, step, h);
    UNROLL
    for (int s = 0; s < streamed_count; s++) {
        vec streamed = hold_x ? load_w(shape, from, step, s) : load_x(shape, from, step, s);
        UNROLL
        for (int h = 0; h < held_count; h++) {
            int i = hold_x ? h * shape.vectors + s : s * shape.vectors + h;
            sums[i] = multiply_add(shape.format, sums[i], streamed, held[h]);
        }
    }
    /* Keeps the compiler from sharing loads between steps, for which it would spill sums. */
    atomic_signal_fence(memory_order_seq_cst);
}

INLINE struct operands operands_of(struct shape shape, const struct sley_strip *strip, int col)
{
    struct operands from;
    UNROLL
    for (int row = 0; row < shape.rows; row++)
        from.x[row] = strip->x[row];
    UNROLL
    for (int v = 0; v < shape.vectors; v++) {
        if (shape.walk == SWEEP)
            from.w[v] = strip->w + (col + v * LANES) * element_bytes(shape.format);
        else
            from.w[v] =
                strip->w + (shape.walk == DOT ? col + v : v / LINE_VECTORS) * strip->w_stride;
    }
    return from;
}

/* The offset of sum `i` in a matrix of floats. */
INLINE int64_t sum_offset(struct shape shape, int i, int64_t stride)
{
    return i / shape.vectors * stride + i % shape.vectors * (shape.walk == DOT ? 1 : LANES);
}

INLINE void load_sums(struct shape shape, floats *sums, const float *start, int64_t stride)
{
    UNROLL
    for (int i = 0; i < shape.rows * shape.vectors; i++)
        sums[i] = (floats)load(start + sum_offset(shape, i, stride));
}

INLINE void store_sums(struct shape shape, const floats *sums, float *out, int64_t stride)
{
    UNROLL
    for (int i = 0; i < shape.rows * shape.vectors; i++)
        store(out + sum_offset(shape, i, stride), (vec)sums[i]);
}

/* Start to take the lines of `out` from whichever core read them last. */
INLINE void prefetch_out(struct shape shape, const float *out, int64_t stride, int cols)
{
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        UNROLL
        for (int col = 0; col < cols; col += SLEY_LINE_WORDS)
            __builtin_prefetch(out + row * stride + col, 1);
    }
}

INLINE void panel_word(struct shape shape, floats *sums, const struct operands *from, int64_t word)
{
    const int parts = word_parts(shape.format);
    UNROLL
    for (int part = 0; part < parts; part++)
        accumulate(shape, sums, from,
                   (struct step){(word * parts + part) * SLEY_WORD, word * SLEY_LINE, part, 0});
}

INLINE void panel_strip(struct shape shape, const struct sley_strip *strip)
{
    const int period = PERIOD / word_parts(shape.format);
    const int words = (strip->depth * element_bytes(shape.format) + SLEY_WORD - 1) / SLEY_WORD;
    struct sley_prefetch next_w = sley_prefetch_spread(strip->next_w, words / period);
    struct sley_prefetch next_x = sley_prefetch_spread(strip->next_x, words / period);
    const struct operands from = operands_of(shape, strip, 0);
    floats sums[MAX_SUMS];
    load_sums(shape, sums, strip->start, strip->start_stride);
    prefetch_out(shape, strip->next_out, strip->out_stride, shape.vectors * LANES);

    int64_t word = 0;
    for (; word + period <= words; word += period) {
        sley_prefetch_step(&next_w);
        sley_prefetch_step(&next_x);
        UNROLL
        for (int i = 0; i < period; i++)
            panel_word(shape, sums, &from, word + i);
    }
    for (; word < words; word++)
        panel_word(shape, sums, &from, word);
    store_sums(shape, sums, strip->out, strip->out_stride);
}

INLINE void sweep_strip(struct shape shape, const struct sley_strip *strip)
{
    const int width = shape.vectors * LANES;
    const int64_t depth = strip->depth;
    const int64_t stride = strip->w_stride;
    struct sley_prefetch next_w =
        sley_prefetch_spread(strip->next_w, strip->cols / width * (strip->depth / PERIOD));
    for (int col = 0; col < strip->cols; col += width) {
        const struct operands from = operands_of(shape, strip, col);
        floats sums[MAX_SUMS];
        load_sums(shape, sums, strip->start + col, strip->start_stride);
        int64_t k = 0;
        for (; k + PERIOD <= depth; k += PERIOD) {
            sley_prefetch_step(&next_w);
            UNROLL
            for (int i = 0; i < PERIOD; i++)
                accumulate(shape, sums, &from,
                           (struct step){.x = (k + i) * SLEY_WORD, .w = (k + i) * stride});
        }
        for (; k < depth; k++)
            accumulate(shape, sums, &from, (struct step){.x = k * SLEY_WORD, .w = k * stride});
        store_sums(shape, sums, strip->out + col, strip->out_stride);
    }
}

/* Multiply line `line` of x by the line of weights at `w_offset`. */
INLINE void dot_line(struct shape shape, floats *sums, const struct operands *from, int64_t line,
                     int64_t w_offset)
{
    const int vectors = word_parts(shape.format) * LINE_VECTORS;
    UNROLL
    for (int i = 0; i < vectors; i++)
        accumulate(shape, sums, from,
                   (struct step){(line * vectors + i) * VECTOR_BYTES, w_offset, i / LINE_VECTORS,
                                 i % LINE_VECTORS});
}

/* The last line of columns that are `bytes` long. What overlaps the line before is cleared, since
 * the zeros in x would turn an infinity there into NaN. */
INLINE void dot_tail(struct shape shape, floats *sums, struct operands from, int bytes)
{
    static const int64_t keep[2 * SLEY_LINE / sizeof(int64_t)] = {0,  0,  0,  0,  0,  0,  0,  0,
                                                                  -1, -1, -1, -1, -1, -1, -1, -1};
    const char *mask = (const char *)keep + bytes % SLEY_LINE;
    _Alignas(SLEY_LINE) char lines[MAX_VECTORS][SLEY_LINE];
    UNROLL
    for (int v = 0; v < shape.vectors; v++) {
        UNROLL
        for (int at = 0; at < SLEY_LINE; at += VECTOR_BYTES)
            store(lines[v] + at, load(from.w[v] + (bytes - SLEY_LINE + at)) & load(mask + at));
        from.w[v] = lines[v];
    }
    dot_line(shape, sums, &from, bytes / SLEY_LINE, 0);
}

INLINE void dot_finish(struct shape shape, const floats *sums, const struct sley_strip *strip,
                       int col)
{
    const int count = shape.rows * shape.vectors;
    const int run = shape.vectors < 4 ? shape.vectors : 4; /* totals that are neighbours in out */
    const float *start = strip->start + col;
    const int64_t start_stride = strip->start_stride;
    float *out = strip->out + col;
    const int64_t out_stride = strip->out_stride;
    UNROLL
    for (int i = 0; i < count; i += 4) {
        four_floats totals = sum_lanes(sums + i);
        UNROLL
        for (int j = 0; j < 4; j += run) {
            if (i + j >= count)
                continue;
            four_floats result = {0};
            four_floats shifted = j == 0 ? totals : (four_floats){totals[2], totals[3]};
            memcpy(&result, start + sum_offset(shape, i + j, start_stride), run * sizeof(float));
            result += shifted;
            memcpy(out + sum_offset(shape, i + j, out_stride), &result, run * sizeof(float));
        }
    }
}

INLINE void dot_strip(struct shape shape, const struct sley_strip *strip)
{
    const int bytes = strip->depth * element_bytes(shape.format);
    const int lines = bytes / SLEY_LINE;
    struct sley_prefetch next_w =
        sley_prefetch_spread(strip->next_w, strip->cols / shape.vectors * lines);
    for (int col = 0; col < strip->cols; col += shape.vectors) {
        if (col % SLEY_LINE_WORDS == 0)
            prefetch_out(shape, strip->out + col + SLEY_LINE_WORDS, strip->out_stride, 1);
        const struct operands from = operands_of(shape, strip, col);
        floats sums[MAX_SUMS];
        UNROLL
        for (int i = 0; i < MAX_SUMS; i++)
            sums[i] = (floats){0};
        for (int64_t line = 0; line < lines; line++) {
            sley_prefetch_step(&next_w);
            dot_line(shape, sums, &from, line, line * SLEY_LINE);
        }
        if (bytes % SLEY_LINE != 0)
            dot_tail(shape, sums, from, bytes);
        dot_finish(shape, sums, strip, col);
    }
}

INLINE void multiply_rows(enum walk walk, enum format format, int rows,
                          const struct sley_strip *strip)
{
    struct shape shape = {walk, format, rows, strip_vectors(rows)};
    if (walk == PANEL)
        panel_strip(shape, strip);
    else if (walk == SWEEP)
        sweep_strip(shape, strip);
    else
        dot_strip(shape, strip);
}

/* A copy of the kernel for each height of strip. */
INLINE void multiply(enum walk walk, enum format format, const struct sley_strip *strip)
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

static int panel_columns(int rows)
{
    return strip_vectors(rows) * LANES;
}

#endif
