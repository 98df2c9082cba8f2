/* Each rank owns a piece of every round's data, and has an agent in each other host:
 *
 *     fold      an agent adds up its host's subtrees for its client's piece, and sends them on
 *     settle    the owner joins the subtrees of all hosts, and sends the result to its agents
 *     deliver   every rank reads each piece from the slot of its owner or of that one's agent
 *
 * So a host sends each of its subtrees once and receives each result once, and its ranks share that
 * work evenly. A reduce-scatter ends when it has settled, and an allgather starts there. In a
 * broadcast, the root's host folds just the root's data.
 *
 * A slot has four areas, counted in cells of the longest piece. */
#include "collective/across/across.h"

#include <string.h>

struct job {
    const struct sley_flow *flow;
    const sley_comm *comm;
    const struct sley_hosts *hosts;
    const struct sley_subtrees *subtrees;
    const struct sley_blocks *blocks; /* that the ranks own; null if one block is cut up */
    bool broadcasts;
    int target; /* of the results: a rank, SLEY_FLOW_ALL or SLEY_FLOW_NONE */
    int rank, size, root, host, locals;
    int widening;
    int64_t cell;
    int64_t inputs;   /* a cell for each owner */
    int64_t results;  /* the same */
    int64_t incoming; /* the subtrees of each host */
    int64_t outgoing; /* this host's subtrees for each client */
};

/* Only subtrees of two ranks or more are widened. */
static int cells_a_rank(int widening)
{
    return (widening + 1) / 2;
}

int64_t sley_owners_room(int ranks, int widening)
{
    int64_t cells = ranks * (2 + 2 * (int64_t)cells_a_rank(widening));
    return sley_relay_capacity(ranks) / cells / SLEY_LINE * SLEY_LINE * ranks;
}

static int subtrees_flag(int host)
{
    return SLEY_FLAG_FIRST + host;
}

static int result_flag(const struct job *job, int owner)
{
    return SLEY_FLAG_FIRST + job->size + owner;
}

static int64_t result_offset(const struct job *job, int owner)
{
    return job->results + owner * job->cell;
}

static int64_t incoming_offset(const struct job *job, int host)
{
    return job->incoming + job->hosts->start[host] * job->cell * cells_a_rank(job->widening);
}

static int64_t term_bytes(const struct job *job, int ranks, int64_t bytes)
{
    return ranks > 1 ? bytes * job->widening : bytes;
}

static struct sley_extent piece_of(const struct job *job, const struct sley_round *round, int owner)
{
    if (job->blocks)
        return sley_extent_part(sley_block(job->blocks, owner), job->cell, round->index);
    struct sley_extent chunk = sley_extent_part((struct sley_extent){0, job->flow->longest},
                                                job->cell * job->size, round->index);
    return sley_extent_part(chunk, job->cell, owner);
}

/* The piece of `owner` in the input of a rank of this host. */
static const char *input_of(const struct job *job, const struct sley_round *round, int rank,
                            int owner)
{
    if (rank == job->rank)
        return (const char *)job->flow->src + piece_of(job, round, owner).offset;
    return sley_round_at(round, rank, job->inputs + owner * job->cell);
}

static bool has_root(const struct job *job, int host)
{
    return job->broadcasts && job->hosts->host_of[job->root] == host;
}

/* Show the other ranks of this host the pieces of the input that they need. */
static sley_status offer(const struct job *job, const struct sley_round *round)
{
    if (job->locals == 1)
        return SLEY_OK;
    for (int owner = 0; owner < job->size; owner++) {
        int64_t bytes = piece_of(job, round, owner).bytes;
        if (bytes > 0 &&
            (job->broadcasts || sley_agent_of(job->hosts, owner, job->host) != job->rank))
            memcpy(sley_round_at(round, job->rank, job->inputs + owner * job->cell),
                   input_of(job, round, job->rank, owner), bytes);
    }
    return sley_round_raise(round, SLEY_FLAG_OFFERED);
}

/* Add up each of this host's subtrees for `owner`, one after another at `out`. Returns the end. */
static char *add_subtrees(const struct job *job, const struct sley_round *round, int owner,
                          char *out)
{
    struct sley_term terms[SLEY_MAX_RANKS];
    int64_t bytes = piece_of(job, round, owner).bytes;
    for (int local = 0, ranks; local < job->locals; local += ranks) {
        int first = sley_host_rank(job->hosts, job->host, local);
        ranks = sley_subtree_at(job->subtrees, first);
        for (int i = 0; i < ranks; i++)
            terms[i] = (struct sley_term){input_of(job, round, first + i, owner), first + i, 1};
        sley_across_join(job->comm, job->flow, out, NULL, terms, ranks, bytes);
        out += term_bytes(job, ranks, bytes);
    }
    return out;
}

