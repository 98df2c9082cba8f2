/* Templates for the three strip kernels. struct sley_gemm_format gives their contracts. A shape is
 * a constant wherever it is used, so the loops over it unroll and the sums stay in registers. */
#ifndef SLEY_KERNEL_GEMM_MULTIPLY_H
#define SLEY_KERNEL_GEMM_MULTIPLY_H

#include "kernel/gemm_layout.h"

#include <stdatomic.h>

#define MAX_VECTORS (SLEY_GEMM_COLUMN_UNIT / LANES) /* in a row of a strip */
#define MAX_SUMS 24

/* Multiplications that each sum receives between two steps of prefetching. */
#define PERIOD 8

/* Bytes that a streaming kernel prefetches ahead. Wider cores keep more misses in flight. */
#ifndef STREAM_AHEAD
#define STREAM_AHEAD (16 * VECTOR_BYTES)
#endif
#define FAR_AHEAD 4096

/* More would overflow a cache set, which rows whole pages apart share. */
#define SWEEP_STREAMS 8
#ifndef DOT_STREAMS
#define DOT_STREAMS 8
#endif

enum walk {
    PANEL,
    SWEEP,
    DOT,
    CODED,
    KEEP_PANEL,
    KEEP_CODED,
    INTEGER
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
    char *kept;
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

/* Store the weights that multiply the word of x at offset `x`. */
INLINE void keep(const struct operands *from, int64_t x, int vector, vec w)
{
    store(from->kept + x * SLEY_LINE_WORDS + unit_offset(vector, SLEY_KEPT_STRIDE), w);
}

INLINE vec load_w(struct shape shape, const struct operands *from, struct step step, int vector)
{
    const char *address = from->w[vector] + step.w;
    if (shape.walk == SWEEP)
        return load_elements(shape.format, address);
    const vec w = load_part(shape.format, address, step.part,
                            shape.walk == DOT ? step.index : vector % LINE_VECTORS);
    if (shape.walk == KEEP_PANEL)
        keep(from, step.x, vector, w);
    return w;
}

/* Keeps the compiler from sharing loads between steps, for which it would spill sums. */
INLINE void keep_order(void)
{
    atomic_signal_fence(memory_order_seq_cst);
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
            vec x = hold_x ? held[h] : streamed, w = hold_x ? streamed : held[h];
            sums[i] = shape.format == INT8 || shape.format == INT4
                          ? (floats)integer_add(shape.format, (vec)sums[i], x, w)
                      : shape.walk == DOT ? multiply_add(shape.format, sums[i], x, w)
                                          : multiply_add_splat(shape.format, sums[i], x, w);
        }
    }
    keep_order();
}

/* Vector v takes its weights from `w + v / group * stride`. */
INLINE struct operands operands_of(struct shape shape, const char *const *x, const char *w,
                                   int group, int64_t stride)
{
    struct operands from = {0};
    UNROLL
    for (int row = 0; row < shape.rows; row++)
        from.x[row] = x[row];
    UNROLL
    for (int v = 0; v < shape.vectors; v++)
        from.w[v] = w + v / group * stride;
    return from;
}

