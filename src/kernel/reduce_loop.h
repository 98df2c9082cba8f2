/* The loop of every reduction, and the floating sums, compiled once for each instruction set.
 * The file that includes this defines VECTOR_BYTES first, and the functions below afterwards. */
#ifndef SLEY_KERNEL_REDUCE_LOOP_H
#define SLEY_KERNEL_REDUCE_LOOP_H

#include "kernel/reduce.h"

#include <string.h>

/* Inlined throughout, the builds that only test take minutes to compile. */
#if defined(SLEY_EMULATED) || defined(SLEY_SANITIZED)
#define INLINE static __attribute__((unused))
#else
#define INLINE static inline __attribute__((always_inline))
#endif
#define UNROLL_4 _Pragma("GCC unroll 4")
#define VECTOR(type) type __attribute__((vector_size(VECTOR_BYTES)))

/* Values travel as plain bits, which each operation casts to its own type. */
typedef VECTOR(uint32_t) vec;
typedef uint16_t half_vec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarter_vec __attribute__((vector_size(VECTOR_BYTES / 4)));

typedef vec combine_fn(vec a, vec b);

INLINE vec widen_u16(half_vec v);
INLINE half_vec narrow_u16(vec v); /* every lane fits */
INLINE vec widen_f16(half_vec v);
INLINE half_vec narrow_f16(vec v); /* to nearest even; a NaN is already the canonical one */

/* False only if none of four vectors of fp32 has a NaN. Where asking costs as much as making the
 * NaNs canonical, it is simply true. */
INLINE bool may_have_nan(const vec v[4]);

#define F32_NAN UINT32_C(0x7fc00000)
#define F64_NAN UINT64_C(0x7ff8000000000000)

/* Each lane of `mask` is all ones or all zeros. */
INLINE vec choose(vec mask, vec if_set, vec otherwise)
{
    return (mask & if_set) | (~mask & otherwise);
}

INLINE bool is_widened(sley_dtype dtype)
{
    return dtype == SLEY_F16 || dtype == SLEY_BF16 || sley_dtype_is_fp8(dtype);
}

INLINE vec canonical_nans(vec v, sley_dtype dtype)
{
    VECTOR(float) singles = (VECTOR(float))v;
    VECTOR(double) doubles = (VECTOR(double))v;
    /* NOLINTBEGIN(misc-redundant-expression): only a NaN differs from itself. */
    if (dtype == SLEY_F64)
        return choose((vec)(doubles != doubles), (vec)((VECTOR(uint64_t)){0} + F64_NAN), v);
    if (dtype == SLEY_F32 || is_widened(dtype))
        return choose((vec)(singles != singles), (vec){0} + F32_NAN, v);
    /* NOLINTEND(misc-redundant-expression) */
    return v;
}

/* Into the top half of each lane. By integer arithmetic, because VCVTNEPS2BF16 flushes subnormals.
 */
INLINE vec round_bf16(vec v)
{
    return v + 0x7fff + (v >> 16 & 1);
}

#ifdef OWN_CONVERSIONS /* the instruction set has shorter ways to the same bits */
INLINE half_vec widen_u8(quarter_vec v);
INLINE quarter_vec narrow_u8(half_vec v);
INLINE vec widen_bf16(half_vec v);
INLINE half_vec narrow_bf16(vec v);
#else
INLINE half_vec widen_u8(quarter_vec v)
{
    return __builtin_convertvector(v, half_vec);
}

INLINE quarter_vec narrow_u8(half_vec v)
{
    return __builtin_convertvector(v, quarter_vec);
}

INLINE vec widen_bf16(half_vec v)
{
    return widen_u16(v) << 16;
}

INLINE half_vec narrow_bf16(vec v)
{
    return narrow_u16(round_bf16(v) >> 16);
}
#endif

/* e5m2 is the top half of an fp16. e4m3 fits one too, with its exponent 8 too small. */
INLINE vec widen_fp8(quarter_vec v, sley_dtype dtype)
{
    half_vec bits = widen_u8(v);
    if (dtype == SLEY_F8E5M2)
        return widen_f16(bits << 8);
    half_vec magnitude = bits & 0x7f;
    half_vec nan = (half_vec)(magnitude == 0x7f) & 0x7e00;
    return (vec)((VECTOR(float))widen_f16((bits & 0x80) << 8 | magnitude << 7 | nan) * 256);
}

