/* Users' functions as tasks. */
#include "base/error.h"
#include "stream/submit.h"

struct callback {
    sley_stream_fn *fn;
    void *arg;
};

static sley_status run_callback(void *payload, bool cancelled)
{
    const struct callback *callback = payload;
    /* A callback that fails without sley_fail() must not pass an older message off as its own. */
    struct sley_error *last = sley_error_last();
    sley_status earlier = last->status;
    last->status = SLEY_OK;
    sley_status st = callback->fn(callback->arg, cancelled);
    if (st != SLEY_OK && last->status == SLEY_OK)
        return sley_fail(st, "a stream callback returned %s", sley_status_name(st));
    if (last->status == SLEY_OK)
        last->status = earlier;
    return st;
}

sley_status sley_stream_call(sley_stream *stream, sley_stream_fn *fn, void *arg)
{
    if (!fn)
        return sley_fail_null("fn");
    struct callback callback = {fn, arg};
    if (!stream)
        return run_callback(&callback, false);
    void *payload;
    sley_status st = sley_stream_reserve(stream, run_callback, sizeof callback, &payload);
    if (st != SLEY_OK)
        return st;
    *(struct callback *)payload = callback;
    sley_stream_commit(stream);
    return SLEY_OK;
}
