/* The caller's buffers: those that are registered, and the optional check of pointers. */
#ifndef SLEY_COMM_BUFFERS_H
#define SLEY_COMM_BUFFERS_H

#include "base/tensor.h"
#include "comm/comm.h"

#include <sley/buffer.h>

sley_status sley_buffers_check(const sley_comm *comm, struct sley_span span, sley_access access,
                               const char *name);

static inline bool sley_comm_checks_spans(const sley_comm *comm)
{
    return comm->check_pointers || sley_comm_backend(comm);
}

/* If the rank checks pointers, refuse a span that does not allow `access`. If it has a device,
 * refuse one in that memory. */
static inline sley_status sley_comm_check_span(const sley_comm *comm, struct sley_span span,
                                               sley_access access, const char *name)
{
    const struct sley_backend *backend = sley_comm_backend(comm);
    if (backend && span.low != span.high && backend->check_host(span.low, name) != SLEY_OK)
        return SLEY_EINVAL;
    return comm->check_pointers ? sley_buffers_check(comm, span, access, name) : SLEY_OK;
}

/* The same for `count` views that sley_tensor_check() has passed. Gaps in them may be anything.
 * With no `comm`, as for views of a device's memory, all pass. */
sley_status sley_comm_check_views(const sley_comm *comm, const sley_tensor *views, int64_t count,
                                  sley_access access, const char *name);

/* Counting overlaps once. */
int64_t sley_buffers_registered(const sley_comm *comm);

#endif
