#include "collective/allreduce.h"

#include "kernel/reduce.h"

#include <string.h>

/* Small enough for a chunk's input and output to stay in a core's own cache. */
#define CHUNK_BYTES_PER_RANK 65536

struct pipeline {
    const struct sley_call *call;
    const struct sley_allreduce *job;
    const struct sley_exchange *exchange;
    int64_t chunk_bytes;
};

struct chunk {
    const char *src;
    char *dst;
    int64_t bytes;
    struct sley_step partials, results;
};

static struct chunk chunk_at(const struct pipeline *pipeline, int64_t index)
{
    const uint64_t *steps = pipeline->exchange->steps;
    int64_t start = index * pipeline->chunk_bytes;
    int64_t bytes = sley_min(pipeline->chunk_bytes, pipeline->job->bytes - start);
    return (struct chunk){
        .src = (const char *)pipeline->job->src + start,
        .dst = (char *)pipeline->job->dst + start,
        .bytes = bytes,
        .partials = {SLEY_LANE_PARTIALS, steps[SLEY_LANE_PARTIALS] + 1 + index, false,
                     sley_exchange_share(pipeline->exchange, bytes)},
        .results = {SLEY_LANE_RESULTS, steps[SLEY_LANE_RESULTS] + 1 + index, false, 0}};
}

/* Stage all but this rank's own piece, which it will read from the input. */
static sley_status scatter(const struct pipeline *pipeline, struct chunk chunk)
{
    char *outbox = sley_exchange_outbox(pipeline->exchange, &chunk.partials);
    int64_t own_start = sley_min(pipeline->call->comm->rank * chunk.partials.share, chunk.bytes);
    int64_t own_end = sley_min(own_start + chunk.partials.share, chunk.bytes);
    memcpy(outbox, chunk.src, own_start);
    memcpy(outbox + own_end, chunk.src + own_end, chunk.bytes - own_end);
    return sley_exchange_post(pipeline->exchange, pipeline->call, &chunk.partials, chunk.bytes,
                              SLEY_TO_ALL);
}

static sley_status reduce(const struct pipeline *pipeline, struct chunk chunk)
{
    const sley_comm *comm = pipeline->call->comm;
    const struct sley_allreduce *job = pipeline->job;
    const void *pieces[SLEY_MAX_RANKS];
    sley_status st =
        sley_exchange_await_all(pipeline->exchange, pipeline->call, &chunk.partials, pieces);
    if (st != SLEY_OK)
        return st;
    int64_t bytes = sley_exchange_piece(chunk.bytes, chunk.partials.share, comm->rank);
    if (bytes > 0) {
        int64_t start = comm->rank * chunk.partials.share;
        pieces[comm->rank] = chunk.src + start;
        sley_reduce_local(comm->family,
                          &(struct sley_reduction){
                              .dst = chunk.dst + start,
                              .copy = sley_exchange_outbox(pipeline->exchange, &chunk.results),
                              .dst_dtype = job->dtype,
                              .src_dtype = job->dtype,
                              .op = job->op,
                              .sources = comm->size,
                              .src = pieces,
                              .count = bytes / sley_dtype_size(job->dtype)});
    }
    return sley_exchange_post(pipeline->exchange, pipeline->call, &chunk.results, bytes,
                              SLEY_TO_ALL);
}

static sley_status gather(const struct pipeline *pipeline, struct chunk chunk)
{
    const sley_comm *comm = pipeline->call->comm;
    int64_t since_ns = 0;
    for (int i = 1; i < comm->size; i++) {
        int owner = (comm->rank + i) % comm->size;
        const void *result = NULL;
        sley_status st = sley_exchange_await(pipeline->exchange, pipeline->call, &chunk.results,
                                             owner, &result, &since_ns);
        if (st != SLEY_OK)
            return st;
        int64_t bytes = sley_exchange_piece(chunk.bytes, chunk.partials.share, owner);
        if (bytes > 0)
            memcpy(chunk.dst + owner * chunk.partials.share, result, bytes);
    }
    return SLEY_OK;
}

sley_status sley_allreduce_two_shot(const struct sley_call *call, const struct sley_allreduce *job)
{
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_exchange_get(call->comm, &exchange, true);
    if (st != SLEY_OK)
        return st;
    struct pipeline pipeline = {
        call, job, exchange,
        sley_min(exchange->capacity, (int64_t)CHUNK_BYTES_PER_RANK * call->comm->size)};
    int64_t chunks = sley_div_up(job->bytes, pipeline.chunk_bytes);
    for (int64_t i = 0; st == SLEY_OK && i < chunks + 2; i++) {
        if (i < chunks)
            st = scatter(&pipeline, chunk_at(&pipeline, i));
        if (st == SLEY_OK && i >= 1 && i <= chunks)
            st = reduce(&pipeline, chunk_at(&pipeline, i - 1));
        if (st == SLEY_OK && i >= 2)
            st = gather(&pipeline, chunk_at(&pipeline, i - 2));
    }
    exchange->steps[SLEY_LANE_PARTIALS] += chunks;
    exchange->steps[SLEY_LANE_RESULTS] += chunks;
    return st;
}
