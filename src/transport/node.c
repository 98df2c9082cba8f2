/* The node's life cycle, its ports, and reductions in the network. */
#include "transport/node_parts.h"

#include "base/error.h"
#include "base/module.h"
#include "base/settings.h"
#include "base/util.h"
#include "transport/job.h"

#include <stdio.h>
#include <string.h>

/* How long a node that closes goes on sending. */
#define LINGER_US 300000

struct sley_node sley_node;

static void reset(void)
{
    sley_node = (struct sley_node){.life = PTHREAD_MUTEX_INITIALIZER,
                                   .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                                   .deferred_end = &sley_node.deferred};
}

/* A forked child has no progress thread, and starts a node of its own if it needs one. */
__attribute__((constructor)) static void forget_in_forked_children(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

void sley_node_lock(void)
{
    if (pthread_mutex_trylock(&sley_node.lock) == 0)
        return;
    atomic_fetch_add(&sley_node.contenders, 1);
    pthread_mutex_lock(&sley_node.lock);
    atomic_fetch_sub(&sley_node.contenders, 1);
}

void sley_node_unlock(void)
{
    pthread_mutex_unlock(&sley_node.lock);
}

const char *sley_node_plugin_name(void)
{
    return sley_node.plugin->name;
}

size_t sley_node_max_payload(void)
{
    return sley_node.facts.max_payload;
}

static void on_received(const void *header, size_t header_bytes, const void *payload, size_t bytes)
{
    union {
        struct sley_envelope envelope;
        char bytes[SLEY_NET_MAX_HEADER];
    } copy = {.bytes = {0}};
    memcpy(&copy, header, sley_min((int64_t)header_bytes, sizeof copy));
    for (struct sley_port *port = sley_node.ports; port; port = port->next) {
        if (port->job == copy.envelope.job && port->rank == copy.envelope.to) {
            port->received(port, &copy, payload, bytes);
            return;
        }
    }
}

static void on_reduced(void *owner, const char *failure)
{
    struct sley_offload *offload = owner;
    offload->ended(offload, failure);
    offload->ended = NULL;
}

struct sley_offer sley_node_offer(void)
{
    const sley_net_plugin *plugin = sley_node.plugin;
    if (plugin->size < offsetof(sley_net_plugin, abandon) + sizeof plugin->abandon ||
        !plugin->reduce || !plugin->abandon || sley_node.facts.max_reduction < SLEY_LINE)
        return (struct sley_offer){0};
    size_t bytes =
        sley_node.facts.max_reduction < INT32_MAX ? sley_node.facts.max_reduction : INT32_MAX;
    return (struct sley_offer){(int64_t)bytes, sley_node.facts.reduction_dtypes,
                               sley_node.facts.reduction_ops};
}

sley_status sley_node_offload(struct sley_offload *offload)
{
    sley_node_lock();
    sley_status st = sley_node.net
                         ? sley_node.plugin->reduce(sley_node.net, &offload->reduction, offload)
                         : sley_fail(SLEY_EABORTED, "this process is exiting");
    sley_node_unlock();
    /* The plug-in was armed before it had this to do. */
    if (!atomic_load(&sley_node.napping))
        sley_node_wake_thread();
    return st;
}

void sley_node_recall(struct sley_offload *offload)
{
    sley_node_lock();
    if (offload->ended && sley_node.net)
        sley_node.plugin->abandon(sley_node.net, offload);
    sley_node_unlock();
}

/* A destructor runs after the program's exit handlers, which may still communicate, and before
 * those of the plug-in's libraries, which were loaded later. Threads that are still at work then
 * find a node that carries nothing. */
__attribute__((destructor)) static void at_exit(void)
{
    pthread_mutex_lock(&sley_node.life);
    for (struct sley_port *port = sley_node.ports; port; port = port->next)
        port->exiting(port);
    if (sley_node.net)
        sley_node_stop_thread();
    sley_node_lock();
    for (struct sley_node_link *link = sley_node.links; link; link = link->next)
        sley_link_cut(link, "this process is exiting");
    if (sley_node.net)
        sley_node.plugin->close(sley_node.net);
    sley_node.net = NULL;
    sley_node_unlock();
    pthread_mutex_unlock(&sley_node.life);
}

static sley_status load_plugin(void)
{
    const char *name = sley_setting_text(SLEY_SETTING_NET);
    char file[320];
    snprintf(file, sizeof file, strpbrk(name, "/.") ? "%s" : "libsley_net_%s.so", name);
    void *symbol = NULL;
    if (sley_module_symbol(&symbol, file, "sley_net_entry") != SLEY_OK)
        return sley_fail(
            SLEY_EUNSUPPORTED,
            "the job spans hosts, which takes the network plug-in (SLEY_NET is %s): %s", name,
            sley_last_error());
    const sley_net_plugin *(*entry)(void) = NULL;
    memcpy(&entry, &symbol, sizeof symbol);
    const sley_net_plugin *plugin = entry();
    if (!plugin || plugin->size < offsetof(sley_net_plugin, arm) + sizeof plugin->arm)
        return sley_fail(SLEY_EUNSUPPORTED, "%s gave no whole sley_net_plugin", file);
    sley_node.plugin = plugin;
    return SLEY_OK;
}

static sley_status open_node(const struct sley_interface *interface)
{
    struct sley_job random;
    sley_status st = sley_job_create(&random);
    if (st == SLEY_OK)
        st = sley_node_prepare_thread();
    if (st == SLEY_OK && !sley_node.plugin)
        st = load_plugin();
    if (st != SLEY_OK)
        return st;
    sley_node.id = random.name;
    sley_node.interface = *interface;
    sley_node.host = (sley_net_host){.size = sizeof sley_node.host,
                                     .interface = sley_node.interface.name,
                                     .ipv6 = interface->ip.version == 6,
                                     .received = on_received,
                                     .sent = sley_link_on_sent,
                                     .broken = sley_link_on_broken,
                                     .fail = sley_fail,
                                     .reduced = on_reduced};
    sley_node.facts = (sley_net_facts){.size = sizeof sley_node.facts};
    sley_net *net = NULL;
    st = sley_node.plugin->open(&net, &sley_node.facts, &sley_node.host);
    if (st != SLEY_OK)
        return st;
    sley_node_lock();
    st = sley_node_start_thread();
    if (st == SLEY_OK)
        sley_node.net = net;
    else
        sley_node.plugin->close(net);
    sley_node_unlock();
    return st;
}

static bool all_sent(void *arg)
{
    (void)arg;
    sley_node_lock();
    const struct sley_node_link *link = sley_node.links;
    while (link && atomic_load(&link->pending) == 0)
        link = link->next;
    sley_node_unlock();
    return !link;
}

static void close_node(void)
{
    /* A peer that is leaving too may be waiting for the last answer. */
    sley_wait(&(struct sley_wait){.ready = all_sent,
                                  .patience = SLEY_WAIT_YIELD | SLEY_WAIT_NETWORK,
                                  .timeout_us = LINGER_US});
    sley_node_stop_thread();
    sley_node_lock();
    sley_links_close();
    if (sley_node.net)
        sley_node.plugin->close(sley_node.net);
    sley_node.net = NULL;
    sley_node_unlock();
}

sley_status sley_port_open(struct sley_port *port, struct sley_node_address *address,
                           const struct sley_interface *interface)
{
    pthread_mutex_lock(&sley_node.life);
    sley_status st = sley_node.ports ? SLEY_OK : open_node(interface);
    if (st == SLEY_OK) {
        address->id = sley_node.id;
        address->bytes = (uint32_t)sley_node.facts.address_bytes;
        memcpy(address->data, sley_node.facts.address, sizeof address->data);
        sley_node_lock();
        port->next = sley_node.ports;
        sley_node.ports = port;
        sley_node_unlock();
    }
    pthread_mutex_unlock(&sley_node.life);
    return st;
}

void sley_port_close(struct sley_port *port)
{
    pthread_mutex_lock(&sley_node.life);
    sley_node_lock();
    struct sley_port **link = &sley_node.ports;
    while (*link != port)
        link = &(*link)->next;
    *link = port->next;
    sley_node_unlock();
    if (!sley_node.ports)
        close_node();
    pthread_mutex_unlock(&sley_node.life);
}
