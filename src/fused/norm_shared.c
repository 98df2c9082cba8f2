/* A norm costs more than a copy, so each rank sums and norms only its share of the rows, and
 * hands the others both y and the new residual. Chunks of rows pass through three stages, each a
 * chunk behind the one before, as the matmul's batches do. */
#include "fused/norm_shared.h"

#include "fused/rows.h"
#include "kernel/reduce.h"

#include <string.h>

/* Sharing fewer elements saves less than its second exchange takes. */
#define FEWEST_ELEMENTS 4096

struct run {
    const struct sley_call *call;
    const struct sley_exchange *exchange;
    const struct sley_norm_job *job;
    int64_t y_bytes, residual_bytes; /* of a row */
    int64_t chunk_rows;
};

struct chunk {
    int64_t first, rows;
    int64_t share; /* rows for each owner; the last ones may have fewer, or none */
    struct sley_step partials, results;
};

static int64_t row_bytes(const sley_tensor *view)
{
    return view->data ? sley_view_width(view) * (int64_t)sley_dtype_size(view->dtype) : 0;
}

/* The most rows whose results one owner can post. */
static int64_t rows_in_piece(const struct sley_exchange *exchange, const struct sley_norm_job *job)
{
    return exchange->piece /
           sley_max(row_bytes(&job->y) + row_bytes(&job->epilogue.residual_out), 1);
}

sley_status sley_norm_shares(sley_comm *comm, struct sley_exchange **out,
                             const struct sley_norm_job *job)
{
    /* Between two ranks or between hosts, sending the residual too costs as much as it saves. */
    if (comm->size <= 2 || comm->hosts->count > 1 || sley_view_rows(&job->y) < 2 ||
        sley_tensor_count(&job->y, job->y.ndim) < FEWEST_ELEMENTS)
        return SLEY_OK;
    struct sley_exchange *exchange = NULL;
    sley_status st = sley_exchange_get(comm, &exchange, true);
    if (st == SLEY_OK && rows_in_piece(exchange, job) > 0)
        *out = exchange;
    return st;
}

static struct chunk chunk_at(const struct run *run, int64_t index)
{
    const uint64_t *steps = run->exchange->steps;
    int64_t first = index * run->chunk_rows;
    int64_t rows = sley_min(run->chunk_rows, sley_view_rows(&run->job->y) - first);
    int64_t share = sley_div_up(rows, run->call->comm->size);
    return (struct chunk){
        first, rows, share,
        .partials = {SLEY_LANE_PARTIALS, steps[SLEY_LANE_PARTIALS] + 1 + index, false,
                     sley_round_up(share * run->y_bytes, SLEY_APART)},
        .results = {SLEY_LANE_RESULTS, steps[SLEY_LANE_RESULTS] + 1 + index, false, 0}};
}

/* Some whole rows, and where they lie in the dense x and y. */
struct share {
    int64_t first, rows;
    int64_t offset, bytes;
};

static struct share share_of(const struct run *run, const struct chunk *chunk, int owner)
{
    int64_t first = chunk->first + sley_min(owner * chunk->share, chunk->rows);
    int64_t rows = sley_exchange_piece(chunk->rows, chunk->share, owner);
    return (struct share){first, rows, first * run->y_bytes, rows * run->y_bytes};
}

static char *residual_row(const struct run *run, int64_t row)
{
    const sley_tensor *view = &run->job->epilogue.residual_out;
    return sley_view_row(view, row, (int64_t)sley_dtype_size(view->dtype));
}

static sley_status scatter(const struct run *run, const struct chunk *chunk)
{
    const sley_comm *comm = run->call->comm;
    char *outbox = sley_exchange_outbox(run->exchange, &chunk->partials);
    int64_t filled = 0;
    for (int owner = 0; owner < comm->size; owner++) {
        struct share share = share_of(run, chunk, owner);
        if (owner == comm->rank || share.rows == 0)
            continue;
        memcpy(outbox + owner * chunk->partials.share, (char *)run->job->x.data + share.offset,
               share.bytes);
        filled = owner * chunk->partials.share + share.bytes;
    }
    return sley_exchange_post(run->exchange, run->call, &chunk->partials, filled, SLEY_TO_ALL);
}

