#include "transport/rendezvous.h"

#include "base/error.h"
#include "base/wait.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* Covers these messages and the layout of the segment. Its place in a request never changes. */
#define PROTOCOL 1

#define MAX_GUESTS 32 /* connections that the usher holds at once */
#define POLL_MS 20
#define SILENCE_NS INT64_C(2000000000) /* after this, a silent connection loses its place */

struct request {
    uint64_t protocol;
    uint64_t token[2];
    struct sley_hello hello;
};

struct reply {
    int32_t status;
    char message[252];
};

/* A reply, with room for one descriptor. */
struct envelope {
    struct reply reply;
    struct iovec part;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope)
{
    memset(envelope, 0, sizeof *envelope);
    envelope->part = (struct iovec){&envelope->reply, sizeof envelope->reply};
    envelope->header = (struct msghdr){.msg_iov = &envelope->part,
                                       .msg_iovlen = 1,
                                       .msg_control = envelope->control,
                                       .msg_controllen = sizeof envelope->control};
}

static bool same_user(int connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           peer.uid == geteuid();
}

struct arrival {
    const struct sley_job *job;
    const struct sley_hello *hello;
    int socket;
    int segment_fd;
    sley_status status;
};

/* Each of these three returns whether the arrival has ended, well or badly. */

static bool give_up(struct arrival *arrival, const char *what)
{
    arrival->status = sley_fail_errno(errno, "start-up cannot %s", what);
    return true;
}

/* Become the usher, or else connect to it and ask. */
static bool knock(struct arrival *arrival)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "sley-%u-%016" PRIx64,
                          (unsigned)geteuid(), arrival->job->name);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    arrival->socket = fd;
    if (fd < 0)
        return give_up(arrival, "create a Unix socket");
    if (bind(fd, (struct sockaddr *)&address, size) == 0)
        return listen(fd, SLEY_MAX_RANKS) == 0 || give_up(arrival, "listen on a Unix socket");
    if (errno != EADDRINUSE)
        return give_up(arrival, "bind a Unix socket");

    if (connect(fd, (struct sockaddr *)&address, size) == 0) {
        if (!same_user(fd)) {
            errno = EACCES;
            return give_up(arrival, "use the job's socket, which another user holds");
        }
        const uint64_t *token = arrival->job->token;
        struct request request = {PROTOCOL, {token[0], token[1]}, *arrival->hello};
        if (send(fd, &request, sizeof request, MSG_NOSIGNAL) > 0)
            return false;
    }
    close(fd);
    arrival->socket = -1;
    return false;
}

static bool take_reply(struct arrival *arrival)
{
    struct pollfd answer = {.fd = arrival->socket, .events = POLLIN};
    if (poll(&answer, 1, POLL_MS) <= 0)
        return false;
    struct envelope envelope;
    envelope_init(&envelope);
    if (recvmsg(arrival->socket, &envelope.header, MSG_CMSG_CLOEXEC) <= 0) {
        close(arrival->socket); /* the usher has gone, so its place is free */
        arrival->socket = -1;
        return false;
    }
    const struct reply *reply = &envelope.reply;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    if (reply->status != SLEY_OK) {
        arrival->status =
            sley_fail(reply->status, "%.*s", (int)sizeof reply->message, reply->message);
    } else if (rights && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
        memcpy(&arrival->segment_fd, CMSG_DATA(rights), sizeof(int));
    } else {
        errno = EMFILE;
        give_up(arrival, "receive the shared memory");
    }
    return true;
}

static bool arrived(void *arg)
{
    struct arrival *arrival = arg;
    if (arrival->socket < 0 && knock(arrival))
        return true;
    return arrival->socket >= 0 && take_reply(arrival);
}

sley_status sley_rendezvous_arrive(int *socket, struct sley_segment **segment,
                                   const struct sley_job *job, const struct sley_hello *hello,
                                   int64_t timeout_us)
{
    struct arrival arrival = {.job = job, .hello = hello, .socket = -1, .segment_fd = -1};
    sley_status st = sley_wait(&(struct sley_wait){
        .ready = arrived, .arg = &arrival, .patience = SLEY_WAIT_SLEEP, .timeout_us = timeout_us});
    if (st == SLEY_OK) {
        st = arrival.status;
    } else {
        struct ucred usher = {0};
        getsockopt(arrival.socket, SOL_SOCKET, SO_PEERCRED, &usher, &(socklen_t){sizeof usher});
        sley_fail(st, "start-up timed out: the rank that came first (pid %d) does not answer",
                  (int)usher.pid);
    }
    *segment = NULL;
    if (st == SLEY_OK && arrival.segment_fd >= 0)
        st = sley_segment_adopt(segment, arrival.segment_fd);
    if (st == SLEY_OK)
        *socket = arrival.socket;
    else if (arrival.socket >= 0)
        close(arrival.socket);
    return st;
}

