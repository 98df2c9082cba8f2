#include "comm/group.h"

#include <sley/group.h>

#include <stdlib.h>
#include <string.h>

#define MOST_PLAIN 8
#define MOST_PLAIN_BYTES 96

/* The commonest group is a few sends and receives on one handle and the null stream. It needs no
 * allocation, sorting, worker or ticket. A group is kept in this form for as long as it fits. */
struct plain {
    sley_comm *comm;
    uint64_t serial;
    const struct sley_batch *batch;
    size_t count;
    _Alignas(max_align_t) char payloads[MOST_PLAIN][MOST_PLAIN_BYTES];
};

static _Thread_local struct {
    size_t depth;
    struct plain plain; /* empty if there are `operations` */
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

/* Add `operation`, with a payload of `bytes`, which is a copy if it has one. Null on failure. */
static void *record(struct sley_recorded operation, size_t bytes)
{
    void *payload = make_room() ? malloc(bytes) : NULL;
    if (!payload) {
        /* Nor is there room to record a refusal, so the peers can be told only this way. */
        bool exists = sley_comm_check_same(operation.comm, operation.serial) == SLEY_OK;
        sley_fail(SLEY_ENOMEM, "cannot allocate %zu bytes for an operation in a group", bytes);
        if (exists)
            sley_comm_fail_here(operation.comm);
        return NULL;
    }
    operation.payload = operation.payload ? memcpy(payload, operation.payload, bytes) : payload;
    operation.position = group.count;
    group.operations[group.count++] = operation;
    return payload;
}

static void *record_after_plain(struct sley_recorded operation, size_t bytes)
{
    struct plain *plain = &group.plain;
    for (size_t i = 0; i < plain->count; i++)
        record((struct sley_recorded){plain->comm, plain->serial, .batch = plain->batch,
                                      .payload = plain->payloads[i]},
               MOST_PLAIN_BYTES);
    plain->count = 0;
    return record(operation, bytes);
}

sley_status sley_group_add(sley_comm *comm, sley_stream *stream, sley_comm_fn *fn, size_t bytes,
                           void **payload)
{
    *payload =
        record_after_plain((struct sley_recorded){comm, comm->serial, stream, .fn = fn}, bytes);
    return *payload ? SLEY_OK : SLEY_ENOMEM;
}

sley_status sley_group_add_to_batch(sley_comm *comm, sley_stream *stream,
                                    const struct sley_batch *batch, const void *payload,
                                    size_t bytes)
{
    struct plain *plain = &group.plain;
    bool fits = !stream && batch->last && bytes <= MOST_PLAIN_BYTES && group.count == 0 &&
                plain->count < MOST_PLAIN &&
                (plain->count == 0 || (plain->serial == comm->serial && plain->batch == batch));
    if (!fits) {
        struct sley_recorded operation = {comm, comm->serial, stream, .batch = batch,
                                          .payload = (void *)payload};
        return record_after_plain(operation, bytes) ? SLEY_OK : SLEY_ENOMEM;
    }
    plain->comm = comm;
    plain->serial = comm->serial;
    plain->batch = batch;
    memcpy(plain->payloads[plain->count++], payload, bytes);
    return SLEY_OK;
}

static sley_status fail_destroyed(void)
{
    return sley_fail(
        SLEY_EINVAL,
        "a communicator was destroyed or finalized before the end of a group that uses it");
}

/* The payloads are copied, since a wait's hook may begin another group on this thread. */
static sley_status run_plain(struct plain *plain)
{
    _Alignas(max_align_t) char copies[MOST_PLAIN][MOST_PLAIN_BYTES];
    void *payloads[MOST_PLAIN];
    sley_comm *comm = plain->comm;
    const struct sley_batch *batch = plain->batch;
    size_t count = plain->count;
    plain->count = 0;
    for (size_t i = 0; i < count; i++)
        payloads[i] = memcpy(copies[i], plain->payloads[i], MOST_PLAIN_BYTES);
    if (sley_comm_check_same(comm, plain->serial) != SLEY_OK)
        return fail_destroyed();
    sley_order_drain(comm);
    return batch->run(comm, payloads, count, false);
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
    if (group.plain.count > 0)
        return run_plain(&group.plain);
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
    return st == SLEY_OK && count < recorded ? fail_destroyed() : st;
}
