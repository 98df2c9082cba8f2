/* The root's side of a roll call. */
#include "transport/rollcall_parts.h"

#include "base/memory.h"
#include "base/wait.h"
#include "transport/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/epoll.h>

/* Connections that have not shown the token. The oldest makes way for a new one. */
#define MAX_STRANGERS 64

static int listen_on(int version, int port)
{
    struct sockaddr_storage address;
    socklen_t length = sley_ip_to(&address, (struct sley_ip){.version = (uint8_t)version}, port);
    int fd = sley_socket_open(address.ss_family, SOCK_STREAM);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (version == 6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, (struct sockaddr *)&address, length) == 0 && listen(fd, SLEY_MAX_RANKS) == 0)
        return fd;
    int error = errno;
    sley_socket_close(fd);
    errno = error;
    return -1;
}

/* On every address, since the root's own name may resolve to loopback here. */
sley_status sley_rollcall_lead(struct sley_rollcall *call)
{
    sley_dial_stop(&call->dialer);
    call->is_root = true;
    call->callers =
        sley_alloc((call->own.size + MAX_STRANGERS) * sizeof *call->callers, "start-up");
    if (!call->callers)
        return SLEY_ENOMEM;
    const struct sley_job *job = call->job;
    for (int i = 0; call->listener < 0 && i < SLEY_ROOT_PORTS; i++) {
        int port = sley_root_port(&job->root, job->name, i);
        call->listener = listen_on(6, port);
        if (call->listener < 0 && errno != EADDRINUSE)
            call->listener = listen_on(4, port);
    }
    if (call->listener < 0 || epoll_ctl(call->watcher, EPOLL_CTL_ADD, call->listener,
                                        &(struct epoll_event){.events = EPOLLIN | EPOLLET}) != 0)
        return sley_fail_errno(errno, "start-up cannot listen on port %d, or on %d others",
                               sley_root_port(&job->root, job->name, 0), SLEY_ROOT_PORTS - 1);
    return SLEY_OK;
}

static void dismiss(struct sley_rollcall *call, struct sley_caller *caller)
{
    sley_channel_close(&caller->channel);
    sley_bytes_free(&caller->piece);
    *caller = call->callers[--call->caller_count];
}

/* Dismiss the oldest stranger if there are `most` or more. */
static bool make_room(struct sley_rollcall *call, int most)
{
    struct sley_caller *oldest = NULL;
    int strangers = 0;
    for (int i = 0; i < call->caller_count; i++) {
        struct sley_caller *caller = &call->callers[i];
        strangers += !caller->known;
        if (!caller->known && (!oldest || caller->since_ns < oldest->since_ns))
            oldest = caller;
    }
    if (oldest && strangers >= most)
        dismiss(call, oldest);
    return oldest && strangers >= most;
}

static sley_status let_in(struct sley_rollcall *call)
{
    for (int i = 0; call->listener >= 0 && i < MAX_STRANGERS / 2; i++) {
        int fd = sley_socket_accept(call->listener);
        if (fd < 0 && (errno == EMFILE || errno == ENFILE) && !make_room(call, 1))
            return sley_fail_errno(EMFILE, "start-up cannot accept another host");
        if (fd < 0)
            break;
        make_room(call, MAX_STRANGERS);
        struct sley_caller *caller = &call->callers[call->caller_count++];
        *caller = (struct sley_caller){.since_ns = sley_now_ns()};
        sley_channel_open(&caller->channel, fd, call->watcher, sizeof(struct sley_error));
        struct sley_greeting greeting = sley_greeting_of(call->job);
        sley_channel_send(&caller->channel, SLEY_FRAME_GREETING, &greeting, sizeof greeting);
    }
    return SLEY_OK;
}

static sley_status check_overlap(const struct sley_report *one, const struct sley_report *other)
{
    for (int r = 0; (r = sley_rankset_next(&one->ranks, r)) >= 0; r++) {
        if (!sley_rankset_has(&other->ranks, r))
            continue;
        sley_fail(SLEY_EMISMATCH, "rank %d joined twice, on two hosts: %s and %s", r, one->hostname,
                  other->hostname);
        sley_rankset_add(&sley_error_last()->ranks, r);
        return SLEY_EMISMATCH;
    }
    return SLEY_OK;
}

