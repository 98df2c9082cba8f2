/* Posts. They take no turn on their communicator, so any threads may make them. */
#include "array.h"
#include "module.h"
#include "take.h"

static void destroy_post(void *post)
{
    sley_posted_destroy(post);
}

static const struct kind post_kind = {"post", destroy_post};

/* The post keeps its array. */
static PyObject *adopt_post(const struct call *call, sley_posted *post, struct handle *comm,
                            PyObject *result)
{
    PyObject *kept = call_succeeded(result) ? call_objects(call) : NULL;
    if (!kept) {
        sley_posted_destroy(post);
        return NULL;
    }
    struct handle *handle = handle_new(&post_kind, post, comm, kept);
    Py_DECREF(kept);
    return (PyObject *)handle;
}

FUNCTION(post_send)
{
    call->lends = true;
    struct handle *comm = take_handle(call, &comm_kind);
    struct span src = take_span(call, "src", SLEY_ACCESS_READ);
    int peer = take_int(call, "peer");
    int tag = take_int(call, "tag");
    sley_posted *post = NULL;
    PyObject *result =
        RUN(call, sley_post_send(&post, comm->object, src.data, src.count, src.dtype, peer, tag));
    return adopt_post(call, post, comm, result);
}

FUNCTION(post_recv)
{
    call->lends = true;
    struct handle *comm = take_handle(call, &comm_kind);
    struct span dst = take_span(call, "dst", SLEY_ACCESS_READ_WRITE);
    bool any = take_none(call);
    int peer = any ? 0 : take_int(call, "peer");
    int tag = take_int(call, "tag");
    sley_posted *post = NULL;
    PyObject *result = RUN(
        call, any ? sley_post_recv_any(&post, comm->object, dst.data, dst.count, dst.dtype, tag)
                  : sley_post_recv(&post, comm->object, dst.data, dst.count, dst.dtype, peer, tag));
    return adopt_post(call, post, comm, result);
}

/* The peer, or None while it is pending. */
FUNCTION(post_wait)
{
    sley_posted *post = object_of(take_handle(call, &post_kind));
    int64_t timeout = take_timeout(call);
    int peer = -1;
    if (!SUCCEEDS(call, sley_posted_wait(post, &peer, timeout)))
        return NULL;
    return peer >= 0 ? PyLong_FromLong(peer) : Py_NewRef(Py_None);
}

PyMethodDef post_functions[] = {ENTRY(post_send), ENTRY(post_recv), ENTRY(post_wait), {0}};
