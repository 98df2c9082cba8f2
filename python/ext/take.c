#include "take.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

PyObject *take_object(struct call *call)
{
    if (call->args == call->end)
        call_refuse(call, "too few arguments");
    return call->failed ? NULL : *call->args++;
}

bool take_none(struct call *call)
{
    bool none = !call->failed && call->args != call->end && *call->args == Py_None;
    call->args += none;
    return none;
}

static void refuse_type(struct call *call, const char *name, const char *wanted, PyObject *object)
{
    PyErr_Clear();
    PyErr_Format(PyExc_TypeError, "%s must be %s, not %R", name, wanted, Py_TYPE(object));
    call->failed = true;
}

static int64_t read_integer(struct call *call, PyObject *object, const char *name, int64_t least,
                            int64_t most)
{
    if (call->failed)
        return 0;
    int overflow = 0;
    int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (value == -1 && PyErr_Occurred())
        refuse_type(call, name, "an integer", object);
    else if (overflow || value < least || value > most)
        call_refuse(call, "%s must be from %" PRId64 " to %" PRId64, name, least, most);
    return call->failed ? 0 : value;
}

int64_t take_int64(struct call *call, const char *name)
{
    return read_integer(call, take_object(call), name, INT64_MIN, INT64_MAX);
}

int take_int(struct call *call, const char *name)
{
    return (int)read_integer(call, take_object(call), name, INT_MIN, INT_MAX);
}

size_t take_size(struct call *call, const char *name)
{
    return read_integer(call, take_object(call), name, 0, INT64_MAX);
}

static double read_double(struct call *call, PyObject *object, const char *name)
{
    double value = call->failed ? 0 : PyFloat_AsDouble(object);
    if (value == -1 && PyErr_Occurred())
        refuse_type(call, name, "a number", object);
    return value;
}

double take_double(struct call *call, const char *name)
{
    return read_double(call, take_object(call), name);
}

static int64_t read_timeout(struct call *call, PyObject *object, const char *name)
{
    if (object == Py_None)
        return SLEY_TIMEOUT_DEFAULT;
    double seconds = read_double(call, object, name);
    if (!(seconds >= 0))
        call_refuse(call, "%s is %g; it must not be negative", name, seconds);
    if (call->failed)
        return SLEY_TIMEOUT_DEFAULT;
    double us = ceil(seconds * 1e6);
    return us >= 0x1p62 ? SLEY_TIMEOUT_NEVER : (int64_t)fmax(us, 1);
}

int64_t take_timeout(struct call *call)
{
    return read_timeout(call, take_object(call), "timeout");
}

static const char *read_text(struct call *call, PyObject *object, const char *name)
{
    if (!call->failed && !PyUnicode_Check(object))
        refuse_type(call, name, "a string", object);
    if (call->failed)
        return NULL;
    Py_ssize_t length = 0;
    const char *text = PyUnicode_AsUTF8AndSize(object, &length);
    call_keep(call, text ? Py_NewRef(object) : NULL);
    if (text && strlen(text) != (size_t)length)
        call_refuse(call, "%s holds a null character", name);
    return text;
}

const char *take_text(struct call *call, const char *name)
{
    return read_text(call, take_object(call), name);
}

/* A tuple, so that no other code can change it meanwhile. Null for None. */
static PyObject *take_sequence(struct call *call, const char *name)
{
    PyObject *object = take_object(call);
    if (!object || object == Py_None)
        return NULL;
    if (PyObject_Length(object) < 0) {
        refuse_type(call, name, "a collection of integers", object);
        return NULL;
    }
    PyObject *tuple = PySequence_Tuple(object);
    call_keep(call, tuple);
    return call->failed ? NULL : tuple;
}

int *take_ints(struct call *call, const char *name, int *count)
{
    *count = 0;
    PyObject *tuple = take_sequence(call, name);
    if (!tuple)
        return NULL;
    if (PyTuple_Size(tuple) > INT_MAX)
        call_refuse(call, "%s is too long", name);
    int *values = call_alloc(call, PyTuple_Size(tuple), sizeof *values);
    for (; values && *count < PyTuple_Size(tuple); ++*count)
        values[*count] =
            (int)read_integer(call, PyTuple_GetItem(tuple, *count), name, INT_MIN, INT_MAX);
    return values;
}

