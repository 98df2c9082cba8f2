/* A binomial tree, up and then down. Rank r adds the partial sums of ranks r + 1, r + 2, r + 4 and
 * so on, below its lowest set bit, in that order. That is the one pairwise tree itself. */
#include "collective/allreduce/run.h"

#include <math.h>

static int parent_of(int rank)
{
    return rank & (rank - 1);
}

static bool has_child(const struct sley_run *run, int distance)
{
    return !(run->rank & distance) && run->rank + distance < run->ranks;
}

static sley_status post_to_children(const struct sley_run *run, const struct sley_chunk *chunk)
{
    sley_status st = SLEY_OK;
    for (int distance = 1; st == SLEY_OK && has_child(run, distance); distance *= 2)
        st = sley_run_post(run, &chunk->results, chunk->whole.bytes, run->rank + distance);
    return st;
}

static sley_status go_up(const struct sley_run *run, const struct sley_chunk *chunk)
{
    void *partial = sley_exchange_outbox(run->exchange, &chunk->partials);
    sley_partial_start(run, partial, chunk->whole);
    for (int distance = 1; has_child(run, distance); distance *= 2) {
        const void *other = NULL;
        sley_status st = sley_run_await(run, &chunk->partials, run->rank + distance, &other);
        if (st != SLEY_OK)
            return st;
        sley_partial_add(run, partial, chunk->whole, other);
    }
    if (run->rank != 0)
        return sley_run_post(run, &chunk->partials, chunk->whole.bytes * run->widening,
                             parent_of(run->rank));
    sley_partial_finish(run, chunk->whole, sley_exchange_outbox(run->exchange, &chunk->results),
                        partial);
    return post_to_children(run, chunk);
}

static sley_status go_down(const struct sley_run *run, const struct sley_chunk *chunk)
{
    if (run->rank == 0)
        return SLEY_OK;
    const void *results = NULL;
    sley_status st = sley_run_await(run, &chunk->results, parent_of(run->rank), &results);
    if (st == SLEY_OK && has_child(run, 1)) {
        sley_run_stage(run, sley_exchange_outbox(run->exchange, &chunk->results), results,
                       chunk->whole.bytes);
        st = post_to_children(run, chunk);
    }
    if (st == SLEY_OK)
        sley_run_deliver(run, chunk->whole, results);
    return st;
}

static sley_status run_tree(const struct sley_run *run)
{
    return sley_run_pipeline(run, (sley_stage_fn *const[]){go_up, go_down}, 2);
}

/* Two chunks are under way at a time, and the levels of one do not overlap. */
static struct sley_cost cost(const struct sley_load *load)
{
    double depth = ilogb(load->ranks - 1) + 1;
    double level = (load->widening + 1) * (load->reclaim + load->peer + load->copy);
    double trips = (load->chunks + 1) / 2;
    return (struct sley_cost){2 * depth * trips, load->chunks * depth,
                              depth * level * trips / load->chunks, level};
}

const struct sley_method sley_tree = {run_tree, cost, .widens = true, .in_line = true};
