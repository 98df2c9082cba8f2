/* The end of a transformer block: add the residual, then RMSNorm. For each row s of an operation's
 * result, already rounded to the type of its output y:
 *
 *     h = s + residual                                   rounded into residual_out
 *     y = h / sqrt(mean(h * h) + epsilon) * (weight + weight_offset)       rounded once
 *
 * The bits of a row depend on that row alone: not on threads, timing, transport or CPU. So ranks
 * that pass the same residual and weight get the same bits, and an operation with a norm gives
 * those of the same operation followed by sley_rms_norm(). */
#ifndef SLEY_NORM_H
#define SLEY_NORM_H

#include <sley/comm.h>
#include <sley/stream.h>
#include <sley/tensor.h>

/* y is one tensor of fp16, bf16 or fp32. Its last dimension, of N, has a stride of 1, and all those
 * before it count as rows. The same holds for the views here, whose type is y's or fp32. */
typedef struct sley_norm {
    size_t size; /* sizeof(sley_norm) */
    /* Both or neither, of one type, with y's rows and N. They are the same view, to update it in
     * place, or disjoint; neither overlaps y. */
    const sley_tensor *residual_out;
    const sley_tensor *residual;
    const sley_tensor *weight; /* [N], or null for ones */
    double epsilon;            /* default 1e-6 */
    double weight_offset;      /* 1 for models that store their weights less one, as Gemma does */
} sley_norm;

/* Norm the rows of x into y, on this rank's threads; peers take no part. x has y's type, rows and
 * N, and is the same view or disjoint from it. `norm` may be null. */
SLEY_API sley_status sley_rms_norm(sley_comm *comm, const sley_tensor *y, const sley_tensor *x,
                                   const sley_norm *norm, sley_stream *stream);

/* The same for the sum of every rank's x: a collective, as described in <sley/collective.h>. Both x
 * and y are dense. All ranks pass the same norm, with the same values in its residual and weight:
 * one may norm a row for all. After a failure y and residual_out are undefined. */
SLEY_API sley_status sley_allreduce_norm(sley_comm *comm, const sley_tensor *y,
                                         const sley_tensor *x, const sley_norm *norm,
                                         sley_stream *stream);

#endif
