/* The network plug-in interface. docs/network.md is the guide.
 *
 * A plug-in carries messages between processes, reliably and in order. Sley builds puts, gets,
 * signals and heartbeats from them. It loads the plug-in only when a job spans hosts, and opens one
 * sley_net for the process.
 *
 * Sley makes one call at a time, from any thread, and none from within a callback. No call may
 * wait for a peer, end the process or install a signal handler. */
#ifndef SLEY_NET_H
#define SLEY_NET_H

#include <sley/collective.h>

#define SLEY_NET_MAX_ADDRESS 2048 /* bytes */
#define SLEY_NET_MAX_HEADER 96

/* The plug-in defines these. */
typedef struct sley_net sley_net;
typedef struct sley_net_link sley_net_link;

/* What Sley gives the plug-in. It lasts until `close`, and may grow at the end. The callbacks
 * are made only from within `progress` and `disconnect`. */
typedef struct sley_net_host {
    size_t size;           /* sizeof(sley_net_host) */
    const char *interface; /* the IP interface that leads to the other hosts, such as "eth0" */
    int64_t ipv6;          /* 1 if they are reached by IPv6 */
    /* A message has arrived. Those of one link arrive in the order of their sending, and need no
     * link in the other direction. The bytes have any alignment, and last until the return. */
    void (*received)(const void *header, size_t header_bytes, const void *payload, size_t bytes);
    /* A send that gave SLEY_EPENDING has ended, well or not, and its payload is free. Those of one
     * link end in the order of their sending. */
    void (*sent)(void *owner);
    /* The peer has closed or cannot be reached. Called once; Sley then disconnects the link. */
    void (*broken)(void *owner, const char *reason);
    /* sley_fail(), so that a plug-in need not link libsley. */
    sley_status (*fail)(sley_status status, const char *format, ...);
    /* A reduction has ended. `failure` is null, or says why it failed. */
    void (*reduced)(void *owner, const char *failure);
} sley_net_host;

/* What the plug-in tells of itself once it is open. */
typedef struct sley_net_facts {
    size_t size;        /* sizeof(sley_net_facts), set by Sley, which zeroes the rest */
    size_t max_payload; /* of one message, at least 4,096 bytes */
    size_t address_bytes;
    unsigned char address[SLEY_NET_MAX_ADDRESS]; /* what a peer's `connect` takes */
    int64_t descriptor;                          /* see `arm` */
    /* What `reduce` takes, the same on every host: the most bytes, or 0 if the network does not
     * reduce; and a bit, 1 << n, for each sley_dtype and each sley_op. */
    size_t max_reduction;
    uint64_t reduction_dtypes, reduction_ops;
} sley_net_facts;

/* One host's share of an allreduce that the network carries out, in any order. Every member of the
 * group gives one with the same number, and must get the same bits. */
typedef struct sley_net_reduction {
    size_t size;             /* sizeof(sley_net_reduction) */
    uint64_t group, number;  /* together they name it; a group has one under way at a time */
    int64_t member, members; /* one for each host */
    void *dst;
    const void *src; /* aligned, and apart from `dst` */
    int64_t count;   /* at least 1 */
    int64_t dtype;   /* a sley_dtype */
    int64_t op;      /* a sley_op */
} sley_net_reduction;

typedef struct sley_net_plugin {
    size_t size;      /* sizeof(sley_net_plugin) */
    const char *name; /* what sley_comm_transport() answers */

    sley_status (*open)(sley_net **net, sley_net_facts *facts, const sley_net_host *host);
    /* Every link has been disconnected. */
    void (*close)(sley_net *net);

    /* Begin to connect, perhaps to this very process. The link takes sends at once. Sley makes one
     * for each address, and keeps it until it breaks or the net closes. A peer that
     * cannot be reached is reported to `broken`, never by `connect` or `send`, and what is sent to
     * it is dropped. */
    sley_status (*connect)(sley_net *net, sley_net_link **link, const void *address, size_t bytes,
                           void *owner);
    /* Drop what has not been sent, report each pending send to `sent`, and free the link. */
    void (*disconnect)(sley_net *net, sley_net_link *link);

    /* Send a message, or queue it. The header is free on return, and so is the payload unless it
     * is `lent`. SLEY_OK means that the message is on its way. SLEY_EPENDING means that `sent`
     * will be called with the link's owner, and that a lent payload is in use until then. */
    sley_status (*send)(sley_net *net, sley_net_link *link, const void *header, size_t header_bytes,
                        const void *payload, size_t bytes, bool lent);

    /* Move what can be moved now. Returns whether anything happened. */
    bool (*progress)(sley_net *net);
    /* Make the descriptor turn readable when `progress` has work. False if it has some now. */
    bool (*arm)(sley_net *net);

    /* Optional, for a network that can reduce. Begin a reduction, whose struct and buffers last
     * until `reduced` is called with `owner`; or give it up, so that it never is. */
    sley_status (*reduce)(sley_net *net, const sley_net_reduction *reduction, void *owner);
    void (*abandon)(sley_net *net, void *owner);
} sley_net_plugin;

/* A plug-in is a shared library, named by SLEY_NET, that defines this function. */
SLEY_API const sley_net_plugin *sley_net_entry(void);

#endif
