/* One call from Python into the library.
 *
 * A function takes its arguments in order with take_*(). The first that is bad sets the exception;
 * later ones then return zeroes, and RUN() does not evaluate its expression. So a function is
 * straight-line code, and whatever it took is released when it returns. */
#ifndef PYTHON_CALL_H
#define PYTHON_CALL_H

#include "handle.h"

#define PAUSE_HANDLES 3
#define INLINE_OBJECTS 8

/* A stretch without the GIL, during which the main thread's waits still run signal handlers. If one
 * raises, the work that `handles` stand for is aborted, and the exception is set at the end. */
struct pause {
    struct handle *handles[PAUSE_HANDLES];
    PyThreadState *thread;
    struct pause *outer;
    PyObject *type, *value, *traceback; /* from a signal handler */
    PyObject *outer_error[3];           /* what was set at the beginning */
};

void pause_begin(struct pause *pause);
void pause_end(struct pause *pause);

/* Around Python code that the library calls back, on any thread. */
struct callback {
    PyGILState_STATE gil;
    struct pause *suspended;
};

struct callback callback_begin(void);

/* An exception that `what` raised becomes the last error. If the callback ran inside a call of this
 * thread, that call raises it again when `passes_on`, and always for the likes of Ctrl-C. */
sley_status callback_end(struct callback callback, const char *what, bool passes_on);

struct call {
    PyObject *const *args, *const *end;
    bool failed;

    struct pause pause;    /* its handles are in use */
    struct handle *turn;   /* the communicator that this call has made busy */
    struct handle *stream; /* null for the null stream */
    bool queues;           /* it was given a stream argument, so the work may outlast it */
    bool lends;            /* what it makes will go on using its arrays */
    sley_comm *refuser;    /* in a collective: whose peers must hear of a bad argument */
    PyObject *held;        /* the list that queued work will keep */

    /* What the work needs alive: these, and then a list. */
    PyObject *objects[INLINE_OBJECTS];
    int object_count;
    PyObject *more_objects;
};

PyObject *call_dispatch(PyObject *(*body)(struct call *), PyObject *const *args, Py_ssize_t count);

/* Define a function of the module, and its row in a table. */
#define FUNCTION(name)                                                                             \
    static PyObject *name##_body(struct call *call);                                               \
    static const char name##_name[] = #name;                                                       \
    static PyObject *name##_entry(PyObject *module, PyObject *const *args, Py_ssize_t count)       \
    {                                                                                              \
        (void)module;                                                                              \
        return call_dispatch(name##_body, args, count);                                            \
    }                                                                                              \
    static PyObject *name##_body(struct call *call)
#define ENTRY(name)                                                                                \
    {                                                                                              \
        name##_name, (PyCFunction)(void (*)(void))name##_entry, METH_FASTCALL, NULL                \
    }

/* Evaluate a sley_status without the GIL. Null means that an exception is set; otherwise it gives
 * True, or False for SLEY_EPENDING. */
#define RUN(call, expression) (call_begin(call) ? call_end(call, expression) : NULL)

/* The same, telling only whether there is no exception. */
#define SUCCEEDS(call, expression) call_succeeded(RUN(call, expression))

bool call_begin(struct call *call);
PyObject *call_end(struct call *call, sley_status status);
bool call_succeeded(PyObject *result);

/* The result of a status that was got with the GIL. */
PyObject *call_finish(struct call *call, sley_status status);

/* Unless it has failed already, fail the call with an InvalidArgumentError. */
void call_refuse(struct call *call, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Keep `object` as long as the work needs it; takes over the reference. Null fails the call, with
 * the exception that is set. */
void call_keep(struct call *call, PyObject *object);

/* Memory that lasts as long. Null if the call has failed. */
void *call_alloc(struct call *call, size_t count, size_t size);

/* A new list of all that is kept. */
PyObject *call_objects(const struct call *call);

/* From sley._errors: makes an exception of a status, a message and the bytes of the ranks. */
extern PyObject *make_error;

/* Set the exception for `status` and the last error. Returns null. */
PyObject *raise_status(sley_status status);

#endif
