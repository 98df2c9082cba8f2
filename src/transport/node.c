#include "transport/node.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/module.h"
#include "base/settings.h"
#include "base/thread.h"
#include "base/util.h"
#include "base/wait.h"
#include "transport/job.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* While waiters move the network, the progress thread naps on a timer, which they keep putting
 * off by this much. Were it to sleep on the plug-in's descriptor, every message would wake it for
 * nothing; and each time that it wakes, it takes a waiter's core for longer than a message does. */
#define NAP_NS 2000000

/* How long a node that closes goes on sending. */
#define LINGER_US 300000

/* A send that was asked for from within a callback of the plug-in. */
struct deferred {
    struct deferred *next;
    struct sley_node_link *link;
    char header[SLEY_NET_MAX_HEADER];
    size_t header_bytes, bytes;
    const void *lent;
    char copy[];
};

static struct node {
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
    struct deferred *deferred, **deferred_end;
    bool in_callback;
    bool to_disconnect; /* a broken link still has its wire */

    pthread_t thread;
    atomic_int alarm; /* 1 + an eventfd that wakes the thread, or 0 */
    atomic_bool closing, hurried;
    int timer;
    _Atomic int64_t nap_until_ns; /* when the timer goes off */
    atomic_bool napping;          /* the thread is not watching the plug-in's descriptor */
} node;

static void reset(void)
{
    node = (struct node){.life = PTHREAD_MUTEX_INITIALIZER,
                         .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP,
                         .deferred_end = &node.deferred};
}

