#include "call.h"

#include "hold.h"

#include <stdio.h>
#include <unistd.h>

PyObject *make_error;

static _Thread_local struct pause *current;

static bool check_signals(void *unused)
{
    (void)unused;
    struct pause *pause = current;
    if (!pause || pause->type)
        return pause != NULL;
    current = NULL;
    PyEval_RestoreThread(pause->thread);
    if (PyErr_CheckSignals() < 0) {
        PyErr_Fetch(&pause->type, &pause->value, &pause->traceback);
        for (int i = 0; i < PAUSE_HANDLES && pause->handles[i]; i++)
            handle_abort(pause->handles[i]);
        group_abort();
    }
    PyEval_SaveThread();
    current = pause;
    return pause->type != NULL;
}

/* Python runs signal handlers on the main thread alone, which a fork can change. */
static void hook_if_main_thread(void)
{
    static _Thread_local unsigned checked_in;
    if (checked_in == fork_generation + 1)
        return;
    checked_in = fork_generation + 1;
    if (gettid() == getpid())
        sley_set_wait_hook(check_signals, NULL);
}

void pause_begin(struct pause *pause)
{
    hook_if_main_thread();
    if (PyErr_Occurred())
        PyErr_Fetch(&pause->outer_error[0], &pause->outer_error[1], &pause->outer_error[2]);
    pause->outer = current;
    current = pause;
    pause->thread = PyEval_SaveThread();
}

void pause_end(struct pause *pause)
{
    current = pause->outer;
    PyEval_RestoreThread(pause->thread);
    if (pause->outer_error[0])
        PyErr_Restore(pause->outer_error[0], pause->outer_error[1], pause->outer_error[2]);
    if (pause->type)
        PyErr_Restore(pause->type, pause->value, pause->traceback);
    pause->outer_error[0] = pause->type = NULL;
}

struct callback callback_begin(void)
{
    struct callback callback = {PyGILState_Ensure(), current};
    current = NULL;
    return callback;
}

static sley_status fail_with_exception(struct pause *waiter, const char *what, bool passes_on)
{
    passes_on |= !PyErr_ExceptionMatches(PyExc_Exception);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Repr(value);
    const char *reason = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    PyErr_Restore(type, value, traceback);
    if (passes_on && waiter && !waiter->type)
        PyErr_Fetch(&waiter->type, &waiter->value, &waiter->traceback);
    PyErr_Clear();
    sley_fail(SLEY_EABORTED, "%s raised %s", what, reason ? reason : "an exception");
    Py_XDECREF(text);
    return SLEY_EABORTED;
}

sley_status callback_end(struct callback callback, const char *what, bool passes_on)
{
    sley_status status =
        PyErr_Occurred() ? fail_with_exception(callback.suspended, what, passes_on) : SLEY_OK;
    current = callback.suspended;
    PyGILState_Release(callback.gil);
    return status;
}

PyObject *raise_status(sley_status status)
{
    int ranks[SLEY_MAX_RANKS];
    int count = sley_last_error_ranks(ranks, SLEY_MAX_RANKS);
    PyObject *error =
        PyObject_CallFunction(make_error, "iyy#", (int)status, sley_last_error(),
                              (const char *)ranks, (Py_ssize_t)(count * sizeof *ranks));
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

void call_refuse(struct call *call, const char *format, ...)
{
    if (call->failed)
        return;
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    raise_status(sley_fail(SLEY_EINVAL, "%s", text));
    call->failed = true;
}

void call_keep(struct call *call, PyObject *object)
{
    if (object && call->object_count < INLINE_OBJECTS) {
        call->objects[call->object_count++] = object;
        return;
    }
    if (object && !call->more_objects)
        call->more_objects = PyList_New(0);
    if (!object || !call->more_objects || PyList_Append(call->more_objects, object) < 0)
        call->failed = true;
    Py_XDECREF(object);
}

void *call_alloc(struct call *call, size_t count, size_t size)
{
    if (call->failed)
        return NULL;
    PyObject *bytes = count > PY_SSIZE_T_MAX / size ? PyErr_NoMemory()
                                                    : PyBytes_FromStringAndSize(NULL, count * size);
    call_keep(call, bytes);
    return call->failed ? NULL : PyBytes_AsString(bytes);
}

PyObject *call_objects(const struct call *call)
{
    PyObject *list = call->more_objects ? PySequence_List(call->more_objects) : PyList_New(0);
    for (int i = 0; list && i < call->object_count; i++) {
        if (PyList_Append(list, call->objects[i]) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static sley_stream *stream_of(const struct call *call)
{
    return call->stream ? call->stream->object : NULL;
}

/* Use up this rank's turn, or its next collective would pair with its peers' current one. */
static void tell_peers(struct call *call)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *text = PyObject_Str(value);
    const char *reason = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    PyObject *held = group_is_open() ? call_objects(call) : NULL;
    if (held)
        hold_for_group(call->stream, held);
    PyErr_Restore(type, value, traceback);
    pause_begin(&call->pause);
    sley_comm_refuse(call->refuser, reason ? reason : "a bad argument", stream_of(call));
    pause_end(&call->pause);
    Py_XDECREF(text);
}

bool call_begin(struct call *call)
{
    if (call->args != call->end)
        call_refuse(call, "too many arguments");
    /* Made now, since nothing may fail once the work is queued. */
    if (!call->failed && call->queues && (stream_holds(call->stream) || group_is_open())) {
        call->held = call_objects(call);
        call->failed = !call->held;
    }
    if (call->failed) {
        if (call->refuser)
            tell_peers(call);
        return false;
    }
    pause_begin(&call->pause);
    return true;
}

PyObject *call_finish(struct call *call, sley_status status)
{
    if (call->failed || PyErr_Occurred())
        return NULL;
    if (status != SLEY_OK && status != SLEY_EPENDING)
        return raise_status(status);
    return PyBool_FromLong(status == SLEY_OK);
}

PyObject *call_end(struct call *call, sley_status status)
{
    /* A group also records a refusal, which uses the communicator. */
    bool holds = call->held && (status == SLEY_OK || group_is_open());
    sley_event *mark = holds && !group_is_open() ? hold_mark(stream_of(call)) : NULL;
    pause_end(&call->pause);
    if (holds && group_is_open())
        hold_for_group(call->stream, Py_NewRef(call->held));
    else if (holds)
        hold_until(call->stream, mark, Py_NewRef(call->held));
    return call_finish(call, status);
}

bool call_succeeded(PyObject *result)
{
    Py_XDECREF(result);
    return result != NULL;
}

PyObject *call_dispatch(PyObject *(*body)(struct call *), PyObject *const *args, Py_ssize_t count)
{
    struct call call = {.args = args, .end = args + count};
    PyObject *result = body(&call);
    if (call.turn)
        call.turn->busy = false;
    if (call.stream)
        holds_sweep(call.stream);
    for (int i = 0; i < PAUSE_HANDLES && call.pause.handles[i]; i++)
        handle_release(call.pause.handles[i]);
    for (int i = 0; i < call.object_count; i++)
        Py_DECREF(call.objects[i]);
    Py_XDECREF(call.more_objects);
    Py_XDECREF(call.held);
    if (result && PyErr_Occurred())
        Py_CLEAR(result);
    return result;
}
