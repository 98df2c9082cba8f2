#include "collective/allreduce/run.h"

/* Chunks and shares are multiples of this, so they hold whole elements. Widened, it still fits the
 * smallest piece of staging. */
#define GRAIN 32

sley_status sley_run_open(struct sley_run *run, const struct sley_call *call,
                          const struct sley_allreduce *job, const sley_choice *choice)
{
    sley_comm *comm = call->comm;
    run->call = call;
    run->job = job;
    run->rank = comm->rank;
    run->ranks = comm->size;
    run->in_line = choice->protocol == SLEY_PROTOCOL_LINE;
    /* In place, the lines have just been read, so there is no read to save. */
    run->streaming = choice->protocol == SLEY_PROTOCOL_STREAMING && job->dst != job->src;
    sley_status st = sley_exchange_get(comm, &run->exchange, !run->in_line);
    if (st != SLEY_OK)
        return st;

    const struct sley_method *method = sley_method_of(choice->algorithm);
    run->widening = sley_method_widening(method, job->dtype);
    run->most_share = method->widens ? run->exchange->piece / run->widening : run->exchange->piece;
    run->chunk_bytes = sley_min(sley_round_up(choice->chunk_bytes, GRAIN),
                                run->most_share * (method->spreads ? comm->size : 1));
    return sley_channels_open(&run->channels, comm, choice->channels);
}

struct sley_chunk sley_run_chunk(const struct sley_run *run, int64_t index)
{
    const uint64_t *steps = run->exchange->steps;
    int64_t start = index * run->chunk_bytes;
    int64_t bytes = sley_min(run->chunk_bytes, run->job->bytes - start);
    return (struct sley_chunk){
        .whole = {(const char *)run->job->src + start, (char *)run->job->dst + start, bytes},
        .share = sley_min(sley_exchange_share(run->exchange, bytes), run->most_share),
        .partials = {SLEY_LANE_PARTIALS, steps[SLEY_LANE_PARTIALS] + 1 + index, run->in_line, 0},
        .results = {SLEY_LANE_RESULTS, steps[SLEY_LANE_RESULTS] + 1 + index, run->in_line, 0}};
}

struct sley_stretch sley_chunk_piece(const struct sley_chunk *chunk, int owner)
{
    int64_t start = sley_min(owner * chunk->share, chunk->whole.bytes);
    return (struct sley_stretch){chunk->whole.src + start, chunk->whole.dst + start,
                                 sley_min(chunk->share, chunk->whole.bytes - start)};
}

sley_status sley_run_pipeline(const struct sley_run *run, sley_stage_fn *const *stages, int count)
{
    int64_t chunks = sley_run_chunks(run);
    sley_status st = SLEY_OK;
    for (int64_t round = 0; st == SLEY_OK && round < chunks + count - 1; round++) {
        for (int s = 0; st == SLEY_OK && s < count; s++) {
            if (round - s < 0 || round - s >= chunks)
                continue;
            struct sley_chunk chunk = sley_run_chunk(run, round - s);
            st = stages[s](run, &chunk);
        }
    }
    run->exchange->steps[SLEY_LANE_PARTIALS] += chunks;
    run->exchange->steps[SLEY_LANE_RESULTS] += chunks;
    return st;
}

static size_t count_of(const struct sley_run *run, struct sley_stretch stretch)
{
    return stretch.bytes / sley_dtype_size(run->job->dtype);
}

static void reduce_and_deliver(const struct sley_run *run, struct sley_reduction reduction,
                               struct sley_stretch stretch, void *staging)
{
    bool streaming = run->streaming && staging;
    reduction.dst = streaming ? staging : stretch.dst;
    reduction.copy = streaming ? NULL : staging;
    if (stretch.bytes > 0)
        sley_channels_reduce(&run->channels, &reduction);
    if (streaming)
        sley_run_deliver(run, stretch, staging);
}

void sley_run_reduce(const struct sley_run *run, struct sley_stretch stretch, void *staging,
                     const void **inputs)
{
    inputs[run->rank] = stretch.src;
    reduce_and_deliver(run,
                       sley_run_reduction(run->job, run->ranks, inputs, count_of(run, stretch)),
                       stretch, staging);
}

void sley_partial_start(const struct sley_run *run, void *partial, struct sley_stretch stretch)
{
    const void *input = stretch.src;
    struct sley_reduction reduction =
        sley_run_reduction(run->job, 1, &input, count_of(run, stretch));
    reduction.dst = partial;
    reduction.dst_dtype = sley_partial_dtype(run->job->dtype);
    sley_channels_reduce(&run->channels, &reduction);
}

void sley_partial_add(const struct sley_run *run, void *partial, struct sley_stretch stretch,
                      const void *other)
{
    const void *halves[] = {partial, other};
    struct sley_reduction reduction =
        sley_run_reduction(run->job, 2, halves, count_of(run, stretch));
    reduction.dst = partial;
    reduction.dst_dtype = reduction.src_dtype = sley_partial_dtype(run->job->dtype);
    sley_channels_reduce(&run->channels, &reduction);
}

void sley_partial_finish(const struct sley_run *run, struct sley_stretch stretch, void *staging,
                         const void *partial)
{
    struct sley_reduction reduction =
        sley_run_reduction(run->job, 1, &partial, count_of(run, stretch));
    reduction.src_dtype = sley_partial_dtype(run->job->dtype);
    reduce_and_deliver(run, reduction, stretch, staging);
}
