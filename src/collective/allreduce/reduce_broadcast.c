/* Reduce and broadcast: rank 0 sums everything, and every other rank waits for just one flag. */
#include "collective/allreduce/run.h"

#define ROOT 0

static sley_status reduce(const struct sley_run *run, const struct sley_chunk *chunk)
{
    struct sley_stretch whole = chunk->whole;
    if (run->rank != ROOT) {
        sley_run_stage(run, sley_exchange_outbox(run->exchange, &chunk->partials), whole.src,
                       whole.bytes);
        return sley_run_post(run, &chunk->partials, whole.bytes, ROOT);
    }
    const void *inputs[SLEY_MAX_RANKS];
    int64_t since_ns = 0;
    for (int from = ROOT + 1; from < run->ranks; from++) {
        sley_status st = sley_exchange_await(run->exchange, run->call, &chunk->partials, from,
                                             &inputs[from], &since_ns);
        if (st != SLEY_OK)
            return st;
    }
    sley_run_reduce(run, whole, sley_exchange_outbox(run->exchange, &chunk->results), inputs);
    return sley_run_post(run, &chunk->results, whole.bytes, SLEY_TO_ALL);
}

static sley_status receive(const struct sley_run *run, const struct sley_chunk *chunk)
{
    if (run->rank == ROOT)
        return SLEY_OK;
    const void *results = NULL;
    sley_status st = sley_run_await(run, &chunk->results, ROOT, &results);
    if (st == SLEY_OK)
        sley_run_deliver(run, chunk->whole, results);
    return st;
}

static sley_status run_reduce_broadcast(const struct sley_run *run)
{
    return sley_run_pipeline(run, (sley_stage_fn *const[]){reduce, receive}, 2);
}

static struct sley_cost cost(const struct sley_load *load)
{
    double root = (load->ranks - 1) * load->peer + load->reclaim + load->copy;
    double mean = (root + (load->ranks - 1) * (load->reclaim + load->peer)) / load->ranks;
    return (struct sley_cost){load->chunks + 1, load->chunks * (load->ranks - 1), root, mean};
}

const struct sley_method sley_reduce_broadcast = {run_reduce_broadcast, cost, .in_line = true};