static sley_status fold(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    sley_status st = offer(job, round);
    for (int local = 0; st == SLEY_OK && local < job->locals; local++) {
        int peer = sley_host_rank(job->hosts, job->host, local);
        if (peer != job->rank)
            st = sley_round_await(round, peer, peer, SLEY_FLAG_OFFERED);
    }
    char *out = sley_round_at(round, job->rank, job->outgoing);
    for (int i = 0; st == SLEY_OK && i < sley_client_count(job->hosts, job->rank); i++) {
        int owner = sley_client_of(job->hosts, job->rank, i);
        struct sley_parcel parcel = {input_of(job, round, job->rank, owner),
                                     incoming_offset(job, job->host),
                                     piece_of(job, round, owner).bytes, false};
        if (job->locals > 1) {
            parcel.data = out;
            out = add_subtrees(job, round, owner, out);
            parcel.bytes = out - (const char *)parcel.data;
        }
        st = sley_round_send(round, owner, subtrees_flag(job->host), parcel);
    }
    return st;
}

static sley_status fold_root(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    if (!has_root(job, job->host))
        return SLEY_OK;
    sley_status st = job->rank == job->root
                         ? offer(job, round)
                         : sley_round_await(round, job->root, job->root, SLEY_FLAG_OFFERED);
    for (int i = 0; st == SLEY_OK && i < sley_client_count(job->hosts, job->rank); i++) {
        int owner = sley_client_of(job->hosts, job->rank, i);
        st = sley_round_send(round, owner, subtrees_flag(job->host),
                             (struct sley_parcel){input_of(job, round, job->root, owner),
                                                  result_offset(job, owner),
                                                  piece_of(job, round, owner).bytes, false});
    }
    return st;
}

static sley_status await_host(const struct job *job, struct sley_round *round, int host)
{
    return sley_round_await(round, sley_agent_of(job->hosts, job->rank, host), job->rank,
                            subtrees_flag(host));
}

/* Join this rank's piece from the inputs of its own host and the subtrees of the others. */
static sley_status join(const struct job *job, struct sley_round *round, void *dst, void *copy)
{
    const char *next[SLEY_MAX_RANKS]; /* of each host's subtrees */
    for (int host = 0; host < job->hosts->count; host++) {
        next[host] = sley_round_at(round, job->rank, incoming_offset(job, host));
        sley_status st = host == job->host ? SLEY_OK : await_host(job, round, host);
        if (st != SLEY_OK)
            return st;
    }
    struct sley_term terms[SLEY_MAX_RANKS];
    int64_t bytes = piece_of(job, round, job->rank).bytes;
    int count = 0;
    for (int first = 0; first < job->size; first += terms[count++].ranks) {
        int host = job->hosts->host_of[first];
        if (host == job->host) {
            terms[count] = (struct sley_term){input_of(job, round, first, job->rank), first, 1};
        } else {
            terms[count] =
                (struct sley_term){next[host], first, sley_subtree_at(job->subtrees, first)};
            next[host] += term_bytes(job, terms[count].ranks, bytes);
        }
    }
    sley_across_join(job->comm, job->flow, dst, copy, terms, count, bytes);
    return SLEY_OK;
}

/* Send this rank's piece to its agents. Its own host finds it in its slot, if it needs it. */
static sley_status spread(const struct job *job, const struct sley_round *round, const void *piece)
{
    int flag = result_flag(job, job->rank);
    int64_t bytes = piece_of(job, round, job->rank).bytes;
    sley_status st = sley_round_raise(round, flag);
    for (int i = 1; st == SLEY_OK && i < job->hosts->count; i++) {
        int host = (job->host + i) % job->hosts->count;
        st = sley_round_send(round, sley_agent_of(job->hosts, job->rank, host), flag,
                             (struct sley_parcel){piece, result_offset(job, job->rank),
                                                  has_root(job, host) ? 0 : bytes, false});
    }
    return st;
}

static char *own_result(const struct job *job, const struct sley_round *round)
{
    return sley_round_at(round, job->rank, result_offset(job, job->rank));
}

static sley_status settle_sum(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    struct sley_extent piece = piece_of(job, round, job->rank);
    char *dst = job->flow->dst;
    char *result = own_result(job, round);
    if (job->target == SLEY_FLOW_NONE)
        return join(job, round, dst + round->index * job->cell, NULL);
    if (job->target == job->rank)
        return join(job, round, dst + piece.offset, NULL);
    if (job->target == SLEY_FLOW_ALL) {
        sley_status st = join(job, round, dst + piece.offset, job->locals > 1 ? result : NULL);
        return st == SLEY_OK ? spread(job, round, dst + piece.offset) : st;
    }
    sley_status st = join(job, round, result, NULL);
    if (st != SLEY_OK)
        return st;
    if (job->hosts->host_of[job->target] == job->host)
        return sley_round_raise(round, result_flag(job, job->rank));
    return sley_round_send(
        round, job->target, result_flag(job, job->rank),
        (struct sley_parcel){result, result_offset(job, job->rank), piece.bytes, false});
}

static void put_piece(const struct job *job, const struct sley_round *round, int owner,
                      const void *data)
{
    struct sley_extent piece = piece_of(job, round, owner);
    char *dst = (char *)job->flow->dst + piece.offset;
    if (piece.bytes > 0 && dst != data)
        memcpy(dst, data, piece.bytes);
}

