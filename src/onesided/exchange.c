#include "onesided/exchange.h"

#include "onesided/relay.h"

#define SLOTS 3

/* Up to this many ranks each look at all the others; more report to rank 0, which answers. */
#define FLAT_SYNC_RANKS 16

/* A rank's flags are a box for each lane and slot: a flag, then the data in line. Its own outboxes
 * come first. Without pointers to peers, a set of inboxes for each rank follows. */
#define BOX_SET_BYTES (SLEY_LANES * SLOTS * SLEY_APART)

/* Its bulk is counted in pieces: the partial outboxes, of a piece for each rank; the result
 * outboxes, of one; and, without pointers to peers, an inbox for each rank, lane and slot. */
static int64_t bulk_pieces(const sley_comm *comm)
{
    return SLOTS * (comm->size + 1 + (comm->transport ? SLEY_LANES * comm->size : 0));
}

static int64_t capacity_of(const sley_comm *comm)
{
    return comm->control->buffers[SLEY_BUFFER_STAGING];
}

static int64_t piece_of(const sley_comm *comm)
{
    return sley_round_up(sley_div_up(capacity_of(comm), comm->size), SLEY_APART);
}

static int64_t flags_stride(const sley_comm *comm)
{
    return BOX_SET_BYTES * (comm->transport ? 1 + comm->size : 1);
}

static int64_t bulk_stride(const sley_comm *comm)
{
    return sley_round_up(bulk_pieces(comm) * piece_of(comm), SLEY_SEGMENT_UNIT);
}

static int64_t bulk_offset(const sley_comm *comm)
{
    return sley_control_bytes(comm->size) + sley_region_span(comm, flags_stride(comm));
}

int64_t sley_exchange_end(const sley_comm *comm)
{
    return bulk_offset(comm) + sley_region_span(comm, bulk_stride(comm));
}

static void exchange_destroy(struct sley_part *part)
{
    struct sley_exchange *exchange = (struct sley_exchange *)part;
    sley_region_unmap(&exchange->bulk);
    sley_region_unmap(&exchange->flags);
}

static sley_status exchange_create(struct sley_part **part, sley_comm *comm)
{
    struct sley_exchange *exchange =
        sley_part_alloc(comm, SLEY_PART_EXCHANGE, sizeof *exchange, "staging");
    if (!exchange)
        return SLEY_ENOMEM;
    exchange->part.destroy = exchange_destroy;
    exchange->capacity = capacity_of(comm);
    exchange->piece = piece_of(comm);
    sley_subtrees_find(&exchange->subtrees, comm->hosts);
    sley_status st =
        sley_region_map(&exchange->flags, comm, sley_control_bytes(comm->size), flags_stride(comm));
    if (st == SLEY_OK)
        st = sley_region_reserve(&exchange->flags);
    if (st == SLEY_OK)
        st = sley_region_map(&exchange->bulk, comm, bulk_offset(comm), bulk_stride(comm));
    if (st != SLEY_OK) {
        exchange_destroy(&exchange->part);
        return st;
    }
    *part = &exchange->part;
    return SLEY_OK;
}

sley_status sley_exchange_get(sley_comm *comm, struct sley_exchange **out, bool bulk)
{
    struct sley_part *part = NULL;
    sley_status st = sley_comm_part(comm, &part, SLEY_PART_EXCHANGE, exchange_create);
    if (st != SLEY_OK)
        return st;
    struct sley_exchange *exchange = (struct sley_exchange *)part;
    if (bulk && !atomic_load(&exchange->reserved)) {
        st = sley_region_reserve(&exchange->bulk);
        if (st != SLEY_OK)
            return st;
        atomic_store(&exchange->reserved, true);
    }
    *out = exchange;
    return SLEY_OK;
}

/* In these three, `from` is the rank whose inbox is meant, or OUTBOX. */
#define OUTBOX (-1)

static int64_t flag_offset(const struct sley_step *step, int from)
{
    return (from + 1) * BOX_SET_BYTES + (step->lane * SLOTS + step->number % SLOTS) * SLEY_APART;
}

static int64_t data_offset(const struct sley_exchange *exchange, const struct sley_step *step,
                           int from)
{
    if (step->in_line)
        return flag_offset(step, from) + (int64_t)sizeof(uint64_t);
    int64_t size = exchange->flags.comm->size;
    int64_t slot = (int64_t)(step->number % SLOTS);
    if (from == OUTBOX)
        return (step->lane == SLEY_LANE_PARTIALS ? slot * size : SLOTS * size + slot) *
               exchange->piece;
    return (SLOTS * (size + 1 + from * SLEY_LANES + step->lane) + slot) * exchange->piece;
}

static const struct sley_region *data_region(const struct sley_exchange *exchange,
                                             const struct sley_step *step)
{
    return step->in_line ? &exchange->flags : &exchange->bulk;
}

void *sley_exchange_outbox(const struct sley_exchange *exchange, const struct sley_step *step)
{
    return sley_region_at(data_region(exchange, step), exchange->flags.comm->rank,
                          data_offset(exchange, step, OUTBOX));
}

