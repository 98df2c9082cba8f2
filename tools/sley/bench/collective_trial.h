/* One collective at one size: its buffers, its inputs, the check of its result, and its time. */
#ifndef SLEY_TOOL_BENCH_COLLECTIVE_TRIAL_H
#define SLEY_TOOL_BENCH_COLLECTIVE_TRIAL_H

#include "util.h"

struct collective_trial;

/* Whose input a block of the result comes from. */
enum origin {
    FROM_ALL,   /* a reduction */
    FROM_BLOCK, /* the rank that has the block's number */
    FROM_ROOT,
    FROM_NEIGHBOUR /* the rank before; such a call has no form in place */
};

struct collective {
    const char *name;
    sley_status (*call)(const struct collective_trial *trial);
    enum origin origin;
    bool src_blocks, dst_blocks; /* the buffer has a block for each rank */
    bool to_root;                /* only the root has a result */
    /* Bus bandwidth is algorithm bandwidth times this and (ranks - 1) / ranks; if 0, times 1. */
    int passes;
};

struct collective_trial {
    const struct collective *collective;
    sley_comm *comm;
    sley_dtype dtype;
    sley_op op;
    int root;

    /* Set by collective_trial_open(). */
    char *memory;
    int64_t room; /* bytes of each of the two buffers */
    char *pattern;
    size_t *counts; /* for the v forms */

    /* Set by collective_trial_shape(). */
    size_t count; /* of a block */
    char *src, *dst;
};

/* Get buffers for sizes up to `bytes`, from `pool`, or else in a window that lasts as long as the
 * communicator. Collective. */
sley_status collective_trial_open(struct collective_trial *trial, struct pool *pool, int64_t bytes,
                                  bool in_window);

/* Set the size, which is that of the larger buffer. Returns it, rounded down to whole blocks. */
int64_t collective_trial_shape(struct collective_trial *trial, int64_t bytes, bool in_place);

/* Write the input afresh, as a program would have just done. */
void collective_trial_rewrite(const struct collective_trial *trial);

/* Make one call, and count the wrong elements of all ranks. Collective. */
sley_status collective_trial_check(const struct collective_trial *trial, int64_t *wrong);

#endif