/* A rank that is alone in its host keeps results for nobody else. In place, one for a piece comes
 * only after its owner has had this rank's input for it. */
static bool put_on_arrival(const void *arg, const struct sley_round *round, int flag,
                           const void *data, int64_t bytes)
{
    const struct job *job = arg;
    int owner = job->broadcasts && flag == subtrees_flag(job->hosts->host_of[job->root])
                    ? job->rank
                    : flag - result_flag(job, 0);
    if (owner < 0 || bytes != piece_of(job, round, owner).bytes)
        return false;
    put_piece(job, round, owner, data);
    return true;
}

static sley_status settle_root(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    bool near = has_root(job, job->host);
    const char *piece = near ? input_of(job, round, job->root, job->rank) : own_result(job, round);
    sley_status st = near ? SLEY_OK : await_host(job, round, job->hosts->host_of[job->root]);
    if (st == SLEY_OK && sley_round_was_taken(round, subtrees_flag(job->hosts->host_of[job->root])))
        piece = (char *)job->flow->dst + piece_of(job, round, job->rank).offset;
    if (st == SLEY_OK)
        st = spread(job, round, piece);
    if (st == SLEY_OK)
        put_piece(job, round, job->rank, piece);
    return st;
}

static sley_status settle_own(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    const char *piece = (const char *)job->flow->src + round->index * job->cell;
    int64_t bytes = piece_of(job, round, job->rank).bytes;
    if (job->locals > 1 && bytes > 0)
        memcpy(own_result(job, round), piece, bytes);
    sley_status st = spread(job, round, piece);
    put_piece(job, round, job->rank, piece);
    return st;
}

static sley_status deliver(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    for (int i = 1; i < job->size; i++) {
        int owner = (job->rank + job->size - i) % job->size;
        bool sent_here = job->target == job->rank && job->hosts->host_of[owner] != job->host;
        int holder = sent_here ? job->rank : sley_agent_of(job->hosts, owner, job->host);
        sley_status st = sley_round_await(round, owner, holder, result_flag(job, owner));
        if (st != SLEY_OK)
            return st;
        if (sley_round_was_taken(round, result_flag(job, owner)))
            continue;
        put_piece(job, round, owner,
                  has_root(job, job->host)
                      ? input_of(job, round, job->root, owner)
                      : sley_round_at(round, holder, result_offset(job, owner)));
    }
    return SLEY_OK;
}

/* Say what the collective is, and give its stages. */
static struct sley_relay_plan describe(struct job *job)
{
    const struct sley_flow *flow = job->flow;
    enum sley_call_kind kind = flow->request.stamp.kind;
    if (kind == SLEY_CALL_BROADCAST) {
        job->broadcasts = true;
        return (struct sley_relay_plan){.stages = {fold_root, settle_root, deliver}};
    }
    if (!flow->reduces) {
        job->blocks = &flow->in;
        return (struct sley_relay_plan){.stages = {settle_own, NULL, deliver}};
    }
    job->widening = sley_widening(flow->request.stamp.op, flow->request.stamp.dtype);
    if (flow->spreads) {
        job->blocks = &flow->out;
        job->target = SLEY_FLOW_NONE;
    } else if (kind == SLEY_CALL_REDUCE) {
        job->target = job->root;
    }
    bool receives = job->target == SLEY_FLOW_ALL || job->target == job->rank;
    return (struct sley_relay_plan){.stages = {fold, settle_sum, receives ? deliver : NULL}};
}

sley_status sley_across_owners(struct sley_relay *relay, const struct sley_call *call,
                               const struct sley_flow *flow, int64_t chunk)
{
    const sley_comm *comm = call->comm;
    int host = comm->hosts->host_of[comm->rank];
    struct job job = {.flow = flow,
                      .comm = comm,
                      .hosts = comm->hosts,
                      .subtrees = &relay->subtrees,
                      .target = SLEY_FLOW_ALL,
                      .rank = comm->rank,
                      .size = comm->size,
                      .root = flow->request.stamp.root,
                      .host = host,
                      .locals = sley_host_size(comm->hosts, host),
                      .widening = 1};
    struct sley_relay_plan plan = describe(&job);
    int64_t each = sley_max(job.blocks ? flow->longest : sley_div_up(flow->longest, job.size), 1);
    int64_t most = sley_min(chunk, sley_owners_room(job.size, job.widening));
    job.cell = sley_round_up(sley_min(each, sley_div_up(most, job.size)), SLEY_LINE);
    int64_t area = job.size * job.cell;
    job.inputs = job.results + area;
    job.incoming = job.inputs + area;
    job.outgoing = job.incoming + area * cells_a_rank(job.widening);
    plan.bytes = flow->reduces ? job.outgoing + area * cells_a_rank(job.widening) : job.incoming;
    plan.rounds = sley_div_up(each, job.cell);
    plan.take = job.locals == 1 && plan.stages[2] ? put_on_arrival : NULL;
    return sley_relay_run(relay, call, &plan, &job);
}
