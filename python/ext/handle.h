/* A handle of the library as a Python object. All here needs the GIL.
 *
 * Closing one only marks it while anything uses it: a call on another thread, an open group, or a
 * view of its memory. The last user then destroys it. */
#ifndef PYTHON_HANDLE_H
#define PYTHON_HANDLE_H

#include <Python.h>

#include <sley/sley.h>

#include <sys/queue.h>

struct kind {
    const char *noun;
    void (*destroy)(void *object); /* called without the GIL; null if it goes with its parent */
};

extern const struct kind comm_kind, stream_kind;

enum handle_state {
    HANDLE_OPEN,
    HANDLE_CLOSED, /* but still in use */
    HANDLE_DYING,
    HANDLE_GONE
};

struct handle {
    PyObject base;
    const struct kind *kind;
    void *object;
    enum handle_state state;
    unsigned fork_generation;
    Py_ssize_t users; /* its own and its children's */
    PyObject *kept;   /* what the object, and its queued work, may read */

    struct handle *parent; /* the communicator that it belongs to, and dies with */
    LIST_HEAD(, handle) children;
    LIST_ENTRY(handle) siblings;

    /* Of a communicator. */
    struct handle *shares_with; /* the forebear whose `busy` counts for this one too */
    bool busy;                  /* a thread is in a call that must be the only one */

    int64_t groups; /* of packed weights */
    bool is_local;  /* of a plan: its runs are not collectives */

    /* Of a stream. */
    sley_memory memory;
    STAILQ_HEAD(, hold) holds;
};

extern PyTypeObject *handle_type;
extern PyType_Spec handle_spec;

/* How many forks lie between this process and the one that loaded the module. */
extern unsigned fork_generation;

static inline struct handle *as_handle(PyObject *object)
{
    return Py_TYPE(object) == handle_type ? (struct handle *)object : NULL;
}

/* Takes over `object`, even on failure. `parent` and `kept` may be null. */
struct handle *handle_new(const struct kind *kind, void *object, struct handle *parent,
                          PyObject *kept);

/* Keep it and its parent from being destroyed, until it is released. */
void handle_use(struct handle *handle);
void handle_release(struct handle *handle);

/* Destroying may wait, so this can leave an exception from a signal handler. */
void handle_close(struct handle *handle);

/* Abort the communicators whose work a wait on `handle` may be waiting for. */
void handle_abort(struct handle *handle);

#endif
