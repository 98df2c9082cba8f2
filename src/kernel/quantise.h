/* int8 and int4 weights: unsigned integers q, which stand for q * scale + offset.
 *
 * They lie in panels and streams as plain weights do. A panel is a series of blocks, each a line of
 * scales, a line of offsets, and the words of its rows. A word of int8 holds rows 0, 2, 1 and 3. A
 * word of int4 holds rows 0 to 3 in its low nibbles and 4 to 7 in its high ones. So either has two
 * parts, each of which one instruction multiplies by a word of x.
 *
 * A row of x is a series of runs, each its integers and then a struct sley_run_tail. For int8 a run
 * is a block of int16; for int4 it is a chunk of int8. */
#ifndef SLEY_KERNEL_QUANTISE_H
#define SLEY_KERNEL_QUANTISE_H

#include "kernel/gemm_kernels.h"

/* Blocks are whole chunks of rows, and K is padded to one. Half a chunk's products of int4 and int8
 * fit in 16 bits. */
#define SLEY_CHUNK 32

/* A block's products of uint8 and int16 fit in 32 bits. A longer one is stored as several. */
#define SLEY_MAX_BLOCK 256

#define SLEY_HEAD_LINES 2

/* Values that span less are scaled as if they spanned this, so that no factor overflows. */
#define SLEY_LEAST_RANGE 0x1p-100F

struct sley_run_tail {
    float scale;
    float sum; /* of the values that x's integers stand for, from the start of the block */
};

static inline bool sley_is_quantised(const struct sley_gemm_weights *weights)
{
    return weights->format == SLEY_WEIGHTS_INT8 || weights->format == SLEY_WEIGHTS_INT4;
}

static inline int sley_weight_bits(const struct sley_gemm_weights *weights)
{
    return weights->format == SLEY_WEIGHTS_INT8 ? 8 : 4;
}

/* One matrix to pack. All three are in place. */
struct sley_quantise_source {
    struct sley_gemm_weights values; /* floating, or int8 or uint8 */
    /* For integers, a row for each block. The offsets' `data` may be null. */
    struct sley_gemm_weights scale, offset;
    int64_t block; /* rows that share a scale: whole chunks */
};

/* The `block` of packed weights, whose source has blocks of `rows`: a power of two. */
int sley_stored_block(int64_t rows);

/* Fill the memory of `packed`, which is not empty. A value that cannot be stored is an error, whose
 * message starts with `name`. */
sley_status sley_quantise(const struct sley_gemm_kernels *kernels,
                          const struct sley_gemm_weights *packed,
                          const struct sley_quantise_source *source, const char *name);

/* The value that one weight stands for. */
float sley_quantised_get(const struct sley_gemm_weights *weights, int64_t k, int64_t col);

#endif
