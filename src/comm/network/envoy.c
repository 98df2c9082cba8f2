#include "comm/network/envoy.h"

#include "base/memory.h"
#include "base/settings.h"
#include "comm/enrol.h"
#include "comm/network/cards.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>

/* A job that may be within one host is given this long to show it, before a port is opened. */
#define GRACE_NS INT64_C(1000000000)
#define POLL_MS 20

static void locate_by_parent(struct sley_root *root, const struct sley_config *config, int size)
{
    const sley_comm *parent = config->parent;
    const int *members = config->members;
    *root = (struct sley_root){.ips = {sley_comm_member(parent, members[0])->network.ip}};
    for (int r = 0; parent->news && r < size; r++) {
        if (parent->hosts->host_of[members[r]] != parent->hosts->host_of[members[0]])
            root->spread = SLEY_MANY_HOSTS;
    }
}

sley_status sley_envoy_locate(struct sley_job *job, const struct sley_config *config, int size)
{
    bool all_known = config->parent && config->members;
    for (int r = 0; all_known && r < size; r++)
        all_known = config->members[r] >= 0;
    if (all_known) {
        locate_by_parent(&job->root, config, size);
        return SLEY_OK;
    }
    int first = 0;
    sley_status st = sley_pretend_host(&first, 0);
    bool pretends = false;
    for (int r = 1, label = 0; st == SLEY_OK && !pretends && r < size; r++)
        pretends = sley_pretend_host(&label, r) == SLEY_OK && label != first;
    if (pretends && config->transport != SLEY_TRANSPORT_TEST) {
        job->root.spread = SLEY_MANY_HOSTS;
        job->root.host_key = 0;
        memset(job->root.ips, 0, sizeof job->root.ips);
        if (!*job->root.name)
            job->root.ips[0] = (struct sley_ip){4, {127, 0, 0, 1}};
    }
    return st;
}

static bool is_here(const sley_comm *comm, int rank)
{
    return atomic_load(&sley_comm_member(comm, rank)->state) == SLEY_MEMBER_PRESENT;
}

static bool is_root(const struct sley_envoy *envoy)
{
    uint64_t key = envoy->job->root.host_key;
    return key != 0 ? key == sley_host_key() : is_here(envoy->comm, 0);
}

static bool needs_network(const struct sley_envoy *envoy)
{
    enum sley_spread spread = envoy->job->root.spread;
    return spread == SLEY_MANY_HOSTS ||
           (spread == SLEY_MAYBE_HOSTS && sley_now_ns() - envoy->since_ns > GRACE_NS &&
            strcmp(sley_setting_text(SLEY_SETTING_NET), "off") != 0);
}

static sley_status open_call(struct sley_envoy *envoy)
{
    const sley_comm *comm = envoy->comm;
    if (strcmp(sley_setting_text(SLEY_SETTING_NET), "off") == 0)
        return sley_fail(SLEY_EUNSUPPORTED, "the job spans hosts, but SLEY_NET is off");
    struct sley_rollcall *call = sley_alloc(sizeof *call, "start-up");
    sley_status st =
        call ? sley_rollcall_open(call, envoy->job, comm->rank, comm->size) : SLEY_ENOMEM;
    if (st != SLEY_OK) {
        free(call);
        return st;
    }
    call->placement.name = comm->control->job.name;
    memcpy(call->placement.token, comm->control->job.token, sizeof call->placement.token);
    envoy->call = call;
    return SLEY_OK;
}

/* Let the host's other ranks know as much as the usher, should their deadlines pass first. */
static void publish(const struct sley_envoy *envoy)
{
    const struct sley_rollcall *call = envoy->call;
    struct sley_control *control = envoy->comm->control;
    for (int r = 0; (r = sley_rankset_next(&call->roster, r)) >= 0 && r < envoy->comm->size; r++)
        atomic_store(&control->members[r].network.elsewhere, true);
    char trouble[sizeof control->network.trouble] = "";
    if (!call->is_root && !call->upward.open)
        sley_dial_describe(trouble, sizeof trouble, &call->dialer);
    for (size_t i = 0; i <= strlen(trouble); i++)
        atomic_store(&control->network.trouble[i], trouble[i]);
}

void sley_append_root_trouble(char *text, size_t size, const struct sley_control *control)
{
    char trouble[sizeof control->network.trouble] = "";
    for (size_t i = 0; i + 1 < sizeof trouble; i++)
        trouble[i] = atomic_load(&control->network.trouble[i]);
    if (*trouble)
        sley_append(text, size, "; %s %s", control->host, trouble);
}

sley_status sley_envoy_step(struct sley_envoy *envoy, bool *placed)
{
    const sley_comm *comm = envoy->comm;
    *placed = false;
    if (!envoy->call && !needs_network(envoy))
        return SLEY_OK;
    sley_status st = envoy->call ? SLEY_OK : open_call(envoy);
    struct sley_rollcall *call = envoy->call;
    if (!call)
        return st;
    for (int r = 0; r < comm->size; r++) {
        if (r == comm->rank || is_here(comm, r))
            sley_rankset_add(&call->own.ranks, r);
    }
    /* Once a root has answered, a rank 0 here is a duplicate, which that root will say. */
    if (!call->is_root && !call->upward.open && is_root(envoy))
        st = sley_rollcall_lead(call);
    if (st == SLEY_OK)
        st = sley_rollcall_step(call);
    publish(envoy);
    *placed = st == SLEY_OK && call->placed;
    return st;
}

