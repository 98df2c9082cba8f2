/* A ring: each piece goes round once gathering its sum, and once more as the result. A piece's sum
 * starts at its owner and follows the ring, so it is not the one pairwise tree.
 *
 * A rank hears only from its two neighbours, and posts a step once both have posted the one before.
 * So two slots suffice. The third holds the previous operation's last step, which a distant rank
 * may not have read yet, and the step numbers pass over it. */
#include "collective/allreduce/run.h"

struct ring {
    const struct sley_run *run;
    int left, right;
    int64_t posts;
    struct sley_step step; /* the latest */
};

static void *next_outbox(struct ring *ring)
{
    ring->step.number += ring->posts > 0 && ring->posts % 2 == 0 ? 2 : 1;
    ring->posts++;
    return sley_exchange_outbox(ring->run->exchange, &ring->step);
}

/* Send `bytes` of the outbox to the right, and wait for what the left sends. */
static sley_status pass(const struct ring *ring, int64_t bytes, const void **incoming)
{
    const struct sley_run *run = ring->run;
    sley_status st = sley_run_post(run, &ring->step, bytes, ring->right);
    if (st == SLEY_OK && ring->left != ring->right)
        st = sley_run_post(run, &ring->step, 0, ring->left);
    if (st == SLEY_OK)
        st = sley_run_await(run, &ring->step, ring->right, NULL);
    return st == SLEY_OK ? sley_run_await(run, &ring->step, ring->left, incoming) : st;
}

static sley_status circulate(struct ring *ring, const struct sley_chunk *chunk)
{
    const struct sley_run *run = ring->run;
    int last = run->ranks - 1;
    const void *incoming = NULL;
    sley_status st = SLEY_OK;
    for (int turn = 0; st == SLEY_OK; turn++) {
        struct sley_stretch piece =
            sley_chunk_piece(chunk, (run->rank + 2 * run->ranks - turn) % run->ranks);
        if (turn > last)
            sley_run_deliver(run, piece, incoming);
        if (turn == 2 * last)
            break;
        void *outbox = next_outbox(ring);
        if (turn <= last)
            sley_partial_start(run, outbox, piece);
        if (turn > 0 && turn <= last)
            sley_partial_add(run, outbox, piece, incoming);
        if (turn == last)
            sley_partial_finish(run, piece, NULL, outbox);
        if (turn >= last)
            sley_run_stage(run, outbox, turn == last ? piece.dst : incoming, piece.bytes);
        st = pass(ring, piece.bytes * (turn < last ? run->widening : 1), &incoming);
    }
    return st;
}

static sley_status run_ring(const struct sley_run *run)
{
    uint64_t *steps = &run->exchange->steps[SLEY_LANE_PARTIALS];
    struct ring ring = {.run = run,
                        .left = (run->rank + run->ranks - 1) % run->ranks,
                        .right = (run->rank + 1) % run->ranks,
                        .step = {SLEY_LANE_PARTIALS, *steps, false, 0}};
    sley_status st = SLEY_OK;
    for (int64_t i = 0; st == SLEY_OK && i < sley_run_chunks(run); i++) {
        struct sley_chunk chunk = sley_run_chunk(run, i);
        st = circulate(&ring, &chunk);
    }
    *steps = ring.step.number;
    return st;
}

static struct sley_cost cost(const struct sley_load *load)
{
    double turns = 2 * (load->ranks - 1) * load->chunks;
    double others = (load->ranks - 1) / load->ranks;
    double each = (load->widening + 1) * (others * (load->reclaim + load->peer) + load->copy);
    return (struct sley_cost){turns, 2 * turns, each, each};
}

const struct sley_method sley_ring = {run_ring, cost, .spreads = true, .widens = true,
                                      .reorders = true};
