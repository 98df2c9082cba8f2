#include "view.h"

#include "take.h"

struct view {
    PyObject base;
    void *data;
    size_t count;
    sley_dtype dtype;
    PyObject *owner;
};

PyTypeObject *view_type;

PyObject *view_new(void *data, size_t count, sley_dtype dtype, PyObject *owner)
{
    struct view *view = (struct view *)PyType_GenericAlloc(view_type, 0);
    if (!view)
        return NULL;
    *view = (struct view){view->base, data, count, dtype, Py_NewRef(owner)};
    handle_use(as_handle(owner));
    return &view->base;
}

sley_tensor view_tensor(PyObject *self)
{
    const struct view *view = (struct view *)self;
    return sley_vector(view->data, view->dtype, (int64_t)view->count);
}

static void dealloc(PyObject *self)
{
    struct view *view = (struct view *)self;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    handle_release(as_handle(view->owner));
    if (PyErr_Occurred())
        PyErr_WriteUnraisable(NULL);
    Py_DECREF(view->owner);
    PyErr_Restore(type, value, traceback);
    PyObject_Free(self);
    Py_DECREF((PyObject *)view_type);
}

static int get_buffer(PyObject *self, Py_buffer *buffer, int flags)
{
    const struct view *view = (struct view *)self;
    size_t bytes = view->count * sley_dtype_size(view->dtype);
    return PyBuffer_FillInfo(buffer, self, view->data, (Py_ssize_t)bytes, 0, flags);
}

PyType_Spec view_spec = {
    .name = "sley._core.View",
    .basicsize = sizeof(struct view),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){{Py_tp_dealloc, dealloc}, {Py_bf_getbuffer, get_buffer}, {0}},
};

FUNCTION(view_at)
{
    uintptr_t address = take_size(call, "address");
    size_t count = take_size(call, "count");
    sley_dtype dtype = take_int(call, "dtype");
    PyObject *owner = take_object(call);
    if (sley_dtype_size(dtype) == 0)
        call_refuse(call, "dtype %d is not a type", dtype);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the caller has only a number */
    return call->failed ? NULL : view_new((void *)address, count, dtype, owner);
}

PyMethodDef view_functions[] = {ENTRY(view_at), {0}};
