#include "handle.h"

#include "call.h"
#include "hold.h"

PyTypeObject *handle_type;
unsigned fork_generation;

struct handle *handle_new(const struct kind *kind, void *object, struct handle *parent,
                          PyObject *kept)
{
    struct handle *handle = (struct handle *)PyType_GenericAlloc(handle_type, 0);
    if (!handle) {
        if (kind->destroy)
            kind->destroy(object);
        return NULL;
    }
    handle->kind = kind;
    handle->object = object;
    handle->fork_generation = fork_generation;
    handle->kept = Py_XNewRef(kept);
    STAILQ_INIT(&handle->holds);
    if (parent) {
        handle->parent = (struct handle *)Py_NewRef(&parent->base);
        LIST_INSERT_HEAD(&parent->children, handle, siblings);
    }
    return handle;
}

/* A forked child frees nothing: the threads and the memberships are its parent's. */
static void destroy_object(struct handle *handle)
{
    if (!handle->kind->destroy || handle->fork_generation != fork_generation)
        return;
    struct pause pause = {.handles = {handle}};
    pause_begin(&pause);
    handle->kind->destroy(handle->object);
    pause_end(&pause);
}

static void destroy(struct handle *handle)
{
    handle->state = HANDLE_DYING;
    for (struct handle *child; (child = LIST_FIRST(&handle->children));) {
        Py_INCREF(&child->base);
        destroy(child);
        Py_DECREF(&child->base);
    }
    if (handle->parent) {
        LIST_REMOVE(handle, siblings);
        handle_use(handle->parent);
    }
    destroy_object(handle);
    handle->state = HANDLE_GONE;
    /* Only a stream that its own callback closes has work left. It leaks, with what that needs. */
    holds_sweep(handle);
    if (handle->parent)
        handle_release(handle->parent);
}

void handle_use(struct handle *handle)
{
    for (; handle; handle = handle->parent)
        handle->users++;
}

void handle_release(struct handle *handle)
{
    for (; handle; handle = handle->parent) {
        if (--handle->users == 0 && handle->state == HANDLE_CLOSED)
            destroy(handle);
    }
}

void handle_close(struct handle *handle)
{
    if (handle->state != HANDLE_OPEN)
        return;
    handle->state = HANDLE_CLOSED;
    if (handle->users == 0)
        destroy(handle);
}

void handle_abort(struct handle *handle)
{
    if (handle->parent)
        handle = handle->parent;
    if (handle->kind == &stream_kind)
        holds_abort(handle);
    else if (handle->kind == &comm_kind && handle->state != HANDLE_GONE)
        sley_comm_abort(handle->object);
}

static void dealloc(PyObject *self)
{
    struct handle *handle = (struct handle *)self;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    handle_close(handle);
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    Py_XDECREF(handle->kept);
    Py_XDECREF((PyObject *)handle->parent);
    Py_XDECREF((PyObject *)handle->shares_with);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(self);
    Py_DECREF((PyObject *)handle_type);
}

static PyObject *close_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    handle_close((struct handle *)self);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *abort_method(PyObject *self, PyObject *unused)
{
    (void)unused;
    handle_abort((struct handle *)self);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"close", close_method, METH_NOARGS, NULL},
    {"abort", abort_method, METH_NOARGS, NULL},
    {0},
};

PyType_Spec handle_spec = {
    .name = "sley._core.Handle",
    .basicsize = sizeof(struct handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_tp_methods, methods}, {0}},
};
