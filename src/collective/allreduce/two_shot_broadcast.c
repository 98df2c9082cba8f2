/* Two-shot, gathering by broadcast: an owner posts its results once, to all. */
#include "collective/allreduce/two_shot.h"

static sley_status reduce(const struct sley_run *run, const struct sley_chunk *chunk)
{
    sley_status st = sley_two_shot_reduce(run, chunk);
    int64_t bytes = sley_chunk_piece(chunk, run->rank).bytes;
    return st == SLEY_OK ? sley_run_post(run, &chunk->results, bytes, SLEY_TO_ALL) : st;
}

static sley_status take(const struct sley_run *run, const struct sley_chunk *chunk, int owner,
                        const void *posted)
{
    sley_run_deliver(run, sley_chunk_piece(chunk, owner), posted);
    return SLEY_OK;
}

static sley_status gather(const struct sley_run *run, const struct sley_chunk *chunk)
{
    return sley_two_shot_gather(run, chunk, take);
}

static sley_status run_broadcast(const struct sley_run *run)
{
    return sley_run_pipeline(run, (sley_stage_fn *const[]){sley_two_shot_scatter, reduce, gather},
                             3);
}

const struct sley_method sley_two_shot_broadcast = {run_broadcast, sley_two_shot_cost,
                                                    .spreads = true};