INLINE quarter_vec narrow_fp8(vec v, sley_dtype dtype)
{
    const bool e4 = dtype == SLEY_F8E4M3;
    const uint32_t dropped = e4 ? 20 : 21; /* bits of fp32's fraction */
    const uint32_t rebias = (127U - (e4 ? 7 : 15)) << 23;
    const int32_t top = e4 ? 0x7e : 0x7c; /* 448, and infinity */
    vec magnitude = v & 0x7fffffff;
    VECTOR(float) value = (VECTOR(float))magnitude;
    vec normal =
        (magnitude - rebias + ((1U << (dropped - 1)) - 1) + (magnitude >> dropped & 1)) >> dropped;
    normal = choose((vec)((VECTOR(int32_t))normal > top), (vec){0} + (uint32_t)top, normal);
    /* The last bit of the addend is worth the smallest subnormal, so the addition rounds. */
    vec subnormal = (vec)(value + (e4 ? 0x1p14F : 0x1p7F)) & 0xff;
    vec bits = choose((vec)(value < (e4 ? 0x1p-6F : 0x1p-14F)), subnormal, normal);
    bits = choose((vec)(magnitude == F32_NAN), (vec){0} + (e4 ? 0x7fU : 0x7eU), bits);
    return narrow_u8(narrow_u16(bits | (v >> 24 & 0x80)));
}

/* sley_dtype_size(), in a form that the compiler can fold. */
INLINE size_t size_of(sley_dtype dtype)
{
    if (dtype == SLEY_I8 || dtype == SLEY_U8 || sley_dtype_is_fp8(dtype))
        return 1;
    if (dtype == SLEY_I16 || dtype == SLEY_U16 || dtype == SLEY_F16 || dtype == SLEY_BF16)
        return 2;
    return dtype == SLEY_I32 || dtype == SLEY_U32 || dtype == SLEY_F32 ? 4 : 8;
}

/* What a loop knows at compile time. */
struct form {
    sley_dtype from, to;
    bool single; /* a step moves one element, in the first lane, rather than a whole vector */
};

INLINE vec load(const char *address, struct form form)
{
    if (sley_dtype_is_fp8(form.from)) {
        quarter_vec narrow = {0};
        memcpy(&narrow, address, form.single ? 1 : sizeof narrow);
        return widen_fp8(narrow, form.from);
    }
    if (is_widened(form.from)) {
        half_vec narrow;
        if (form.single) {
            uint16_t element;
            memcpy(&element, address, sizeof element);
            narrow = (half_vec){element};
        } else {
            memcpy(&narrow, address, sizeof narrow);
        }
        return form.from == SLEY_F16 ? widen_f16(narrow) : widen_bf16(narrow);
    }
    if (form.single) {
        uint64_t element = 0;
        memcpy(&element, address, size_of(form.from));
        return (vec)(VECTOR(uint64_t)){element};
    }
    vec v;
    memcpy(&v, address, sizeof v);
    return v;
}

INLINE void store(char *address, vec v, struct form form)
{
    if (sley_dtype_is_fp8(form.to)) {
        quarter_vec narrow = narrow_fp8(v, form.to);
        memcpy(address, &narrow, form.single ? 1 : sizeof narrow);
    } else if (is_widened(form.to)) {
        half_vec narrow = form.to == SLEY_F16 ? narrow_f16(v) : narrow_bf16(v);
        memcpy(address, &narrow, form.single ? size_of(form.to) : sizeof narrow);
    } else {
        memcpy(address, &v, form.single ? size_of(form.to) : sizeof v);
    }
}

/* The tree over the first min(sources, 4) sources. */
INLINE vec combine_four(const char *const *src, int sources, size_t offset, struct form form,
                        combine_fn *combine)
{
    vec left = load(src[0] + offset, form);
    if (sources == 1)
        return left;
    left = combine(left, load(src[1] + offset, form));
    if (sources == 2)
        return left;
    vec right = load(src[2] + offset, form);
    if (sources > 3)
        right = combine(right, load(src[3] + offset, form));
    return combine(left, right);
}

/* Reduce from element `first` on, for as long as whole steps remain. Returns where it stopped. */
INLINE size_t sweep(char *dst, char *copy, const char *const *src, int sources, size_t first,
                    size_t count, struct form form, combine_fn *combine)
{
    size_t lane_bytes = is_widened(form.from) ? sizeof(float) : size_of(form.from);
    size_t step = form.single ? 1 : VECTOR_BYTES / lane_bytes;
    size_t end = count - count % step;
    for (size_t i = first; i < end; i += step) {
        size_t offset = i * size_of(form.from);
        vec v = combine_four(src, sources, offset, form, combine);
        if (sources > 4)
            v = combine(v, combine_four(src + 4, sources - 4, offset, form, combine));
        v = canonical_nans(v, form.to);
        store(dst + i * size_of(form.to), v, form);
        if (copy)
            store(copy + i * size_of(form.to), v, form);
    }
    return end;
}

/* sweep() from the start, for one source or two. Sums in fp32 lanes go four vectors at a time,
 * which then share one look for NaNs. */
