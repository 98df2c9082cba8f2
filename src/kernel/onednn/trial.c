#include "kernel/onednn/trial.h"

#include "base/fpmode.h"
#include "kernel/onednn/tile.h"

#include <string.h>

#define ROWS SLEY_BLOCK_ROW_UNIT
#define COLS SLEY_GEMM_COLUMN_UNIT
#define DEPTH 96 /* an odd number of lines of a 16-bit type */

/* x and the weights are both views of one sequence, whose small integers have exact sums. */
#define X_STRIDE 7
#define K_STRIDE 3
#define VALUES (DEPTH * K_STRIDE + COLS)

static bool multiplies_right(const struct sley_dnnl *dnnl, sley_dtype dtype,
                             const struct sley_family *family, void *scratch)
{
    float values[VALUES], stored[VALUES];
    for (int i = 0; i < VALUES; i++)
        values[i] = (float)(sley_mix(0, i) % 31) - 15;
    if (sley_convert(stored, dtype, values, SLEY_F32, VALUES) != SLEY_OK)
        return false;
    const void *x[ROWS];
    for (size_t i = 0; i < ROWS; i++)
        x[i] = (const char *)stored + i * X_STRIDE * sley_dtype_size(dtype);
    const struct sley_gemm_weights weights = {
        .data = stored, .dtype = dtype, .k = DEPTH, .n = COLS, .stride_k = K_STRIDE, .stride_n = 1};
    _Alignas(SLEY_LINE) float out[ROWS * COLS];
    const struct sley_gemm_tile tile = {.weights = &weights,
                                        .cols = COLS,
                                        .rows = ROWS,
                                        .x = x,
                                        .x_stride = 1,
                                        .out = out,
                                        .out_stride = COLS};
    bool right = sley_dnnl_run(dnnl, dtype, family, &tile, scratch) == DNNL_SUCCESS;
    for (int i = 0; i < ROWS * COLS && right; i++) {
        float sum = 0;
        for (int k = 0; k < DEPTH; k++)
            sum += values[i / COLS * X_STRIDE + k] * values[k * K_STRIDE + i % COLS];
        right = out[i] == sum;
    }
    return right;
}

/* Only the name of the code that oneDNN picks tells all of: the unit takes this type, Linux lets
 * the process use it, and ONEDNN_MAX_CPU_ISA allows it. */
static bool picks_amx(const struct sley_dnnl *dnnl, sley_dtype dtype, void *scratch)
{
    const struct sley_block_shape shape = {dtype, ROWS, DEPTH * sizeof(uint16_t) / SLEY_LINE};
    const struct sley_dnnl_caller caller = sley_dnnl_enter(dnnl);
    struct sley_block block;
    bool amx = sley_block_open(&block, dnnl, shape, scratch) == DNNL_SUCCESS &&
               strstr(block.implementation, "amx");
    sley_block_close(&block);
    sley_dnnl_leave(dnnl, caller);
    return amx;
}

enum sley_dnnl_skill sley_dnnl_try(const struct sley_dnnl *dnnl, sley_dtype dtype,
                                   const struct sley_family *family, void *scratch)
{
    enum sley_dnnl_skill skill = SLEY_DNNL_UNABLE;
    sley_fpmode mode = sley_fpmode_enter();
    if (multiplies_right(dnnl, dtype, family, scratch))
        skill = dtype != SLEY_F32 && picks_amx(dnnl, dtype, scratch) ? SLEY_DNNL_MATRIX_UNIT
                                                                     : SLEY_DNNL_VECTORS;
    sley_fpmode_leave(mode);
    return skill;
}
