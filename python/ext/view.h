/* A run of elements at an address, as a Python object that exports them as a buffer of bytes. */
#ifndef PYTHON_VIEW_H
#define PYTHON_VIEW_H

#include "handle.h"

extern PyTypeObject *view_type;
extern PyType_Spec view_spec;
extern PyMethodDef view_functions[];

/* The view keeps `owner` alive, and in use if that is a handle. */
PyObject *view_new(void *data, size_t count, sley_dtype dtype, PyObject *owner);

sley_tensor view_tensor(PyObject *view);

#endif