int sley_envoy_descriptor(const struct sley_envoy *envoy)
{
    return envoy->call ? envoy->call->watcher : -1;
}

static struct sley_rankset unconnected(const sley_comm *comm)
{
    struct sley_rankset ranks = {0};
    for (int r = 0; r < comm->size; r++) {
        if (!sley_comm_is_remote(comm, r) &&
            !atomic_load(&sley_comm_member(comm, r)->network.connected))
            sley_rankset_add(&ranks, r);
    }
    return ranks;
}

static bool all_connected(void *arg)
{
    struct sley_rankset ranks = unconnected(((struct sley_envoy *)arg)->comm);
    return sley_rankset_next(&ranks, 0) < 0;
}

static sley_status look_around(void *arg)
{
    struct sley_envoy *envoy = arg;
    atomic_store(&envoy->comm->control->usher_ns, sley_now_ns());
    sley_status st = sley_rollcall_step(envoy->call);
    return st == SLEY_OK ? envoy->poll(envoy->arg) : st;
}

static sley_status connect_host(struct sley_envoy *envoy)
{
    sley_comm *comm = envoy->comm;
    struct sley_control *control = comm->control;
    const struct sley_placement *placement = &envoy->call->placement;
    if (sley_interface_choose(&control->network.interface, envoy->call->routed) != SLEY_OK)
        return sley_comm_fail_here(comm);
    sley_interface_use(&control->network.interface, (int)placement->ip_version);
    control->job.name = placement->name;
    memcpy(control->job.token, placement->token, sizeof placement->token);
    sley_hosts_init(&control->hosts, placement->labels, comm->size);
    for (int r = 0; r < comm->size; r++)
        control->members[r].network.is_mirror =
            placement->labels[r] != placement->labels[comm->rank];
    atomic_store(&control->network.placed, true);
    sley_bell_ring(&control->start_bell);

    sley_status st = sley_enrol_connect(comm);
    if (st == SLEY_OK)
        st = sley_wait(&(struct sley_wait){.ready = all_connected,
                                           .poll = look_around,
                                           .arg = envoy,
                                           .bell = &control->start_bell,
                                           .patience = SLEY_WAIT_SLEEP,
                                           .timeout_us = comm->timeout_us});
    return st == SLEY_ETIMEDOUT && envoy->call->failure.status == SLEY_OK && !all_connected(envoy)
               ? sley_enrol_fail_late(comm, unconnected(comm), "stalled")
               : st;
}

static sley_status gather(struct sley_envoy *envoy, const struct sley_bytes *piece)
{
    struct sley_rollcall *call = envoy->call;
    /* The root knows best who is slow, so the others give it time to say. */
    int64_t timeout_us = envoy->comm->timeout_us;
    int64_t from_us = sley_now_ns() / 1000 + (call->is_root ? 500000 : 1000000);
    sley_status st = sley_rollcall_gather(call, piece->data, piece->length);
    while (st == SLEY_OK) {
        atomic_store(&envoy->comm->control->usher_ns, sley_now_ns());
        st = sley_rollcall_step(call);
        if (st != SLEY_OK || (!call->gathering && !sley_rollcall_is_sending(call)))
            break;
        st = envoy->poll(envoy->arg);
        if (st == SLEY_OK && timeout_us > 0 && sley_now_ns() / 1000 - from_us > timeout_us)
            st = sley_enrol_fail_late(envoy->comm, sley_rollcall_laggards(call), "stalled");
        if (st == SLEY_OK)
            poll(&(struct pollfd){.fd = call->watcher, .events = POLLIN}, 1, POLL_MS);
    }
    return st;
}

sley_status sley_envoy_introduce(struct sley_envoy *envoy, const struct sley_config *config)
{
    sley_comm *comm = envoy->comm;
    struct sley_bytes cards = {0};
    sley_status st = connect_host(envoy);
    if (st == SLEY_OK)
        st = sley_cards_write(&cards, comm->control);
    if (st == SLEY_OK)
        st = gather(envoy, &cards);
    sley_bytes_free(&cards);
    if (st == SLEY_OK)
        st = sley_cards_read(comm->control, &envoy->call->gathered);
    if (st != SLEY_OK)
        return st;
    sley_enrol_agree(comm->control, config);
    for (int r = 0; r < comm->size; r++)
        atomic_store(&sley_comm_member(comm, r)->network.heard_ns, sley_now_ns());
    /* An empty round, so that messages from a host that has started find the others ready. Taking
     * the lock orders all this before the handlers of this process. */
    sley_node_lock();
    sley_node_unlock();
    return gather(envoy, &cards);
}

void sley_envoy_fail(struct sley_envoy *envoy)
{
    struct sley_error error = *sley_error_last();
    if (!envoy->call && envoy->comm->control && envoy->job->root.spread == SLEY_MANY_HOSTS)
        sley_envoy_step(envoy, &(bool){false});
    sley_error_raise(&error);
    if (envoy->call)
        sley_rollcall_fail(envoy->call);
}

void sley_envoy_close(struct sley_envoy *envoy)
{
    if (envoy->call)
        sley_rollcall_close(envoy->call);
    free(envoy->call);
    envoy->call = NULL;
}