static sley_status check_report(const struct sley_rollcall *call, const struct sley_caller *caller)
{
    const struct sley_report *report = &caller->report;
    if (report->size != call->own.size) {
        sley_fail(SLEY_EMISMATCH, "rank %d on %s gives the size as %d, and rank %d as %d",
                  report->usher, report->hostname, report->size, call->own.usher, call->own.size);
        sley_rankset_add(&sley_error_last()->ranks, report->usher);
        return SLEY_EMISMATCH;
    }
    sley_status st = check_overlap(&call->own, report);
    for (int i = 0; st == SLEY_OK && i < call->caller_count; i++) {
        if (call->callers[i].known && &call->callers[i] != caller)
            st = check_overlap(&call->callers[i].report, report);
    }
    return st;
}

static void turn_away(struct sley_caller *caller, const struct sley_error *error)
{
    if (error)
        sley_channel_send(&caller->channel, SLEY_FRAME_ERROR, error, sizeof *error);
    caller->channel.ended = true;
}

/* Each report has a rank of its own below its size, which bounds the number of callers. */
static bool read_report(struct sley_report *report, struct sley_frame frame)
{
    struct sley_report given;
    if (frame.kind != SLEY_FRAME_REPORT ||
        !sley_read_exactly(&given, sizeof given, frame.data, frame.bytes) ||
        given.size > SLEY_MAX_RANKS || given.usher < 0 || given.usher >= given.size ||
        !sley_rankset_has(&given.ranks, given.usher) ||
        sley_rankset_next(&given.ranks, given.size) >= 0)
        return false;
    *report = given;
    report->hostname[sizeof report->hostname - 1] = '\0';
    return true;
}

/* A stranger's first frame. One that is turned away does the meeting no harm. */
static bool admit(struct sley_rollcall *call, struct sley_caller *caller, struct sley_frame frame)
{
    struct sley_report *report = &caller->report;
    if (!read_report(report, frame)) {
        turn_away(caller, NULL);
    } else if (memcmp(report->token, call->own.token, sizeof report->token) != 0) {
        turn_away(caller, &(struct sley_error){.status = SLEY_EMISMATCH,
                                               .message = "the root belongs to another job: its "
                                                          "token differs"});
    } else if (call->failure.status != SLEY_OK) {
        /* One that has been told already is making its next attempt, and will call again. */
        turn_away(caller, sley_rankset_has(&call->roster, report->usher) ? NULL : &call->failure);
        sley_rankset_join(&call->roster, &report->ranks);
    } else {
        caller->known = true;
        caller->channel.limit = SLEY_FRAME_LIMIT;
    }
    return caller->known;
}

static sley_status hear(struct sley_rollcall *call, struct sley_caller *caller,
                        struct sley_frame frame)
{
    if (frame.kind == SLEY_FRAME_ERROR)
        return sley_frame_raise(frame);
    if (frame.kind == SLEY_FRAME_PIECE && call->placed && !caller->has_piece) {
        caller->has_piece = true;
        if (sley_bytes_append(&caller->piece, frame.data, frame.bytes))
            return SLEY_OK;
        return sley_fail(SLEY_ENOMEM, "out of memory: start-up needs %zu bytes", frame.bytes);
    }
    if (!read_report(&caller->report, frame))
        return sley_fail(SLEY_EMISMATCH, "a host sent a damaged start-up frame");
    return check_report(call, caller);
}

static sley_status fail_host_gone(const struct sley_report *report)
{
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_EPEER, "rank %d on %s died or hung up during start-up", report->usher,
              report->hostname);
    sley_rankset_add(&error->ranks, report->usher);
    return SLEY_EPEER;
}

