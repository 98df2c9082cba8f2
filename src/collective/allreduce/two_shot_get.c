/* Two-shot, gathering by get: an owner says only that its results are ready, and each peer fetches
 * them straight into its own buffer. */
#include "collective/allreduce/two_shot.h"

static sley_status reduce(const struct sley_run *run, const struct sley_chunk *chunk)
{
    sley_status st = sley_two_shot_reduce(run, chunk);
    return st == SLEY_OK ? sley_run_post(run, &chunk->results, 0, SLEY_TO_ALL) : st;
}

static sley_status take(const struct sley_run *run, const struct sley_chunk *chunk, int owner,
                        const void *posted)
{
    const struct sley_region *bulk = &run->exchange->bulk;
    struct sley_stretch piece = sley_chunk_piece(chunk, owner);
    if (!sley_region_is_direct(bulk, owner) && piece.bytes > 0)
        return sley_region_get(bulk, piece.dst, owner, sley_run_offset(run, &chunk->results),
                               piece.bytes);
    sley_run_deliver(run, piece, posted);
    return SLEY_OK;
}

static sley_status gather(const struct sley_run *run, const struct sley_chunk *chunk)
{
    return sley_two_shot_gather(run, chunk, take);
}

static sley_status run_get(const struct sley_run *run)
{
    sley_status st =
        sley_run_pipeline(run, (sley_stage_fn *const[]){sley_two_shot_scatter, reduce, gather}, 3);
    /* A get over a network needs its target, which may leave as soon as this call returns. */
    return st == SLEY_OK && run->call->comm->news ? sley_exchange_sync(run->call) : st;
}

const struct sley_method sley_two_shot_get = {run_get, sley_two_shot_cost, .spreads = true};