/* A forked child has no progress thread, and starts a node of its own if it needs one. */
__attribute__((constructor)) static void forget_in_forked_children(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

void sley_node_lock(void)
{
    if (pthread_mutex_trylock(&node.lock) == 0)
        return;
    atomic_fetch_add(&node.contenders, 1);
    pthread_mutex_lock(&node.lock);
    atomic_fetch_sub(&node.contenders, 1);
}

void sley_node_unlock(void)
{
    pthread_mutex_unlock(&node.lock);
}

const char *sley_node_plugin_name(void)
{
    return node.plugin->name;
}

size_t sley_node_max_payload(void)
{
    return node.facts.max_payload;
}

static void wake_thread(void)
{
    int alarm = atomic_load(&node.alarm);
    if (alarm != 0)
        eventfd_write(alarm - 1, 1);
}

void sley_node_hurry(void)
{
    atomic_store(&node.hurried, true);
    wake_thread();
}

static void on_received(const void *header, size_t header_bytes, const void *payload, size_t bytes)
{
    union {
        struct sley_envelope envelope;
        char bytes[SLEY_NET_MAX_HEADER];
    } copy = {.bytes = {0}};
    memcpy(&copy, header, sley_min((int64_t)header_bytes, sizeof copy));
    for (struct sley_port *port = node.ports; port; port = port->next) {
        if (port->job == copy.envelope.job && port->rank == copy.envelope.to) {
            port->received(port, &copy, payload, bytes);
            return;
        }
    }
}

static void on_sent(void *owner)
{
    struct sley_node_link *link = owner;
    atomic_fetch_add(&link->completions, 1);
    if (atomic_fetch_sub(&link->pending, 1) == 1) {
        atomic_fetch_add(&link->drains, 1);
        sley_bell_ring(&link->bell);
    }
}

static void on_broken(void *owner, const char *reason)
{
    struct sley_node_link *link = owner;
    if (atomic_load(&link->broken))
        return;
    snprintf(link->reason, sizeof link->reason, "%s", reason);
    atomic_store(&link->broken, true);
    node.to_disconnect = true;
    sley_node_hurry();
}

static void on_reduced(void *owner, const char *failure)
{
    struct sley_offload *offload = owner;
    offload->ended(offload, failure);
    offload->ended = NULL;
}

struct sley_offer sley_node_offer(void)
{
    const sley_net_plugin *plugin = node.plugin;
    if (plugin->size < offsetof(sley_net_plugin, abandon) + sizeof plugin->abandon ||
        !plugin->reduce || !plugin->abandon || node.facts.max_reduction < SLEY_LINE)
        return (struct sley_offer){0};
    size_t bytes = node.facts.max_reduction < INT32_MAX ? node.facts.max_reduction : INT32_MAX;
    return (struct sley_offer){(int64_t)bytes, node.facts.reduction_dtypes,
                               node.facts.reduction_ops};
}

sley_status sley_node_offload(struct sley_offload *offload)
{
    sley_node_lock();
    sley_status st = node.net ? node.plugin->reduce(node.net, &offload->reduction, offload)
                              : sley_fail(SLEY_EABORTED, "this process is exiting");
    sley_node_unlock();
    /* The plug-in was armed before it had this to do. */
    if (!atomic_load(&node.napping))
        wake_thread();
    return st;
}

void sley_node_recall(struct sley_offload *offload)
{
    sley_node_lock();
    if (offload->ended && node.net)
        node.plugin->abandon(node.net, offload);
    sley_node_unlock();
}

static void disconnect(struct sley_node_link *link)
{
    sley_net_link *wire = link->wire;
    link->wire = NULL;
    node.in_callback = true;
    if (wire)
        node.plugin->disconnect(node.net, wire);
    node.in_callback = false;
}

struct sley_node_link *sley_link_to(const struct sley_node_address *address)
{
    struct sley_node_link *link = node.links;
    while (link && link->address.id != address->id)
        link = link->next;
    if (!link && (link = sley_alloc(sizeof *link, "a network link"))) {
        link->address = *address;
        link->next = node.links;
        node.links = link;
    }
    return link;
}

static bool send_now(struct sley_node_link *link, const void *header, size_t header_bytes,
                     const void *payload, size_t bytes, bool lent)
{
    if (!node.net)
        on_broken(link, "this process is exiting");
    if (atomic_load(&link->broken))
        return false;
    sley_status st = link->wire ? SLEY_OK
                                : node.plugin->connect(node.net, &link->wire, link->address.data,
                                                       link->address.bytes, link);
    if (st == SLEY_OK)
        st = node.plugin->send(node.net, link->wire, header, header_bytes, payload, bytes, lent);
    if (st == SLEY_EPENDING)
        atomic_fetch_add(&link->pending, 1);
    else if (st != SLEY_OK)
        on_broken(link, sley_last_error());
    return st == SLEY_EPENDING;
}

static bool send_later(struct sley_node_link *link, const void *header, size_t header_bytes,
                       const void *payload, size_t bytes, bool lent)
{
    struct deferred *send = malloc(sizeof *send + (lent ? 0 : bytes));
    if (!send) {
        on_broken(link, "out of memory");
        return false;
    }
    *send = (struct deferred){
        .link = link, .header_bytes = header_bytes, .bytes = bytes, .lent = lent ? payload : NULL};
    memcpy(send->header, header, header_bytes);
    if (!lent && bytes > 0)
        memcpy(send->copy, payload, bytes);
    *node.deferred_end = send;
    node.deferred_end = &send->next;
    atomic_fetch_add(&link->pending, 1);
    return true;
}

bool sley_link_send(struct sley_node_link *link, const void *header, size_t header_bytes,
                    const void *payload, size_t bytes, bool lent)
{
    if (node.in_callback)
        return send_later(link, header, header_bytes, payload, bytes, lent);
    bool idle = atomic_load(&link->pending) == 0;
    bool pending = send_now(link, header, header_bytes, payload, bytes, lent);
    /* The plug-in was armed before it had this to do. */
    if (pending && idle && !atomic_load(&node.napping))
        wake_thread();
    return pending;
}

/* Do what had to wait for the plug-in's callbacks to return. */
static void catch_up(void)
{
    while (node.deferred || node.to_disconnect) {
        for (struct deferred *send; (send = node.deferred);) {
            node.deferred = send->next;
            send_now(send->link, send->header, send->header_bytes,
                     send->lent ? send->lent : send->copy, send->bytes, send->lent != NULL);
            on_sent(send->link);
            free(send);
        }
        node.deferred_end = &node.deferred;
        bool disconnects = node.to_disconnect;
        node.to_disconnect = false;
        for (struct sley_node_link *link = node.links; disconnects && link; link = link->next) {
            if (atomic_load(&link->broken))
                disconnect(link);
        }
    }
}

void sley_link_cut(struct sley_node_link *link, const char *reason)
{
    on_broken(link, reason);
    catch_up();
}

static bool progress(void)
{
    node.in_callback = true;
    bool moved = node.plugin->progress(node.net);
    node.in_callback = false;
    catch_up();
    return moved;
}

static void prolong_nap(void)
{
    int64_t until = sley_now_ns() + NAP_NS;
    if (until - atomic_load(&node.nap_until_ns) < NAP_NS * 3 / 4)
        return;
    struct itimerspec once = {.it_value = {until / 1000000000, until % 1000000000}};
    if (timerfd_settime(node.timer, TFD_TIMER_ABSTIME, &once, NULL) == 0)
        atomic_store(&node.nap_until_ns, until);
    /* A message that a waiter takes first wakes the thread only inside the kernel, so it would
     * never learn of the nap. */
    if (!atomic_load(&node.napping))
        wake_thread();
}

static void drive(void)
{
    if (atomic_load(&node.contenders) != 0 || pthread_mutex_trylock(&node.lock) != 0)
        return;
    if (node.net && !node.in_callback) {
        prolong_nap();
        progress();
    }
    pthread_mutex_unlock(&node.lock);
}

static void hand_over(void)
{
    atomic_store(&node.nap_until_ns, 0);
    if (atomic_load(&node.napping))
        wake_thread();
}

/* One round of the progress thread. Returns how long it may sleep, in milliseconds. */
static int tend(int64_t *tick_ns)
{
    int64_t now = sley_now_ns();
    if (atomic_exchange(&node.hurried, false) || now >= *tick_ns) {
        *tick_ns = now + SLEY_TICK_NS;
        for (struct sley_port *port = node.ports; port; port = port->next)
            port->tick(port);
    }
    if (!atomic_load(&node.napping) && (progress() || !node.plugin->arm(node.net)))
        return 0;
    return (int)sley_div_up(*tick_ns - now, 1000000);
}

static void *progress_main(void *arg)
{
    (void)arg;
    struct pollfd watched[2] = {{.fd = atomic_load(&node.alarm) - 1, .events = POLLIN},
                                {.events = POLLIN}};
    for (int64_t tick_ns = 0; !atomic_load(&node.closing);) {
        /* In this order, so that hand_over() either is seen here or sees the nap. A timer that has
         * gone off stays readable until it is put off again. */
        atomic_store(&node.napping, true);
        int64_t now = sley_now_ns();
        bool naps = now < atomic_load(&node.nap_until_ns);
        atomic_store(&node.napping, naps);
        int ms = (int)sley_div_up(tick_ns - now, 1000000);
        if (!naps || atomic_load(&node.hurried) || now >= tick_ns) {
            sley_node_lock();
            ms = tend(&tick_ns);
            sley_node_unlock();
        }
        if (ms == 0 && atomic_load(&node.contenders) != 0)
            sched_yield();
        watched[1].fd = naps ? node.timer : (int)node.facts.descriptor;
        if (ms > 0 && poll(watched, 2, ms) > 0 && watched[0].revents)
            eventfd_read(watched[0].fd, &(eventfd_t){0});
    }
    return NULL;
}

static void stop_thread(void)
{
    if (atomic_exchange(&node.closing, true))
        return;
    wake_thread();
    pthread_join(node.thread, NULL);
}

/* A destructor runs after the program's exit handlers, which may still communicate, and before
 * those of the plug-in's libraries, which were loaded later. Threads that are still at work then
 * find a node that carries nothing. */
__attribute__((destructor)) static void at_exit(void)
{
    pthread_mutex_lock(&node.life);
    for (struct sley_port *port = node.ports; port; port = port->next)
        port->exiting(port);
    if (node.net)
        stop_thread();
    sley_node_lock();
    for (struct sley_node_link *link = node.links; link; link = link->next)
        sley_link_cut(link, "this process is exiting");
    if (node.net)
        node.plugin->close(node.net);
    node.net = NULL;
    sley_node_unlock();
    pthread_mutex_unlock(&node.life);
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
    node.plugin = plugin;
    return SLEY_OK;
}

/* The eventfd is kept for good, since any thread may write to it at any time; so is the timer. */
static sley_status prepare(void)
{
    if (atomic_load(&node.alarm) == 0) {
        int alarm = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (alarm < 0)
            return sley_fail_errno(errno, "cannot create an eventfd for the network's thread");
        node.timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        if (node.timer < 0) {
            sley_status st =
                sley_fail_errno(errno, "cannot create a timer for the network's thread");
            close(alarm);
            return st;
        }
        atomic_store(&node.alarm, alarm + 1);
    }
    static const struct sley_wait_hooks hooks = {drive, hand_over};
    sley_wait_serve_network(&hooks);
    return node.plugin ? SLEY_OK : load_plugin();
}

static sley_status open_node(const struct sley_interface *interface)
{
    struct sley_job random;
    sley_status st = sley_job_create(&random);
    if (st == SLEY_OK)
        st = prepare();
    if (st != SLEY_OK)
        return st;
    node.id = random.name;
    node.interface = *interface;
    node.host = (sley_net_host){.size = sizeof node.host,
                                .interface = node.interface.name,
                                .ipv6 = interface->ip.version == 6,
                                .received = on_received,
                                .sent = on_sent,
                                .broken = on_broken,
                                .fail = sley_fail,
                                .reduced = on_reduced};
    node.facts = (sley_net_facts){.size = sizeof node.facts};
    sley_net *net = NULL;
    st = node.plugin->open(&net, &node.facts, &node.host);
    if (st != SLEY_OK)
        return st;
    atomic_store(&node.closing, false);
    sley_node_lock();
    st = sley_thread_start(&node.thread, "sley-network", progress_main, NULL);
    if (st == SLEY_OK)
        node.net = net;
    else
        node.plugin->close(net);
    sley_node_unlock();
    return st;
}

static bool all_sent(void *arg)
{
    (void)arg;
    sley_node_lock();
    const struct sley_node_link *link = node.links;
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
    stop_thread();
    sley_node_lock();
    for (struct sley_node_link *link = node.links; link; link = link->next)
        on_broken(link, "closed");
    catch_up();
    if (node.net)
        node.plugin->close(node.net);
    node.net = NULL;
    for (struct sley_node_link *link; (link = node.links);) {
        node.links = link->next;
        free(link);
    }
    sley_node_unlock();
}

sley_status sley_port_open(struct sley_port *port, struct sley_node_address *address,
                           const struct sley_interface *interface)
{
    pthread_mutex_lock(&node.life);
    sley_status st = node.ports ? SLEY_OK : open_node(interface);
    if (st == SLEY_OK) {
        address->id = node.id;
        address->bytes = (uint32_t)node.facts.address_bytes;
        memcpy(address->data, node.facts.address, sizeof address->data);
        sley_node_lock();
        port->next = node.ports;
        node.ports = port;
        sley_node_unlock();
    }
    pthread_mutex_unlock(&node.life);
    return st;
}

void sley_port_close(struct sley_port *port)
{
    pthread_mutex_lock(&node.life);
    sley_node_lock();
    struct sley_port **link = &node.ports;
    while (*link != port)
        link = &(*link)->next;
    *link = port->next;
    sley_node_unlock();
    if (!node.ports)
        close_node();
    pthread_mutex_unlock(&node.life);
}
