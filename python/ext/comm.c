/* Making communicators, and asking about them. */
#include "module.h"
#include "take.h"

#include <string.h>

static void destroy_comm(void *comm)
{
    sley_comm_destroy(comm);
}

const struct kind comm_kind = {"communicator", destroy_comm};

static sley_comm_options take_comm_options(struct call *call)
{
    static const struct option_field fields[] = {
        {"timeout", OPTION_TIMEOUT, offsetof(sley_comm_options, timeout_us)},
        {"threads", OPTION_INT, offsetof(sley_comm_options, threads)},
        {"name", OPTION_TEXT, offsetof(sley_comm_options, name)},
        {"share", OPTION_SWITCH, offsetof(sley_comm_options, share)},
        {"bind", OPTION_SWITCH, offsetof(sley_comm_options, bind)},
        {"check_pointers", OPTION_SWITCH, offsetof(sley_comm_options, check_pointers)},
        {"staging_bytes", OPTION_INT, offsetof(sley_comm_options, staging_bytes)},
        {"queue_bytes", OPTION_INT, offsetof(sley_comm_options, queue_bytes)},
        {0}};
    sley_comm_options options = {.size = sizeof options};
    take_options(call, &options, fields);
    return options;
}

/* A call that a signal handler's exception ends may have made its communicator all the same. */
static PyObject *adopt(sley_comm *comm, PyObject *result)
{
    if (!call_succeeded(result)) {
        sley_comm_destroy(comm);
        return NULL;
    }
    return comm ? (PyObject *)handle_new(&comm_kind, comm, NULL, NULL) : Py_NewRef(Py_None);
}

static PyObject *adopt_child(const struct call *call, sley_comm *child,
                             const sley_comm_options *options, PyObject *result)
{
    PyObject *made = adopt(child, result);
    if (made && child && options->share == SLEY_ON)
        as_handle(made)->shares_with = (struct handle *)Py_XNewRef((PyObject *)call->turn);
    return made;
}

/* Null for None. */
static const sley_unique_id *take_id(struct call *call)
{
    PyObject *id = take_object(call);
    if (!id || id == Py_None)
        return NULL;
    if (PyBytes_Check(id) && PyBytes_Size(id) == sizeof(sley_unique_id))
        return (const sley_unique_id *)PyBytes_AsString(id);
    call_refuse(call, "id must be the %zu bytes that sley.unique_id() gave",
                sizeof(sley_unique_id));
    return NULL;
}

FUNCTION(unique_id)
{
    sley_unique_id id;
    if (!SUCCEEDS(call, sley_unique_id_create(&id)))
        return NULL;
    return PyBytes_FromStringAndSize((const char *)&id, sizeof id);
}

FUNCTION(comm_init)
{
    const sley_unique_id *id = take_id(call);
    int rank = take_int(call, "rank");
    int size = take_int(call, "size");
    sley_comm_options options = take_comm_options(call);
    sley_comm *comm = NULL;
    PyObject *result = RUN(call, sley_comm_init(&comm, id, rank, size, &options));
    return adopt(comm, result);
}

FUNCTION(comm_init_env)
{
    sley_comm_options options = take_comm_options(call);
    sley_comm *comm = NULL;
    PyObject *result = RUN(call, sley_comm_init_env(&comm, &options));
    return adopt(comm, result);
}

struct introducer {
    PyObject *allgather; /* gives the blocks of all ranks as one bytes object */
    size_t ranks;
};

static sley_status introduce(void *dst, const void *src, size_t bytes, void *arg)
{
    const struct introducer *introducer = arg;
    struct callback callback = callback_begin();
    PyObject *all = PyObject_CallFunction(introducer->allgather, "y#", src, (Py_ssize_t)bytes);
    if (all && PyBytes_Check(all) && (size_t)PyBytes_Size(all) == bytes * introducer->ranks)
        memcpy(dst, PyBytes_AsString(all), bytes * introducer->ranks);
    else if (all)
        raise_status(sley_fail(SLEY_EINVAL,
                               "allgather must return what each of the %zu ranks gave it",
                               introducer->ranks));
    Py_XDECREF(all);
    return callback_end(callback, "allgather", true);
}

FUNCTION(comm_init_allgather)
{
    PyObject *allgather = take_object(call);
    int rank = take_int(call, "rank");
    int size = take_int(call, "size");
    sley_comm_options options = take_comm_options(call);
    struct introducer introducer = {allgather, size};
    sley_comm *comm = NULL;
    PyObject *result =
        RUN(call, sley_comm_init_allgather(&comm, introduce, &introducer, rank, size, &options));
    return adopt(comm, result);
}

FUNCTION(comm_init_all)
{
    int size = take_int(call, "size");
    sley_comm_options options = take_comm_options(call);
    sley_comm *comms[SLEY_MAX_RANKS] = {NULL};
    PyObject *list =
        SUCCEEDS(call, sley_comm_init_all(comms, size, &options)) ? PyList_New(size) : NULL;
    for (int r = 0; r < SLEY_MAX_RANKS && comms[r]; r++) {
        PyObject *handle = adopt(comms[r], Py_XNewRef(list));
        if (!handle || PyList_SetItem(list, r, handle) < 0)
            Py_CLEAR(list);
    }
    return list;
}

