/* One call of oneDNN's matmul: some rows of x times one unit of weights, all dense and in scratch.
 *
 * Blocks come in few shapes, so every primitive is made once and kept, and their memory is bounded
 * whatever the tiles are. And since a block is always one unit wide, an element's bits cannot
 * depend on how a tile was cut by columns. */
#ifndef SLEY_KERNEL_ONEDNN_BLOCK_H
#define SLEY_KERNEL_ONEDNN_BLOCK_H

#include "kernel/gemm_kernels.h"
#include "kernel/onednn/library.h"

#define SLEY_BLOCK_ROW_UNIT 16 /* the height of AMX's registers, whose width is a line */
#define SLEY_BLOCK_MAX_LINES 33

struct sley_block_shape {
    sley_dtype dtype; /* of x and the weights */
    int rows;         /* a multiple of the row unit */
    int lines;        /* in a row of x: an odd number, which spreads the rows over all cache sets */
};

struct sley_block_memory {
    _Alignas(SLEY_LINE) char x[SLEY_GEMM_MAX_ROWS * SLEY_BLOCK_MAX_LINES * SLEY_LINE];
    /* For each word along K, that of every column. */
    char weights[SLEY_BLOCK_MAX_LINES * SLEY_LINE_WORDS][SLEY_GEMM_COLUMN_UNIT * SLEY_WORD];
    float sums[SLEY_GEMM_MAX_ROWS][SLEY_GEMM_COLUMN_UNIT];
    char scratchpad[1 << 20]; /* oneDNN's own, which may take copies of all three */
};

#define SLEY_BLOCK_ARGUMENTS 4

/* A primitive, bound to one thread's memory. */
struct sley_block {
    const struct sley_dnnl *dnnl;
    const struct dnnl_primitive *primitive;
    const char *implementation; /* oneDNN's name for it */
    struct dnnl_stream *stream;
    struct dnnl_argument arguments[SLEY_BLOCK_ARGUMENTS];
};

/* All of these are called between sley_dnnl_enter() and sley_dnnl_leave(), with the process's one
 * `dnnl`. Those that can fail return oneDNN's status, which is DNNL_UNIMPLEMENTED if it has only
 * its slow reference code for the shape. A block is closed even if it failed to open. */
int sley_block_open(struct sley_block *block, const struct sley_dnnl *dnnl,
                    struct sley_block_shape shape, struct sley_block_memory *memory);
int sley_block_multiply(const struct sley_block *block); /* sums = x * weights */
void sley_block_close(struct sley_block *block);

#endif
