/* The roll call as every host sees it, and the side of a host that is not the root. */
#include "transport/rollcall_parts.h"

#include "transport/socket.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

sley_status sley_rollcall_open(struct sley_rollcall *call, const struct sley_job *job, int rank,
                               int size)
{
    int watcher = epoll_create1(EPOLL_CLOEXEC);
    if (watcher < 0)
        return sley_fail_errno(errno, "start-up cannot create an epoll set");
    *call = (struct sley_rollcall){
        .job = job,
        .watcher = watcher,
        .own = {.token = {job->token[0], job->token[1]}, .size = size, .usher = rank},
        .dialer = {.job = job, .watcher = watcher},
        .listener = -1};
    gethostname(call->own.hostname, sizeof call->own.hostname - 1);
    return SLEY_OK;
}

sley_status sley_frame_raise(struct sley_frame frame)
{
    struct sley_error error;
    if (!sley_read_exactly(&error, sizeof error, frame.data, frame.bytes) ||
        error.status == SLEY_OK)
        return sley_fail(SLEY_EMISMATCH, "another host sent a damaged error during start-up");
    error.message[sizeof error.message - 1] = '\0';
    return sley_error_raise(&error);
}

struct sley_ip sley_channel_ip(const struct sley_channel *channel)
{
    struct sockaddr_storage address = {0};
    getsockname(channel->fd, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return sley_ip_from((struct sockaddr *)&address);
}

static bool has_good_labels(const struct sley_placement *placement)
{
    int rank = 0;
    while (rank < SLEY_MAX_RANKS && placement->labels[rank] < SLEY_MAX_RANKS)
        rank++;
    return rank == SLEY_MAX_RANKS;
}

static sley_status hear_root(struct sley_rollcall *call, struct sley_frame frame)
{
    bool good = false;
    if (frame.kind == SLEY_FRAME_ERROR)
        return sley_frame_raise(frame);
    if (frame.kind == SLEY_FRAME_ROSTER) {
        good = call->accepted =
            sley_read_exactly(&call->roster, sizeof call->roster, frame.data, frame.bytes);
    } else if (frame.kind == SLEY_FRAME_PLACEMENT && !call->placed) {
        good = call->placed =
            sley_read_exactly(&call->placement, sizeof call->placement, frame.data, frame.bytes) &&
            has_good_labels(&call->placement);
    } else if (frame.kind == SLEY_FRAME_GATHERED && call->gathering) {
        if (!sley_bytes_append(&call->gathered, frame.data, frame.bytes))
            return sley_fail(SLEY_ENOMEM, "out of memory: start-up needs %zu bytes", frame.bytes);
        good = true;
        call->gathering = false;
    }
    return good ? SLEY_OK : sley_fail(SLEY_EMISMATCH, "the root sent a damaged start-up frame");
}

/* The rank that answers for the root, if this host knows it. */
static struct sley_rankset ranks_at_root(const struct sley_rollcall *call)
{
    struct sley_rankset ranks = {0};
    int rank = call->placed ? call->placement.root_usher : call->job->root.host_key ? -1 : 0;
    if (rank >= 0 && rank < call->own.size)
        sley_rankset_add(&ranks, rank);
    return ranks;
}

static sley_status fail_root_gone(const struct sley_rollcall *call)
{
    struct sley_rankset ranks = ranks_at_root(call);
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_EPEER, "the root host");
    error->ranks = ranks;
    if (sley_rankset_next(&ranks, 0) >= 0) {
        sley_append(error->message, sizeof error->message, ", with ");
        sley_append_ranks(error->message, sizeof error->message, &ranks);
        sley_append(error->message, sizeof error->message, ",");
    }
    sley_append(error->message, sizeof error->message, " died or hung up during start-up");
    return SLEY_EPEER;
}

