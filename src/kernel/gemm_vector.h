/* The vector operations that the matmul's templates are written in. An instruction set defines
 * VECTOR_BYTES and STRIP_ROWS, includes this, and then defines the functions declared here. */
#ifndef SLEY_KERNEL_GEMM_VECTOR_H
#define SLEY_KERNEL_GEMM_VECTOR_H

#include "kernel/gemm_kernels.h"

#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "k is the low half of a word");

/* Emulated or instrumented code is long, and a copy for each shape takes minutes to compile. */
#if defined(SLEY_EMULATED) || defined(SLEY_SANITIZED)
#define INLINE static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 24")
#endif
#endif

#define NO_UNROLL _Pragma("GCC unroll 1")

/* For a loop over steps along K. Unrolled, Clang reorders them until it has to spill. */
#if defined(__clang__) || defined(ROLLED_STEPS)
#define UNROLL_STEPS NO_UNROLL
#else
#define UNROLL_STEPS UNROLL
#endif

#define VECTOR(type) type __attribute__((vector_size(VECTOR_BYTES)))
#define LANES (VECTOR_BYTES / SLEY_WORD)
#define LINE_VECTORS (SLEY_LINE / VECTOR_BYTES)

typedef VECTOR(uint32_t) vec;
typedef VECTOR(float) floats;
typedef uint16_t half_vec __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef VECTOR(uint16_t) shorts;
typedef int8_t quarter_vec __attribute__((vector_size(VECTOR_BYTES / 4)));
typedef float four_floats __attribute__((vector_size(16)));

/* How a kernel reads its words. */
enum format {
    F32,
    F16,
    BF16,
    BF16_PAIRS, /* bf16 that one instruction multiplies two at a time, with no widening */
    INT8,
    INT4
};

/* The vectors of sums that each row of a strip has. */
INLINE int strip_vectors(int rows);

/* sums + x * w in each lane. x and w are fp32, unless the format is BF16_PAIRS. */
INLINE floats multiply_add(enum format format, floats sums, vec x, vec w);

/* Add each lane's products to its sum. For INT8 they are two, of int16. For INT4 they are four, of
 * an int8 in x and a byte below 16 in w, and the sums may be in any form that holds eight calls. */
INLINE vec integer_add(enum format format, vec sums, vec x, vec w);

/* Those sums as int32. */
INLINE vec integer_total(enum format format, vec sums);

/* Lanes that are all from -127 to 127, as bytes. */
INLINE quarter_vec narrow_to_bytes(vec v);

/* The bytes of a table that bytes below 16 select. The table repeats every 16 bytes. */
INLINE vec look_up(vec table, vec indices);

/* Each 16 bytes of out[0] are a0 b0 a1 b1 to a7 b7 of the same 16, and those of out[1] the rest. */
INLINE void zip_u8(vec out[2], vec a, vec b);

/* The word at `address`, in every lane. */
INLINE vec load_splat(const void *address);

INLINE vec widen_bf16(half_vec v);
INLINE vec widen_f16(half_vec v);

/* The 16-bit elements a0 b0 a1 b1 and so on. */
INLINE void zip_u16(vec out[2], vec a, vec b);

/* The even 16-bit elements, and the odd ones. */
INLINE void unzip_u16(half_vec out[2], vec v);

/* Lane j of out[i] is word i of the row at `rows + j * stride`. */
INLINE void load_transposed(vec out[LANES], const char *rows, int64_t stride);

/* The sum of the lanes of each of four vectors, all added in the same order. */
INLINE four_floats sum_lanes(const floats v[4]);

#ifdef BY_ELEMENT /* one instruction multiplies a vector by an element, which is never broadcast   \
                   */
INLINE floats multiply_add_splat(enum format format, floats sums, vec x, vec w);
INLINE vec widen_bytes(vec words, int part);
#else
/* multiply_add(), for an x from load_splat(). */
INLINE floats multiply_add_splat(enum format format, floats sums, vec x, vec w)
{
    return multiply_add(format, sums, x, w);
}

/* The even or the odd bytes of some words, as integer_add() takes them. */
INLINE vec widen_bytes(vec words, int part)
{
    return part == 0 ? words & 0x00ff00ff : (vec)((shorts)words >> 8);
}
#endif

INLINE vec load(const void *address)
{
    vec v;
    memcpy(&v, address, sizeof v);
    return v;
}

INLINE half_vec load_half(const void *address)
{
    half_vec v;
    memcpy(&v, address, sizeof v);
    return v;
}

INLINE void store(void *address, vec v)
{
    memcpy(address, &v, sizeof v);
}

INLINE int element_bytes(enum format format)
{
    return format == F32 ? 4 : 2;
}

/* The multiplications that a word takes. */
INLINE int word_parts(enum format format)
{
    return format == F16 || format == BF16 ? 2 : 1;
}

/* LANES consecutive elements, as fp32. */
INLINE vec load_elements(enum format format, const char *address)
{
    if (format == F32)
        return load(address);
    return format == F16 ? widen_f16(load_half(address)) : widen_bf16(load_half(address));
}

/* One part of some words, ready for multiply_add() or integer_add(). Not for fp16. */
INLINE vec part_of(enum format format, vec words, int part)
{
    if (format == BF16)
        return part == 0 ? words << 16 : words & 0xffff0000;
    if (format == INT8)
        return widen_bytes(words, part);
    if (format == INT4)
        return (words >> 4 * part) & 0x0f0f0f0f;
    return words;
}

/* Vector `index` of one part of a panel's line. */
INLINE vec load_part(enum format format, const char *line, int part, int index)
{
    if (format == F16)
        return load_elements(F16, line + (part * SLEY_LINE + index * VECTOR_BYTES) / 2);
    return part_of(format, load(line + index * VECTOR_BYTES), part);
}

#endif
