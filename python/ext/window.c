/* Windows, transfers and signals. */
#include "array.h"
#include "module.h"
#include "take.h"
#include "view.h"

/* Freeing a window is a collective, which the garbage collector must never start. */
static const struct kind window_kind = {"window", NULL};

FUNCTION(window_create)
{
    struct handle *comm = take_handle(call, &comm_kind);
    take_collective_turn(call, comm);
    size_t bytes = take_size(call, "nbytes");
    sley_window *window = NULL;
    if (!SUCCEEDS(call, sley_window_create(&window, object_of(comm), bytes, NULL)))
        return NULL;
    return (PyObject *)handle_new(&window_kind, window, comm, NULL);
}

FUNCTION(window_destroy)
{
    struct handle *window = take_handle(call, &window_kind);
    take_turn(call, window);
    if (call->failed)
        return NULL;
    if (window->users > 1)
        return PyErr_Format(PyExc_BufferError, "arrays or calls still use the window's memory");
    handle_close(window);
    return RUN(call, sley_window_destroy(window->object));
}

FUNCTION(window_memory)
{
    struct handle *window = take_handle(call, &window_kind);
    int rank = take_int(call, "rank");
    if (window && (rank < 0 || rank >= sley_comm_size(window->parent->object)))
        call_refuse(call, "there is no rank %d", rank);
    if (!window || call->failed)
        return NULL;
    void *data = sley_window_data(window->object, rank);
    return data ? view_new(data, sley_window_bytes(window->object), SLEY_U8, &window->base)
                : Py_NewRef(Py_None);
}

static sley_window *take_window(struct call *call)
{
    return object_of(take_handle(call, &window_kind));
}

static int64_t *take_signal(struct call *call)
{
    struct span signal = take_span(call, "signal", WRITE);
    if (signal.dtype != SLEY_I64 || signal.count != 1)
        call_refuse(call, "signal must be an array of one int64, such as flags[3:4]");
    return signal.data;
}

typedef sley_status transfer_fn(sley_window *window, const sley_tensor *dst, const sley_tensor *src,
                                int peer, sley_stream *stream);

static PyObject *transfer(struct call *call, transfer_fn *move)
{
    sley_window *window = take_window(call);
    sley_stream *stream = take_stream(call);
    sley_tensor dst = take_tensor(call, "dst", WRITE);
    sley_tensor src = take_tensor(call, "src", READ);
    int peer = take_int(call, "peer");
    return RUN(call, move(window, &dst, &src, peer, stream));
}

FUNCTION(get)
{
    return transfer(call, sley_get);
}

FUNCTION(put)
{
    return transfer(call, sley_put);
}

FUNCTION(put_add)
{
    return transfer(call, sley_put_add);
}

static PyObject *order(struct call *call, sley_status (*how)(sley_window *, sley_stream *))
{
    sley_window *window = take_window(call);
    sley_stream *stream = take_stream(call);
    return RUN(call, how(window, stream));
}

FUNCTION(fence)
{
    return order(call, sley_fence);
}

FUNCTION(flush)
{
    return order(call, sley_flush);
}

/* A signal alone, if there is no `dst`. */
FUNCTION(put_signal)
{
    sley_window *window = take_window(call);
    sley_stream *stream = take_stream(call);
    sley_tensor dst_view, src_view;
    const sley_tensor *dst = take_optional(call, &dst_view, "dst", WRITE);
    const sley_tensor *src = take_optional(call, &src_view, "src", READ);
    int64_t *signal = take_signal(call);
    sley_signal_op op = take_int(call, "add") ? SLEY_SIGNAL_ADD : SLEY_SIGNAL_SET;
    int64_t value = take_int64(call, "value");
    int peer = take_int(call, "peer");
    return RUN(call, dst || src ? sley_put_signal(window, dst, src, signal, op, value, peer, stream)
                                : sley_signal(window, signal, op, value, peer, stream));
}

FUNCTION(signal_read)
{
    sley_window *window = take_window(call);
    const int64_t *signal = take_signal(call);
    int64_t value = 0;
    return SUCCEEDS(call, sley_signal_read(window, &value, signal)) ? PyLong_FromLongLong(value)
                                                                    : NULL;
}

struct condition {
    sley_tensor signals;
    sley_compare compare;
    int64_t value;
    const int *from;
};

static struct condition take_condition(struct call *call)
{
    struct condition on;
    on.signals = take_tensor(call, "signals", READ);
    on.compare = take_int(call, "compare");
    on.value = take_int64(call, "value");
    int senders = 0;
    on.from = take_ints(call, "senders", &senders);
    int64_t count = 1;
    for (int d = 0; d < on.signals.ndim; d++)
        count *= on.signals.shape[d];
    if (on.from && senders != count)
        call_refuse(call, "senders has %d ranks; it needs one for each signal", senders);
    return on;
}

FUNCTION(signal_wait_all)
{
    sley_window *window = take_window(call);
    sley_stream *stream = take_stream(call);
    struct condition on = take_condition(call);
    int64_t timeout = take_timeout(call);
    return RUN(call, sley_signal_wait_all(window, &on.signals, on.compare, on.value, on.from,
                                          timeout, stream));
}

FUNCTION(signal_test_all)
{
    sley_window *window = take_window(call);
    struct condition on = take_condition(call);
    return RUN(call, sley_signal_test_all(window, &on.signals, on.compare, on.value, on.from));
}

FUNCTION(signal_wait_any)
{
    sley_window *window = take_window(call);
    struct condition on = take_condition(call);
    int64_t timeout = take_timeout(call);
    int64_t index = 0;
    if (!SUCCEEDS(call, sley_signal_wait_any(window, &index, &on.signals, on.compare, on.value,
                                             on.from, timeout)))
        return NULL;
    return PyLong_FromLongLong(index);
}

PyMethodDef window_functions[] = {ENTRY(window_create),
                                  ENTRY(window_destroy),
                                  ENTRY(window_memory),
                                  ENTRY(get),
                                  ENTRY(put),
                                  ENTRY(put_add),
                                  ENTRY(fence),
                                  ENTRY(flush),
                                  ENTRY(put_signal),
                                  ENTRY(signal_read),
                                  ENTRY(signal_wait_all),
                                  ENTRY(signal_test_all),
                                  ENTRY(signal_wait_any),
                                  {0}};