INLINE size_t sweep_few(char *dst, char *copy, const char *const *src, int sources, size_t count,
                        struct form form, combine_fn *combine)
{
    const size_t lanes = VECTOR_BYTES / sizeof(float);
    const bool fp32_lanes = form.to == SLEY_F32 || form.to == SLEY_F16 || form.to == SLEY_BF16;
    size_t i = 0;
    for (; fp32_lanes && count - i >= 4 * lanes; i += 4 * lanes) {
        vec v[4];
        UNROLL_4
        for (int j = 0; j < 4; j++)
            v[j] = combine_four(src, sources, (i + j * lanes) * size_of(form.from), form, combine);
        if (may_have_nan(v)) {
            UNROLL_4
            for (int j = 0; j < 4; j++)
                v[j] = canonical_nans(v[j], form.to);
        }
        UNROLL_4
        for (int j = 0; j < 4; j++) {
            store(dst + (i + j * lanes) * size_of(form.to), v[j], form);
            if (copy)
                store(copy + (i + j * lanes) * size_of(form.to), v[j], form);
        }
    }
    return sweep(dst, copy, src, sources, i, count, form, combine);
}

/* sweep_few() for two sources of fp32 and no copy. It stores each sum at once, and again if there
 * is a NaN. With AVX2 that is an eighth faster on data in the last-level cache. */
INLINE size_t sweep_pair(char *dst, const char *const *src, size_t count, struct form form,
                         combine_fn *combine)
{
    const size_t lanes = VECTOR_BYTES / sizeof(float);
    size_t i = 0;
    for (; count - i >= 4 * lanes; i += 4 * lanes) {
        vec v[4];
        UNROLL_4
        for (int j = 0; j < 4; j++) {
            v[j] = combine_four(src, 2, (i + j * lanes) * sizeof(float), form, combine);
            store(dst + (i + j * lanes) * sizeof(float), v[j], form);
        }
        if (__builtin_expect(may_have_nan(v), false)) {
            UNROLL_4
            for (int j = 0; j < 4; j++)
                store(dst + (i + j * lanes) * sizeof(float), canonical_nans(v[j], form.to), form);
        }
    }
    return sweep(dst, NULL, src, 2, i, count, form, combine);
}

/* The body of a sley_reduce_fn. A `tuned` one has loops of its own for one source and for two,
 * where the tests of `sources` would cost as much as the arithmetic. */
INLINE void reduce_pass(void *dst, void *copy, const void *const *src, int sources, size_t count,
                        struct form form, combine_fn *combine, bool tuned)
{
    _Static_assert(SLEY_REDUCE_FAN_IN == 8, "sweep() joins two trees of four");
    const char *const *rows = (const char *const *)src;
    size_t done;
    /* The stores cannot alias a local copy of the pointers, so that stays in registers. */
    if (tuned && sources == 1)
        done = sweep_few(dst, copy, (const char *[]){src[0]}, 1, count, form, combine);
    else if (tuned && sources == 2 && !copy && VECTOR_BYTES == 32 && form.from == SLEY_F32 &&
             form.to == SLEY_F32)
        done = sweep_pair(dst, (const char *[]){src[0], src[1]}, count, form, combine);
    else if (tuned && sources == 2)
        done = sweep_few(dst, copy, (const char *[]){src[0], src[1]}, 2, count, form, combine);
    else
        done = sweep(dst, copy, rows, sources, 0, count, form, combine);
    form.single = true;
    sweep(dst, copy, rows, sources, done, count, form, combine);
}

/* Lists of kernels have rows of the form ROW(op, from, to, combine). Each list is expanded twice:
 * into the functions, and into their entries in a struct sley_reduce_kernels. */
#define DEFINE_KERNEL(op, from, to, combine)                                                       \
    static void op##_##from##_##to(void *dst, void *copy, const void *const *src, int sources,     \
                                   size_t count)                                                   \
    {                                                                                              \
        reduce_pass(dst, copy, src, sources, count, (struct form){from, to, false}, combine,       \
                    (op) == SLEY_SUM);                                                             \
    }
#define TABLE_ENTRY(op, from, to, combine) [op][from][to] = op##_##from##_##to,

#define DEFINE_OPERATOR(name, type, operator)                                                      \
    static inline vec name(vec a, vec b)                                                           \
    {                                                                                              \
        return (vec)((VECTOR(type))a operator(VECTOR(type)) b);                                    \
    }

DEFINE_OPERATOR(add_f32, float, +)

#define FLOAT_SUMS(ROW)                                                                            \
    ROW(SLEY_SUM, SLEY_F32, SLEY_F32, add_f32)                                                     \
    ROW(SLEY_SUM, SLEY_F32, SLEY_F16, add_f32)                                                     \
    ROW(SLEY_SUM, SLEY_F32, SLEY_BF16, add_f32)                                                    \
    ROW(SLEY_SUM, SLEY_F16, SLEY_F32, add_f32)                                                     \
    ROW(SLEY_SUM, SLEY_F16, SLEY_F16, add_f32)                                                     \
    ROW(SLEY_SUM, SLEY_F16, SLEY_BF16, add_f32)                                                    \
    ROW(SLEY_SUM, SLEY_BF16, SLEY_F32, add_f32)                                                    \
    ROW(SLEY_SUM, SLEY_BF16, SLEY_F16, add_f32)                                                    \
    ROW(SLEY_SUM, SLEY_BF16, SLEY_BF16, add_f32)

FLOAT_SUMS(DEFINE_KERNEL)

#endif
