#include "comm/group.h"

#include <sley/group.h>

#include <stdlib.h>
#include <string.h>

static _Thread_local struct {
    size_t depth;
    struct sley_recorded *operations;
    size_t count, room;
} group;

bool sley_group_is_open(void)
{
    return group.depth > 0;
}

static bool make_room(void)
{
    if (group.count < group.room)
        return true;
    size_t room = group.room ? 2 * group.room : 8;
    struct sley_recorded *operations = realloc(group.operations, room * sizeof *operations);
    if (!operations)
        return false;
    group.operations = operations;
    group.room = room;
    return true;
}

sley_status sley_group_add(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                           void **payload)
{
    *payload = make_room() ? malloc(bytes) : NULL;
    if (!*payload) {
        /* Nor is there room to record a refusal, so the peers can be told only this way. */
        sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for an operation in a group", bytes);
        sley_comm_fail_here(comm);
        return SLEY_ENOMEM;
    }
    group.operations[group.count] =
        (struct sley_recorded){comm, comm->serial, stream, fn, NULL, *payload, group.count, 0};
    group.count++;
    return SLEY_OK;
}

sley_status sley_group_add_to_batch(sley_comm *comm, sley_stream *stream,
                                    const struct sley_batch *batch, const void *payload,
                                    size_t bytes)
{
    void *copy = NULL;
    sley_status st = sley_group_add(comm, stream, NULL, bytes, &copy);
    if (st != SLEY_OK)
        return st;
    memcpy(copy, payload, bytes);
    group.operations[group.count - 1].batch = batch;
    return SLEY_OK;
}

sley_status sley_group_start(void)
{
    group.depth++;
    return SLEY_OK;
}

sley_status sley_group_end(void)
{
    if (group.depth == 0)
        return sley_fail(SLEY_EINVAL, "this thread has not started a group");
    if (--group.depth > 0)
        return SLEY_OK;
    struct sley_recorded *operations = group.operations;
    size_t recorded = group.count;
    group.operations = NULL;
    group.count = group.room = 0;

    /* A handle may have been destroyed since. The others still do their part. */
    size_t count = 0;
    for (size_t i = 0; i < recorded; i++) {
        if (sley_comm_check_same(operations[i].comm, operations[i].serial) == SLEY_OK)
            operations[count++] = operations[i];
        else
            free(operations[i].payload);
    }
    sley_status st = SLEY_OK;
    if (count > 0)
        st = sley_group_launch(operations, count);
    else
        free(operations);
    if (st == SLEY_OK && count < recorded)
        return sley_fail(
            SLEY_EINVAL,
            "a communicator was destroyed or finalized before the end of a group that uses it");
    return st;
}
