/* Any operator of the fused family, drawn from a seed, and its fp64 reference. */
#ifndef TEST_FUSED_OPERATOR_H
#define TEST_FUSED_OPERATOR_H

#include "layer.h"

#define OPERATOR_GROUPS 4
#define OPERATOR_RANKS 8

/* All that the ranks share. */
struct operator_shape {
    uint64_t seed;
    int ranks;
    sley_gmm_collective collective;
    bool multiplies; /* if not, it is sley_rms_norm() or sley_allreduce_norm() */
    bool gated, normed, uneven;
    int groups;
    int64_t m[OPERATOR_GROUPS], rows, k, n; /* an allgather's N grows with the rank */
    int64_t split[OPERATOR_RANKS];
    sley_dtype dtype, y_dtype;
};

enum operand {
    OPERAND_X,
    OPERAND_GATE,
    OPERAND_UP,
    OPERAND_GATE_BIAS,
    OPERAND_UP_BIAS,
    OPERAND_RESIDUAL,
    OPERAND_NORM_WEIGHT
};

/* One rank's call. Layouts, packing, the norm's options and the use of a plan differ by rank. */
struct operator_rank {
    struct operator_shape shape;
    sley_comm *comm;
    int rank;
    uint64_t random;
    int64_t first_row, rows, n; /* of y */
    sley_tensor x, y, gathered, counts, split, residual, residual_out, norm_weight;
    sley_tensor weight[OPERATOR_GROUPS], up[OPERATOR_GROUPS];
    sley_tensor bias[OPERATOR_GROUPS], up_bias[OPERATOR_GROUPS];
    sley_weights *packed;
    sley_gmm_plan *plan; /* null for a call that needs none */
    sley_gmm_desc desc;
    sley_gmm_args args;
    sley_norm norm;
    int buffer_count;
    struct buffer buffers[8 + 4 * OPERATOR_GROUPS]; /* y's is the first */
};

struct operator_shape operator_draw(uint64_t seed, int ranks);

/* Element (i, j) of a rank's operand: a sixteenth, so that every sum is exact in fp32. Rows of x
 * and of the residual count among all ranks' rows; those of a weight go on from group to group. */
double operator_value(const struct operator_shape *shape, enum operand operand, int rank, int64_t i,
                      int64_t j);

void operator_prepare(struct operator_rank *self, sley_comm *comm, struct operator_shape shape);
sley_status operator_run(const struct operator_rank *self, sley_stream *stream);
void operator_release(struct operator_rank *self);

/* Compare every output with the reference, and check that nothing else in y's buffer was written.
 */
void operator_check(const struct operator_rank *self);

#endif
