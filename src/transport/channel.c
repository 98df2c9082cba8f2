#include "transport/channel.h"

#include "base/util.h"
#include "transport/socket.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

/* This never changes, so that any two versions can tell each other apart. */
struct frame_head {
    char magic[4];
    uint32_t kind;
    uint64_t bytes;
};

bool sley_bytes_append(struct sley_bytes *bytes, const void *data, size_t length)
{
    if (length == 0)
        return true;
    if (bytes->length + length > bytes->room) {
        size_t room = 2 * (bytes->length + length);
        char *grown = realloc(bytes->data, room);
        if (!grown)
            return false;
        bytes->data = grown;
        bytes->room = room;
    }
    if (data)
        memcpy(bytes->data + bytes->length, data, length);
    bytes->length += length;
    return true;
}

void sley_bytes_free(struct sley_bytes *bytes)
{
    free(bytes->data);
    *bytes = (struct sley_bytes){0};
}

static void end(struct sley_channel *channel, int error)
{
    channel->error = channel->ended ? channel->error : error;
    channel->ended = true;
}

void sley_channel_open(struct sley_channel *channel, int fd, int watcher, size_t limit)
{
    *channel = (struct sley_channel){.open = true, .fd = fd, .limit = limit};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET};
    if (epoll_ctl(watcher, EPOLL_CTL_ADD, fd, &event) != 0)
        end(channel, errno);
}

void sley_channel_close(struct sley_channel *channel)
{
    /* Unread data would make the close a reset, which may overtake our last frame. */
    char unread[4096];
    for (int i = 0; channel->open && i < 64; i++) {
        if (recv(channel->fd, unread, sizeof unread, 0) <= 0)
            break;
    }
    if (channel->open)
        sley_socket_close(channel->fd);
    sley_bytes_free(&channel->in);
    sley_bytes_free(&channel->out);
    *channel = (struct sley_channel){0};
}

/* A failure is left for the reading side to find, after the frames that came before it. */
static void push(struct sley_channel *channel)
{
    while (channel->sent < channel->out.length) {
        ssize_t count = send(channel->fd, channel->out.data + channel->sent,
                             channel->out.length - channel->sent, MSG_NOSIGNAL);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            return;
        channel->sent = count < 0 ? channel->out.length : channel->sent + count;
    }
    channel->sent = channel->out.length = 0;
}

void sley_channel_send(struct sley_channel *channel, uint32_t kind, const void *data, size_t bytes)
{
    if (!channel->open || channel->ended)
        return;
    struct frame_head head = {{'S', 'L', 'E', 'Y'}, kind, bytes};
    if (sley_bytes_append(&channel->out, &head, sizeof head) &&
        sley_bytes_append(&channel->out, data, bytes))
        push(channel);
    else
        end(channel, ENOMEM);
}

/* Read until `length` bytes are in. Memory grows with what has come, not with what is claimed. */
static bool pull(struct sley_channel *channel, size_t length)
{
    struct sley_bytes *in = &channel->in;
    while (!channel->ended && in->length < length) {
        size_t had = in->length;
        if (!sley_bytes_append(in, NULL, sley_min((int64_t)(length - had), 65536))) {
            end(channel, ENOMEM);
            break;
        }
        ssize_t count = recv(channel->fd, in->data + had, in->length - had, 0);
        in->length = had + sley_max(count, 0);
        if (count < 0 && (errno == EAGAIN || errno == EINTR))
            break;
        if (count <= 0)
            end(channel, count < 0 ? errno : 0);
    }
    return in->length >= length;
}

bool sley_channel_next(struct sley_channel *channel, struct sley_frame *frame)
{
    if (!channel->open)
        return false;
    push(channel);
    if (channel->taken > 0)
        channel->taken = channel->in.length = 0;
    struct frame_head head;
    if (!pull(channel, sizeof head))
        return false;
    memcpy(&head, channel->in.data, sizeof head);
    if (memcmp(head.magic, "SLEY", sizeof head.magic) != 0 || head.bytes > channel->limit) {
        end(channel, EPROTO);
        return false;
    }
    if (!pull(channel, sizeof head + head.bytes))
        return false;
    channel->taken = sizeof head + head.bytes;
    *frame = (struct sley_frame){head.kind, head.bytes, channel->in.data + sizeof head};
    return true;
}
