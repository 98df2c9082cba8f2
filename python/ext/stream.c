/* Streams and events. */
#include "hold.h"
#include "module.h"
#include "take.h"

static void destroy_stream(void *stream)
{
    sley_stream_destroy(stream);
}

static void destroy_event(void *event)
{
    sley_event_destroy(event);
}

const struct kind stream_kind = {"stream", destroy_stream};
static const struct kind event_kind = {"event", destroy_event};

FUNCTION(stream_create)
{
    sley_stream_options options = {.size = sizeof options};
    options.queue_bytes = take_int64(call, "queue_bytes");
    sley_stream *stream = NULL;
    if (!SUCCEEDS(call, sley_stream_create(&stream, &options)))
        return NULL;
    return (PyObject *)handle_new(&stream_kind, stream, NULL, NULL);
}

/* A stream for a call that queues nothing of the caller's. */
static sley_stream *take_own_stream(struct call *call)
{
    call->stream = take_handle(call, &stream_kind);
    return object_of(call->stream);
}

FUNCTION(stream_wait)
{
    sley_stream *stream = take_own_stream(call);
    int64_t timeout = take_timeout(call);
    if (group_is_open())
        call_refuse(call, "a stream cannot be waited for inside a group");
    return RUN(call, sley_stream_wait(stream, timeout));
}

FUNCTION(stream_test)
{
    sley_stream *stream = take_own_stream(call);
    return RUN(call, sley_stream_test(stream));
}

static sley_status run_callable(void *callable, bool cancelled)
{
    struct callback callback = callback_begin();
    Py_XDECREF(PyObject_CallFunction(callable, "O", cancelled ? Py_True : Py_False));
    return callback_end(callback, "a stream's callback", false);
}

FUNCTION(stream_call)
{
    sley_stream *stream = take_own_stream(call);
    PyObject *callable = take_object(call);
    if (callable && !PyCallable_Check(callable))
        call_refuse(call, "the callback is not callable");
    call_keep(call, Py_XNewRef(callable));
    call->queues = true;
    return RUN(call, sley_stream_call(stream, run_callable, callable));
}

FUNCTION(stream_wait_event)
{
    sley_stream *stream = take_own_stream(call);
    sley_event *event = object_of(take_handle(call, &event_kind));
    return RUN(call, sley_stream_wait_event(stream, event));
}

FUNCTION(event_create)
{
    sley_event *event = NULL;
    if (!SUCCEEDS(call, sley_event_create(&event)))
        return NULL;
    return (PyObject *)handle_new(&event_kind, event, NULL, NULL);
}

FUNCTION(event_record)
{
    sley_event *event = object_of(take_handle(call, &event_kind));
    sley_stream *stream = take_own_stream(call);
    return RUN(call, sley_event_record(event, stream));
}

/* The stream that an event was recorded on, if that is still open: whose objects can be dropped
 * after a wait, and whose work Ctrl-C aborts. */
static void take_recorded_stream(struct call *call)
{
    struct handle *stream = call->args != call->end ? as_handle(*call->args) : NULL;
    if (stream && stream->state == HANDLE_OPEN)
        take_own_stream(call);
    else
        take_object(call);
}

FUNCTION(event_wait)
{
    sley_event *event = object_of(take_handle(call, &event_kind));
    take_recorded_stream(call);
    int64_t timeout = take_timeout(call);
    return RUN(call, sley_event_wait(event, timeout));
}

FUNCTION(event_test)
{
    sley_event *event = object_of(take_handle(call, &event_kind));
    take_recorded_stream(call);
    return RUN(call, sley_event_test(event));
}

FUNCTION(event_elapsed)
{
    sley_event *start = object_of(take_handle(call, &event_kind));
    sley_event *end = object_of(take_handle(call, &event_kind));
    int64_t ns = 0;
    PyObject *reached = RUN(call, sley_event_elapsed(&ns, start, end));
    if (!call_succeeded(reached))
        return NULL;
    return reached == Py_True ? PyFloat_FromDouble((double)ns * 1e-9) : Py_NewRef(Py_None);
}

PyMethodDef stream_functions[] = {ENTRY(stream_create),
                                  ENTRY(stream_wait),
                                  ENTRY(stream_test),
                                  ENTRY(stream_call),
                                  ENTRY(stream_wait_event),
                                  ENTRY(event_create),
                                  ENTRY(event_record),
                                  ENTRY(event_wait),
                                  ENTRY(event_test),
                                  ENTRY(event_elapsed),
                                  {0}};