/* The offset of sum `i` in a matrix of floats. */
INLINE int64_t sum_offset(struct shape shape, int i, int64_t stride)
{
    return i / shape.vectors * stride + i % shape.vectors * LANES;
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

/* Fewer than four streams must run further ahead, which only the level 2 cache has room for. */
INLINE void prefetch_stream(const char *address, int streams)
{
    if (streams >= 4)
        __builtin_prefetch(address + STREAM_AHEAD);
    else
        __builtin_prefetch(address + FAR_AHEAD / streams, 0, 2);
}

/* With few rows the kernel waits on memory, and each of its `streams` is long. */
INLINE void prefetch_streams(struct shape shape, const struct operands *from, int streams,
                             int64_t offset)
{
    if (shape.walk == KEEP_PANEL ||
        !sley_strip_streams(shape.rows, shape.walk == DOT, shape.vectors))
        return;
    UNROLL
    for (int i = 0; i < streams; i++)
        prefetch_stream(from->w[i * (shape.vectors / streams)] + offset, streams);
}

INLINE void panel_word(struct shape shape, floats *sums, const struct operands *from, int64_t word)
{
    const int parts = word_parts(shape.format);
    prefetch_streams(shape, from, shape.vectors / LINE_VECTORS, word * SLEY_LINE);
    UNROLL
    for (int part = 0; part < parts; part++)
        accumulate(shape, sums, from,
                   (struct step){(word * parts + part) * SLEY_WORD, word * SLEY_LINE, part, 0});
}

INLINE void panel_strip(struct shape shape, struct sley_strip *strip)
{
    const int period = PERIOD / word_parts(shape.format);
    const int words = (strip->depth * element_bytes(shape.format) + SLEY_WORD - 1) / SLEY_WORD;
    sley_prefetch_spread(&strip->next_w, words / period);
    sley_prefetch_spread(&strip->next_x, words / period);
    struct operands from = operands_of(shape, strip->x, strip->w, LINE_VECTORS, strip->w_stride);
    from.kept = strip->kept;
    floats sums[MAX_SUMS];
    load_sums(shape, sums, strip->start, strip->start_stride);
    prefetch_out(shape, strip->next_out, strip->out_stride, shape.vectors * LANES);

    int64_t word = 0;
    for (; word + period <= words; word += period) {
        sley_prefetch_step(&strip->next_w);
        sley_prefetch_step(&strip->next_x);
        UNROLL_STEPS
        for (int i = 0; i < period; i++)
            panel_word(shape, sums, &from, word + i);
    }
    for (; word < words; word++)
        panel_word(shape, sums, &from, word);
    store_sums(shape, sums, strip->out, strip->out_stride);
}

/* Add `count` rows of weights, which start at row `k` and are `gap` rows apart, to all the sums. */
INLINE void sweep_rows(struct shape shape, const struct sley_strip *strip, int64_t k, int64_t gap,
                       int count)
{
    const int size = element_bytes(shape.format);
    const int width = shape.vectors * LANES;
    const int64_t w_gap = gap * strip->w_stride;
    const char *const w = strip->w + k * strip->w_stride;
    const float *const start = k == 0 ? strip->start : strip->out;
    const int64_t start_stride = k == 0 ? strip->start_stride : strip->out_stride;
    float *const out = strip->out;
    const int64_t out_stride = strip->out_stride;
    const int cols = strip->cols;

    char x[STRIP_ROWS][SWEEP_STREAMS * SLEY_WORD];
    const char *x_rows[STRIP_ROWS];
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        x_rows[row] = x[row];
        for (int i = 0; i < count; i++)
            memcpy(&x[row][i * SLEY_WORD], strip->x[row] + (k + i * gap) * SLEY_WORD, SLEY_WORD);
    }
    for (int64_t col = 0; col < cols; col += width) {
        floats sums[MAX_SUMS];
        load_sums(shape, sums, start + col, start_stride);
        const char *row = w + col * size;
        NO_UNROLL
        for (int64_t i = 0; i < count; i++, row += w_gap) {
            UNROLL
            for (int at = 0; at < width * size; at += SLEY_LINE)
                __builtin_prefetch(row + at + STREAM_AHEAD / 2);
            const struct operands from = operands_of(shape, x_rows, row, 1, LANES * size);
            accumulate(shape, sums, &from, (struct step){.x = i * SLEY_WORD});
        }
        store_sums(shape, sums, out + col, out_stride);
    }
}

/* Rows of weights follow one another in memory, so each stream takes its own range of K. */
INLINE void sweep_strip(struct shape shape, const struct sley_strip *strip)
{
    const int gap = (strip->depth + SWEEP_STREAMS - 1) / SWEEP_STREAMS;
    for (int k = 0; k < gap; k++)
        sweep_rows(shape, strip, k, gap, (strip->depth - k + gap - 1) / gap);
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
                       int64_t col, int64_t gap)
{
    const float *start = strip->start + col;
    const int64_t start_stride = strip->start_stride;
    float *out = strip->out + col;
    const int64_t out_stride = strip->out_stride;
    float totals[MAX_SUMS];
    UNROLL
    for (int i = 0; i < shape.rows * shape.vectors; i += 4) {
        four_floats four = sum_lanes(sums + i);
        memcpy(&totals[i], &four, sizeof four);
    }
    NO_UNROLL
    for (int v = 0; v < shape.vectors; v++, start += gap, out += gap) {
        UNROLL
        for (int row = 0; row < shape.rows; row++)
            out[row * out_stride] = start[row * start_stride] + totals[row * shape.vectors + v];
    }
}

/* Columns of weights follow one another in memory, so each vector takes its own range of N. */
INLINE void dot_strip(struct shape shape, struct sley_strip *strip)
{
    const int bytes = strip->depth * element_bytes(shape.format);
    const int lines = bytes / SLEY_LINE;
    const int gap = (strip->cols + shape.vectors - 1) / shape.vectors;
    sley_prefetch_spread(&strip->next_w, gap * lines);
    for (int col = 0; col < gap; col++) {
        if (col % SLEY_LINE_WORDS == 0)
            for (int next = col + SLEY_LINE_WORDS; next < strip->cols + SLEY_LINE_WORDS;
                 next += gap)
                prefetch_out(shape, strip->out + next, strip->out_stride, 1);
        struct operands from = operands_of(shape, strip->x, strip->w, 1, 0);
        /* Sums past the last column repeat it, and land in the padding. */
        UNROLL
        for (int v = 0; v < shape.vectors; v++)
            from.w[v] += sley_min(col + v * gap, strip->cols - 1) * strip->w_stride;
        floats sums[MAX_SUMS];
        UNROLL
        for (int i = 0; i < MAX_SUMS; i++)
            sums[i] = (floats){0};
        for (int64_t line = 0; line < lines; line++) {
            sley_prefetch_step(&strip->next_w);
            prefetch_streams(shape, &from, shape.vectors, line * SLEY_LINE);
            dot_line(shape, sums, &from, line, line * SLEY_LINE);
        }
        if (bytes % SLEY_LINE != 0)
            dot_tail(shape, sums, from, bytes);
        dot_finish(shape, sums, strip, col, gap);
    }
}

static inline int vectors_for(int rows)
{
    return strip_vectors(rows);
}

#endif
