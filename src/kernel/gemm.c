#include "kernel/gemm.h"

#include "base/util.h"

#include <math.h>
#include <string.h>

static float load(const void *data, sley_dtype dtype, int64_t index)
{
    uint32_t bits;
    float value;
    if (dtype == SLEY_F32) {
        memcpy(&value, (const char *)data + index * 4, 4);
        return value;
    }
    uint16_t half;
    memcpy(&half, (const char *)data + index * 2, 2);
    bits = (uint32_t)half << 16;
    if (dtype == SLEY_F16)
        bits = (bits & 0x80000000U) | (half & 0x7fffU) << 13 |
               ((half & 0x7c00) == 0x7c00 ? 0x7f800000U : 0);
    memcpy(&value, &bits, 4);
    return dtype == SLEY_F16 ? value * 0x1p112F : value;
}

size_t sley_gemm_scratch_bytes(const struct sley_family *family)
{
    (void)family;
    return 4096;
}

void sley_gemm_run(const struct sley_family *family, const struct sley_gemm_tile *tile,
                   void *scratch)
{
    (void)family;
    const struct sley_gemm_weights *w = tile->weights;
    int64_t stride_k = w->packed ? w->n : w->stride_k, stride_n = w->packed ? 1 : w->stride_n;
    float *row = scratch;
    for (int64_t j0 = 0; j0 < tile->cols; j0 += 1024) {
        int64_t cols = sley_min(1024, tile->cols - j0), col = tile->col + j0;
        for (int64_t j = 0; j < cols; j++)
            row[j] =
                tile->bias ? load(tile->bias, tile->bias_dtype, (col + j) * tile->bias_stride) : 0;
        for (int64_t i = 0; i < tile->rows; i++)
            memcpy(tile->out + i * tile->out_stride + j0, row, cols * sizeof(float));
        for (int64_t k = 0; k < w->k; k++) {
            for (int64_t j = 0; j < cols; j++)
                row[j] = load(w->data, w->dtype, k * stride_k + (col + j) * stride_n);
            for (int64_t i = 0; i < tile->rows; i++) {
                float x = load(tile->x[i], w->dtype, k * tile->x_stride);
                float *out = tile->out + i * tile->out_stride + j0;
                for (int64_t j = 0; j < cols; j++)
                    out[j] += x * row[j];
            }
        }
    }
}

size_t sley_gemm_packed_bytes(const struct sley_family *family,
                              const struct sley_gemm_weights *weights)
{
    (void)family;
    return sley_round_up(weights->k * weights->n * sley_dtype_size(weights->dtype), SLEY_LINE);
}

void sley_gemm_pack(const struct sley_family *family, void *dst,
                    const struct sley_gemm_weights *weights)
{
    (void)family;
    int64_t size = sley_dtype_size(weights->dtype);
    for (int64_t k = 0; k < weights->k; k++)
        for (int64_t j = 0; j < weights->n; j++)
            memcpy((char *)dst + (k * weights->n + j) * size,
                   (const char *)weights->data +
                       (k * weights->stride_k + j * weights->stride_n) * size,
                   size);
}
