/* The process's place on the network: the plug-in, a link to each process that it sends to, and the
 * one progress thread. It exists while any rank of the process has a port.
 *
 * Threads that wait for the network move it themselves, and the progress thread then stands back.
 * All but opening and closing a port needs the node's lock, which is recursive. */
#ifndef SLEY_TRANSPORT_NODE_H
#define SLEY_TRANSPORT_NODE_H

#include "base/wait.h"
#include "transport/interface.h"
#include "transport/transport.h"

#include <sley/net.h>

#include <stdatomic.h>

#define SLEY_TICK_NS INT64_C(50000000)

struct sley_node_address {
    uint64_t id; /* random: tells the node from every other, past or present */
    uint32_t bytes;
    unsigned char data[SLEY_NET_MAX_ADDRESS];
};

/* Every message's header begins with this. */
struct sley_envelope {
    uint64_t job;
    uint16_t to, from;
    uint16_t kind, detail;
};

/* One rank of one communicator. Its functions are called under the lock, and may send. */
struct sley_port {
    struct sley_port *next;
    uint64_t job;
    int rank;
    /* `header` is aligned, and padded with zeros to SLEY_NET_MAX_HEADER. */
    void (*received)(struct sley_port *port, const void *header, const void *payload, size_t bytes);
    /* Every SLEY_TICK_NS, and soon after a link breaks or sley_node_hurry(). */
    void (*tick)(struct sley_port *port);
    /* The process is calling exit(). The lock is not held, so this may wait. */
    void (*exiting)(struct sley_port *port);
};

/* The atomic members may be read without the lock. */
struct sley_node_link {
    struct sley_node_link *next;
    sley_net_link *wire; /* null until first used, and after it has broken */
    _Atomic int64_t pending;
    _Atomic uint64_t completions; /* of sends that were pending */
    _Atomic uint64_t drains;      /* how often `pending` has come down to zero */
    struct sley_bell bell;        /* rung then */
    atomic_bool broken;
    char reason[128];
    struct sley_node_address address;
};

/* The process's first port chooses the interface. */
sley_status sley_port_open(struct sley_port *port, struct sley_node_address *address,
                           const struct sley_interface *interface);

/* Nothing of the port's may still be lent. */
void sley_port_close(struct sley_port *port);

void sley_node_lock(void);
void sley_node_unlock(void);

const char *sley_node_plugin_name(void);
size_t sley_node_max_payload(void);

/* As in struct sley_transport. These take the lock themselves, and `ended` is called under it. */
struct sley_offer sley_node_offer(void);
sley_status sley_node_offload(struct sley_offload *offload);
void sley_node_recall(struct sley_offload *offload);

/* The link lasts as long as the node. Null means SLEY_ENOMEM. */
struct sley_node_link *sley_link_to(const struct sley_node_address *address);

/* Never waits. What cannot be sent breaks the link, and what a broken link is given is dropped.
 * Returns whether the send is pending, in which case a lent payload is in use until the link has
 * drained. */
bool sley_link_send(struct sley_node_link *link, const void *header, size_t header_bytes,
                    const void *payload, size_t bytes, bool lent);

/* Break the link, which frees all that is lent to it. Not from within `received`. */
void sley_link_cut(struct sley_node_link *link, const char *reason);

/* Have the ports ticked at once. Any thread may call this without the lock, even with no node. */
void sley_node_hurry(void);

#endif
