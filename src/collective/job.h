/* What every collective that moves data does around its algorithm: check the arguments, take its
 * turn or tell the peers that it will not, publish its stamp, and set the floating-point mode. */
#ifndef SLEY_COLLECTIVE_JOB_H
#define SLEY_COLLECTIVE_JOB_H

#include "comm/call.h"
#include "kernel/reduce.h"

struct sley_job;

typedef sley_status sley_job_fn(const struct sley_call *call, struct sley_job *job);

/* The first member of a collective's arguments. A stream or a group keeps a copy of those, so they
 * may not point into themselves. */
struct sley_job {
    sley_job_fn *run;
    struct sley_stamp stamp; /* the caller sets `kind`; the checks below fill in what they accept */
};

/* Accept `count` elements, of which a buffer holds up to `blocks` lots, and give one lot's bytes.
 */
sley_status sley_job_elements(struct sley_job *job, int64_t *bytes, size_t count, sley_dtype dtype,
                              int blocks);

/* Accept a reduction of those elements. */
sley_status sley_job_op(struct sley_job *job, sley_comm *comm, sley_op op);

sley_status sley_job_root(struct sley_job *job, const sley_comm *comm, int root);

/* Run the job, which with its arguments takes `bytes`, in its turn. If its checks came to a failure
 * in `checked`, refuse the turn and return that. */
sley_status sley_job_submit(sley_comm *comm, sley_stream *stream, struct sley_job *job,
                            size_t bytes, sley_status checked);

/* Show every rank `bytes`, at most SLEY_EXCHANGE_INLINE, and point `shown[r]` at what rank r
 * showed. That lasts until this rank posts its next step. */
sley_status sley_job_show(const struct sley_call *call, const void **shown, const void *ours,
                          size_t bytes);

/* The job's reduction of `count` elements from each rank. `src` is in rank order. */
static inline struct sley_reduction sley_job_reduction(const struct sley_job *job,
                                                       const sley_comm *comm, void *dst,
                                                       const void *const *src, size_t count)
{
    return (struct sley_reduction){.dst = dst,
                                   .dst_dtype = job->stamp.dtype,
                                   .src_dtype = job->stamp.dtype,
                                   .op = job->stamp.op,
                                   .sources = comm->size,
                                   .src = src,
                                   .count = count};
}

#endif
