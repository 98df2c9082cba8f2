#include "collective/allreduce/two_shot.h"

static struct sley_step scattered(const struct sley_chunk *chunk)
{
    struct sley_step step = chunk->partials;
    step.share = chunk->share;
    return step;
}

sley_status sley_two_shot_scatter(const struct sley_run *run, const struct sley_chunk *chunk)
{
    struct sley_step step = scattered(chunk);
    char *outbox = sley_exchange_outbox(run->exchange, &step);
    /* This rank will read its own piece from the input. */
    struct sley_stretch own = sley_chunk_piece(chunk, run->rank);
    int64_t start = own.src - chunk->whole.src;
    int64_t end = start + own.bytes;
    sley_run_stage(run, outbox, chunk->whole.src, start);
    sley_run_stage(run, outbox + end, chunk->whole.src + end, chunk->whole.bytes - end);
    return sley_run_post(run, &step, chunk->whole.bytes, SLEY_TO_ALL);
}

sley_status sley_two_shot_collect(const struct sley_run *run, const struct sley_chunk *chunk,
                                  const void **inputs)
{
    struct sley_step step = scattered(chunk);
    return sley_exchange_await_all(run->exchange, run->call, &step, inputs);
}

sley_status sley_two_shot_reduce(const struct sley_run *run, const struct sley_chunk *chunk)
{
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = sley_two_shot_collect(run, chunk, inputs);
    if (st == SLEY_OK)
        sley_run_reduce(run, sley_chunk_piece(chunk, run->rank),
                        sley_exchange_outbox(run->exchange, &chunk->results), inputs);
    return st;
}

sley_status sley_two_shot_gather(const struct sley_run *run, const struct sley_chunk *chunk,
                                 sley_take_fn *take)
{
    int64_t since_ns = 0;
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < run->ranks; i++) {
        int owner = (run->rank + i) % run->ranks;
        const void *posted = NULL;
        st = sley_exchange_await(run->exchange, run->call, &chunk->results, owner, &posted,
                                 &since_ns);
        if (st == SLEY_OK)
            st = take(run, chunk, owner, posted);
    }
    return st;
}

struct sley_cost sley_two_shot_cost(const struct sley_load *load)
{
    double others = (load->ranks - 1) / load->ranks;
    double each = load->reclaim + 2 * others * load->peer + load->copy / load->ranks;
    return (struct sley_cost){load->chunks + 1, 2 * load->chunks * (load->ranks - 1), each, each};
}
