/* Two-shot, gathering by put: an owner writes its results over the inputs that it has just read in
 * each peer's outbox. A cache line then carries data each time that it changes cores, whereas in
 * the other forms a writer must first take it back from its last reader. */
#include "collective/allreduce/two_shot.h"

static sley_status put(const struct sley_run *run, int peer, int64_t offset, const void *results,
                       int64_t bytes)
{
    const struct sley_region *bulk = &run->exchange->bulk;
    if (!sley_region_is_direct(bulk, peer))
        return sley_region_put(bulk, peer, offset, results, bytes);
    void *place = sley_region_at(bulk, peer, offset);
    if (place != results)
        sley_run_stage(run, place, results, bytes);
    return SLEY_OK;
}

static sley_status reduce(const struct sley_run *run, const struct sley_chunk *chunk)
{
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = sley_two_shot_collect(run, chunk, inputs);
    if (st != SLEY_OK)
        return st;
    const struct sley_region *bulk = &run->exchange->bulk;
    struct sley_stretch piece = sley_chunk_piece(chunk, run->rank);
    int64_t offset = sley_run_offset(run, &chunk->partials) + run->rank * chunk->share;
    /* The reduction itself serves one peer, if there is a pointer to it. */
    int next = (run->rank + 1) % run->ranks;
    void *results =
        sley_region_at(bulk, sley_region_is_direct(bulk, next) ? next : run->rank, offset);
    sley_run_reduce(run, piece, results, inputs);
    for (int i = 1; st == SLEY_OK && piece.bytes > 0 && i < run->ranks; i++)
        st = put(run, (run->rank + i) % run->ranks, offset, results, piece.bytes);
    return st == SLEY_OK ? sley_run_post(run, &chunk->results, 0, SLEY_TO_ALL) : st;
}

static sley_status take(const struct sley_run *run, const struct sley_chunk *chunk, int owner,
                        const void *posted)
{
    (void)posted;
    const char *outbox = sley_exchange_outbox(run->exchange, &chunk->partials);
    sley_run_deliver(run, sley_chunk_piece(chunk, owner), outbox + owner * chunk->share);
    return SLEY_OK;
}

static sley_status gather(const struct sley_run *run, const struct sley_chunk *chunk)
{
    return sley_two_shot_gather(run, chunk, take);
}

static sley_status run_put(const struct sley_run *run)
{
    return sley_run_pipeline(run, (sley_stage_fn *const[]){sley_two_shot_scatter, reduce, gather},
                             3);
}

static struct sley_cost cost(const struct sley_load *load)
{
    struct sley_cost cost = sley_two_shot_cost(load);
    double others = (load->ranks - 1) / load->ranks;
    cost.busiest = cost.mean = 2 * others * load->peer + (1 + others) * load->copy;
    return cost;
}

const struct sley_method sley_two_shot_put = {run_put, cost, .spreads = true};
