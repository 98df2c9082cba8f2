#include "stream.h"

#include <stdatomic.h>

struct event {
    struct cann_object object;
    sley_event *mark;
    atomic_bool recorded;
};

static void finish_event(void *object)
{
    sley_event_destroy(((struct event *)object)->mark);
}

aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag)
{
    if (CANN_MISSING(event))
        return ACL_ERROR_INVALID_PARAM;
    if (flag & ~(ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE))
        return CANN_FAIL(ACL_ERROR_INVALID_PARAM,
                         "flag is %#x; it may hold ACL_EVENT_SYNC and ACL_EVENT_TIME_LINE", flag);
    struct event *made = cann_new(CANN_EVENT, sizeof *made, finish_event);
    if (!made)
        return ACL_ERROR_BAD_ALLOC;
    sley_status st = sley_event_create(&made->mark);
    if (st == SLEY_OK)
        *event = cann_publish(made);
    else
        cann_release(made);
    return cann_acl_error(st);
}

aclError aclrtCreateEvent(aclrtEvent *event)
{
    return aclrtCreateEventWithFlag(event, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE);
}

aclError aclrtDestroyEvent(aclrtEvent event)
{
    return cann_acl_error(cann_destroy(event, CANN_EVENT, "event"));
}

static aclError on_stream(aclrtEvent event, aclrtStream stream,
                          sley_status (*act)(struct event *, sley_stream *))
{
    struct cann_stream *held_stream;
    aclError error = cann_stream_hold(stream, &held_stream);
    if (error != ACL_SUCCESS)
        return error;
    struct event *held = cann_hold(event, CANN_EVENT, "event");
    sley_status st = held ? act(held, held_stream->queue) : SLEY_EINVAL;
    cann_release(held);
    cann_release(held_stream);
    return cann_acl_error(st);
}

static sley_status record(struct event *event, sley_stream *stream)
{
    sley_status st = sley_event_record(event->mark, stream);
    if (st == SLEY_OK)
        atomic_store(&event->recorded, true);
    return st;
}

/* Waits already queued keep their record, so there is nothing to put on the stream. */
static sley_status reset(struct event *event, sley_stream *stream)
{
    (void)stream;
    atomic_store(&event->recorded, false);
    return sley_event_reset(event->mark);
}

static sley_status follow(struct event *event, sley_stream *stream)
{
    return sley_stream_wait_event(stream, event->mark);
}

aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream)
{
    return on_stream(event, stream, record);
}

aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream)
{
    return on_stream(event, stream, reset);
}

aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event)
{
    return on_stream(event, stream, follow);
}

aclError aclrtSynchronizeEvent(aclrtEvent event)
{
    struct event *held = cann_hold(event, CANN_EVENT, "event");
    sley_status st = held ? sley_event_wait(held->mark, SLEY_TIMEOUT_NEVER) : SLEY_EINVAL;
    cann_release(held);
    return cann_acl_error(st);
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status)
{
    if (CANN_MISSING(status))
        return ACL_ERROR_INVALID_PARAM;
    struct event *held = cann_hold(event, CANN_EVENT, "event");
    if (!held)
        return ACL_ERROR_INVALID_PARAM;
    sley_status st = atomic_load(&held->recorded) ? sley_event_test(held->mark) : SLEY_EPENDING;
    cann_release(held);
    bool pending = st == SLEY_EPENDING;
    *status = pending ? ACL_EVENT_RECORDED_STATUS_NOT_READY : ACL_EVENT_RECORDED_STATUS_COMPLETE;
    return pending ? ACL_SUCCESS : cann_acl_error(st);
}

aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end)
{
    if (CANN_MISSING(ms))
        return ACL_ERROR_INVALID_PARAM;
    struct event *from = cann_hold(start, CANN_EVENT, "start");
    struct event *to = from ? cann_hold(end, CANN_EVENT, "end") : NULL;
    int64_t ns = 0;
    sley_status st = to ? sley_event_elapsed(&ns, from->mark, to->mark) : SLEY_EINVAL;
    cann_release(to);
    cann_release(from);
    if (st == SLEY_OK)
        *ms = (float)((double)ns * 1e-6);
    return cann_acl_error(st == SLEY_EPENDING ? SLEY_EINVAL : st);
}