static sley_status follow(struct sley_rollcall *call)
{
    struct sley_channel *upward = &call->upward;
    sley_status st = SLEY_OK;
    if (!upward->open) {
        st = sley_dial(&call->dialer, upward);
        call->reported = (struct sley_rankset){0};
        if (!upward->open)
            return st;
        upward->limit = SLEY_FRAME_LIMIT;
        call->routed = sley_channel_ip(upward);
    }
    if (memcmp(&call->reported, &call->own.ranks, sizeof call->reported) != 0)
        sley_channel_send(upward, SLEY_FRAME_REPORT, &call->own, sizeof call->own);
    call->reported = call->own.ranks;
    /* A frame that ends a stage is the last for now: the root may well hang up after it. */
    bool placed = call->placed;
    bool gathering = call->gathering;
    struct sley_frame frame;
    while (st == SLEY_OK && sley_channel_next(upward, &frame)) {
        st = hear_root(call, frame);
        if (placed != call->placed || gathering != call->gathering)
            return st;
    }
    if (st != SLEY_OK || !upward->ended)
        return st;
    if (call->accepted)
        return fail_root_gone(call);
    sley_channel_close(upward); /* it was the root of an attempt that has failed */
    return SLEY_OK;
}

sley_status sley_rollcall_step(struct sley_rollcall *call)
{
    struct epoll_event events[64];
    while (epoll_wait(call->watcher, events, 64, 0) == 64) {
    }
    if (call->is_root)
        return sley_rollcall_serve(call);
    if (call->failure.status == SLEY_OK)
        return follow(call);
    /* A host that failed before it found the root still tries to tell it why. */
    if (!call->upward.open && sley_dial(&call->dialer, &call->upward) == SLEY_OK) {
        sley_channel_send(&call->upward, SLEY_FRAME_REPORT, &call->own, sizeof call->own);
        sley_channel_send(&call->upward, SLEY_FRAME_ERROR, &call->failure, sizeof call->failure);
    }
    return sley_error_raise(&call->failure);
}

sley_status sley_rollcall_gather(struct sley_rollcall *call, const void *piece, size_t bytes)
{
    call->gathering = true;
    call->gathered.length = 0;
    if (!call->is_root)
        sley_channel_send(&call->upward, SLEY_FRAME_PIECE, piece, bytes);
    else if (!sley_bytes_append(&call->gathered, piece, bytes))
        return sley_fail(SLEY_ENOMEM, "out of memory: start-up needs %zu bytes", bytes);
    return SLEY_OK;
}

struct sley_rankset sley_rollcall_laggards(const struct sley_rollcall *call)
{
    if (!call->is_root)
        return ranks_at_root(call);
    struct sley_rankset ranks = {0};
    for (int i = 0; i < call->caller_count; i++) {
        if (call->callers[i].known && !call->callers[i].has_piece)
            sley_rankset_join(&ranks, &call->callers[i].report.ranks);
    }
    return ranks;
}

void sley_rollcall_fail(struct sley_rollcall *call)
{
    if (call->failure.status != SLEY_OK)
        return;
    call->failure = *sley_error_last();
    sley_channel_send(&call->upward, SLEY_FRAME_ERROR, &call->failure, sizeof call->failure);
    for (int i = 0; i < call->caller_count; i++) {
        if (call->callers[i].known)
            sley_channel_send(&call->callers[i].channel, SLEY_FRAME_ERROR, &call->failure,
                              sizeof call->failure);
    }
}

bool sley_rollcall_is_sending(const struct sley_rollcall *call)
{
    bool sending = sley_channel_is_sending(&call->upward);
    for (int i = 0; i < call->caller_count; i++)
        sending = sending || sley_channel_is_sending(&call->callers[i].channel);
    return sending;
}

void sley_rollcall_close(struct sley_rollcall *call)
{
    sley_dial_stop(&call->dialer);
    sley_channel_close(&call->upward);
    if (call->listener >= 0)
        sley_socket_close(call->listener);
    for (int i = 0; i < call->caller_count; i++) {
        sley_channel_close(&call->callers[i].channel);
        sley_bytes_free(&call->callers[i].piece);
    }
    free(call->callers);
    sley_bytes_free(&call->gathered);
    close(call->watcher);
}
