/* Reading packed weights back, one at a time. */
#include "kernel/gemm_nest.h"
#include "kernel/gemm_pack.h"
#include "kernel/lossless.h"

#include <string.h>

/* Where a plain weight lies in its line. */
static int64_t place_in_line(sley_dtype dtype, int64_t k, int64_t col)
{
    const int64_t column = col % SLEY_PANEL_COLUMNS;
    if (dtype == SLEY_F16)
        return k % 2 * SLEY_LINE / 2 + column * 2;
    return column * SLEY_WORD + (dtype == SLEY_BF16 ? k % 2 * 2 : 0);
}

void sley_nest_unpack(const struct sley_family *family, float *dst,
                      const struct sley_gemm_weights *weights, int64_t k, int64_t col)
{
    const int64_t count = sley_min(SLEY_GEMM_COLUMN_UNIT, weights->n - col);
    if (sley_is_quantised(weights)) {
        for (int64_t j = 0; j < count; j++)
            dst[j] = sley_quantised_get(weights, k, col + j);
        return;
    }
    const int64_t size = (int64_t)sley_dtype_size(weights->dtype);
    char row[SLEY_GEMM_COLUMN_UNIT * sizeof(float)];
    for (int64_t j = 0; j < count; j++) {
        if (weights->format == SLEY_WEIGHTS_LOSSLESS) {
            const uint16_t bits = sley_lossless_get(family->gemm, weights, k, col + j);
            memcpy(row + j * size, &bits, sizeof bits);
        } else {
            const char *line = (const char *)weights->data +
                               sley_packed_offset(weights, k - k % (SLEY_WORD / size), col + j);
            memcpy(row + j * size, line + place_in_line(weights->dtype, k, j), size);
        }
    }
    sley_gather_floats(family->gemm, dst, row, weights->dtype, 1, count);
}