static sley_comm *take_parent(struct call *call)
{
    struct handle *parent = take_handle(call, &comm_kind);
    take_collective_turn(call, parent);
    return object_of(parent);
}

FUNCTION(comm_split)
{
    sley_comm *parent = take_parent(call);
    int color = take_none(call) ? SLEY_NO_COLOR : take_int(call, "color");
    int key = take_int(call, "key");
    sley_comm_options options = take_comm_options(call);
    sley_comm *child = NULL;
    PyObject *result = RUN(call, sley_comm_split(&child, parent, color, key, &options));
    return adopt_child(call, child, &options, result);
}

FUNCTION(comm_duplicate)
{
    sley_comm *parent = take_parent(call);
    sley_comm_options options = take_comm_options(call);
    sley_comm *child = NULL;
    PyObject *result = RUN(call, sley_comm_duplicate(&child, parent, &options));
    return adopt_child(call, child, &options, result);
}

FUNCTION(comm_shrink)
{
    struct handle *parent = take_handle(call, &comm_kind);
    take_turn(call, parent);
    sley_shrink_options shrink = {.size = sizeof shrink};
    int count = 0;
    shrink.rule = take_int(call, "rule");
    shrink.ranks = take_ints(call, "ranks", &count);
    shrink.count = count;
    shrink.grace_us = take_timeout(call);
    shrink.keep_parent = take_int(call, "keep_parent") ? SLEY_ON : SLEY_DEFAULT;
    sley_comm_options options = take_comm_options(call);
    sley_comm *child = NULL;
    PyObject *result = RUN(call, sley_comm_shrink(&child, object_of(parent), &shrink, &options));
    return adopt_child(call, child, &options, result);
}

FUNCTION(comm_grow)
{
    sley_comm *parent = take_none(call) ? NULL : take_parent(call);
    const sley_unique_id *id = take_id(call);
    int rank = take_none(call) ? SLEY_AS_AT_FIRST : take_int(call, "rank");
    int size = take_none(call) ? SLEY_AS_AT_FIRST : take_int(call, "size");
    sley_comm_options options = take_comm_options(call);
    sley_comm *child = NULL;
    PyObject *result = RUN(call, sley_comm_grow(&child, parent, id, rank, size, &options));
    return adopt_child(call, child, &options, result);
}

FUNCTION(comm_finalize)
{
    sley_comm *comm = take_parent(call);
    return RUN(call, sley_comm_finalize(comm));
}

static sley_comm *take_comm(struct call *call)
{
    return object_of(take_handle(call, &comm_kind));
}

FUNCTION(comm_status)
{
    sley_comm *comm = take_comm(call);
    return RUN(call, sley_comm_status(comm));
}

FUNCTION(comm_set_timeout)
{
    sley_comm *comm = take_comm(call);
    int64_t timeout = take_timeout(call);
    return RUN(call, sley_comm_set_timeout(comm, timeout));
}

FUNCTION(comm_bind)
{
    sley_comm *comm = take_comm(call);
    return RUN(call, sley_comm_bind(comm));
}

FUNCTION(comm_place)
{
    sley_comm *comm = take_comm(call);
    if (call->failed)
        return NULL;
    return Py_BuildValue("(iii)", sley_comm_rank(comm), sley_comm_size(comm),
                         sley_comm_threads(comm));
}

FUNCTION(comm_info)
{
    sley_comm *comm = take_comm(call);
    sley_comm_info info = {.size = sizeof info};
    if (!SUCCEEDS(call, sley_comm_get_info(comm, &info)))
        return NULL;
    return Py_BuildValue("(yKiLLLL)", info.name, (unsigned long long)info.hash,
                         sley_comm_hosts(comm), (long long)info.operations,
                         (long long)info.timeout_us, (long long)info.shared_bytes,
                         (long long)info.private_bytes);
}

FUNCTION(comm_peer)
{
    sley_comm *comm = take_comm(call);
    int rank = take_int(call, "rank");
    sley_peer_info info = {.size = sizeof info};
    if (!SUCCEEDS(call, sley_comm_get_peer(comm, &info, rank)))
        return NULL;
    return Py_BuildValue("(yiiiisii)", info.hostname, (int)info.pid, (int)info.state,
                         sley_comm_host_of(comm, rank), sley_comm_local_rank_of(comm, rank),
                         sley_comm_transport(comm, rank), sley_comm_parent_rank_of(comm, rank),
                         sley_comm_first_rank_of(comm, rank));
}

PyMethodDef comm_functions[] = {ENTRY(unique_id),
                                ENTRY(comm_init),
                                ENTRY(comm_init_env),
                                ENTRY(comm_init_allgather),
                                ENTRY(comm_init_all),
                                ENTRY(comm_split),
                                ENTRY(comm_duplicate),
                                ENTRY(comm_shrink),
                                ENTRY(comm_grow),
                                ENTRY(comm_finalize),
                                ENTRY(comm_status),
                                ENTRY(comm_set_timeout),
                                ENTRY(comm_bind),
                                ENTRY(comm_place),
                                ENTRY(comm_info),
                                ENTRY(comm_peer),
                                {0}};