/* What the outbox of a rank of this host has for `reader`. */
static char *piece_for(const struct sley_exchange *exchange, const struct sley_step *step, int rank,
                       int reader)
{
    return sley_region_at(data_region(exchange, step), rank,
                          data_offset(exchange, step, OUTBOX) + reader * step->share);
}

/* All that a post of `bytes` has for `reader`. */
static struct sley_portion all_for(const struct sley_step *step, int64_t bytes, int reader)
{
    return (struct sley_portion){0, step->share ? sley_exchange_piece(bytes, step->share, reader)
                                                : bytes};
}

/* Send from the outbox of `rank`, which is in this host, in its name. */
static sley_status send_to(const struct sley_exchange *exchange, const struct sley_call *call,
                           const struct sley_step *step, struct sley_portion portion, int rank,
                           int peer)
{
    return sley_region_post(
        &(struct sley_region_post){.data = data_region(exchange, step),
                                   .flags = &exchange->flags,
                                   .data_offset = data_offset(exchange, step, rank) + portion.begin,
                                   .flag_offset = flag_offset(step, rank),
                                   .src = piece_for(exchange, step, rank, peer) + portion.begin,
                                   .bytes = portion.end - portion.begin,
                                   .value = sley_call_flag(call, (uint32_t)step->number),
                                   .lent = true},
        peer);
}

sley_status sley_exchange_post(const struct sley_exchange *exchange, const struct sley_call *call,
                               const struct sley_step *step, int64_t bytes, int to)
{
    const sley_comm *comm = call->comm;
    sley_status st = SLEY_OK;
    /* Each rank starts with its neighbour, so that they do not all send to the same one. */
    for (int i = 1; comm->transport && st == SLEY_OK && i < comm->size; i++) {
        int peer = (comm->rank + i) % comm->size;
        if ((to == SLEY_TO_ALL || to == peer) && !sley_region_is_direct(&exchange->flags, peer))
            st = send_to(exchange, call, step, all_for(step, bytes, peer), comm->rank, peer);
    }
    if (st != SLEY_OK)
        return st;
    return sley_region_signal(&exchange->flags, comm->rank, flag_offset(step, OUTBOX),
                              sley_call_flag(call, (uint32_t)step->number), false);
}

/* Wait until `sender` has filled a box of `holder`, which is in this host. */
static sley_status await_box(const struct sley_exchange *exchange, const struct sley_call *call,
                             const struct sley_step *step, int sender, int holder, int box,
                             const void **data, int64_t *since_ns)
{
    if (data)
        *data = box == OUTBOX ? piece_for(exchange, step, holder, call->comm->rank)
                              : sley_region_at(data_region(exchange, step), holder,
                                               data_offset(exchange, step, box));
    return sley_call_await(call, sender,
                           sley_region_at(&exchange->flags, holder, flag_offset(step, box)),
                           (uint32_t)step->number, holder, since_ns);
}

sley_status sley_exchange_await(const struct sley_exchange *exchange, const struct sley_call *call,
                                const struct sley_step *step, int from, const void **data,
                                int64_t *since_ns)
{
    bool direct = sley_region_is_direct(&exchange->flags, from);
    return await_box(exchange, call, step, from, direct ? from : call->comm->rank,
                     direct ? OUTBOX : from, data, since_ns);
}

sley_status sley_exchange_await_all(const struct sley_exchange *exchange,
                                    const struct sley_call *call, const struct sley_step *step,
                                    const void **data)
{
    int64_t since_ns = 0;
    sley_status st = SLEY_OK;
    for (int from = 0; st == SLEY_OK && from < call->comm->size; from++)
        st = sley_exchange_await(exchange, call, step, from, data ? &data[from] : NULL, &since_ns);
    return st;
}

static bool is_elsewhere(const sley_comm *comm, int rank)
{
    return comm->hosts->host_of[rank] != comm->hosts->host_of[comm->rank];
}

sley_status sley_exchange_publish(const struct sley_exchange *exchange,
                                  const struct sley_call *call, const struct sley_step *step,
                                  int64_t bytes, const struct sley_portion *wanted)
{
    const struct sley_hosts *hosts = call->comm->hosts;
    int rank = call->comm->rank;
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < hosts->count; i++) {
        int host = (hosts->host_of[rank] + i) % hosts->count;
        int agent = sley_agent_of(hosts, rank, host);
        st = send_to(exchange, call, step, wanted ? wanted[host] : all_for(step, bytes, agent),
                     rank, agent);
    }
    if (st != SLEY_OK)
        return st;
    return sley_exchange_post(exchange, call, step, bytes, hosts->count > 1 ? rank : SLEY_TO_ALL);
}

