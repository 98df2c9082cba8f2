/* The matmul in generic 128-bit vectors, which the compiler maps to whatever the CPU has. */
#define VECTOR_BYTES 16
#define STRIP_ROWS 2
#include "kernel/gemm_formats.h"

typedef VECTOR(uint8_t) bytes;
typedef VECTOR(int16_t) signed_shorts;

/* The listed elements of `a` followed by `b`. */
#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (vec) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) (vec) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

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

/* The sum of the two int16 in each lane. */
INLINE vec add_halves(vec v)
{
    return (vec)((ints)(v << 16) >> 16) + (vec)((ints)v >> 16);
}

INLINE vec integer_add(enum format format, vec sums, vec x, vec w)
{
    if (format == INT8)
        return sums + (vec)((ints)(x << 16) >> 16) * (w & 0xffff) +
               (vec)((ints)x >> 16) * (w >> 16);
    const shorts even = (shorts)((signed_shorts)((shorts)x << 8) >> 8) * ((shorts)w & 0xff);
    const shorts odd = (shorts)((signed_shorts)x >> 8) * ((shorts)w >> 8);
    return (vec)((shorts)sums + even + odd);
}

INLINE vec integer_total(enum format format, vec sums)
{
    return format == INT8 ? sums : add_halves(sums);
}

INLINE quarter_vec narrow_to_bytes(vec v)
{
    return __builtin_convertvector(v, quarter_vec);
}

INLINE vec look_up(vec table, vec indices)
{
    bytes found = {0};
    for (int i = 0; i < VECTOR_BYTES; i++)
        found[i] = ((bytes)table)[((bytes)indices)[i]];
    return (vec)found;
}

INLINE void zip_u8(vec out[2], vec a, vec b)
{
    out[0] = SHUFFLE(bytes, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[1] = SHUFFLE(bytes, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
}

INLINE vec load_splat(const void *address)
{
    uint32_t word;
    memcpy(&word, address, sizeof word);
    return (vec){0} + word;
}

INLINE void zip_u16(vec out[2], vec a, vec b)
{
    out[0] = SHUFFLE(shorts, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    out[1] = SHUFFLE(shorts, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
}

INLINE vec widen_bf16(half_vec v)
{
    vec words[2];
    zip_u16(words, (vec){0}, (vec)(VECTOR(uint64_t)){(uint64_t)v, 0});
    return words[0];
}

/* Moved into place, the bits make an fp32 that is 2^112 times too small, even if subnormal. */
INLINE vec widen_f16(half_vec v)
{
    vec bits = (vec)((VECTOR(int32_t))widen_bf16(v) >> 3) & 0x8fffe000;
    vec infinite_or_nan = (vec)((bits & 0x0f800000) == 0x0f800000);
    return (vec)((floats)(bits | (infinite_or_nan & 0x7f800000)) * 0x1p112F);
}

INLINE void unzip_u16(half_vec out[2], vec v)
{
    out[0] = __builtin_convertvector(v, half_vec);
    out[1] = __builtin_convertvector(v >> 16, half_vec);
}

INLINE void transpose(vec out[4], vec a, vec b, vec c, vec d)
{
    vec low_ab = SHUFFLE(vec, a, b, 0, 4, 1, 5), high_ab = SHUFFLE(vec, a, b, 2, 6, 3, 7);
    vec low_cd = SHUFFLE(vec, c, d, 0, 4, 1, 5), high_cd = SHUFFLE(vec, c, d, 2, 6, 3, 7);
    out[0] = SHUFFLE(vec, low_ab, low_cd, 0, 1, 4, 5);
    out[1] = SHUFFLE(vec, low_ab, low_cd, 2, 3, 6, 7);
    out[2] = SHUFFLE(vec, high_ab, high_cd, 0, 1, 4, 5);
    out[3] = SHUFFLE(vec, high_ab, high_cd, 2, 3, 6, 7);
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
    .sweep_rows = 2,
    .dot_rows = 8,
};

static const struct sley_gemm_format f16 = {
    F16_KERNELS,
    .sweep_rows = 2,
    .dot_rows = 2,
    .widen_rows = 2,
};

static const struct sley_gemm_format bf16 = {
    BF16_KERNELS,
    .sweep_rows = 2,
    .dot_rows = 8,
    .widen_rows = 8,
};

const struct sley_gemm_kernels sley_gemm_portable = {
    .f32 = &f32,
    .f16 = &f16,
    .bf16 = &bf16,
    INTEGER_KERNELS,
    .strip_rows = STRIP_ROWS,
    .lanes = LANES,
    .strip_vectors = vectors_for,
    .x_block_bytes = 192 << 10,
};
