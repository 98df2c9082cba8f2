/* Flag-in-line: a rank's input shares a cache line with its flag, so one transfer brings both. */
#include "collective/allreduce/run.h"

#include "collective/claim.h"

#include <string.h>

static sley_status run_flag_in_line(const struct sley_run *run)
{
    const struct sley_allreduce *job = run->job;
    struct sley_exchange *exchange = run->exchange;
    struct sley_step step = {SLEY_LANE_PARTIALS, ++exchange->steps[SLEY_LANE_PARTIALS], true, 0};
    if (job->bytes > 0)
        memcpy(sley_exchange_outbox(exchange, &step), job->src, job->bytes);
    const void *inputs[SLEY_MAX_RANKS];
    sley_status st = sley_run_post(run, &step, job->bytes, SLEY_TO_ALL);
    if (st == SLEY_OK)
        st = sley_exchange_await_all(exchange, run->call, &step, inputs);
    if (st != SLEY_OK || job->count == 0)
        return st;

    inputs[run->rank] = job->src;
    struct sley_reduction reduction = sley_run_reduction(job, run->ranks, inputs, job->count);
    reduction.dst = job->dst;
    sley_reduce_local(run->channels.family, &reduction);
    if (run->ranks == 2)
        sley_claim_lines(inputs[1 - run->rank], job->bytes);
    return SLEY_OK;
}

static struct sley_cost cost(const struct sley_load *load)
{
    return (struct sley_cost){.hops = 1, .flags = load->ranks - 1};
}

static bool serves(int64_t bytes, sley_dtype dtype, sley_op op)
{
    (void)dtype;
    (void)op;
    return bytes <= SLEY_EXCHANGE_INLINE;
}

const struct sley_method sley_flag_in_line = {run_flag_in_line, cost, serves, .in_line = true};
