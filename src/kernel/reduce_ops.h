/* Every kernel that reduce_loop.h leaves out, for an instruction set that has them all. */
#ifndef SLEY_KERNEL_REDUCE_OPS_H
#define SLEY_KERNEL_REDUCE_OPS_H

#include "kernel/reduce_loop.h"

DEFINE_OPERATOR(add_f64, double, +)
DEFINE_OPERATOR(mul_f32, float, *)
DEFINE_OPERATOR(mul_f64, double, *)

/* Signed integers use these too: the bits are the same, and unsigned overflow is defined. */
DEFINE_OPERATOR(add_u8, uint8_t, +)
DEFINE_OPERATOR(add_u16, uint16_t, +)
DEFINE_OPERATOR(add_u32, uint32_t, +)
DEFINE_OPERATOR(add_u64, uint64_t, +)
DEFINE_OPERATOR(mul_u8, uint8_t, *)
DEFINE_OPERATOR(mul_u16, uint16_t, *)
DEFINE_OPERATOR(mul_u32, uint32_t, *)
DEFINE_OPERATOR(mul_u64, uint64_t, *)
DEFINE_OPERATOR(and_bits, uint32_t, &)
DEFINE_OPERATOR(or_bits, uint32_t, |)
DEFINE_OPERATOR(xor_bits, uint32_t, ^)

#define LESS(type, a, b) ((vec)((VECTOR(type))(a) < (VECTOR(type))(b)))

#define DEFINE_INTEGER_ORDER(min, max, type)                                                       \
    static inline vec min(vec a, vec b)                                                            \
    {                                                                                              \
        return choose(LESS(type, a, b), a, b);                                                     \
    }                                                                                              \
    static inline vec max(vec a, vec b)                                                            \
    {                                                                                              \
        return choose(LESS(type, a, b), b, a);                                                     \
    }

DEFINE_INTEGER_ORDER(min_i8, max_i8, int8_t)
DEFINE_INTEGER_ORDER(min_i16, max_i16, int16_t)
DEFINE_INTEGER_ORDER(min_i32, max_i32, int32_t)
DEFINE_INTEGER_ORDER(min_i64, max_i64, int64_t)
DEFINE_INTEGER_ORDER(min_u8, max_u8, uint8_t)
DEFINE_INTEGER_ORDER(min_u16, max_u16, uint16_t)
DEFINE_INTEGER_ORDER(min_u32, max_u32, uint32_t)
DEFINE_INTEGER_ORDER(min_u64, max_u64, uint64_t)

/* Where neither operand is less, the minimum is the OR of their bits: that keeps a NaN a NaN, and
 * makes -0 of zeros that differ in sign. The maximum is its mirror image. */
#define DEFINE_FLOAT_ORDER(min, max, type)                                                         \
    static inline vec min(vec a, vec b)                                                            \
    {                                                                                              \
        return (a & ~LESS(type, b, a)) | (b & ~LESS(type, a, b));                                  \
    }                                                                                              \
    static inline vec max(vec a, vec b)                                                            \
    {                                                                                              \
        vec sign = (vec)(-(VECTOR(type)){0});                                                      \
        return min(a ^ sign, b ^ sign) ^ sign;                                                     \
    }

DEFINE_FLOAT_ORDER(min_f32, max_f32, float)
DEFINE_FLOAT_ORDER(min_f64, max_f64, double)

/* A tree too large for one pass keeps the partial results of 16-bit floats in fp32. */
#define FLOAT_ROWS(ROW, op, combine)                                                               \
    ROW(op, SLEY_F32, SLEY_F32, combine)                                                           \
    ROW(op, SLEY_F16, SLEY_F16, combine)                                                           \
    ROW(op, SLEY_F16, SLEY_F32, combine)                                                           \
    ROW(op, SLEY_F32, SLEY_F16, combine)                                                           \
    ROW(op, SLEY_BF16, SLEY_BF16, combine)                                                         \
    ROW(op, SLEY_BF16, SLEY_F32, combine)                                                          \
    ROW(op, SLEY_F32, SLEY_BF16, combine)

#define TYPE_ROWS(ROW, dtype, add, mul, min, max)                                                  \
    ROW(SLEY_SUM, dtype, dtype, add)                                                               \
    ROW(SLEY_PROD, dtype, dtype, mul)                                                              \
    ROW(SLEY_MIN, dtype, dtype, min)                                                               \
    ROW(SLEY_MAX, dtype, dtype, max)

#define OTHER_REDUCTIONS(ROW)                                                                      \
    ROW(SLEY_SUM, SLEY_F8E4M3, SLEY_F8E4M3, add_f32)                                               \
    ROW(SLEY_SUM, SLEY_F8E4M3, SLEY_F32, add_f32)                                                  \
    ROW(SLEY_SUM, SLEY_F32, SLEY_F8E4M3, add_f32)                                                  \
    ROW(SLEY_SUM, SLEY_F8E5M2, SLEY_F8E5M2, add_f32)                                               \
    ROW(SLEY_SUM, SLEY_F8E5M2, SLEY_F32, add_f32)                                                  \
    ROW(SLEY_SUM, SLEY_F32, SLEY_F8E5M2, add_f32)                                                  \
    ROW(SLEY_BAND, SLEY_U8, SLEY_U8, and_bits)                                                     \
    ROW(SLEY_BOR, SLEY_U8, SLEY_U8, or_bits)                                                       \
    ROW(SLEY_BXOR, SLEY_U8, SLEY_U8, xor_bits)                                                     \
    FLOAT_ROWS(ROW, SLEY_PROD, mul_f32)                                                            \
    FLOAT_ROWS(ROW, SLEY_MIN, min_f32)                                                             \
    FLOAT_ROWS(ROW, SLEY_MAX, max_f32)                                                             \
    TYPE_ROWS(ROW, SLEY_F64, add_f64, mul_f64, min_f64, max_f64)                                   \
    TYPE_ROWS(ROW, SLEY_I8, add_u8, mul_u8, min_i8, max_i8)                                        \
    TYPE_ROWS(ROW, SLEY_I16, add_u16, mul_u16, min_i16, max_i16)                                   \
    TYPE_ROWS(ROW, SLEY_I32, add_u32, mul_u32, min_i32, max_i32)                                   \
    TYPE_ROWS(ROW, SLEY_I64, add_u64, mul_u64, min_i64, max_i64)                                   \
    TYPE_ROWS(ROW, SLEY_U8, add_u8, mul_u8, min_u8, max_u8)                                        \
    TYPE_ROWS(ROW, SLEY_U16, add_u16, mul_u16, min_u16, max_u16)                                   \
    TYPE_ROWS(ROW, SLEY_U32, add_u32, mul_u32, min_u32, max_u32)                                   \
    TYPE_ROWS(ROW, SLEY_U64, add_u64, mul_u64, min_u64, max_u64)

OTHER_REDUCTIONS(DEFINE_KERNEL)

#endif
