#include "transport/rendezvous.h"

#include "base/error.h"
#include "base/util.h"
#include "base/wait.h"
#include "transport/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_GUESTS 32 /* connections that the usher holds at once */
#define POLL_MS 20
#define SILENCE_NS INT64_C(2000000000) /* after this, a silent connection loses its place */

struct request {
    uint64_t protocol; /* its place never changes */
    uint64_t token[2];
    struct sley_hello hello;
};

/* A verdict, which is SLEY_OK or an error, with room for one descriptor. */
struct envelope {
    struct sley_error verdict;
    struct iovec part;
    struct msghdr header;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static void envelope_init(struct envelope *envelope)
{
    memset(envelope, 0, sizeof *envelope);
    envelope->part = (struct iovec){&envelope->verdict, sizeof envelope->verdict};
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

/* Send the segment, or else the last error. That the other side has gone is no failure. */
static sley_status send_verdict(int connection, sley_status verdict, int segment_fd)
{
    struct envelope envelope;
    envelope_init(&envelope);
    if (verdict == SLEY_OK) {
        struct cmsghdr *rights = (struct cmsghdr *)envelope.control;
        rights->cmsg_len = CMSG_LEN(sizeof(int));
        rights->cmsg_level = SOL_SOCKET;
        rights->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(rights), &segment_fd, sizeof(int));
    } else {
        envelope.verdict = *sley_error_last();
        envelope.header.msg_controllen = 0;
    }
    if (sendmsg(connection, &envelope.header, MSG_NOSIGNAL) < 0 && verdict == SLEY_OK &&
        errno != EPIPE && errno != ECONNRESET)
        return sley_fail_errno(errno, "start-up cannot send the shared memory");
    return SLEY_OK;
}

/* False if the other side has hung up. An error that it sent becomes the last error. */
static bool receive_verdict(int connection, struct envelope *envelope)
{
    envelope_init(envelope);
    ssize_t got = recvmsg(connection, &envelope->header, MSG_CMSG_CLOEXEC);
    /* A peer that left ours unread is reported once, ahead of what it sent. */
    if (got < 0 && errno == ECONNRESET)
        got = recvmsg(connection, &envelope->header, MSG_CMSG_CLOEXEC);
    envelope->verdict.message[sizeof envelope->verdict.message - 1] = '\0';
    if (envelope->verdict.status != SLEY_OK)
        sley_error_raise(&envelope->verdict);
    return got > 0;
}

void sley_rendezvous_hang_up(int connection, sley_status st)
{
    if (st != SLEY_OK)
        send_verdict(connection, st, -1);
    sley_socket_close(connection);
}

struct arrival {
    const struct sley_visitor *visitor;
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
                          (unsigned)geteuid(),
                          arrival->visitor->job->name + (uint64_t)arrival->visitor->pretend_host);
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    int fd = sley_socket_open(AF_UNIX, SOCK_SEQPACKET);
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
        const uint64_t *token = arrival->visitor->job->token;
        struct request request = {SLEY_PROTOCOL, {token[0], token[1]}, arrival->visitor->hello};
        if (send(fd, &request, sizeof request, MSG_NOSIGNAL) > 0)
            return false;
    }
    sley_socket_close(fd);
    arrival->socket = -1;
    return false;
}

static bool take_reply(struct arrival *arrival)
{
    struct pollfd answer = {.fd = arrival->socket, .events = POLLIN};
    if (poll(&answer, 1, POLL_MS) <= 0)
        return false;
    struct envelope envelope;
    if (!receive_verdict(arrival->socket, &envelope)) {
        sley_socket_close(arrival->socket); /* the usher has gone, so its place is free */
        arrival->socket = -1;
        return false;
    }
    struct cmsghdr *rights = CMSG_FIRSTHDR(&envelope.header);
    if (envelope.verdict.status != SLEY_OK) {
        arrival->status = envelope.verdict.status;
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
    arrival->status = arrival->visitor->poll(arrival->visitor->arg);
    if (arrival->status != SLEY_OK || (arrival->socket < 0 && knock(arrival)))
        return true;
    return arrival->socket >= 0 && take_reply(arrival);
}

static sley_status fail_unanswered(struct sley_visitor *visitor, int connection)
{
    struct ucred usher = {0};
    if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &usher, &(socklen_t){sizeof usher}) != 0)
        return sley_fail(SLEY_ETIMEDOUT, "start-up timed out: another process holds the job's "
                                         "socket, and lets no rank in");
    visitor->usher_pid = usher.pid;
    return sley_fail(SLEY_ETIMEDOUT,
                     "start-up timed out: the rank that came first (pid %d) does not answer",
                     visitor->usher_pid);
}

