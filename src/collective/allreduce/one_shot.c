/* One-shot: every rank posts its whole input, and reduces everyone's itself. */
#include "collective/allreduce/run.h"

#include "collective/claim.h"

/* One stage and not two: nothing answers these posts, so a rank must not run ahead. */
static sley_status exchange(const struct sley_run *run, const struct sley_chunk *chunk)
{
    sley_run_stage(run, sley_exchange_outbox(run->exchange, &chunk->partials), chunk->whole.src,
                   chunk->whole.bytes);
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = sley_run_post(run, &chunk->partials, chunk->whole.bytes, SLEY_TO_ALL);
    if (st == SLEY_OK)
        st = sley_exchange_await_all(run->exchange, run->call, &chunk->partials, inputs);
    if (st != SLEY_OK)
        return st;
    sley_run_reduce(run, chunk->whole, NULL, inputs);
    if (run->ranks == 2)
        sley_claim_lines(inputs[1 - run->rank], chunk->whole.bytes);
    return SLEY_OK;
}

static sley_status run_one_shot(const struct sley_run *run)
{
    return sley_run_pipeline(run, (sley_stage_fn *const[]){exchange}, 1);
}

static struct sley_cost cost(const struct sley_load *load)
{
    double each = load->reclaim + (load->ranks - 1) * load->peer + load->copy;
    return (struct sley_cost){load->chunks, load->chunks * (load->ranks - 1), each, each};
}

const struct sley_method sley_one_shot = {.run = run_one_shot, .cost = cost};
