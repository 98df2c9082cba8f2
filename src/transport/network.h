/* The transport between hosts: puts, gets and signals as messages over the node's links. Each is
 * checked, where it lands, against the ranges that the target has exposed. */
#ifndef SLEY_TRANSPORT_NETWORK_H
#define SLEY_TRANSPORT_NETWORK_H

#include "transport/node.h"
#include "transport/segment.h"
#include "transport/transport.h"

/* A wait for a peer, which the communicator watches over. */
struct sley_network_wait {
    bool (*ready)(void *arg);
    void *arg;
    struct sley_bell *bell; /* null for the one that `landing.wake` rings */
    int peer;
    const char *what; /* "a get" */
    int64_t timeout_us;
    bool apart;    /* the communicator's failure neither ends it nor follows from it */
    bool optional; /* it also ends well if the peer has left */
    const struct sley_flush_scope *scope; /* or null */
};

/* The rank that a network transport serves. The functions get `landing.arg`. */
struct sley_network_owner {
    struct sley_landing landing;
    uint64_t job;
    int rank, size;
    int first_rank; /* for traces */
    struct sley_segment *segment;
    int64_t staging_offset; /* nothing below this in the segment can be reached */

    const struct sley_node_address *(*address_of)(void *arg, int peer);
    sley_status (*await)(void *arg, const struct sley_network_wait *wait);
    /* As in struct sley_port. */
    void (*tick)(void *arg);
    void (*exiting)(void *arg);
    /* These two are called under the node's lock. */
    void (*notice)(void *arg, int from, int kind, const void *data, size_t bytes);
    void (*refused)(void *arg); /* a message could not land; the last error says why */
};

sley_status sley_network_open(struct sley_transport **transport, struct sley_node_address *address,
                              const struct sley_network_owner *owner,
                              const struct sley_interface *interface);

/* A chance to use the data of posts where it arrives, rather than have it copied. */
struct sley_catch {
    /* Offered the last message of each post, which will set the word at offset `word` in the
     * segment to `value`. It lands as usual unless this returns true. Called on any thread, under
     * the node's lock. */
    bool (*take)(const struct sley_catch *self, int64_t word, uint64_t value, const void *payload,
                 size_t bytes);
};

/* Set the rank's one catch, or with null remove it. */
void sley_network_catch(struct sley_transport *transport, const struct sley_catch *catcher);

/* Send a few bytes for the peer's `notice`. Never waits. */
void sley_network_notify(struct sley_transport *transport, int peer, int kind, const void *data,
                         size_t bytes);

/* Have the next drain cover the notices sent to `peer` so far. */
void sley_network_owe(struct sley_transport *transport, int peer);

/* The link to `peer`, or null if nothing has been sent there. Needs the node's lock. */
const struct sley_node_link *sley_network_link(struct sley_transport *transport, int peer);

/* Whether anything has come from `peer` since this was last asked. Needs the node's lock. */
bool sley_network_has_heard(struct sley_transport *transport, int peer);

/* Wait, for a while at most, until all that this rank has ever sent has landed. */
void sley_network_drain(struct sley_transport *transport, int64_t timeout_us);

#endif