/* The results are the share's rows of y, and then those of the residual. */
static sley_status finish_own(const struct run *run, const struct chunk *chunk)
{
    const struct sley_norm_job *job = run->job;
    const sley_comm *comm = run->call->comm;
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = sley_exchange_await_all(run->exchange, run->call, &chunk->partials, inputs);
    if (st != SLEY_OK)
        return st;
    struct share own = share_of(run, chunk, comm->rank);
    char *y = (char *)job->y.data + own.offset;
    inputs[comm->rank] = (char *)job->x.data + own.offset;
    sley_reduce_local(comm->family,
                      &(struct sley_reduction){.dst = y,
                                               .dst_dtype = job->y.dtype,
                                               .src_dtype = job->y.dtype,
                                               .op = SLEY_SUM,
                                               .sources = comm->size,
                                               .src = inputs,
                                               .count = own.rows * sley_view_width(&job->y)});
    sley_epilogue_rows(&job->epilogue, comm, job->team, &job->y, &job->y, own.first,
                       own.first + own.rows);
    char *results = memcpy(sley_exchange_outbox(run->exchange, &chunk->results), y, own.bytes);
    for (int64_t i = 0; run->residual_bytes > 0 && i < own.rows; i++)
        memcpy(results + own.bytes + i * run->residual_bytes, residual_row(run, own.first + i),
               run->residual_bytes);
    return sley_exchange_post(run->exchange, run->call, &chunk->results,
                              own.bytes + own.rows * run->residual_bytes, SLEY_TO_ALL);
}

static sley_status gather(const struct run *run, const struct chunk *chunk)
{
    const sley_comm *comm = run->call->comm;
    int64_t since_ns = 0;
    for (int i = 1; i < comm->size; i++) {
        int owner = (comm->rank + i) % comm->size;
        const void *results = NULL;
        sley_status st = sley_exchange_await(run->exchange, run->call, &chunk->results, owner,
                                             &results, &since_ns);
        if (st != SLEY_OK)
            return st;
        struct share share = share_of(run, chunk, owner);
        memcpy((char *)run->job->y.data + share.offset, results, share.bytes);
        for (int64_t row = 0; run->residual_bytes > 0 && row < share.rows; row++)
            memcpy(residual_row(run, share.first + row),
                   (const char *)results + share.bytes + row * run->residual_bytes,
                   run->residual_bytes);
    }
    return SLEY_OK;
}

sley_status sley_norm_run_shared(const struct sley_call *call, struct sley_exchange *exchange,
                                 const struct sley_norm_job *job)
{
    static sley_status (*const stages[])(const struct run *,
                                         const struct chunk *) = {scatter, finish_own, gather};
    const int count = SLEY_COUNT(stages);
    const struct run run = {call,
                            exchange,
                            job,
                            row_bytes(&job->y),
                            row_bytes(&job->epilogue.residual_out),
                            rows_in_piece(exchange, job) * call->comm->size};
    int64_t chunks = sley_div_up(sley_view_rows(&job->y), run.chunk_rows);
    sley_status st = SLEY_OK;
    for (int64_t round = 0; st == SLEY_OK && round < chunks + count - 1; round++) {
        for (int s = 0; st == SLEY_OK && s < count; s++) {
            if (round - s < 0 || round - s >= chunks)
                continue;
            struct chunk chunk = chunk_at(&run, round - s);
            st = stages[s](&run, &chunk);
        }
    }
    for (int lane = 0; lane < SLEY_LANES; lane++)
        exchange->steps[lane] += chunks;
    return st;
}
