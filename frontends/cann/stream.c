#include "stream.h"

#include "device.h"

#include <stdatomic.h>
#include <stdio.h>

static void finish_stream(void *object)
{
    sley_stream_destroy(((struct cann_stream *)object)->queue);
}

aclError aclrtCreateStream(aclrtStream *stream)
{
    if (CANN_MISSING(stream))
        return ACL_ERROR_INVALID_PARAM;
    int32_t device;
    aclError error = aclrtGetDevice(&device);
    if (error != ACL_SUCCESS)
        return error;
    struct cann_stream *made = cann_new(CANN_STREAM, sizeof *made, finish_stream);
    if (!made)
        return ACL_ERROR_BAD_ALLOC;
    made->device = device;
    sley_status st = sley_stream_create(&made->queue, NULL);
    if (st == SLEY_OK)
        *stream = cann_publish(made);
    else
        cann_release(made);
    return cann_acl_error(st);
}

static aclError default_stream(aclrtStream *stream)
{
    struct cann_context *context = cann_context_hold();
    if (!context)
        return ACL_ERROR_RT_CONTEXT_NULL;
    aclError error = ACL_SUCCESS;
    if (!atomic_load(&context->default_stream)) {
        aclrtStream none = NULL;
        aclrtStream made = NULL;
        error = aclrtCreateStream(&made);
        if (!atomic_compare_exchange_strong(&context->default_stream, &none, made))
            cann_destroy(made, CANN_STREAM, NULL);
    }
    *stream = atomic_load(&context->default_stream);
    cann_release(context);
    return error;
}

aclError cann_stream_hold(aclrtStream handle, struct cann_stream **stream)
{
    aclError error = handle ? ACL_SUCCESS : default_stream(&handle);
    if (error != ACL_SUCCESS)
        return error;
    *stream = cann_hold(handle, CANN_STREAM, "stream");
    return *stream ? ACL_SUCCESS : ACL_ERROR_INVALID_PARAM;
}

aclError aclrtDestroyStream(aclrtStream stream)
{
    struct cann_stream *held = cann_hold(stream, CANN_STREAM, "stream");
    if (!held)
        return ACL_ERROR_INVALID_PARAM;
    /* Waited for here, because the last release may be another thread's. */
    if (sley_stream_wait(held->queue, SLEY_TIMEOUT_NEVER) != SLEY_OK)
        cann_warn("a stream was destroyed with a failure that nobody waited for",
                  sley_last_error());
    sley_status st = cann_close(held, "stream");
    cann_release(held);
    return cann_acl_error(st);
}

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout)
{
    if (timeout < -1)
        return CANN_FAIL(ACL_ERROR_INVALID_PARAM,
                         "timeout is %d; it must be milliseconds, or -1 for no limit", timeout);
    struct cann_stream *held;
    aclError error = cann_stream_hold(stream, &held);
    if (error != ACL_SUCCESS)
        return error;
    int64_t timeout_us = timeout < 0 ? SLEY_TIMEOUT_NEVER : timeout * INT64_C(1000);
    sley_status st =
        timeout == 0 ? sley_stream_test(held->queue) : sley_stream_wait(held->queue, timeout_us);
    cann_release(held);
    return cann_acl_error(st);
}

aclError aclrtSynchronizeStream(aclrtStream stream)
{
    return aclrtSynchronizeStreamWithTimeout(stream, -1);
}

aclError aclrtSynchronizeDevice(void)
{
    int32_t device;
    aclError error = aclrtGetDevice(&device);
    if (error != ACL_SUCCESS)
        return error;
    sley_status first = SLEY_OK;
    char message[1024] = ""; /* kept aside, as later failures replace the last error */
    struct cann_stream *stream;
    for (uint32_t cursor = 0; (stream = cann_hold_next(CANN_STREAM, &cursor));) {
        bool ours = stream->device == device;
        sley_status st = ours ? sley_stream_wait(stream->queue, SLEY_TIMEOUT_NEVER) : SLEY_OK;
        cann_release(stream);
        if (st != SLEY_OK && first == SLEY_OK) {
            first = st;
            snprintf(message, sizeof message, "%s", sley_last_error());
        }
    }
    return first == SLEY_OK ? ACL_SUCCESS : cann_acl_error(sley_fail(first, "%s", message));
}
