/* What every collective that moves data does around its algorithm: check the arguments, take its
 * turn or tell the peers that it will not, publish its stamp, and set the floating-point mode. */
#ifndef SLEY_COLLECTIVE_REQUEST_H
#define SLEY_COLLECTIVE_REQUEST_H

#include "comm/call.h"
#include "kernel/reduce.h"

struct sley_request;

typedef sley_status sley_request_fn(const struct sley_call *call, struct sley_request *request);

/* The first member of a collective's arguments. A stream or a group keeps a copy of those, so they
 * may not point into themselves. */
struct sley_request {
    sley_request_fn *run;
    struct sley_stamp stamp; /* the caller sets `kind`; the checks below fill in what they accept */
    struct sley_recipe recipe;
};

/* Check `count` elements, of which a buffer holds up to `blocks` lots, and give one lot's bytes. */
sley_status sley_count_bytes(int64_t *bytes, size_t count, sley_dtype dtype, int blocks);

/* The same, for a request's elements. */
sley_status sley_request_elements(struct sley_request *request, int64_t *bytes, size_t count,
                                  sley_dtype dtype, int blocks);

/* Accept a reduction of those elements. */
sley_status sley_request_op(struct sley_request *request, sley_comm *comm, sley_op op);

sley_status sley_request_root(struct sley_request *request, const sley_comm *comm, int root);

/* Run the request now, in its turn and in the default floating-point mode, from its stamp to its
 * end. */
sley_status sley_request_run(sley_comm *comm, struct sley_request *request, bool cancelled);

/* Run the request, which with its arguments takes `bytes`, in its turn. If its checks came to a
 * failure in `checked`, refuse the turn and return that. */
sley_status sley_request_submit(sley_comm *comm, sley_stream *stream, struct sley_request *request,
                                size_t bytes, sley_status checked);

/* Show every rank `bytes`, at most SLEY_EXCHANGE_INLINE, and point `shown[r]` at what rank r
 * showed. That lasts until this rank posts its next step. */
sley_status sley_request_show(const struct sley_call *call, const void **shown, const void *ours,
                              size_t bytes);

/* The request's reduction of `count` elements from each rank. `src` is in rank order. */
static inline struct sley_reduction sley_request_reduction(const struct sley_request *request,
                                                           const sley_comm *comm, void *dst,
                                                           const void *const *src, size_t count)
{
    return (struct sley_reduction){.dst = dst,
                                   .dst_dtype = request->stamp.dtype,
                                   .src_dtype = request->stamp.dtype,
                                   .op = request->stamp.op,
                                   .sources = comm->size,
                                   .src = src,
                                   .count = count,
                                   .recipe = &request->recipe};
}

#endif
