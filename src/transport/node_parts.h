/* What the node's three parts share: node.c has its ports and life cycle, node_link.c its links,
 * and node_thread.c its progress thread. */
#ifndef SLEY_TRANSPORT_NODE_PARTS_H
#define SLEY_TRANSPORT_NODE_PARTS_H

#include "transport/node.h"

#include <pthread.h>

struct sley_node {
    pthread_mutex_t life; /* held while a port opens or closes; taken before `lock` */
    pthread_mutex_t lock;
    atomic_int contenders; /* wait for `lock`, so pollers leave it alone */

    const sley_net_plugin *plugin;
    sley_net *net;
    sley_net_host host;
    sley_net_facts facts;
    struct sley_interface interface;
    uint64_t id;

    struct sley_port *ports;
    struct sley_node_link *links;
    struct sley_deferred *deferred, **deferred_end;
    bool in_callback;
    bool to_disconnect; /* a broken link still has its wire */

    pthread_t thread;
    atomic_int alarm; /* 1 + an eventfd that wakes the thread, or 0 */
    atomic_bool closing, hurried;
    int timer;
    _Atomic int64_t nap_until_ns; /* when the timer goes off */
    atomic_bool napping;          /* the thread is not watching the plug-in's descriptor */
};

extern struct sley_node sley_node __attribute__((visibility("hidden")));

/* The plug-in's `sent` and `broken`. */
void sley_link_on_sent(void *owner);
void sley_link_on_broken(void *owner, const char *reason);

/* Let the plug-in move what it can. Needs the lock. Returns whether anything happened. */
bool sley_links_progress(void);

/* Disconnect and free them all. Needs the lock. */
void sley_links_close(void);

/* Make what the thread sleeps on, if this is the process's first node. */
sley_status sley_node_prepare_thread(void);

sley_status sley_node_start_thread(void);
void sley_node_wake_thread(void);

/* Not under the lock. Does nothing the second time. */
void sley_node_stop_thread(void);

#endif
