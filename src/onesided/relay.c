#include "onesided/relay.h"

#include "onesided/exchange.h"
#include "transport/network.h"

#include <string.h>

#define SLOTS SLEY_RELAY_SLOTS

/* A slot is cut up among the ranks, so it grows with them, to keep messages worth sending. */
#define BYTES_A_RANK (INT64_C(64) << 10)
#define LEAST_CAPACITY (INT64_C(2) << 20)
#define MOST_CAPACITY (INT64_C(32) << 20)

#define LEAST_RESERVED 4096

/* A shorter parcel is copied sooner than a catch is set. */
#define LEAST_TAKEN_BYTES 16384

int64_t sley_relay_capacity(int ranks)
{
    return sley_max(LEAST_CAPACITY, sley_min(ranks * BYTES_A_RANK, MOST_CAPACITY));
}

static int64_t flag_bytes_of(const sley_comm *comm)
{
    return sley_round_up((SLEY_FLAG_FIRST + 2 * comm->size) * (int64_t)sizeof(uint64_t),
                         SLEY_APART);
}

static int64_t slot_bytes_of(const sley_comm *comm)
{
    return sley_round_up(flag_bytes_of(comm) + sley_relay_capacity(comm->size), SLEY_SEGMENT_UNIT);
}

int64_t sley_relay_end(const sley_comm *comm)
{
    int64_t stride = comm->hosts->count > 1 ? SLOTS * slot_bytes_of(comm) : 0;
    return sley_exchange_end(comm) + sley_region_span(comm, stride);
}

static void relay_destroy(struct sley_part *part)
{
    sley_region_unmap(&((struct sley_relay *)part)->region);
}

static sley_status relay_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_relay *relay = sley_part_alloc(comm, SLEY_PART_RELAY, sizeof *relay, "staging");
    if (!relay)
        return SLEY_ENOMEM;
    relay->part.destroy = relay_destroy;
    relay->flag_bytes = flag_bytes_of(comm);
    relay->slot_bytes = slot_bytes_of(comm);
    sley_subtrees_find(&relay->subtrees, comm->hosts);
    sley_ladder_of_subtree(&relay->subtree_ladder, &relay->subtrees,
                           relay->subtrees.of[comm->rank]);
    sley_ladder_of_host(&relay->host_ladder, comm->hosts, comm->hosts->host_of[comm->rank]);
    sley_status st =
        sley_region_map(&relay->region, comm, sley_exchange_end(comm), SLOTS * relay->slot_bytes);
    if (st == SLEY_OK)
        *part = &relay->part;
    return st;
}

sley_status sley_relay_get(sley_comm *comm, struct sley_relay **relay)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_RELAY, relay_create);
    *relay = (struct sley_relay *)part;
    return st;
}

/* Spend the memory for the flags and the first `bytes` of every slot of a local rank. */
static sley_status reserve(struct sley_relay *relay, int rank, int64_t bytes)
{
    const struct sley_region *region = &relay->region;
    int64_t have = relay->reserved[rank];
    if (relay->flag_bytes + bytes <= have)
        return SLEY_OK;
    int64_t want = sley_round_up(relay->flag_bytes + bytes, LEAST_RESERVED);
    int64_t start = region->offset + rank * region->stride + have;
    sley_status st = SLEY_OK;
    for (int slot = 0; st == SLEY_OK && slot < SLOTS; slot++)
        st = sley_segment_reserve(region->comm->segment, start + slot * relay->slot_bytes,
                                  want - have);
    if (st == SLEY_OK)
        relay->reserved[rank] = (int32_t)want;
    return st;
}

struct operation {
    struct sley_catch catcher;
    const struct sley_relay_plan *plan;
    const void *job;
    struct sley_round first;
};

static bool offer_parcel(const struct sley_catch *catcher, int64_t word, uint64_t value,
                         const void *payload, size_t bytes)
{
    const struct operation *operation = (const struct operation *)catcher;
    struct sley_round round = operation->first;
    struct sley_relay *relay = round.relay;
    round.index = (uint32_t)((value >> 32) - round.number);
    round.number += round.index;
    int64_t slot = (int64_t)(round.number % SLOTS);
    int64_t flags = relay->region.offset + round.call->comm->rank * relay->region.stride +
                    slot * relay->slot_bytes;
    if (bytes < LEAST_TAKEN_BYTES || round.index >= operation->plan->rounds ||
        value != sley_call_flag(round.call, (uint32_t)round.number) || word < flags ||
        word - flags >= (SLEY_FLAG_FIRST + 2 * round.call->comm->size) * (int64_t)sizeof(uint64_t))
        return false;
    int flag = (int)((word - flags) / (int64_t)sizeof(uint64_t));
    /* The setting of the flag publishes this. */
    return relay->taken[slot][flag] =
               operation->plan->take(operation->job, &round, flag, payload, (int64_t)bytes);
}

