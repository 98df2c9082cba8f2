#include "comm/enrol.h"

#include "base/log.h"
#include "base/settings.h"
#include "base/trace.h"
#include "comm/add.h"
#include "comm/network/attach.h"
#include "comm/network/news.h"
#include "comm/resources.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

sley_status sley_enrol_attach(sley_comm *comm, const struct sley_config *config)
{
    bool founder = !comm->segment;
    int64_t bytes = sley_control_bytes(comm->size);
    sley_status st = founder ? sley_segment_create(&comm->segment) : SLEY_OK;
    void *block = NULL;
    if (st == SLEY_OK)
        st = sley_segment_map(comm->segment, &block, 0, bytes);
    if (st != SLEY_OK)
        return st;
    if (founder)
        st = sley_segment_reserve(comm->segment, 0, bytes);
    if (founder && st == SLEY_OK)
        st = sley_control_init(block, comm->size, config->transport);
    if (st == SLEY_OK)
        comm->control = block;
    else
        sley_segment_unmap(comm->segment, block);
    return st;
}

static void wake_peer(void *arg, int peer)
{
    sley_bell_ring(&sley_comm_member(arg, peer)->bell);
}

static void land_add(void *arg, struct sley_remote dst, const void *src, size_t bytes,
                     sley_dtype dtype)
{
    sley_comm_add(arg, dst, src, bytes, dtype);
}

/* What rank 0 decides for all. */
static sley_status lead(struct sley_control *control, const struct sley_config *config)
{
    memcpy(control->name, config->name, sizeof control->name);
    control->parent_hash = config->parent ? config->parent->control->job.name : 0;
    return sley_tuning_read(&control->tuning, (int)control->size);
}

sley_status sley_enrol_pretend_host(int *label, const struct sley_config *config, int rank)
{
    if (!config->parent)
        return sley_pretend_host(label, rank);
    *label = sley_comm_member(config->parent, config->parent->rank)->pretend_host;
    return SLEY_OK;
}

sley_status sley_enrol_settle(sley_comm *comm, const struct sley_config *config)
{
    struct sley_member *self = sley_comm_member(comm, comm->rank);
    if (atomic_load(&self->state) == SLEY_MEMBER_ABSENT)
        self->pid = getpid();
    self->threads = config->threads;
    self->cpus = config->cpus;
    self->place = config->place;
    memcpy(self->buffers, config->buffers, sizeof self->buffers);
    self->parent_rank = config->parent ? config->parent->rank : -1;
    sley_status st = sley_enrol_pretend_host(&self->pretend_host, config, comm->rank);
    if (st == SLEY_OK && comm->rank == 0)
        st = lead(comm->control, config);
    if (st == SLEY_OK && config->watched)
        st = sley_keeper_hold(&comm->resources->keeper, self);
    if (st == SLEY_OK && config->transport == SLEY_TRANSPORT_TEST)
        st = sley_delayed_open(&comm->transport, comm->rank,
                               (struct sley_landing){wake_peer, land_add, comm});
    if (st != SLEY_OK)
        return sley_comm_fail_here(comm);
    atomic_store(&self->state, SLEY_MEMBER_PRESENT);
    return SLEY_OK;
}

sley_status sley_enrol_connect(sley_comm *comm)
{
    return sley_network_attach(comm, (struct sley_landing){wake_peer, land_add, comm});
}

void sley_enrol_agree(struct sley_control *control, const struct sley_config *config)
{
    if (!*control->name)
        sley_append(control->name, sizeof control->name, "%016" PRIx64, control->job.name);
    uint16_t labels[SLEY_MAX_RANKS] = {0};
    for (uint32_t r = 0; control->transport == SLEY_TRANSPORT_TEST && r < control->size; r++)
        labels[r] = (uint16_t)control->members[r].pretend_host;
    if (!atomic_load(&control->network.placed))
        sley_hosts_init(&control->hosts, labels, (int)control->size);
    /* The parent's other ranks still want their cores. */
    control->crowded = config->parent && config->parent->control->crowded;
    sley_control_share_cpus(control);
    sley_config_agree(control);
}

void sley_enrol_start(struct sley_control *control)
{
    atomic_store(&control->started, 1);
    sley_bell_ring(&control->start_bell);
}

sley_status sley_enrol_fail_late(const sley_comm *comm, struct sley_rankset ranks, const char *what)
{
    struct sley_error *error = sley_error_last();
    sley_fail(SLEY_ETIMEDOUT, "start-up of %d ranks timed out after %g s: ", comm->size,
              (double)comm->timeout_us / 1e6);
    error->ranks = ranks;
    sley_append_ranks(error->message, sizeof error->message, &ranks);
    sley_append(error->message, sizeof error->message, " %s", what);
    return SLEY_ETIMEDOUT;
}

void sley_enrol_finish(sley_comm *comm)
{
    const struct sley_control *control = comm->control;
    const struct sley_hosts *hosts = &control->hosts;
    if (!comm->news)
        comm->hosts = hosts;
    /* Unless ranks pretend to be on several hosts, the test transport stands between them all. */
    bool apart = comm->transport && !*sley_setting_text(SLEY_SETTING_HOSTS) &&
                 control->transport == SLEY_TRANSPORT_TEST;
    for (int r = 0; r < comm->size; r++) {
        if (r == comm->rank || (!apart && hosts->host_of[r] == hosts->host_of[comm->rank]))
            sley_rankset_add(&comm->direct, r);
    }
    comm->patience = (control->crowded ? SLEY_WAIT_YIELD : SLEY_WAIT_SPIN) |
                     (comm->news ? SLEY_WAIT_NETWORK : 0);
    /* A trace needs the hosts' clocks compared. The first round pays for the connections. */
    for (int round = 0; round < 8 && !control->parent_hash && sley_trace_start(); round++)
        sley_news_exchange(comm, SLEY_ANSWER_US);
    sley_log(SLEY_LOG_INFO, "rank %d of %d in %s: %s kernels, threads %d, %s", comm->rank,
             comm->size, control->name, comm->family->name, control->members[comm->rank].threads,
             control->crowded ? "sharing cores" : "a core for each");
}
