#include "kernel/gemm_pack.h"

#include <stdlib.h>
#include <string.h>

/* Rows of K that sley_gemm_pack() takes across all columns at once. A multiple of any line's. */
#define KN_BAND 64
#define NK_BAND 8192

void sley_gather_strided(char *dst, const char *src, int64_t stride, int64_t count, int size)
{
    if (stride == 1) {
        memcpy(dst, src, count * size);
    } else if (size == 2) {
        for (int64_t i = 0; i < count; i++)
            memcpy(dst + i * 2, src + i * stride * 2, 2);
    } else {
        for (int64_t i = 0; i < count; i++)
            memcpy(dst + i * 4, src + i * stride * 4, 4);
    }
}

void sley_gather_floats(const struct sley_gemm_kernels *kernels, float *dst, const char *src,
                        sley_dtype dtype, int64_t stride, int64_t count)
{
    const struct sley_gemm_format *format = sley_gemm_format_of(kernels, dtype);
    char narrow[SLEY_GEMM_COLUMN_UNIT * sizeof(uint16_t)];
    char *dense = format->convert ? narrow : (char *)dst;
    memset(dense, 0, (size_t)SLEY_GEMM_COLUMN_UNIT * format->size);
    sley_gather_strided(dense, src, stride, count, format->size);
    if (format->convert)
        format->convert((char *)dst, narrow, sizeof narrow / SLEY_LINE);
}

static bool runs_along_k(const struct sley_gemm_weights *weights)
{
    return weights->stride_n != 1 && llabs(weights->stride_k) <= llabs(weights->stride_n);
}

/* A piece of a unit: at most a line of each column. */
struct piece {
    const char *first;
    int64_t depth, cols;
    bool runs_on; /* whole lines may be read, since dense [N,K] has more columns after these */
};

static void pack_squares(const struct sley_gemm_format *format, char *panels, int64_t panel_stride,
                         const char *columns, int64_t stride, int words)
{
    for (int64_t p = 0; p < SLEY_UNIT_PANELS; p++) {
        _Alignas(SLEY_LINE) char square[SLEY_LINE_WORDS * SLEY_LINE];
        format->pack_nk(square, columns + p * SLEY_PANEL_COLUMNS * stride, stride, 1);
        memcpy(panels + p * panel_stride, square, (size_t)words * SLEY_LINE);
    }
}

/* The packers take only whole, dense pieces, so any other is first copied into one. */
static void pack_piece(const struct sley_gemm_format *format, char *panels, int64_t panel_stride,
                       const struct sley_gemm_weights *weights, struct piece piece)
{
    _Alignas(SLEY_LINE) char dense[SLEY_GEMM_COLUMN_UNIT * SLEY_LINE];
    const int size = format->size;
    const int words = (int)sley_gemm_words(format, piece.depth);
    if (piece.runs_on && piece.depth * size % SLEY_WORD == 0) {
        pack_squares(format, panels, panel_stride, piece.first, weights->stride_n * size, words);
        return;
    }
    memset(dense, 0, sizeof dense);
    if (!runs_along_k(weights)) {
        const int64_t row_bytes = SLEY_GEMM_COLUMN_UNIT * size;
        for (int64_t k = 0; k < piece.depth; k++)
            sley_gather_strided(dense + k * row_bytes, piece.first + k * weights->stride_k * size,
                                weights->stride_n, piece.cols, size);
        format->pack_kn(panels, panel_stride, dense, row_bytes, words, &SLEY_NO_PREFETCH);
        return;
    }
    for (int64_t j = 0; j < piece.cols; j++)
        sley_gather_strided(dense + j * SLEY_LINE, piece.first + j * weights->stride_n * size,
                            weights->stride_k, piece.depth, size);
    pack_squares(format, panels, panel_stride, dense, SLEY_LINE, words);
}

void sley_pack_unit(const struct sley_gemm_format *format, char *panels, int64_t panel_stride,
                    const struct sley_gemm_weights *weights, int64_t k, int64_t depth, int64_t col,
                    struct sley_prefetch ahead)
{
    const int size = format->size;
    const int64_t k_bytes = weights->stride_k * size;
    const int64_t n_bytes = weights->stride_n * size;
    const char *first = (const char *)weights->data + (k * k_bytes + col * n_bytes);
    const int64_t cols = sley_min(SLEY_GEMM_COLUMN_UNIT, weights->n - col);

    int64_t words = 0; /* that come straight from the weights */
    if (cols == SLEY_GEMM_COLUMN_UNIT && weights->stride_n == 1) {
        words = depth * size / SLEY_WORD;
        format->pack_kn(panels, panel_stride, first, k_bytes, (int)words, &ahead);
    } else if (cols == SLEY_GEMM_COLUMN_UNIT && weights->stride_k == 1) {
        int lines = (int)(depth * size / SLEY_LINE);
        for (int64_t p = 0; p < SLEY_UNIT_PANELS; p++)
            format->pack_nk(panels + p * panel_stride, first + p * SLEY_PANEL_COLUMNS * n_bytes,
                            n_bytes, lines);
        words = lines * SLEY_LINE_WORDS;
    }
    const bool runs_on = weights->stride_k == 1 && weights->stride_n == weights->k &&
                         (weights->n - col - cols) * n_bytes >= SLEY_LINE;
    for (; words * SLEY_WORD < depth * size; words += SLEY_LINE_WORDS) {
        int64_t done = words * SLEY_WORD / size;
        struct piece piece = {first + done * k_bytes, sley_min(depth - done, SLEY_LINE / size),
                              cols, runs_on};
        pack_piece(format, panels + words * SLEY_LINE, panel_stride, weights, piece);
    }
}

size_t sley_gemm_packed_bytes(const struct sley_gemm_weights *weights)
{
    return weights->k > 0 && weights->n > 0 ? SLEY_UNIT_PANELS * sley_stream_bytes(weights) : 0;
}

void sley_gemm_pack(const struct sley_family *family, void *dst,
                    const struct sley_gemm_weights *weights)
{
    const struct sley_gemm_format *format = sley_gemm_format_of(family->gemm, weights->dtype);
    const int64_t band = runs_along_k(weights) ? NK_BAND : KN_BAND;
    for (int64_t k = 0; k < weights->k && weights->n > 0; k += band)
        for (int64_t col = 0; col < weights->n; col += SLEY_GEMM_COLUMN_UNIT)
            sley_pack_unit(format, (char *)dst + sley_packed_offset(weights, k, col),
                           sley_stream_bytes(weights), weights, k, sley_min(band, weights->k - k),
                           col, SLEY_NO_PREFETCH);
}
