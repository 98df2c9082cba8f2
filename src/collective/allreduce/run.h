/* One rank's run of one allreduce, and the steps that the algorithms are made of.
 *
 * The rules in onesided/exchange.h come to this between operations. At its start a run may fill two
 * partial steps; any other slot may still have a reader until the run has heard from every rank.
 * By its end it has heard from every rank, and all its partial steps but the last have been read.
 */
#ifndef SLEY_COLLECTIVE_ALLREDUCE_RUN_H
#define SLEY_COLLECTIVE_ALLREDUCE_RUN_H

#include "collective/allreduce/method.h"
#include "collective/channels.h"
#include "collective/request.h"
#include "onesided/exchange.h"

struct sley_allreduce {
    struct sley_request request;
    const sley_choice *choice;
    void *dst;
    const void *src;
    size_t count;
    int64_t bytes;
    sley_dtype dtype;
    sley_op op; /* its kind */
};

struct sley_run {
    const struct sley_call *call;
    const struct sley_allreduce *job;
    struct sley_exchange *exchange;
    struct sley_channels channels;
    int rank, ranks;
    bool in_line, streaming;
    int64_t chunk_bytes;
    int64_t most_share; /* of a chunk, such that its partial sums fit a piece of staging */
    int widening;
};

/* Get ready to carry out `choice`, which is complete. */
sley_status sley_run_open(struct sley_run *run, const struct sley_call *call,
                          const struct sley_allreduce *job, const sley_choice *choice);

/* A stretch of the message, in this rank's buffers. */
struct sley_stretch {
    const char *src;
    char *dst;
    int64_t bytes;
};

struct sley_chunk {
    struct sley_stretch whole;
    int64_t share; /* rank r owns the piece that starts at r * share */
    /* The chunk's step on each lane, which a reader gets from its start. */
    struct sley_step partials, results;
};

static inline int64_t sley_run_chunks(const struct sley_run *run)
{
    return sley_div_up(run->job->bytes, run->chunk_bytes);
}

struct sley_chunk sley_run_chunk(const struct sley_run *run, int64_t index);

/* The piece that `owner` reduces. The last ranks' may be short or empty. */
struct sley_stretch sley_chunk_piece(const struct sley_chunk *chunk, int owner);

typedef sley_status sley_stage_fn(const struct sley_run *run, const struct sley_chunk *chunk);

/* Pass every chunk through the `count` stages. In each round stage s works on the chunk that stage
 * s - 1 had in the round before, so a rank seldom waits for what it needs. Each chunk uses up a
 * step on both lanes. */
sley_status sley_run_pipeline(const struct sley_run *run, sley_stage_fn *const *stages, int count);

static inline void sley_run_stage(const struct sley_run *run, void *staging, const void *src,
                                  int64_t bytes)
{
    sley_channels_copy(&run->channels, staging, src, bytes, false);
}

/* Copy finished results to the caller's buffer. */
static inline void sley_run_deliver(const struct sley_run *run, struct sley_stretch stretch,
                                    const void *results)
{
    sley_channels_copy(&run->channels, stretch.dst, results, stretch.bytes, run->streaming);
}

/* The reduction of `count` elements of every rank's input. The caller adds the destinations. */
static inline struct sley_reduction sley_run_reduction(const struct sley_allreduce *job, int ranks,
                                                       const void *const *inputs, size_t count)
{
    return (struct sley_reduction){.dst_dtype = job->dtype,
                                   .src_dtype = job->dtype,
                                   .op = job->op,
                                   .sources = ranks,
                                   .src = inputs,
                                   .count = count,
                                   .recipe = &job->request.recipe};
}

/* Reduce a stretch of every rank's input into the caller's buffer, and into `staging` if that is
 * not null. This rank's entry in `inputs` is filled in here. */
void sley_run_reduce(const struct sley_run *run, struct sley_stretch stretch, void *staging,
                     const void **inputs);

/* For algorithms that pass partial sums from rank to rank: start one from this rank's input, add
 * another to it, and round it into the caller's buffer and perhaps `staging`. A partial sum is
 * `widening` times as long as its stretch. */
void sley_partial_start(const struct sley_run *run, void *partial, struct sley_stretch stretch);
void sley_partial_add(const struct sley_run *run, void *partial, struct sley_stretch stretch,
                      const void *other);
void sley_partial_finish(const struct sley_run *run, struct sley_stretch stretch, void *staging,
                         const void *partial);

/* Wait for the post of one rank. `data` may be null. */
static inline sley_status sley_run_await(const struct sley_run *run, const struct sley_step *step,
                                         int from, const void **data)
{
    return sley_exchange_await(run->exchange, run->call, step, from, data, &(int64_t){0});
}

static inline sley_status sley_run_post(const struct sley_run *run, const struct sley_step *step,
                                        int64_t bytes, int to)
{
    return sley_exchange_post(run->exchange, run->call, step, bytes, to);
}

/* Where a step's outbox lies in every rank's copy of the bulk. */
static inline int64_t sley_run_offset(const struct sley_run *run, const struct sley_step *step)
{
    return (char *)sley_exchange_outbox(run->exchange, step) -
           (char *)sley_region_at(&run->exchange->bulk, run->rank, 0);
}

/* Carry out the job's choice, which is an algorithm across hosts. */
sley_status sley_allreduce_across(const struct sley_call *call, const struct sley_allreduce *job);

/* Find out whether every rank's buffers are in windows, and if so do the whole allreduce there and
 * set `*done`. Results are gathered by get if `by_get`, and otherwise by put. */
sley_status sley_run_in_windows(const struct sley_run *run, bool by_get, bool *done);

#endif
