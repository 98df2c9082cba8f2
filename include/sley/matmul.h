/* The operators of <sley/gmm.h> for a single matrix, in one call each and with no plan to keep.
 * Arguments, bits and errors are those of a plan with one group. A communicator's first such call
 * takes the memory and threads that a plan would; later ones allocate nothing, except that an
 * allgather with a longer row of x than any before takes a larger buffer, and that oneDNN
 * allocates. */
#ifndef SLEY_MATMUL_H
#define SLEY_MATMUL_H

#include <sley/gmm.h>

/* Each member is that of sley_gmm_desc or sley_gmm_args with the same name. */
typedef struct sley_matmul_options {
    size_t size;                /* sizeof(sley_matmul_options) */
    const sley_weights *packed; /* in place of `weight`, which is then null */
    const sley_tensor *bias;
    int64_t activation;
    const sley_tensor *up;
    const sley_tensor *up_bias;
    const sley_tensor *split;
    const sley_tensor *gathered;
    const sley_norm *norm;
} sley_matmul_options;

/* y = x . weight, on this rank's threads; peers take no part. `options` may be null. */
SLEY_API sley_status sley_matmul(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                 const sley_tensor *weight, const sley_matmul_options *options,
                                 sley_stream *stream);

/* y = the sum over ranks of x . weight. */
SLEY_API sley_status sley_matmul_allreduce(sley_comm *comm, const sley_tensor *y,
                                           const sley_tensor *x, const sley_tensor *weight,
                                           const sley_matmul_options *options, sley_stream *stream);

/* y = this rank's rows of that sum. */
SLEY_API sley_status sley_matmul_reduce_scatter(sley_comm *comm, const sley_tensor *y,
                                                const sley_tensor *x, const sley_tensor *weight,
                                                const sley_matmul_options *options,
                                                sley_stream *stream);

/* y = (the rows of every rank's x, in rank order) . weight. */
SLEY_API sley_status sley_allgather_matmul(sley_comm *comm, const sley_tensor *y,
                                           const sley_tensor *x, const sley_tensor *weight,
                                           const sley_matmul_options *options, sley_stream *stream);

#endif
