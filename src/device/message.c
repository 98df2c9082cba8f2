#include "device/message.h"

#include "base/memory.h"
#include "collective/message_list.h"
#include "comm/group.h"
#include "device/errands.h"
#include "device/pointer.h"

#include <stdlib.h>

struct message {
    struct sley_launch launch;
    struct sley_message message;
};

/* A group's messages are one errand, on the stream of the first. */
struct messages {
    struct sley_launch launch;
    void *const *each; /* a struct message */
    size_t count;
};

/* The stream of message `i`, unless that of the one before it is the same. */
static bool is_new_stream(const struct messages *all, size_t i, void **stream)
{
    *stream = ((const struct message *)all->each[i])->launch.stream;
    return *stream != ((const struct message *)all->each[i - 1])->launch.stream;
}

static sley_status join_streams(const struct messages *all)
{
    const struct sley_launch *launch = &all->launch;
    sley_status st = SLEY_OK;
    void *stream = NULL;
    for (size_t i = 1; st == SLEY_OK && i < all->count; i++) {
        if (!is_new_stream(all, i, &stream))
            continue;
        uint64_t capture = 0;
        st = launch->self->gpu->stream_capture(&capture, stream);
        if (st == SLEY_OK && capture != launch->capture)
            return sley_fail(SLEY_EINVAL, "a group's messages must be in one capture, or in none");
        if (st == SLEY_OK)
            st = sley_launch_mark(launch, stream);
        if (st == SLEY_OK)
            st = sley_launch_follow(launch, launch->stream);
    }
    return st;
}

static sley_status release_streams(const struct messages *all)
{
    sley_status st = all->count > 1 ? sley_launch_mark(&all->launch, all->launch.stream) : SLEY_OK;
    void *stream = NULL;
    for (size_t i = 1; st == SLEY_OK && i < all->count; i++) {
        if (is_new_stream(all, i, &stream))
            st = sley_launch_follow(&all->launch, stream);
    }
    return st;
}

static sley_status launch_messages(struct sley_launch *launch)
{
    const struct messages *all = (struct messages *)launch;
    struct sley_message *list = sley_alloc(all->count * sizeof *list, "a group's messages");
    if (!list)
        return SLEY_ENOMEM;
    for (size_t i = 0; i < all->count; i++)
        list[i] = ((const struct message *)all->each[i])->message;
    sley_status st = join_streams(all);
    if (st == SLEY_OK)
        st = sley_bridge_submit(launch, sley_errand_messages, list, all->count * sizeof *list);
    free(list);
    return st == SLEY_OK ? release_streams(all) : st;
}

/* If they are not sent, the peers' messages would pair with the wrong ones from here on. */
static sley_status run_messages(sley_comm *comm, void *const *each, size_t count, bool cancelled)
{
    struct messages all = {((const struct message *)each[0])->launch, each, count};
    sley_status st = sley_control_status(comm->control);
    if (st == SLEY_OK && sley_launch_run(&all.launch, cancelled) != SLEY_OK)
        return sley_comm_fail_here(comm);
    return st;
}

sley_status sley_device_message(sley_comm *comm, sley_stream *stream, struct sley_message *message)
{
    static const struct sley_batch together = {run_messages, .last = true, .at_once = true};
    struct message one = {.message = *message};
    sley_status st = sley_launch_prepare(&one.launch, comm, stream, launch_messages);
    uintptr_t low = (uintptr_t)message->data;
    if (st == SLEY_OK)
        st = sley_device_check_span(one.launch.self->device,
                                    (struct sley_span){low, low + message->bytes},
                                    message->sends ? "src" : "dst");
    if (st != SLEY_OK)
        return st;
    if (sley_group_is_open())
        return sley_group_add_to_batch(comm, NULL, &together, &one, sizeof one);
    sley_order_drain(comm);
    return run_messages(comm, (void *[]){&one}, 1, false);
}
