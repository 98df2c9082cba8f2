/* The one sum, on a unit from each rank: the bits are those of kernel/reduce.h. */
#ifndef SLEY_CUDA_COMBINE_CUH
#define SLEY_CUDA_COMBINE_CUH

#include "cuda/units.cuh"

#include <cuda_fp16.h>
#include <cuda_fp8.h>

namespace
{

/* In rank order. */
struct Sources {
    Unit unit[SLEY_FABRIC_RANKS];
};

/* Joining neighbours at distances 1, 2 and 4 is the tree that splits at the largest power of two.
 */
template <typename T, typename Join>
__device__ inline T tree(T (&values)[SLEY_FABRIC_RANKS], int ranks, Join join)
{
    UNROLL
    for (int distance = 1; distance < SLEY_FABRIC_RANKS; distance *= 2) {
        UNROLL
        for (int r = 0; r + distance < SLEY_FABRIC_RANKS; r += 2 * distance) {
            if (r + distance < ranks)
                values[r] = join(values[r], values[r + distance]);
        }
    }
    return values[0];
}

/* An element of a floating type narrower than fp64, from the low bits. */
__device__ inline float widen(uint32_t bits, int dtype)
{
    __half_raw half;
    switch (dtype) {
    case SLEY_F32:
        return __uint_as_float(bits);
    case SLEY_BF16:
        return __uint_as_float(bits << 16);
    case SLEY_F16:
        half.x = (unsigned short)bits;
        return __half2float(half);
    default:
        return __half2float(__nv_cvt_fp8_to_halfraw((__nv_fp8_storage_t)bits,
                                                    dtype == SLEY_F8E4M3 ? __NV_E4M3 : __NV_E5M2));
    }
}

/* To nearest even, and every NaN to the positive quiet one with no payload. */
__device__ inline uint32_t narrow(float value, int dtype)
{
    uint32_t bits = __float_as_uint(value);
    bool nan = (bits & 0x7fffffff) > 0x7f800000;
    switch (dtype) {
    case SLEY_F32:
        return nan ? 0x7fc00000 : bits;
    case SLEY_BF16:
        return nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    case SLEY_F16:
        return nan ? 0x7e00 : __half_raw(__float2half_rn(value)).x;
    case SLEY_F8E4M3:
        return nan ? 0x7f : __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
    default:
        return nan ? 0x7e : __nv_cvt_float_to_fp8(value, __NV_NOSAT, __NV_E5M2);
    }
}

/* The fp32 sum of the elements that start at bit `shift` of word `w`. */
__device__ inline float sum_at(const Sources &sources, int ranks, int w, int shift, int dtype)
{
    float values[SLEY_FABRIC_RANKS];
    UNROLL
    for (int r = 0; r < SLEY_FABRIC_RANKS; r++)
        values[r] = widen(sources.unit[r].word[w] >> shift, dtype);
    return tree(values, ranks, [](float a, float b) { return a + b; });
}

template <int DTYPE> __device__ inline Unit sum_units(const Sources &sources, int ranks)
{
    Unit sum;
    UNROLL
    for (int w = 0; w < 4; w++) {
        sum.word[w] = narrow(sum_at(sources, ranks, w, 0, DTYPE), DTYPE);
        if (DTYPE != SLEY_F32)
            sum.word[w] |= narrow(sum_at(sources, ranks, w, 16, DTYPE), DTYPE) << 16;
    }
    return sum;
}

/* The other types and ops go an element at a time, each in a cell of 64 bits. Floats are held as
 * doubles. An fp32 result is rounded after each step, which gives the bits of fp32 arithmetic,
 * since a double has more than twice the digits. */
struct Cells {
    int dtype, op, bits;
    bool real, is_signed;

    __device__ explicit Cells(sley_combination how) : dtype(how.dtype), op(how.op)
    {
        bool wide = dtype == SLEY_F64 || dtype == SLEY_I64 || dtype == SLEY_U64;
        bool word = dtype == SLEY_F32 || dtype == SLEY_I32 || dtype == SLEY_U32;
        bool half =
            dtype == SLEY_F16 || dtype == SLEY_BF16 || dtype == SLEY_I16 || dtype == SLEY_U16;
        bits = wide ? 64 : word ? 32 : half ? 16 : 8;
        real = dtype <= SLEY_F64 || dtype >= SLEY_F8E4M3;
        is_signed = dtype >= SLEY_I8 && dtype <= SLEY_I64;
    }