struct guest {
    int rank; /* -1 until admitted */
    int64_t since_ns;
};

/* sockets[i] belongs to guests[i], and the one after the last is the listener. */
struct hall {
    const struct sley_usher *usher;
    int count;
    struct pollfd sockets[MAX_GUESTS + 1];
    struct guest guests[MAX_GUESTS];
};

/* Send the segment, or else the last error. A guest that has gone shows as a hang-up. */
static sley_status send_reply(int connection, sley_status verdict, int segment_fd)
{
    struct envelope envelope;
    envelope_init(&envelope);
    envelope.reply.status = verdict;
    if (verdict == SLEY_OK) {
        struct cmsghdr *rights = (struct cmsghdr *)envelope.control;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), &segment_fd, sizeof(int));
    } else {
        sley_append(envelope.reply.message, sizeof envelope.reply.message, "%s", sley_last_error());
        envelope.header.msg_controllen = 0;
    }
    if (sendmsg(connection, &envelope.header, MSG_NOSIGNAL) < 0 && verdict == SLEY_OK &&
        errno != EPIPE && errno != ECONNRESET)
        return sley_fail_errno(errno, "start-up cannot send the shared memory");
    return verdict;
}

/* Answer a guest that has spoken or hung up. Clears `stays` if it is to be shown out. */
static sley_status attend(const struct sley_usher *usher, int connection, struct guest *guest,
                          bool *stays)
{
    *stays = false;
    if (guest->rank >= 0)
        return usher->hung_up(usher->arg, guest->rank);
    struct request request = {0};
    ssize_t got = recv(connection, &request, sizeof request, 0);
    if (got <= 0)
        return SLEY_OK;
    /* A stranger is turned away, and the meeting goes on. */
    sley_status stranger = SLEY_OK;
    if (request.protocol != PROTOCOL || got != sizeof request)
        stranger = sley_fail(SLEY_EMISMATCH, "the job runs Sley %s, whose protocol is another",
                             sley_version());
    else if (memcmp(request.token, usher->job->token, sizeof request.token) != 0)
        stranger = sley_fail(SLEY_EMISMATCH, "the job's token is not this rank's");
    if (stranger != SLEY_OK) {
        send_reply(connection, stranger, -1);
        return SLEY_OK;
    }
    *stays = true;
    guest->rank = request.hello.rank;
    return send_reply(connection, usher->admit(usher->arg, &request.hello),
                      sley_segment_fd(usher->segment));
}

static sley_status attend_all(struct hall *hall)
{
    int64_t now = sley_now_ns();
    sley_status st = SLEY_OK;
    for (int i = hall->count - 1; i >= 0 && st == SLEY_OK; i--) {
        struct guest *guest = &hall->guests[i];
        bool stays = guest->rank >= 0 || now - guest->since_ns < SILENCE_NS;
        if (hall->sockets[i].revents)
            st = attend(hall->usher, hall->sockets[i].fd, guest, &stays);
        if (!stays) {
            close(hall->sockets[i].fd);
            hall->count--;
            hall->sockets[i] = hall->sockets[hall->count];
            *guest = hall->guests[hall->count];
        }
    }
    return st;
}

static sley_status let_in(struct hall *hall, int listener)
{
    while (hall->count < MAX_GUESTS) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (connection < 0) {
            bool later = errno == EAGAIN || errno == EINTR || errno == ECONNABORTED;
            return later ? SLEY_OK : sley_fail_errno(errno, "start-up cannot accept a rank");
        }
        if (!same_user(connection)) {
            close(connection);
            break;
        }
        hall->sockets[hall->count] = (struct pollfd){.fd = connection, .events = POLLIN};
        hall->guests[hall->count++] = (struct guest){.rank = -1, .since_ns = sley_now_ns()};
    }
    return SLEY_OK;
}

sley_status sley_rendezvous_serve(int listener, const struct sley_usher *usher)
{
    struct hall hall = {.usher = usher};
    bool done = false;
    sley_status st = usher->poll(usher->arg, &done);
    while (st == SLEY_OK && !done) {
        hall.sockets[hall.count] = (struct pollfd){.fd = listener, .events = POLLIN};
        if (poll(hall.sockets, hall.count + (hall.count < MAX_GUESTS), POLL_MS) >= 0)
            st = attend_all(&hall);
        if (st == SLEY_OK)
            st = let_in(&hall, listener);
        if (st == SLEY_OK)
            st = usher->poll(usher->arg, &done);
    }
    close(listener);
    for (int i = 0; i < hall.count; i++)
        close(hall.sockets[i].fd);
    return st;
}