size_t *take_sizes(struct call *call, const char *name, int count)
{
    PyObject *tuple = take_sequence(call, name);
    if (!tuple)
        return NULL;
    if (PyTuple_Size(tuple) != count)
        call_refuse(call, "%s has %zd members; it needs one for each of the %d ranks", name,
                    PyTuple_Size(tuple), count);
    size_t *values = call_alloc(call, count, sizeof *values);
    for (int i = 0; values && i < count; i++)
        values[i] = read_integer(call, PyTuple_GetItem(tuple, i), name, 0, INT64_MAX);
    return values;
}

static struct handle *use_handle(struct call *call, const struct kind *kind)
{
    PyObject *object = take_object(call);
    if (!object)
        return NULL;
    struct handle *handle = as_handle(object);
    if (!handle || handle->kind != kind) {
        PyErr_Format(PyExc_TypeError, "expected a %s, not %R", kind->noun, object);
        call->failed = true;
        return NULL;
    }
    if (handle->parent && handle->parent->state != HANDLE_OPEN)
        call_refuse(call, "the %s's communicator is closed", kind->noun);
    if (handle->state != HANDLE_OPEN)
        call_refuse(call, "the %s is closed", kind->noun);
    if (call->failed)
        return NULL;
    struct handle **slot = call->pause.handles;
    while (*slot)
        slot++;
    *slot = handle;
    handle_use(handle);
    return handle;
}

struct handle *take_handle(struct call *call, const struct kind *kind)
{
    struct handle *handle = use_handle(call, kind);
    /* A stream's own work must not keep it alive. */
    if (handle && kind != &stream_kind)
        call_keep(call, Py_NewRef(&handle->base));
    return handle;
}

static struct handle *comm_of(struct handle *handle)
{
    return handle->parent ? handle->parent : handle;
}

void take_turn(struct call *call, struct handle *handle)
{
    if (call->failed)
        return;
    struct handle *comm = comm_of(handle);
    if (comm->shares_with)
        comm = comm->shares_with;
    if (comm->busy && comm->fork_generation == fork_generation) {
        call_refuse(call, "another thread is in a call on this communicator; use one at a time");
        return;
    }
    comm->busy = true;
    call->turn = comm;
}

void take_collective_turn(struct call *call, struct handle *handle)
{
    take_turn(call, handle);
    if (!call->failed)
        call->refuser = comm_of(handle)->object;
}

sley_stream *take_stream(struct call *call)
{
    call->queues = true;
    if (!take_none(call))
        call->stream = take_handle(call, &stream_kind);
    return object_of(call->stream);
}

static void read_option(struct call *call, char *member, const struct option_field *field,
                        PyObject *value)
{
    switch (field->type) {
    case OPTION_INT:
        *(int64_t *)member = read_integer(call, value, field->name, INT64_MIN, INT64_MAX);
        break;
    case OPTION_SWITCH:
        *(int64_t *)member = read_integer(call, value, field->name, 0, 1) ? SLEY_ON : SLEY_OFF;
        break;
    case OPTION_TIMEOUT:
        *(int64_t *)member = read_timeout(call, value, field->name);
        break;
    case OPTION_TEXT:
        *(const char **)member = read_text(call, value, field->name);
        break;
    }
}

void take_options(struct call *call, void *options, const struct option_field *fields)
{
    PyObject *dict = take_object(call);
    if (dict && !PyDict_Check(dict))
        refuse_type(call, "options", "a dict", dict);
    PyObject *key, *value;
    for (Py_ssize_t at = 0; !call->failed && PyDict_Next(dict, &at, &key, &value);) {
        const char *name = read_text(call, key, "an option's name");
        const struct option_field *field = fields;
        while (name && field->name && strcmp(field->name, name) != 0)
            field++;
        if (!field->name) {
            PyErr_Format(PyExc_TypeError, "there is no option called %R", key);
            call->failed = true;
        } else if (value != Py_None) {
            read_option(call, (char *)options + field->offset, field, value);
        }
    }
}
