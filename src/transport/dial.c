#include "transport/dial.h"

#include "base/error.h"
#include "base/util.h"
#include "base/wait.h"
#include "transport/socket.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#define FIRST_PAUSE_NS 1000000
#define LAST_PAUSE_NS 250000000
#define ATTEMPT_NS INT64_C(3000000000)
/* This job's root may have found the port taken, and be about to listen on another. */
#define STRANGER_NS INT64_C(3000000000)

struct sley_greeting sley_greeting_of(const struct sley_job *job)
{
    struct sley_greeting greeting = {.job_name = job->name, .protocol = SLEY_PROTOCOL};
    snprintf(greeting.version, sizeof greeting.version, "%s", sley_version());
    return greeting;
}

static void find_addresses(struct sley_dialer *dialer)
{
    const struct sley_root *root = &dialer->job->root;
    memcpy(dialer->ips, root->ips, sizeof dialer->ips);
    while (dialer->ip_count < SLEY_ROOT_IPS && root->ips[dialer->ip_count].version != 0)
        dialer->ip_count++;
    dialer->unresolved = "it has no address but loopback";
    if (dialer->ip_count == 0 && *root->name)
        dialer->ip_count =
            sley_ip_resolve(dialer->ips, SLEY_ROOT_IPS, root->name, &dialer->unresolved);
}

static int port_of(const struct sley_dialer *dialer, int index)
{
    return sley_root_port(&dialer->job->root, dialer->job->name, index);
}

static void call(struct sley_dialer *dialer, int ip, int port, int64_t now)
{
    struct sley_attempt *attempt = &dialer->attempts[ip][port];
    struct sockaddr_storage address;
    socklen_t length = sley_ip_to(&address, dialer->ips[ip], port_of(dialer, port));
    int fd = sley_socket_open(address.ss_family, SOCK_STREAM);
    if (fd >= 0 &&
        (connect(fd, (struct sockaddr *)&address, length) == 0 || errno == EINPROGRESS)) {
        sley_channel_open(&attempt->channel, fd, dialer->watcher, 4096);
        attempt->since_ns = now;
        return;
    }
    attempt->error = errno;
    if (fd >= 0)
        sley_socket_close(fd);
}

static void append_place(char *text, size_t size, const struct sley_dialer *dialer, int ip,
                         int port)
{
    sley_append_ip(text, size, dialer->ips[ip]);
    sley_append(text, size, ":%d", port_of(dialer, port));
}

static sley_status judge(struct sley_dialer *dialer, int ip, int port, struct sley_frame frame,
                         struct sley_channel *found)
{
    struct sley_attempt *attempt = &dialer->attempts[ip][port];
    struct sley_greeting ours = sley_greeting_of(dialer->job);
    struct sley_greeting theirs = {0};
    if (frame.kind == SLEY_FRAME_GREETING && frame.bytes >= sizeof theirs)
        memcpy(&theirs, frame.data, sizeof theirs);
    if (memcmp(&ours, &theirs, sizeof ours) == 0) {
        *found = attempt->channel;
        attempt->channel = (struct sley_channel){0};
        return SLEY_OK;
    }
    char place[64] = "";
    append_place(place, sizeof place, dialer, ip, port);
    bool given = port == 0 && dialer->job->root.port != 0;
    bool same_version = theirs.protocol == ours.protocol &&
                        memcmp(theirs.version, ours.version, sizeof ours.version) == 0;
    if (!same_version && (given || theirs.job_name == ours.job_name))
        return sley_fail(SLEY_EMISMATCH,
                         "the root at %s runs another version: Sley %.27s with protocol %u, where "
                         "this is Sley %s with protocol %u",
                         place, theirs.version, theirs.protocol, ours.version, ours.protocol);
    attempt->other_job = true;
    sley_channel_close(&attempt->channel);
    if (given && dialer->stranger_ns == 0)
        dialer->stranger_ns = sley_now_ns();
    if (given && sley_now_ns() - dialer->stranger_ns > STRANGER_NS)
        return sley_fail(SLEY_EMISMATCH,
                         "the root at %s belongs to another job: its token differs. All hosts need "
                         "the same SLEY_JOB_ID, or none",
                         place);
    return SLEY_OK;
}

sley_status sley_dial(struct sley_dialer *dialer, struct sley_channel *found)
{
    int64_t now = sley_now_ns();
    bool due = now >= dialer->next_ns;
    if (due) {
        dialer->pause_ns =
            sley_min(sley_max(dialer->pause_ns * 3 / 2, FIRST_PAUSE_NS), LAST_PAUSE_NS);
        dialer->next_ns = now + dialer->pause_ns;
    }
    if (due && dialer->ip_count == 0)
        find_addresses(dialer);
    sley_status st = SLEY_OK;
    for (int i = 0; st == SLEY_OK && !found->open && i < dialer->ip_count * SLEY_ROOT_PORTS; i++) {
        int ip = i / SLEY_ROOT_PORTS;
        int port = i % SLEY_ROOT_PORTS;
        struct sley_attempt *attempt = &dialer->attempts[ip][port];
        struct sley_channel *channel = &attempt->channel;
        if (due && !channel->open)
            call(dialer, ip, port, now);
        struct sley_frame frame;
        if (sley_channel_next(channel, &frame)) {
            st = judge(dialer, ip, port, frame, found);
        } else if (channel->open && (channel->ended || now - attempt->since_ns > ATTEMPT_NS)) {
            attempt->error = channel->ended ? channel->error : 0;
            attempt->other_job = false;
            dialer->stranger_ns = i == 0 ? 0 : dialer->stranger_ns;
            sley_channel_close(channel);
        }
    }
    if (found->open)
        sley_dial_stop(dialer);
    return st;
}

void sley_dial_describe(char *text, size_t size, const struct sley_dialer *dialer)
{
    const char *name = dialer->job->root.name;
    sley_append(text, size, "could not reach the root%s%s", *name ? ", " : "", name);
    if (dialer->ip_count == 0)
        sley_append(text, size, ": %s", dialer->unresolved ? dialer->unresolved : "not yet tried");
    for (int ip = 0; ip < dialer->ip_count; ip++) {
        const struct sley_attempt *attempt = &dialer->attempts[ip][0];
        sley_append(text, size, ip == 0 ? ", at " : " or ");
        append_place(text, size, dialer, ip, 0);
        sley_append(text, size, " (%s)",
                    attempt->other_job    ? "another job answers there"
                    : attempt->error != 0 ? strerror(attempt->error)
                                          : "no answer");
    }
}

void sley_dial_stop(struct sley_dialer *dialer)
{
    for (int i = 0; i < SLEY_ROOT_IPS * SLEY_ROOT_PORTS; i++)
        sley_channel_close(&dialer->attempts[i / SLEY_ROOT_PORTS][i % SLEY_ROOT_PORTS].channel);
}