static sley_status attend(struct sley_rollcall *call, struct sley_caller *caller)
{
    bool failed = call->failure.status != SLEY_OK;
    sley_status st = SLEY_OK;
    struct sley_frame frame;
    while (st == SLEY_OK && sley_channel_next(&caller->channel, &frame)) {
        if (!caller->known && !admit(call, caller, frame))
            break;
        st = failed ? SLEY_OK : hear(call, caller, frame);
    }
    /* After the last round a host hangs up as soon as it has the result. */
    bool needed = caller->known && !failed && (!call->placed || call->gathering);
    if (st == SLEY_OK && caller->channel.ended && needed)
        return fail_host_gone(&caller->report);
    if (caller->channel.ended && !caller->known)
        dismiss(call, caller);
    return st;
}

static void tell_all(struct sley_rollcall *call, uint32_t kind, const void *data, size_t bytes)
{
    for (int i = 0; i < call->caller_count; i++) {
        if (call->callers[i].known)
            sley_channel_send(&call->callers[i].channel, kind, data, bytes);
    }
}

static void place(struct sley_rollcall *call)
{
    /* Closed first, so that the job's next communicator finds the port free. */
    sley_socket_close(call->listener);
    call->listener = -1;
    while (make_room(call, 1)) {
    }
    for (int i = 0; i < call->caller_count; i++) {
        const struct sley_rankset *ranks = &call->callers[i].report.ranks;
        for (int r = 0; (r = sley_rankset_next(ranks, r)) >= 0; r++)
            call->placement.labels[r] = (uint16_t)(i + 1);
        struct sley_ip ip = sley_channel_ip(&call->callers[i].channel);
        if (i == 0 || sley_ip_is_loopback(call->routed))
            call->routed = ip;
        if (i == 0 || ip.version == 4)
            call->placement.ip_version = ip.version;
    }
    call->placed = true;
    call->placement.root_usher = call->own.usher;
    tell_all(call, SLEY_FRAME_PLACEMENT, &call->placement, sizeof call->placement);
}

static sley_status count_heads(struct sley_rollcall *call)
{
    struct sley_rankset roster = call->own.ranks;
    for (int i = 0; i < call->caller_count; i++) {
        const struct sley_caller *caller = &call->callers[i];
        if (caller->known && check_overlap(&call->own, &caller->report) != SLEY_OK)
            return SLEY_EMISMATCH;
        if (caller->known)
            sley_rankset_join(&roster, &caller->report.ranks);
    }
    if (memcmp(&roster, &call->roster, sizeof roster) == 0)
        return SLEY_OK;
    call->roster = roster;
    tell_all(call, SLEY_FRAME_ROSTER, &roster, sizeof roster);
    int rank = 0;
    while (rank < call->own.size && sley_rankset_has(&roster, rank))
        rank++;
    /* The last rank of a job in one host may have come just after the usher counted them. */
    if (rank == call->own.size && !sley_rankset_covers(&call->own.ranks, &roster))
        place(call);
    return SLEY_OK;
}

static sley_status end_round(struct sley_rollcall *call)
{
    for (int i = 0; i < call->caller_count; i++) {
        if (!call->callers[i].has_piece)
            return SLEY_OK;
    }
    for (int i = 0; i < call->caller_count; i++) {
        struct sley_caller *caller = &call->callers[i];
        if (!sley_bytes_append(&call->gathered, caller->piece.data, caller->piece.length))
            return sley_fail(SLEY_ENOMEM, "out of memory during start-up");
        caller->has_piece = false;
        caller->piece.length = 0;
    }
    call->gathering = false;
    tell_all(call, SLEY_FRAME_GATHERED, call->gathered.data, call->gathered.length);
    return SLEY_OK;
}

sley_status sley_rollcall_serve(struct sley_rollcall *call)
{
    sley_status st = let_in(call);
    for (int i = call->caller_count - 1; st == SLEY_OK && i >= 0; i--)
        st = attend(call, &call->callers[i]);
    if (call->failure.status != SLEY_OK)
        return sley_error_raise(&call->failure);
    if (st == SLEY_OK && !call->placed)
        st = count_heads(call);
    return st == SLEY_OK && call->gathering ? end_round(call) : st;
}