bool sley_round_was_taken(const struct sley_round *round, int flag)
{
    bool *mark = &round->relay->taken[round->number % SLOTS][flag];
    bool taken = *mark;
    *mark = false;
    return taken;
}

sley_status sley_relay_run(struct sley_relay *relay, const struct sley_call *call,
                           const struct sley_relay_plan *plan, const void *job)
{
    uint64_t first = relay->rounds + 1;
    relay->rounds += plan->rounds;
    sley_status st = reserve(relay, call->comm->rank, plan->bytes);
    struct operation operation = {{offer_parcel}, plan, job, {call, relay, first, 0, 0}};
    bool catches =
        st == SLEY_OK && plan->take && plan->bytes >= LEAST_TAKEN_BYTES && call->comm->news;
    if (catches)
        sley_network_catch(call->comm->transport, &operation.catcher);
    for (int64_t turn = 0; st == SLEY_OK && turn < plan->rounds + SLEY_RELAY_STAGES - 1; turn++) {
        for (int s = 0; st == SLEY_OK && s < SLEY_RELAY_STAGES; s++) {
            int64_t index = turn - s;
            if (plan->stages[s] && index >= 0 && index < plan->rounds)
                st = plan->stages[s](job,
                                     &(struct sley_round){call, relay, first + index, index, 0});
        }
    }
    if (catches)
        sley_network_catch(call->comm->transport, NULL);
    return st;
}

static int64_t flag_offset(const struct sley_round *round, int flag)
{
    return (int64_t)(round->number % SLOTS) * round->relay->slot_bytes +
           flag * (int64_t)sizeof(uint64_t);
}

static int64_t data_offset(const struct sley_round *round, int64_t offset)
{
    return flag_offset(round, 0) + round->relay->flag_bytes + offset;
}

char *sley_round_at(const struct sley_round *round, int rank, int64_t offset)
{
    return sley_region_at(&round->relay->region, rank, data_offset(round, offset));
}

sley_status sley_round_send(const struct sley_round *round, int to, int flag,
                            struct sley_parcel parcel)
{
    const struct sley_region *region = &round->relay->region;
    sley_status st = sley_region_is_direct(region, to)
                         ? reserve(round->relay, to, parcel.offset + parcel.bytes)
                         : SLEY_OK;
    if (st != SLEY_OK)
        return st;
    return sley_region_post(
        &(struct sley_region_post){.data = region,
                                   .flags = region,
                                   .data_offset = data_offset(round, parcel.offset),
                                   .flag_offset = flag_offset(round, flag),
                                   .src = parcel.data,
                                   .bytes = parcel.bytes,
                                   .value = sley_call_flag(round->call, (uint32_t)round->number),
                                   .lent = !parcel.needed_back},
        to);
}

sley_status sley_round_await(struct sley_round *round, int from, int holder, int flag)
{
    return sley_call_await(round->call, from,
                           sley_region_at(&round->relay->region, holder, flag_offset(round, flag)),
                           (uint32_t)round->number, holder, &round->since_ns);
}

sley_status sley_round_offload(struct sley_round *round, sley_net_reduction reduction)
{
    const sley_comm *comm = round->call->comm;
    int host = comm->hosts->host_of[comm->rank];
    reduction.size = sizeof reduction;
    /* Calls that differ must not meet. The wait finds that out from their stamps. */
    reduction.number = sley_call_flag(round->call, (uint32_t)round->number);
    reduction.member = host;
    reduction.members = comm->hosts->count;
    struct sley_offload offload = {.reduction = reduction,
                                   .word = sley_region_at(&round->relay->region, comm->rank,
                                                          flag_offset(round, SLEY_FLAG_FIRST)),
                                   .value = reduction.number};
    sley_status st = comm->transport->offload(comm->transport, &offload);
    if (st != SLEY_OK)
        return st;
    st = sley_round_await(round, sley_host_rank(comm->hosts, (host + 1) % comm->hosts->count, 0),
                          comm->rank, SLEY_FLAG_FIRST);
    comm->transport->recall(&offload);
    return st;
}

sley_status sley_rung_give(const struct sley_round *round, const struct sley_rung *rung,
                           struct sley_parcel ours)
{
    return rung->swaps ? sley_round_send(round, rung->from, SLEY_FLAG_RUNGS + rung->depth, ours)
                       : SLEY_OK;
}

