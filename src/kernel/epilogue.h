/* What follows a matmul, a row at a time. All families give the same bits, and every NaN leaves as
 * the canonical one. Pointers may have any alignment. The caller has set the default
 * floating-point mode. */
#ifndef SLEY_KERNEL_EPILOGUE_H
#define SLEY_KERNEL_EPILOGUE_H

#include <sley/tensor.h>

/* One row of the formula in <sley/norm.h>. An output may be its own input. */
struct sley_norm_row {
    void *y;
    const void *x;
    sley_dtype dtype; /* of both: fp16, bf16 or fp32 */
    void *residual_out;
    const void *residual;            /* or null, and then so is `residual_out` */
    const void *weight;              /* or null for ones */
    bool wide_residual, wide_weight; /* it is fp32, whatever `dtype` is */
    float weight_offset;
    double epsilon;
    size_t count; /* at least 1 */
};

/* gate[i] = f(gate[i]) * up[i], for a `count` that is a multiple of 32. */
typedef void sley_gate_fn(float *gate, const float *up, size_t count);

struct sley_epilogue_kernels {
    void (*norm)(const struct sley_norm_row *row);
    sley_gate_fn *swiglu;
};

extern const struct sley_epilogue_kernels sley_epilogue_portable;
extern const struct sley_epilogue_kernels sley_epilogue_avx2;
extern const struct sley_epilogue_kernels sley_epilogue_avx512;
extern const struct sley_epilogue_kernels sley_epilogue_neon;

#endif
