/* Recursive doubling on the pairwise tree. The lowest rank of each subtree that lies in one host
 * adds it up. These leaders climb the tree, swapping halves at each node, so all reach the result.
 *
 * A slot is a row of cells that each hold a partial result: the input, the result, and for each
 * depth the values of our half and of the other. */
#include "collective/across/across.h"

#include "base/fpmode.h"

#include <string.h>

enum {
    INPUT,
    RESULT,
    HALVES
};

struct job {
    _Atomic int64_t *given; /* the rounds whose first half this rank has sent */
    const struct sley_flow *flow;
    const sley_comm *comm;
    const struct sley_ladder *ladder;
    int leader, ranks; /* of this rank's subtree */
    int widening;
    int64_t bytes, chunk, cell;
    struct sley_extent kept; /* of the result, by this rank */
    int root;                /* the one rank that wants the result, or SLEY_FLOW_ALL */
};

static int cells_of(int ranks)
{
    return HALVES + 2 * sley_tree_depth(ranks);
}

int64_t sley_doubling_room(int ranks, int widening)
{
    return sley_relay_capacity(ranks) / cells_of(ranks) / widening / SLEY_LINE * SLEY_LINE;
}

static int64_t half_offset(const struct job *job, const struct sley_rung *rung, bool ours)
{
    return (HALVES + 2 * rung->depth + ours) * job->cell;
}

static char *own_cell(const struct job *job, const struct sley_round *round, int cell)
{
    return sley_round_at(round, job->comm->rank, cell * job->cell);
}

static struct sley_extent chunk_of(const struct job *job, const struct sley_round *round)
{
    return sley_extent_part((struct sley_extent){0, job->bytes}, job->chunk, round->index);
}

static const char *input_of(const struct job *job, const struct sley_round *round)
{
    return (const char *)job->flow->src + chunk_of(job, round).offset;
}

static char *half_at(const struct job *job, const struct sley_round *round,
                     const struct sley_rung *rung, bool ours)
{
    return sley_round_at(round, job->comm->rank, half_offset(job, rung, ours));
}

static struct sley_term half_of(const struct job *job, const struct sley_round *round,
                                const struct sley_rung *rung, bool ours)
{
    bool right = rung->right == ours;
    struct sley_term term = {half_at(job, round, rung, ours), right ? rung->middle : rung->first,
                             right ? rung->end - rung->middle : rung->middle - rung->first};
    if (ours && term.ranks == 1)
        term.data = input_of(job, round);
    return term;
}

static bool has_root(const struct job *job, int first, int ranks)
{
    return job->root >= first && job->root < first + ranks;
}

/* Once the root is under a node, only its own leader has any use for the sums. */
static bool joins_at(const struct job *job, const struct sley_rung *rung)
{
    return !has_root(job, rung->first, rung->end - rung->first) ||
           has_root(job, job->leader, job->ranks);
}

/* Of a half, as it travels. */
static int64_t bytes_of(const struct job *job, const struct sley_round *round,
                        struct sley_term term)
{
    if (has_root(job, term.first, term.ranks))
        return 0;
    return chunk_of(job, round).bytes * (term.ranks > 1 ? job->widening : 1);
}

static sley_status give(const struct job *job, const struct sley_round *round,
                        const struct sley_rung *rung)
{
    struct sley_term ours = half_of(job, round, rung, true);
    bool in_place = ours.ranks == 1 && (char *)job->flow->src + job->kept.offset == job->flow->dst;
    return sley_rung_give(round, rung,
                          (struct sley_parcel){ours.data, half_offset(job, rung, false),
                                               bytes_of(job, round, ours), in_place});
}

static sley_status add_subtree(const struct job *job, struct sley_round *round, void *sum)
{
    struct sley_term terms[SLEY_MAX_RANKS];
    terms[0] = (struct sley_term){input_of(job, round), job->leader, 1};
    for (int i = 1; i < job->ranks; i++) {
        int peer = job->leader + i;
        sley_status st = sley_round_await(round, peer, peer, SLEY_FLAG_OFFERED);
        if (st != SLEY_OK)
            return st;
        terms[i] = (struct sley_term){sley_round_at(round, peer, INPUT * job->cell), peer, 1};
    }
    sley_across_join(job->comm, job->flow, sum, NULL, terms, job->ranks,
                     chunk_of(job, round).bytes);
    return SLEY_OK;
}

static bool keeps_all(const struct job *job)
{
    return job->kept.bytes == job->bytes;
}

/* Make our half of the next rung, or at the top the result. */
static void join_halves(const struct job *job, const struct sley_round *round,
                        const struct sley_rung *rung, const void *theirs)
{
    struct sley_extent chunk = chunk_of(job, round);
    struct sley_term halves[2];
    halves[rung->right] = half_of(job, round, rung, true);
    halves[!rung->right] = half_of(job, round, rung, false);
    halves[!rung->right].data = theirs;
    char *dst =
        rung->depth > 0 ? half_at(job, round, rung + 1, true) : own_cell(job, round, RESULT);
    char *copy = NULL;
    if (rung->depth == 0 && keeps_all(job)) {
        copy = job->ranks > 1 ? dst : NULL;
        dst = (char *)job->flow->dst + chunk.offset;
    }
    sley_across_join(job->comm, job->flow, dst, copy, halves, 2, chunk.bytes);
}

