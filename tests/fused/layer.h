/* One rank's share of a seeded layer, in randomly laid out memory, and its fp64 reference. */
#ifndef TEST_FUSED_LAYER_H
#define TEST_FUSED_LAYER_H

#include "support/ranks.h"

/* All that the ranks share. */
struct shape {
    uint64_t seed;
    int groups;
    int64_t m[SLEY_MAX_GROUPS], n[SLEY_MAX_GROUPS];
    int64_t k_low, k_high; /* each rank draws its own K */
    bool one_x, one_y;
    bool exact; /* values whose fp32 sums are exact, so that only the last rounding shows */
    sley_dtype dtype, y_dtype;
};

struct buffer {
    void *memory;
    size_t bytes;
};

#define UNWRITTEN 0xff /* a NaN in every type, so a stray read shows too */

bool chance(uint64_t *random, int one_in);

/* A view of [rows, cols] in a new, guarded, unwritten buffer: batched, padded, transposed, reversed
 * or misaligned. */
sley_tensor lay_out(struct buffer *buffer, uint64_t *random, sley_dtype dtype, int64_t rows,
                    int64_t cols, bool batched);

bool is_unwritten(const struct buffer *buffer);

/* In elements. */
int64_t row_offset(const sley_tensor *view, int64_t row);

struct layer {
    const struct shape *shape;
    sley_comm *comm;
    sley_tensor x[SLEY_MAX_GROUPS], y[SLEY_MAX_GROUPS];
    sley_tensor weight[SLEY_MAX_GROUPS], bias[SLEY_MAX_GROUPS];
    sley_tensor rows;
    sley_weights *packed;
    sley_gmm_plan *plan;
    sley_gmm_args args;
    int buffer_count;
    struct buffer buffers[4 * SLEY_MAX_GROUPS];
};

/* Mostly small shapes with ragged edges, and now and then an output of several batches. */
void shape_draw(struct shape *shape, uint64_t seed);

/* Groups that are all alike, in bf16. */
void shape_uniform(struct shape *shape, int groups, int64_t m, int64_t k, int64_t n);

/* Layouts, packing and bias differ from rank to rank. */
struct layer *layer_create(sley_comm *comm, const struct shape *shape);
void layer_destroy(struct layer *layer);

/* Compare y with the reference, each rank taking some of the rows, and check that nothing else in
 * its buffers was written. Returns a hash of y's bits. Leaves y unwritten again. */
uint64_t layer_check(struct layer *layer);

/* Run a layer and check it, and that all ranks have the same bits. Some seeds run it again, on a
 * stream. */
void layer_run_and_check(sley_comm *comm, const struct shape *shape);

#endif