sley_status sley_rung_take(struct sley_round *round, const struct sley_rung *rung, int64_t offset,
                           int64_t bytes)
{
    int rank = round->call->comm->rank;
    int flag = SLEY_FLAG_RUNGS + rung->depth;
    struct sley_parcel theirs = {sley_round_at(round, rank, offset), offset, bytes, false};
    sley_status st = sley_round_await(round, rung->from, rank, flag);
    for (int i = 0; st == SLEY_OK && i < rung->heirs; i++)
        st = sley_round_send(round, rung->heir[i], flag, theirs);
    return st;
}

/* The blocks lie in a slot in the order of sley_hosts.ranks, so any range of hosts is one parcel.
 */
struct gathering {
    const void **blocks;
    const void *ours;
    int32_t offsets[SLEY_MAX_RANKS + 1];
};

static struct sley_parcel blocks_between(const struct gathering *job,
                                         const struct sley_round *round, int holder, int first,
                                         int end)
{
    return (struct sley_parcel){sley_round_at(round, holder, job->offsets[first]),
                                job->offsets[first], job->offsets[end] - job->offsets[first],
                                false};
}

static sley_status collect_host(const struct gathering *job, struct sley_round *round)
{
    const sley_comm *comm = round->call->comm;
    const uint16_t *start = &comm->hosts->start[comm->hosts->host_of[comm->rank]];
    for (int place = start[0] + 1; place < start[1]; place++) {
        int peer = comm->hosts->ranks[place];
        sley_status st = sley_round_await(round, peer, peer, SLEY_FLAG_OFFERED);
        if (st != SLEY_OK)
            return st;
        struct sley_parcel block = blocks_between(job, round, peer, place, place + 1);
        memcpy(sley_round_at(round, comm->rank, block.offset), block.data, block.bytes);
    }
    return SLEY_OK;
}

static sley_status lead_gathering(const struct gathering *job, struct sley_round *round)
{
    const sley_comm *comm = round->call->comm;
    const uint16_t *start = comm->hosts->start;
    const struct sley_ladder *ladder = &round->relay->host_ladder;
    sley_status st = collect_host(job, round);
    for (int i = 0; st == SLEY_OK && i < ladder->count; i++) {
        const struct sley_rung *rung = &ladder->rungs[i];
        struct sley_parcel halves[] = {
            blocks_between(job, round, comm->rank, start[rung->first], start[rung->middle]),
            blocks_between(job, round, comm->rank, start[rung->middle], start[rung->end])};
        st = sley_rung_give(round, rung, halves[rung->right]);
        if (st == SLEY_OK)
            st = sley_rung_take(round, rung, halves[!rung->right].offset,
                                halves[!rung->right].bytes);
    }
    return st == SLEY_OK ? sley_round_raise(round, SLEY_FLAG_SHARED) : st;
}

static sley_status gather(const void *arg, struct sley_round *round)
{
    const struct gathering *job = arg;
    const sley_comm *comm = round->call->comm;
    const struct sley_hosts *hosts = comm->hosts;
    int host = hosts->host_of[comm->rank];
    int leader = sley_host_rank(hosts, host, 0);
    int place = hosts->start[host] + hosts->local_of[comm->rank];
    struct sley_parcel own = blocks_between(job, round, comm->rank, place, place + 1);
    if (own.bytes > 0)
        memcpy(sley_round_at(round, comm->rank, own.offset), job->ours, own.bytes);
    for (int i = 0; job->blocks && i < comm->size; i++)
        job->blocks[hosts->ranks[i]] = sley_round_at(round, leader, job->offsets[i]);
    if (comm->rank == leader)
        return lead_gathering(job, round);
    sley_status st = sley_round_raise(round, SLEY_FLAG_OFFERED);
    return st == SLEY_OK ? sley_round_await(round, leader, leader, SLEY_FLAG_SHARED) : st;
}

sley_status sley_relay_gather(const struct sley_call *call, const void **blocks, const void *ours,
                              const int32_t *lengths)
{
    sley_comm *comm = call->comm;
    struct sley_relay *relay = NULL;
    sley_status st = sley_relay_get(comm, &relay);
    if (st != SLEY_OK)
        return st;
    struct gathering job;
    job.blocks = blocks;
    job.ours = ours;
    job.offsets[0] = 0;
    for (int i = 0; i < comm->size; i++)
        job.offsets[i + 1] = job.offsets[i] + (lengths ? lengths[comm->hosts->ranks[i]] : 0);
    return sley_relay_run(
        relay, call, &(struct sley_relay_plan){1, job.offsets[comm->size], {gather}, NULL}, &job);
}