sley_status sley_rendezvous_arrive(int *socket, struct sley_segment **segment,
                                   struct sley_visitor *visitor)
{
    struct arrival arrival = {.visitor = visitor, .socket = -1, .segment_fd = -1};
    sley_status st = sley_wait(&(struct sley_wait){.ready = arrived,
                                                   .arg = &arrival,
                                                   .patience = SLEY_WAIT_SLEEP,
                                                   .timeout_us = visitor->timeout_us});
    st = st == SLEY_OK ? arrival.status : fail_unanswered(visitor, arrival.socket);
    *segment = NULL;
    if (st == SLEY_OK && arrival.segment_fd >= 0)
        st = sley_segment_adopt(segment, arrival.segment_fd);
    if (st == SLEY_OK)
        *socket = arrival.socket;
    else if (arrival.socket >= 0)
        sley_rendezvous_hang_up(arrival.socket, st);
    return st;
}

struct guest {
    int rank; /* -1 until admitted */
    int64_t since_ns;
};

/* sockets[i] belongs to guests[i], and the two after the last are the other hosts and the listener.
 */
struct hall {
    const struct sley_usher *usher;
    int count;
    struct pollfd sockets[MAX_GUESTS + 2];
    struct guest guests[MAX_GUESTS];
};

/* A stranger is turned away, and the meeting goes on. */
static sley_status check_request(const struct request *request, ssize_t bytes,
                                 const struct sley_job *job)
{
    const struct sley_hello *hello = &request->hello;
    if (request->protocol != SLEY_PROTOCOL || bytes != sizeof *request || hello->rank < 0 ||
        hello->rank >= hello->size || hello->size > SLEY_MAX_RANKS)
        return sley_fail(SLEY_EMISMATCH, "the job runs Sley %s, whose protocol is another",
                         sley_version());
    if (memcmp(request->token, job->token, sizeof request->token) != 0)
        return sley_fail(SLEY_EMISMATCH, "the job's token is not this rank's");
    return SLEY_OK;
}

/* Answer a guest that has spoken or hung up. Clears `stays` if it is to be shown out. */
static sley_status attend(const struct sley_usher *usher, int connection, struct guest *guest,
                          bool *stays)
{
    *stays = false;
    if (guest->rank >= 0) {
        struct envelope parting;
        receive_verdict(connection, &parting);
        usher->hung_up(usher->arg, guest->rank, parting.verdict.status != SLEY_OK);
        return SLEY_OK;
    }
    struct request request = {0};
    ssize_t got = recv(connection, &request, sizeof request, 0);
    if (got <= 0)
        return SLEY_OK;
    sley_status verdict = check_request(&request, got, usher->job);
    if (verdict == SLEY_OK)
        verdict = usher->admit(usher->arg, &request.hello);
    if (verdict == SLEY_EPENDING)
        return SLEY_OK;
    *stays = verdict == SLEY_OK;
    guest->rank = request.hello.rank;
    return send_verdict(connection, verdict, *stays ? sley_segment_fd(usher->segment) : -1);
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
            sley_socket_close(hall->sockets[i].fd);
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
        int connection = sley_socket_accept(listener);
        if (connection < 0) {
            /* Descriptors come free as the ranks that are in hang up. */
            bool later = errno == EAGAIN || errno == EINTR || errno == ECONNABORTED ||
                         (errno == EMFILE && hall->count > 0);
            return later ? SLEY_OK : sley_fail_errno(errno, "start-up cannot accept a rank");
        }
        if (!same_user(connection)) {
            sley_socket_close(connection);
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
    sley_status st = SLEY_OK;
    int64_t since_ns = sley_now_ns();
    while (st == SLEY_OK && !usher->is_done(usher->arg)) {
        int abroad = usher->descriptor(usher->arg);
        hall.sockets[hall.count] = (struct pollfd){.fd = abroad, .events = POLLIN};
        hall.sockets[hall.count + 1] = (struct pollfd){.fd = listener, .events = POLLIN};
        /* A root that is not listening yet gives no sign when it is, so it is called often at
         * first. */
        int ms =
            abroad < 0 ? POLL_MS : (int)sley_min(1 + (sley_now_ns() - since_ns) / 8000000, POLL_MS);
        if (poll(hall.sockets, hall.count + 1 + (hall.count < MAX_GUESTS), ms) >= 0)
            st = attend_all(&hall);
        if (st == SLEY_OK)
            st = let_in(&hall, listener);
        sley_wait_woke();
    }
    sley_socket_close(listener);
    for (int i = 0; i < hall.count; i++)
        sley_socket_close(hall.sockets[i].fd);
    return st;
}
