/* bf16 weights in about 12 bits. In trained weights the high bytes, which hold the sign and most of
 * the exponent, take few values. So each unit of columns has a table of its 16 commonest, and a
 * weight is its low byte and a 4-bit code.
 *
 * One word of a whole unit is 128 weights: a line of codes and two lines of low bytes, which lie in
 * three streams. If a high byte is not in the table, the word is an escape: its codes are unused,
 * and its 128 high bytes join a list. After the streams come the tables, the marks and that list.
 */
#ifndef SLEY_KERNEL_LOSSLESS_H
#define SLEY_KERNEL_LOSSLESS_H

#include "kernel/gemm_kernels.h"

#define SLEY_CODES 16
#define SLEY_CODED_STREAMS 3
#define SLEY_UNIT_WEIGHTS (2 * SLEY_GEMM_COLUMN_UNIT) /* in a word */

/* A mark has a bit for each of so many words, set for an escape. Its other bits count the escapes
 * before them. */
#define SLEY_MARK_WORDS 16

/* A unit, from some word on. */
struct sley_coded {
    const char *codes;
    int64_t stream_bytes; /* from the codes to the first low bytes, and from those to the others */
    const uint8_t *table;
    const uint64_t *marks;
    const char *escapes; /* the whole list */
    int col;             /* the first that is wanted, within the unit */
};

/* As sley_strip_streams(). A strip of less than a unit uses only part of each line. */
static inline bool sley_coded_streams(int64_t rows, int cols)
{
    return sley_strip_streams(rows, false, 0) && cols == SLEY_GEMM_COLUMN_UNIT;
}

/* The weights from row `k`, which starts a mark, and column `col`. */
struct sley_coded sley_coded_at(const struct sley_gemm_weights *weights, int64_t k, int64_t col);

/* Pack bf16 `weights`, which are in place and not empty, into `dst`, which is aligned to 64 bytes.
 * Returns the bytes used, a multiple of 64, or 0 if they would be more than `room`. */
size_t sley_lossless_pack(const struct sley_gemm_kernels *kernels, void *dst, size_t room,
                          const struct sley_gemm_weights *weights);

/* The bits of one weight. */
uint16_t sley_lossless_get(const struct sley_gemm_kernels *kernels,
                           const struct sley_gemm_weights *weights, int64_t k, int64_t col);

#endif
