/* The queries. */
#include "comm/phase.h"

#include "base/options.h"
#include "comm/buffers.h"
#include "comm/resources.h"

#include <sley/comm_info.h>

int sley_comm_rank(const sley_comm *comm)
{
    return sley_comm_exists(comm) ? comm->rank : -1;
}

int sley_comm_size(const sley_comm *comm)
{
    return sley_comm_exists(comm) ? comm->size : -1;
}

int sley_comm_threads(const sley_comm *comm)
{
    return sley_comm_has_started(comm) ? sley_comm_member(comm, comm->rank)->threads : -1;
}

static bool has_rank(const sley_comm *comm, int rank)
{
    return sley_comm_has_started(comm) && rank >= 0 && rank < comm->size;
}

const char *sley_comm_transport(const sley_comm *comm, int peer)
{
    if (!has_rank(comm, peer))
        return NULL;
    return sley_rankset_has(&comm->direct, peer) ? "shm" : comm->transport->name;
}

int sley_comm_hosts(const sley_comm *comm)
{
    return sley_comm_has_started(comm) ? comm->hosts->count : -1;
}

int sley_comm_host_of(const sley_comm *comm, int rank)
{
    return has_rank(comm, rank) ? comm->hosts->host_of[rank] : -1;
}

int sley_comm_local_rank_of(const sley_comm *comm, int rank)
{
    return has_rank(comm, rank) ? comm->hosts->local_of[rank] : -1;
}

int sley_comm_local_size(const sley_comm *comm, int host)
{
    return host >= 0 && host < sley_comm_hosts(comm) ? sley_host_size(comm->hosts, host) : -1;
}

int sley_comm_rank_at(const sley_comm *comm, int host, int local_rank)
{
    return local_rank >= 0 && local_rank < sley_comm_local_size(comm, host)
               ? sley_host_rank(comm->hosts, host, local_rank)
               : -1;
}

int sley_comm_parent_rank_of(const sley_comm *comm, int rank)
{
    return has_rank(comm, rank) ? sley_comm_member(comm, rank)->parent_rank : -1;
}

sley_status sley_comm_check_started(const sley_comm *comm)
{
    sley_status st = sley_comm_check_handle(comm);
    if (st == SLEY_OK && !sley_comm_has_started(comm))
        st = sley_comm_status(comm);
    return st;
}

static int64_t operations_of(const sley_comm *comm, int rank)
{
    return (int64_t)atomic_load(&sley_comm_member(comm, rank)->flight.entered);
}

sley_status sley_comm_get_info(const sley_comm *comm, sley_comm_info *info)
{
    sley_status st = sley_comm_check_started(comm);
    if (st != SLEY_OK)
        return st;
    const struct sley_control *control = comm->control;
    sley_comm_info ours = {
        .name = control->name,
        .hash = control->job.name,
        .parent_hash = control->parent_hash,
        .operations = operations_of(comm, comm->rank),
        .timeout_us = comm->timeout_us,
        .shared_bytes = sley_segment_spent(comm->segment),
        .private_bytes = (int64_t)(sizeof *comm + sizeof *comm->resources) +
                         atomic_load(&comm->pool.bytes) + atomic_load(&comm->resources->pool.bytes),
        .registered_bytes = sley_buffers_registered(comm),
        .staging_bytes = control->buffers[SLEY_BUFFER_STAGING],
        .queue_bytes = control->buffers[SLEY_BUFFER_QUEUE],
    };
    return sley_options_write(info, &ours, sizeof ours, "sley_comm_info");
}

sley_status sley_comm_get_peer(const sley_comm *comm, sley_peer_info *info, int rank)
{
    sley_status st = sley_comm_check_started(comm);
    if (st != SLEY_OK)
        return st;
    if (!has_rank(comm, rank))
        return sley_fail(SLEY_EINVAL, "rank is %d; it must be from 0 to %d", rank, comm->size - 1);
    struct sley_member *member = sley_comm_member(comm, rank);
    enum sley_member_state state = sley_member_probe(member);
    sley_peer_info ours = {
        .hostname = sley_member_hostname(comm->control, rank),
        .pid = member->pid,
        .state = state == SLEY_MEMBER_DEAD   ? SLEY_PEER_DEAD
                 : state == SLEY_MEMBER_LEFT ? SLEY_PEER_LEFT
                                             : SLEY_PEER_ALIVE,
        .threads = member->threads,
        .cpus = CPU_COUNT(&member->cpus.mask),
        .operations = operations_of(comm, rank),
    };
    return sley_options_write(info, &ours, sizeof ours, "sley_peer_info");
}
