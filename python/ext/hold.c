#include "hold.h"

#include "call.h"

struct hold {
    STAILQ_ENTRY(hold) link;
    PyObject *objects;
    sley_event *mark;
    struct handle *stream; /* while in a group */
};

static _Thread_local struct {
    int depth;
    STAILQ_HEAD(, hold) holds;
} group;

/* If memory runs out the objects leak, since the work is already queued. */
static struct hold *hold_new(PyObject *objects)
{
    struct hold *hold = PyMem_Calloc(1, sizeof *hold);
    if (hold)
        hold->objects = objects;
    return hold;
}

static void hold_free(struct hold *hold)
{
    sley_event_destroy(hold->mark);
    Py_DECREF(hold->objects);
    PyMem_Free(hold);
}

static void for_handles(const struct hold *hold, void (*visit)(struct handle *))
{
    for (Py_ssize_t i = 0; i < PyList_Size(hold->objects); i++) {
        struct handle *handle = as_handle(PyList_GetItem(hold->objects, i));
        if (handle)
            visit(handle);
    }
}

sley_event *hold_mark(sley_stream *stream)
{
    sley_event *mark = NULL;
    if (sley_event_create(&mark) == SLEY_OK && sley_event_record(mark, stream) == SLEY_OK)
        return mark;
    sley_event_destroy(mark);
    return NULL;
}

void hold_until(struct handle *stream, sley_event *mark, PyObject *objects)
{
    struct hold *hold = hold_new(objects);
    if (!hold)
        return;
    hold->mark = mark;
    STAILQ_INSERT_TAIL(&stream->holds, hold, link);
}

static bool is_passed(const struct hold *hold)
{
    return hold->mark && sley_event_test(hold->mark) != SLEY_EPENDING;
}

void holds_sweep(struct handle *stream)
{
    for (struct hold *hold; (hold = STAILQ_FIRST(&stream->holds)) && is_passed(hold);) {
        STAILQ_REMOVE_HEAD(&stream->holds, link);
        hold_free(hold);
    }
}

void holds_abort(struct handle *stream)
{
    for (struct hold *hold = STAILQ_FIRST(&stream->holds); hold; hold = STAILQ_NEXT(hold, link)) {
        if (!is_passed(hold))
            for_handles(hold, handle_abort);
    }
}

bool group_is_open(void)
{
    return group.depth > 0;
}

void hold_for_group(struct handle *stream, PyObject *objects)
{
    struct hold *hold = hold_new(objects);
    if (!hold)
        return;
    for_handles(hold, handle_use);
    hold->stream = (struct handle *)Py_XNewRef((PyObject *)stream);
    handle_use(stream);
    STAILQ_INSERT_TAIL(&group.holds, hold, link);
}

void group_abort(void)
{
    for (struct hold *hold = STAILQ_FIRST(&group.holds); hold; hold = STAILQ_NEXT(hold, link))
        for_handles(hold, handle_abort);
}

FUNCTION(group_start)
{
    if (sley_group_start() != SLEY_OK)
        return call_finish(call, SLEY_EINVAL);
    if (group.depth++ == 0)
        STAILQ_INIT(&group.holds);
    return call_finish(call, SLEY_OK);
}

static void hand_over(struct hold *hold, struct handle *stream)
{
    struct pause pause = {.handles = {stream}};
    pause_begin(&pause);
    hold->mark = hold_mark(stream->object);
    pause_end(&pause);
    STAILQ_INSERT_TAIL(&stream->holds, hold, link);
    holds_sweep(stream);
}

/* Hand the issued work's objects to its streams. Work with no stream has already run. */
static void disband(struct hold *hold)
{
    for (struct hold *next; hold; hold = next) {
        next = STAILQ_NEXT(hold, link);
        struct handle *stream = hold->stream;
        for_handles(hold, handle_release);
        if (stream_holds(stream))
            hand_over(hold, stream);
        else
            hold_free(hold);
        handle_release(stream);
        Py_XDECREF((PyObject *)stream);
    }
}

FUNCTION(group_end)
{
    if (group.depth > 0)
        group.depth--;
    PyObject *result = RUN(call, sley_group_end());
    if (group.depth == 0) {
        struct hold *first = STAILQ_FIRST(&group.holds);
        STAILQ_INIT(&group.holds);
        disband(first);
    }
    return result;
}

PyMethodDef group_functions[] = {ENTRY(group_start), ENTRY(group_end), {0}};
