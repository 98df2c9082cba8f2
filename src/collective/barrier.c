#include "base/options.h"
#include "comm/meeting.h"
#include "onesided/exchange.h"

#include <sley/collective.h>

static sley_status run_barrier(sley_comm *comm, void *arg, bool cancelled)
{
    struct sley_call call;
    sley_status st =
        sley_call_begin(&call, comm, &(struct sley_stamp){.kind = SLEY_CALL_BARRIER}, cancelled);
    if (st != SLEY_OK)
        return st;
    call.timeout_us = sley_comm_timeout(comm, *(const int64_t *)arg);
    return sley_call_end(&call, sley_exchange_sync(&call));
}

sley_status sley_barrier(sley_comm *comm, int64_t timeout_us, sley_stream *stream)
{
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (sley_timeout_check(timeout_us) != SLEY_OK)
        return sley_order_refuse(comm, stream, SLEY_CALL_BARRIER);
    if (sley_stream_backend(stream))
        return sley_stream_backend(stream)->barrier(comm, stream, timeout_us);
    return sley_order_submit(comm, stream, run_barrier, &timeout_us, sizeof timeout_us);
}

struct among {
    struct sley_rankset list;
    int64_t timeout_us;
};

static sley_status run_among(sley_comm *comm, void *arg, bool cancelled)
{
    const struct among *among = arg;
    return cancelled ? SLEY_OK : sley_meet(comm, &among->list, among->timeout_us, 0);
}

static sley_status run_refusal(sley_comm *comm, void *arg, bool cancelled)
{
    (void)arg;
    (void)cancelled;
    sley_meeting_refuse(comm);
    return SLEY_OK;
}

static sley_status refuse_among(sley_comm *comm, sley_stream *stream)
{
    struct sley_error error = *sley_error_last();
    sley_order_submit(comm, stream, run_refusal, &(char){0}, 1);
    return sley_error_raise(&error);
}

static sley_status read_members(struct sley_rankset *list, const sley_comm *comm,
                                const int *members, int count)
{
    if (!members)
        return sley_fail_null("members");
    if (count < 1 || count > comm->size)
        return sley_fail(SLEY_EINVAL, "count is %d; it must be from 1 to %d", count, comm->size);
    return sley_rankset_read(list, members, count, comm->size, "members");
}

sley_status sley_barrier_among(sley_comm *comm, const int *members, int count, int64_t timeout_us,
                               sley_stream *stream)
{
    struct among among = {0};
    sley_status st = sley_comm_check(comm);
    if (st != SLEY_OK)
        return st;
    if (sley_timeout_check(timeout_us) != SLEY_OK ||
        read_members(&among.list, comm, members, count) != SLEY_OK)
        return refuse_among(comm, stream);
    if (!sley_rankset_has(&among.list, comm->rank))
        return sley_fail(SLEY_EINVAL, "members leaves out the caller, rank %d", comm->rank);
    among.timeout_us = sley_comm_timeout(comm, timeout_us);
    return sley_order_submit(comm, stream, run_among, &among, sizeof among);
}
