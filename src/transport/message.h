/* What the parts of the network transport share: network.c sends, delivery.c waits for what was
 * sent, and landing.c receives. All hosts run one version of Sley, and have one byte order. */
#ifndef SLEY_TRANSPORT_MESSAGE_H
#define SLEY_TRANSPORT_MESSAGE_H

#include "base/rankset.h"
#include "transport/exposure.h"
#include "transport/network.h"

/* The most that one get asks for, or one put has pending. Heartbeats queue behind it. */
#define SLEY_BURST_BYTES (4 << 20)

enum sley_message_kind {
    SLEY_MESSAGE_PUT,      /* the payload goes to `data` */
    SLEY_MESSAGE_ADD,      /* likewise, by adding; the detail is its type */
    SLEY_MESSAGE_POST_SET, /* a put, perhaps empty, and then `value` goes to `word` */
    SLEY_MESSAGE_POST_ADD,
    /* The payload is data and then `value` stripes; a detail is the type in which it is added. */
    SLEY_MESSAGE_PUT_STRIPES,
    SLEY_MESSAGE_GET_STRIPES, /* a get of the stripes that are the payload */
    SLEY_MESSAGE_GET,         /* asks for `word.offset` bytes at `data`; `value` is its number */
    SLEY_MESSAGE_REPLY,       /* the next part of get `value` */
    SLEY_MESSAGE_FLUSH,       /* asks to hear `value` back */
    SLEY_MESSAGE_FLUSHED,     /* and that answer */
    SLEY_MESSAGE_NOTICE       /* the detail is its kind */
};

struct sley_header {
    struct sley_envelope envelope;
    uint64_t value;
    struct sley_target data, word;
};

_Static_assert(sizeof(struct sley_header) <= SLEY_NET_MAX_HEADER, "a plug-in takes the header");

struct sley_get {
    struct sley_get *next;
    uint64_t number;
    char *dst;
    size_t bytes;
    _Atomic size_t landed;
};

/* Under the node's lock, but for the atomic members. */
struct sley_peer {
    struct sley_node_link *link;
    uint64_t sent;            /* messages that carried data */
    uint64_t to_flush;        /* what `sent` was after the last that a flush must cover */
    uint64_t asked;           /* the last that a flush has asked about */
    _Atomic uint64_t flushed; /* and the last that was answered */
    uint64_t unsettled;       /* 1 + the link's drains when a send was last left pending, or 0 */
    int64_t arriving_ns, arriving_bytes; /* for traces: of the post that is landing */
    bool lent;                           /* one of those sends was lent */
    bool refused;                        /* a message of its has not landed */
    bool heard;                          /* since that was last asked */
};

struct sley_network {
    struct sley_transport base;
    struct sley_port port;
    struct sley_network_owner owner;
    struct sley_exposure exposure;
    const struct sley_catch *catcher;
    struct sley_get *gets;
    uint64_t gets_made;
    atomic_int unsettled; /* peers */
    struct sley_peer peers[];
};

static inline struct sley_network *sley_network_of(struct sley_port *port)
{
    return (struct sley_network *)((char *)port - offsetof(struct sley_network, port));
}

/* Fill in the envelope's job and ranks, and send. Needs the node's lock, and never waits. */
void sley_network_send(struct sley_network *self, int peer, struct sley_header *header,
                       const void *payload, size_t bytes, bool lent);

/* Wait until the sends that are pending to `rank`, or to any, have gone; or with `lent_only` have
 * let go of the memory that they were lent. */
sley_status sley_network_settle_peer(struct sley_network *self, int rank, bool lent_only);
sley_status sley_network_settle_all(struct sley_network *self, bool lent_only);

/* The transport's `flush`. */
sley_status sley_network_flush(struct sley_transport *base, const struct sley_flush_scope *only,
                               int64_t timeout_us);

/* The port's `received`. */
void sley_network_land(struct sley_port *port, const void *header, const void *payload,
                       size_t bytes);

/* An offload's `ended`. */
void sley_network_land_offload(struct sley_offload *offload, const char *failure);

#endif
