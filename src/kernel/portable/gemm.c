/* The matmul in generic 128-bit vectors, which the compiler maps to whatever the CPU has. */
#define VECTOR_BYTES 16
#define STRIP_ROWS 2
#include "kernel/gemm_formats.h"

INLINE int strip_vectors(int rows)
{
    (void)rows;
    return 4;
}

INLINE floats multiply_add(enum format format, floats sums, vec x, vec w)
{
    (void)format;
    return sums + (floats)x * (floats)w;
}

INLINE vec load_splat(const void *address)
{
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return (vec){0} + word;
}

INLINE vec widen_u16(half_vec v)
{
    return __builtin_convertvector(v, vec);
}

INLINE vec widen_bf16(half_vec v)
{
    return widen_u16(v) << 16;
}

INLINE vec widen_f16(half_vec v)
{
    vec bits = widen_u16(v);
    vec special = (vec)((bits & 0x7c00) == 0x7c00) & 0x7f800000;
    return (vec)((floats)((bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | special) * 0x1p112F);
}

typedef VECTOR(uint16_t) shorts;

INLINE void zip_u16(vec out[2], vec a, vec b)
{
    shorts p = (shorts)a;
    shorts q = (shorts)b;
    out[0] = (vec)(shorts){p[0], q[0], p[1], q[1], p[2], q[2], p[3], q[3]};
    out[1] = (vec)(shorts){p[4], q[4], p[5], q[5], p[6], q[6], p[7], q[7]};
}

INLINE void unzip_u16(half_vec out[2], vec v)
{
    out[0] = __builtin_convertvector(v, half_vec);
    out[1] = __builtin_convertvector(v >> 16, half_vec);
}

INLINE void transpose(vec out[4], vec a, vec b, vec c, vec d)
{
    UNROLL
    for (int i = 0; i < 4; i++)
        out[i] = (vec){a[i], b[i], c[i], d[i]};
}

INLINE void load_transposed(vec out[LANES], const char *rows, int64_t stride)
{
    transpose(out, load(rows), load(rows + stride), load(rows + 2 * stride),
              load(rows + 3 * stride));
}

INLINE four_floats sum_lanes(const floats v[4])
{
    vec lane[4];
    transpose(lane, (vec)v[0], (vec)v[1], (vec)v[2], (vec)v[3]);
    return ((floats)lane[0] + (floats)lane[1]) + ((floats)lane[2] + (floats)lane[3]);
}

static const struct sley_gemm_format f32 = {
    F32_KERNELS,
    .max_depth = 256,
    .sweep_rows = 2,
    .dot_rows = 8,
};

static const struct sley_gemm_format f16 = {
    F16_KERNELS, .max_depth = 256, .sweep_rows = 2, .dot_rows = 2, .widen_rows = 2,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS, .max_depth = 256, .sweep_rows = 2, .dot_rows = 8, .widen_rows = 8,
};

const struct sley_gemm_kernels sley_gemm_portable = {
    .f32 = &f32,
    .f16 = &f16,
    .bf16 = &bf16,
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = 192 << 10,
};
