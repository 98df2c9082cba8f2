/* A TCP connection that carries start-up's frames. Nothing here waits. */
#ifndef SLEY_TRANSPORT_CHANNEL_H
#define SLEY_TRANSPORT_CHANNEL_H

#include <sley/core.h>

struct sley_bytes {
    char *data;
    size_t length, room;
};

/* False if memory runs out. A null `data` leaves the new bytes to the caller. */
bool sley_bytes_append(struct sley_bytes *bytes, const void *data, size_t length);
void sley_bytes_free(struct sley_bytes *bytes);

/* A zeroed channel is closed. */
struct sley_channel {
    bool open;
    bool ended; /* the other side has gone, or is not Sley; frames that came before still count */
    int error;  /* the errno that ended it, or 0 */
    int fd;
    size_t limit; /* of a frame that it takes */
    struct sley_bytes in, out;
    size_t taken, sent;
};

struct sley_frame {
    uint32_t kind;
    size_t bytes;
    const char *data; /* has any alignment, and lasts until the channel is next asked */
};

/* Take over a socket, and have the epoll set `watcher` report news of it. */
void sley_channel_open(struct sley_channel *channel, int fd, int watcher, size_t limit);
void sley_channel_close(struct sley_channel *channel);

/* Queue a frame, and send what the socket takes. */
void sley_channel_send(struct sley_channel *channel, uint32_t kind, const void *data, size_t bytes);

/* Go on sending, and give the next frame if a whole one has come. */
bool sley_channel_next(struct sley_channel *channel, struct sley_frame *frame);

static inline bool sley_channel_is_sending(const struct sley_channel *channel)
{
    return channel->open && !channel->ended && channel->sent < channel->out.length;
}

#endif
