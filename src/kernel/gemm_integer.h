/* Templates for the kernels of int8 and int4 weights, whose layouts are in quantise.h. Integer sums
 * are exact and no multiplication is fused with an addition, so all families give the same bits. */
#ifndef SLEY_KERNEL_GEMM_INTEGER_H
#define SLEY_KERNEL_GEMM_INTEGER_H

#include "kernel/gemm_multiply.h"
#include "kernel/quantise.h"

#include <math.h>

typedef VECTOR(int32_t) ints;

/* Bytes in an integer of x. */
INLINE int x_bytes(enum format format)
{
    return format == INT8 ? 2 : 1;
}

INLINE int chunk_words(enum format format)
{
    return SLEY_CHUNK * x_bytes(format) / 2 / SLEY_WORD;
}

/* The bits of the largest magnitude, or of a NaN. */
INLINE int32_t peak_bits(const float *x, int count)
{
    ints peaks = {0};
    for (int i = 0; i < count; i += LANES) {
        const ints magnitude = (ints)load(x + i) & INT32_MAX;
        peaks ^= (peaks ^ magnitude) & (magnitude > peaks);
    }
    int32_t lanes[LANES], peak = 0;
    memcpy(lanes, &peaks, sizeof lanes);
    NO_UNROLL /* which leaves it to the vectoriser */
        for (int i = 0; i < LANES; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    return peak;
}

/* Round `count` values times `factor`, and return the sum of the integers. */
INLINE int32_t round_run(enum format format, char *dst, const float *x, int count, float factor)
{
    const floats shift = (floats){0} + 0x1.8p23F; /* adding it leaves an integer in the low bits */
    vec sums = {0};
    for (int i = 0; i < count; i += LANES) {
        const vec rounded = (vec)((floats)load(x + i) * factor + shift) - (vec)shift;
        sums += rounded;
        if (format == INT8) {
            half_vec narrow = __builtin_convertvector(rounded, half_vec);
            memcpy(dst + i * sizeof(int16_t), &narrow, sizeof narrow);
        } else {
            quarter_vec narrow = narrow_to_bytes(rounded);
            memcpy(dst + i, &narrow, sizeof narrow);
        }
    }
    uint32_t lanes[LANES], sum = 0;
    memcpy(lanes, &sums, sizeof lanes);
    NO_UNROLL
    for (int i = 0; i < LANES; i++)
        sum += lanes[i];
    return (int32_t)sum;
}

INLINE char *round_block(enum format format, char *dst, const float *x, int count)
{
    const float most = format == INT8 ? INT16_MAX : INT8_MAX;
    const int run = format == INT8 ? count : SLEY_CHUNK;
    struct sley_run_tail tail = {0};
    for (int done = 0; done < count; done += run) {
        const int32_t bits = peak_bits(x + done, run);
        float peak;
        memcpy(&peak, &bits, sizeof peak);
        peak = !isfinite(peak) ? NAN : peak < SLEY_LEAST_RANGE ? SLEY_LEAST_RANGE : peak;
        tail.scale = peak * (1 / most);
        tail.sum += (float)round_run(format, dst, x + done, run, most / peak) * tail.scale;
        dst += run * x_bytes(format);
        memcpy(dst, &tail, sizeof tail);
        dst += sizeof tail;
    }
    return dst;
}

/* How far a kernel has come in x and in the weights. */
struct progress {
    int64_t x, w;
};

INLINE void integer_chunk(struct shape shape, floats *sums, const struct operands *from,
                          struct progress *at)
{
    UNROLL_STEPS
    for (int word = 0; word < chunk_words(shape.format); word++) {
        const int64_t w = at->w + word * SLEY_LINE;
        prefetch_streams(shape, from, shape.vectors / LINE_VECTORS, w);
        UNROLL
        for (int part = 0; part < 2; part++)
            accumulate(shape, sums, from,
                       (struct step){at->x + (2 * word + part) * SLEY_WORD, w, part, 0});
    }
    at->x += SLEY_CHUNK * x_bytes(shape.format);
    at->w += chunk_words(shape.format) * SLEY_LINE;
}

/* Add a run's products, times its scales in x, to `scaled`; if it is the `first`, replace them. */
INLINE void integer_run(struct shape shape, floats *scaled, bool first, const struct operands *from,
                        struct progress *at, int chunks, struct sley_strip *strip)
{
    floats sums[MAX_SUMS]; /* which hold integers */
    UNROLL
    for (int i = 0; i < shape.rows * shape.vectors; i++)
        sums[i] = (floats){0};
    NO_UNROLL
    for (int chunk = 0; chunk < chunks; chunk++) {
        sley_prefetch_step(&strip->next_w);
        integer_chunk(shape, sums, from, at);
    }
    UNROLL
    for (int row = 0; row < shape.rows; row++) {
        const floats scale =
            (floats)load_splat(from->x[row] + at->x + offsetof(struct sley_run_tail, scale));
        UNROLL
        for (int i = row * shape.vectors; i < (row + 1) * shape.vectors; i++) {
            const ints total = (ints)integer_total(shape.format, (vec)sums[i]);
            const floats product = __builtin_convertvector(total, floats) * scale;
            scaled[i] = first ? product : scaled[i] + product;
        }
    }
    at->x += sizeof(struct sley_run_tail);
}

INLINE void integer_strip(struct shape shape, struct sley_strip *strip)
{
    const int chunks = (strip->depth + SLEY_CHUNK - 1) / SLEY_CHUNK;
    const int block_chunks = strip->block / SLEY_CHUNK;
    sley_prefetch_spread(&strip->next_w, chunks);
    const struct operands from =
        operands_of(shape, strip->x, strip->w, LINE_VECTORS, strip->w_stride);
    prefetch_out(shape, strip->next_out, strip->out_stride, shape.vectors * LANES);
    const float *start = strip->start;
    int64_t start_stride = strip->start_stride;
    float *const out = strip->out;
    const int64_t out_stride = strip->out_stride;

    struct progress at = {0};
    for (int done = 0; done < chunks; done += block_chunks) {
        const int count = (int)sley_min(block_chunks, chunks - done);
        const int64_t head = at.w;
        for (; at.w < head + SLEY_HEAD_LINES * SLEY_LINE; at.w += SLEY_LINE)
            prefetch_streams(shape, &from, shape.vectors / LINE_VECTORS, at.w);
        floats scaled[MAX_SUMS];
        if (shape.format == INT8) {
            integer_run(shape, scaled, true, &from, &at, count, strip);
        } else {
            UNROLL
            for (int i = 0; i < shape.rows * shape.vectors; i++)
                scaled[i] = (floats){0};
            NO_UNROLL
            for (int chunk = 0; chunk < count; chunk++)
                integer_run(shape, scaled, false, &from, &at, 1, strip);
        }
        UNROLL
        for (int i = 0; i < shape.rows * shape.vectors; i++) {
            const int v = i % shape.vectors;
            const char *scale = from.w[v] + head + v % LINE_VECTORS * VECTOR_BYTES;
            const char *sum = from.x[i / shape.vectors] + at.x - sizeof(float);
            const floats block = scaled[i] * (floats)load(scale) +
                                 (floats)load_splat(sum) * (floats)load(scale + SLEY_LINE);
            store(out + sum_offset(shape, i, out_stride),
                  (vec)((floats)load(start + sum_offset(shape, i, start_stride)) + block));
        }
        start = out;
        start_stride = out_stride;
    }
}

#endif