/* Join the first half that a leader receives, unless it must pass that on. */
static bool join_on_arrival(const void *arg, const struct sley_round *round, int flag,
                            const void *data, int64_t bytes)
{
    const struct job *job = arg;
    const struct sley_rung *first = job->ladder->rungs;
    if (round->index >= atomic_load(job->given) || flag != SLEY_FLAG_RUNGS + first->depth ||
        first->heirs > 0 || !joins_at(job, first) ||
        bytes != bytes_of(job, round, half_of(job, round, first, false)))
        return false;
    sley_fpmode mode = sley_fpmode_enter();
    join_halves(job, round, first, data);
    sley_fpmode_leave(mode);
    return true;
}

static sley_status set_out(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    if (job->comm->rank != job->leader) {
        if (job->bytes > 0)
            memcpy(own_cell(job, round, INPUT), input_of(job, round), chunk_of(job, round).bytes);
        return sley_round_raise(round, SLEY_FLAG_OFFERED);
    }
    const struct sley_rung *first = job->ladder->rungs;
    sley_status st =
        job->ranks == 1 ? SLEY_OK : add_subtree(job, round, half_at(job, round, first, true));
    if (st == SLEY_OK)
        st = give(job, round, first);
    if (st == SLEY_OK)
        atomic_store(job->given, round->index + 1);
    return st;
}

static void keep(const struct job *job, const struct sley_round *round, const char *result)
{
    struct sley_extent chunk = chunk_of(job, round);
    int64_t begin = sley_max(chunk.offset, job->kept.offset);
    int64_t end = sley_min(chunk.offset + chunk.bytes, job->kept.offset + job->kept.bytes);
    if (begin < end)
        memcpy((char *)job->flow->dst + (begin - job->kept.offset), result + (begin - chunk.offset),
               end - begin);
}

static sley_status climb(const struct job *job, struct sley_round *round)
{
    for (int i = 0; i < job->ladder->count; i++) {
        const struct sley_rung *rung = &job->ladder->rungs[i];
        struct sley_term theirs = half_of(job, round, rung, false);
        sley_status st = i > 0 ? give(job, round, rung) : SLEY_OK;
        if (st == SLEY_OK)
            st = sley_rung_take(round, rung, half_offset(job, rung, false),
                                bytes_of(job, round, theirs));
        if (st != SLEY_OK)
            return st;
        if (joins_at(job, rung) && !sley_round_was_taken(round, SLEY_FLAG_RUNGS + rung->depth))
            join_halves(job, round, rung, theirs.data);
    }
    sley_status st = job->ranks > 1 ? sley_round_raise(round, SLEY_FLAG_SHARED) : SLEY_OK;
    if (!keeps_all(job))
        keep(job, round, own_cell(job, round, RESULT));
    return st;
}

static sley_status arrive(const void *arg, struct sley_round *round)
{
    const struct job *job = arg;
    if (job->comm->rank == job->leader)
        return climb(job, round);
    sley_status st = sley_round_await(round, job->leader, job->leader, SLEY_FLAG_SHARED);
    if (st == SLEY_OK)
        keep(job, round, sley_round_at(round, job->leader, RESULT * job->cell));
    return st;
}

sley_status sley_across_doubling(struct sley_relay *relay, const struct sley_call *call,
                                 const struct sley_flow *flow, int64_t chunk)
{
    const sley_comm *comm = call->comm;
    _Atomic int64_t given = 0;
    struct job job = {.given = &given,
                      .flow = flow,
                      .comm = comm,
                      .ladder = &relay->subtree_ladder,
                      .leader = relay->subtrees.first[relay->subtrees.of[comm->rank]],
                      .widening = sley_widening(flow->request.stamp.op, flow->request.stamp.dtype),
                      .bytes = flow->longest * (flow->spreads ? comm->size : 1),
                      .kept = {flow->spreads ? comm->rank * flow->longest : 0,
                               sley_block(&flow->in, comm->rank).bytes}};
    job.ranks = sley_subtree_at(&relay->subtrees, job.leader);
    job.chunk = sley_min(sley_round_up(sley_max(sley_min(chunk, job.bytes), 1), SLEY_LINE),
                         sley_doubling_room(comm->size, job.widening));
    job.cell = job.chunk * job.widening;
    job.root = flow->out.of;
    struct sley_relay_plan plan = {.rounds = sley_max(sley_div_up(job.bytes, job.chunk), 1),
                                   .bytes = cells_of(comm->size) * job.cell,
                                   .stages = {set_out, arrive}};
    /* The caller's function might hold up the network for long. */
    plan.take = flow->request.stamp.op == SLEY_OP_CUSTOM ? NULL : join_on_arrival;
    return sley_relay_run(relay, call, &plan, &job);
}
