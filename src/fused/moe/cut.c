#include "fused/moe/cut.h"

#include "base/fpmode.h"

/* Less than this is done before other threads could start. */
#define SHARED_BYTES (64 << 10)

/* Within a host, a lone thread's rounds take only this much, so that all the slots fit its cache.
 * Each rank adds a flag to every round, so with many of them rounds are longer. */
#define SHORT_ROUND_BYTES (128 << 10)
#define ROUND_BYTES_A_RANK (32 << 10)

static int64_t round_bytes(const sley_moe *moe, int64_t room)
{
    const sley_comm *comm = moe->comm;
    if (moe->rounds->hosts.count > 1 || comm->control->most_threads > 1)
        return room;
    return sley_min(room, sley_max(SHORT_ROUND_BYTES, comm->size * ROUND_BYTES_A_RANK));
}

struct sley_moe_cut sley_moe_cut(const sley_moe_route *route, struct sley_moe_load load)
{
    struct sley_moe_cut cut = {load.width, .tokens = 1, .strips = 1, .pitch = SLEY_LINE,
                               .rounds = 1};
    if (load.width == 0 || route->most_tokens == 0)
        return cut;
    int64_t widest = load.room / load.rows / SLEY_LINE * SLEY_LINE - load.extra;
    cut.columns = sley_min(load.width, widest / load.element_bytes);
    cut.strips = sley_div_up(load.width, cut.columns);
    cut.pitch = sley_round_up(cut.columns * load.element_bytes + load.extra, SLEY_LINE);
    if (cut.strips == 1)
        cut.tokens = sley_max(round_bytes(route->moe, load.room) / load.rows / cut.pitch, 1);
    cut.rounds = sley_div_up(route->most_tokens, cut.tokens) * cut.strips;
    return cut;
}

struct sley_moe_piece sley_moe_piece(const sley_moe_route *route, const struct sley_moe_cut *cut,
                                     int64_t round)
{
    int64_t first = round / cut->strips * cut->tokens;
    int64_t column = round % cut->strips * cut->columns;
    return (struct sley_moe_piece){first, first + cut->tokens,
                                   sley_max(first, sley_min(first + cut->tokens, route->tokens)),
                                   column, sley_min(cut->columns, cut->width - column)};
}

int64_t sley_moe_advance(sley_moe_route *route, const struct sley_moe_piece *piece)
{
    const struct sley_moe_arrival *arrivals = route->arrivals.data;
    int64_t count = 0;
    for (int r = 0; r < route->moe->comm->size; r++) {
        struct sley_moe_peer *peer = &route->peers[r];
        if (piece->column == 0)
            peer->begin = peer->end = piece->first == 0 ? peer->first : peer->end;
        while (peer->end < peer->first + peer->count && arrivals[peer->end].token < piece->end)
            peer->end++;
        count += peer->end - peer->begin;
    }
    return count;
}

struct work {
    sley_moe_work_fn *fn;
    void *arg;
    int threads;
};

static void do_share(void *arg, int thread)
{
    const struct work *work = arg;
    sley_fpmode mode = sley_fpmode_enter();
    work->fn(work->arg, thread, work->threads);
    sley_fpmode_leave(mode);
}

void sley_moe_share(const sley_moe *moe, int64_t bytes, sley_moe_work_fn *fn, void *arg)
{
    const sley_comm *comm = moe->comm;
    if (bytes >= SHARED_BYTES)
        sley_team_run(moe->team, do_share,
                      &(struct work){fn, arg, sley_comm_member(comm, comm->rank)->threads});
    else if (bytes > 0)
        do_share(&(struct work){fn, arg, 1}, 0);
}
