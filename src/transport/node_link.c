/* The node's links: connecting, sending and breaking. */
#include "transport/node_parts.h"

#include "base/error.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A send that was asked for from within a callback of the plug-in. */
struct sley_deferred {
    struct sley_deferred *next;
    struct sley_node_link *link;
    char header[SLEY_NET_MAX_HEADER];
    size_t header_bytes, bytes;
    const void *lent;
    char copy[];
};

void sley_link_on_sent(void *owner)
{
    struct sley_node_link *link = owner;
    atomic_fetch_add(&link->completions, 1);
    if (atomic_fetch_sub(&link->pending, 1) == 1) {
        atomic_fetch_add(&link->drains, 1);
        sley_bell_ring(&link->bell);
    }
}

void sley_link_on_broken(void *owner, const char *reason)
{
    struct sley_node_link *link = owner;
    if (atomic_load(&link->broken))
        return;
    snprintf(link->reason, sizeof link->reason, "%s", reason);
    atomic_store(&link->broken, true);
    sley_node.to_disconnect = true;
    sley_node_hurry();
}

static void disconnect(struct sley_node_link *link)
{
    sley_net_link *wire = link->wire;
    link->wire = NULL;
    sley_node.in_callback = true;
    if (wire)
        sley_node.plugin->disconnect(sley_node.net, wire);
    sley_node.in_callback = false;
}

struct sley_node_link *sley_link_to(const struct sley_node_address *address)
{
    struct sley_node_link *link = sley_node.links;
    while (link && link->address.id != address->id)
        link = link->next;
    if (!link && (link = sley_alloc(sizeof *link, "a network link"))) {
        link->address = *address;
        link->next = sley_node.links;
        sley_node.links = link;
    }
    return link;
}

static bool send_now(struct sley_node_link *link, const void *header, size_t header_bytes,
                     const void *payload, size_t bytes, bool lent)
{
    if (!sley_node.net)
        sley_link_on_broken(link, "this process is exiting");
    if (atomic_load(&link->broken))
        return false;
    sley_status st = link->wire
                         ? SLEY_OK
                         : sley_node.plugin->connect(sley_node.net, &link->wire, link->address.data,
                                                     link->address.bytes, link);
    if (st == SLEY_OK)
        st = sley_node.plugin->send(sley_node.net, link->wire, header, header_bytes, payload, bytes,
                                    lent);
    if (st == SLEY_EPENDING)
        atomic_fetch_add(&link->pending, 1);
    else if (st != SLEY_OK)
        sley_link_on_broken(link, sley_last_error());
    return st == SLEY_EPENDING;
}

static bool send_later(struct sley_node_link *link, const void *header, size_t header_bytes,
                       const void *payload, size_t bytes, bool lent)
{
    struct sley_deferred *send = malloc(sizeof *send + (lent ? 0 : bytes));
    if (!send) {
        sley_link_on_broken(link, "out of memory");
        return false;
    }
    *send = (struct sley_deferred){
        .link = link, .header_bytes = header_bytes, .bytes = bytes, .lent = lent ? payload : NULL};
    memcpy(send->header, header, header_bytes);
    if (!lent && bytes > 0)
        memcpy(send->copy, payload, bytes);
    *sley_node.deferred_end = send;
    sley_node.deferred_end = &send->next;
    atomic_fetch_add(&link->pending, 1);
    return true;
}

bool sley_link_send(struct sley_node_link *link, const void *header, size_t header_bytes,
                    const void *payload, size_t bytes, bool lent)
{
    if (sley_node.in_callback)
        return send_later(link, header, header_bytes, payload, bytes, lent);
    bool idle = atomic_load(&link->pending) == 0;
    bool pending = send_now(link, header, header_bytes, payload, bytes, lent);
    /* The plug-in was armed before it had this to do. */
    if (pending && idle && !atomic_load(&sley_node.napping))
        sley_node_wake_thread();
    return pending;
}

/* Do what had to wait for the plug-in's callbacks to return. */
static void catch_up(void)
{
    while (sley_node.deferred || sley_node.to_disconnect) {
        for (struct sley_deferred *send; (send = sley_node.deferred);) {
            sley_node.deferred = send->next;
            send_now(send->link, send->header, send->header_bytes,
                     send->lent ? send->lent : send->copy, send->bytes, send->lent != NULL);
            sley_link_on_sent(send->link);
            free(send);
        }
        sley_node.deferred_end = &sley_node.deferred;
        bool disconnects = sley_node.to_disconnect;
        sley_node.to_disconnect = false;
        for (struct sley_node_link *link = sley_node.links; disconnects && link;
             link = link->next) {
            if (atomic_load(&link->broken))
                disconnect(link);
        }
    }
}

void sley_link_cut(struct sley_node_link *link, const char *reason)
{
    sley_link_on_broken(link, reason);
    catch_up();
}

bool sley_links_progress(void)
{
    sley_node.in_callback = true;
    bool moved = sley_node.plugin->progress(sley_node.net);
    sley_node.in_callback = false;
    catch_up();
    return moved;
}

void sley_links_close(void)
{
    for (struct sley_node_link *link = sley_node.links; link; link = link->next)
        sley_link_on_broken(link, "closed");
    catch_up();
    for (struct sley_node_link *link; (link = sley_node.links);) {
        sley_node.links = link->next;
        free(link);
    }
}