    /* Keep the type's own bits, with their sign. */
    __device__ uint64_t wrap(uint64_t cell) const
    {
        cell <<= 64 - bits;
        return is_signed ? (uint64_t)((int64_t)cell >> (64 - bits)) : cell >> (64 - bits);
    }

    __device__ static double real_of(uint64_t cell)
    {
        return __longlong_as_double((long long)cell);
    }

    __device__ uint64_t rounded(double value) const
    {
        return (uint64_t)__double_as_longlong(dtype == SLEY_F64 ? value : (double)(float)value);
    }

    __device__ uint64_t open(uint64_t low_bits) const
    {
        uint64_t element = wrap(low_bits);
        if (real && dtype != SLEY_F64)
            return rounded(widen((uint32_t)element, dtype));
        return dtype == SLEY_BOOL ? element != 0 : element;
    }

    /* Where neither is less, the OR of the bits keeps a NaN a NaN, and puts -0 below +0. */
    __device__ static uint64_t real_min(uint64_t a, uint64_t b)
    {
        return real_of(a) < real_of(b) ? a : real_of(b) < real_of(a) ? b : a | b;
    }

    __device__ uint64_t join_reals(uint64_t a, uint64_t b) const
    {
        const uint64_t sign = UINT64_C(1) << 63;
        if (op == SLEY_MIN)
            return real_min(a, b);
        if (op == SLEY_MAX)
            return real_min(a ^ sign, b ^ sign) ^ sign;
        return rounded(op == SLEY_PROD ? real_of(a) * real_of(b) : real_of(a) + real_of(b));
    }

    __device__ uint64_t join_integers(uint64_t a, uint64_t b) const
    {
        bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
        switch (op) {
        case SLEY_PROD:
            return a * b;
        case SLEY_MIN:
            return less ? a : b;
        case SLEY_MAX:
            return less ? b : a;
        case SLEY_BAND:
            return a & b;
        case SLEY_BOR:
            return a | b;
        case SLEY_BXOR:
            return a ^ b;
        default:
            return dtype == SLEY_BOOL ? a | b : a + b;
        }
    }

    __device__ uint64_t close(uint64_t cell, int ranks) const
    {
        if (real) {
            double value = op == SLEY_AVG ? real_of(cell) / ranks : real_of(cell);
            if (dtype != SLEY_F64)
                return narrow((float)value, dtype);
            bool nan = rounded(value) << 1 > UINT64_C(0x7ff) << 53;
            return nan ? UINT64_C(0x7ff8) << 48 : rounded(value);
        }
        if (op == SLEY_AVG)
            cell = is_signed ? (uint64_t)((int64_t)wrap(cell) / ranks) : wrap(cell) / ranks;
        return cell << (64 - bits) >> (64 - bits);
    }
};

/* Takes a copy, so that only this path keeps the sources in memory. */
__device__ __noinline__ Unit combine_cells(Sources sources, int ranks, sley_combination how)
{
    const Cells cells(how);
    uint64_t halves[2] = {};
    for (int at = 0; at < 8 * SLEY_UNIT; at += cells.bits) {
        uint64_t values[SLEY_FABRIC_RANKS];
        for (int r = 0; r < ranks; r++) {
            const uint32_t *words = sources.unit[r].word + at / 64 * 2;
            values[r] = cells.open((words[0] | (uint64_t)words[1] << 32) >> at % 64);
        }
        uint64_t joined = tree(values, ranks, [&cells](uint64_t a, uint64_t b) {
            return cells.real ? cells.join_reals(a, b) : cells.join_integers(a, b);
        });
        halves[at / 64] |= cells.close(joined, ranks) << at % 64;
    }
    return {{(uint32_t)halves[0], (uint32_t)(halves[0] >> 32), (uint32_t)halves[1],
             (uint32_t)(halves[1] >> 32)}};
}

__device__ inline Unit combine(const Sources &sources, int ranks, sley_combination how)
{
    if (how.op == SLEY_SUM && how.dtype == SLEY_BF16)
        return sum_units<SLEY_BF16>(sources, ranks);
    if (how.op == SLEY_SUM && how.dtype == SLEY_F16)
        return sum_units<SLEY_F16>(sources, ranks);
    if (how.op == SLEY_SUM && how.dtype == SLEY_F32)
        return sum_units<SLEY_F32>(sources, ranks);
    return combine_cells(sources, ranks, how);
}

} // namespace

#endif