sley_status sley_exchange_await_published(const struct sley_exchange *exchange,
                                          const struct sley_call *call,
                                          const struct sley_step *step, int from, const void **data,
                                          int64_t *since_ns)
{
    const sley_comm *comm = call->comm;
    if (!is_elsewhere(comm, from))
        return sley_exchange_await(exchange, call, step, from, data, since_ns);
    int agent = sley_agent_of(comm->hosts, from, comm->hosts->host_of[comm->rank]);
    return await_box(exchange, call, step, from, agent, from, data, since_ns);
}

/* Add up a subtree's pieces for `owner`, and send the sum as its first rank's. Only the owner's
 * agent touches those pieces, so the sum can take the place of the first. */
static sley_status send_subtree(const struct sley_exchange *exchange, const struct sley_call *call,
                                const struct sley_step *step, int64_t bytes, int first, int owner)
{
    const void *pieces[SLEY_MAX_RANKS];
    struct sley_reduction sum = {.dst = piece_for(exchange, step, first, owner),
                                 .dst_dtype = SLEY_F32,
                                 .src_dtype = SLEY_F32,
                                 .op = SLEY_SUM,
                                 .sources = sley_subtree_at(&exchange->subtrees, first),
                                 .src = pieces,
                                 .count = sley_exchange_piece(bytes, step->share, owner) /
                                          sizeof(float)};
    for (int i = 0; i < sum.sources; i++)
        pieces[i] = piece_for(exchange, step, first + i, owner);
    if (sum.sources > 1)
        sley_reduce_local(call->comm->family, &sum);
    return send_to(exchange, call, step, all_for(step, bytes, owner), first, owner);
}

sley_status sley_exchange_post_sums(const struct sley_exchange *exchange,
                                    const struct sley_call *call, const struct sley_step *step,
                                    int64_t bytes)
{
    const struct sley_hosts *hosts = call->comm->hosts;
    int rank = call->comm->rank;
    if (hosts->count == 1)
        return sley_exchange_post(exchange, call, step, bytes, SLEY_TO_ALL);
    int host = hosts->host_of[rank];
    int clients = sley_client_count(hosts, rank);
    int64_t since_ns = 0;
    sley_status st = sley_exchange_post(exchange, call, step, bytes, rank);
    for (int local = 0, ranks; clients > 0 && local < sley_host_size(hosts, host); local += ranks) {
        int first = sley_host_rank(hosts, host, local);
        ranks = sley_subtree_at(&exchange->subtrees, first);
        for (int i = 0; st == SLEY_OK && i < ranks; i++)
            st = sley_exchange_await(exchange, call, step, first + i, NULL, &since_ns);
        for (int i = 0; st == SLEY_OK && i < clients; i++)
            st = send_subtree(exchange, call, step, bytes, first, sley_client_of(hosts, rank, i));
    }
    return st;
}

sley_status sley_exchange_await_sums(const struct sley_exchange *exchange,
                                     const struct sley_call *call, const struct sley_step *step,
                                     struct sley_term *terms, int *count)
{
    const sley_comm *comm = call->comm;
    int64_t since_ns = 0;
    sley_status st = SLEY_OK;
    *count = 0;
    for (int first = 0; st == SLEY_OK && first < comm->size; first += terms[(*count)++].ranks) {
        struct sley_term *term = &terms[*count];
        *term = (struct sley_term){.first = first, .ranks = 1};
        if (!is_elsewhere(comm, first)) {
            st = sley_exchange_await(exchange, call, step, first, &term->data, &since_ns);
            continue;
        }
        term->ranks = sley_subtree_at(&exchange->subtrees, first);
        int agent = sley_agent_of(comm->hosts, comm->rank, comm->hosts->host_of[first]);
        st = await_box(exchange, call, step, agent, comm->rank, first, &term->data, &since_ns);
    }
    return st;
}

sley_status sley_exchange_sync(const struct sley_call *call)
{
    sley_comm *comm = call->comm;
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_comm_flush_within(comm, call->timeout_us);
    if (st == SLEY_OK && comm->hosts->count > 1)
        return sley_relay_gather(call, NULL, NULL, NULL);
    if (st == SLEY_OK)
        st = sley_exchange_get(comm, &exchange, false);
    if (st != SLEY_OK)
        return st;
    bool flat = comm->size <= FLAT_SYNC_RANKS;
    struct sley_step arrive = {SLEY_LANE_PARTIALS, ++exchange->steps[SLEY_LANE_PARTIALS], true, 0};
    st = sley_exchange_post(exchange, call, &arrive, 0, flat ? SLEY_TO_ALL : 0);
    if (st == SLEY_OK && (flat || comm->rank == 0))
        st = sley_exchange_await_all(exchange, call, &arrive, NULL);
    if (st != SLEY_OK || flat)
        return st;

    struct sley_step leave = {SLEY_LANE_RESULTS, ++exchange->steps[SLEY_LANE_RESULTS], true, 0};
    if (comm->rank == 0)
        return sley_exchange_post(exchange, call, &leave, 0, SLEY_TO_ALL);
    return sley_exchange_await(exchange, call, &leave, 0, NULL, &(int64_t){0});
}
