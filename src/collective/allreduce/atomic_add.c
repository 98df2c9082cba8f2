/* Reduce-scatter by atomic add, and gather by put. Ranks add in the order of their arrival, so the
 * bits of a floating sum can change from run to run.
 *
 * A chunk has four phases with a barrier between each two. Successive chunks are a phase apart, so
 * their barriers merge into one a round. The barriers travel in line, which leaves the result slots
 * free to be accumulators and the partial slots to be inboxes. */
#include "collective/allreduce/run.h"

#define PHASES 4

static struct sley_step accumulator_of(int64_t index)
{
    return (struct sley_step){SLEY_LANE_RESULTS, index, false, 0};
}

static struct sley_step inbox_of(int64_t index)
{
    return (struct sley_step){SLEY_LANE_PARTIALS, index, false, 0};
}

static char *room_of(const struct sley_run *run, struct sley_step step)
{
    return sley_exchange_outbox(run->exchange, &step);
}

/* No peer puts into a rank's own piece of its inbox. */
static char *scratch_of(const struct sley_run *run)
{
    return room_of(run, inbox_of(0)) + run->rank * run->exchange->piece;
}

typedef sley_status phase_fn(const struct sley_run *run, const struct sley_chunk *chunk,
                             int64_t index);

static sley_status seed(const struct sley_run *run, const struct sley_chunk *chunk, int64_t index)
{
    sley_partial_start(run, room_of(run, accumulator_of(index)),
                       sley_chunk_piece(chunk, run->rank));
    return SLEY_OK;
}

static sley_status add(const struct sley_run *run, const struct sley_chunk *chunk, int64_t index)
{
    struct sley_step accumulator = accumulator_of(index);
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && i < run->ranks; i++) {
        int owner = (run->rank + i) % run->ranks;
        struct sley_stretch piece = sley_chunk_piece(chunk, owner);
        if (piece.bytes == 0)
            continue;
        sley_partial_start(run, scratch_of(run), piece);
        st = sley_region_add(&run->exchange->bulk, owner, sley_run_offset(run, &accumulator),
                             scratch_of(run), piece.bytes * run->widening,
                             sley_partial_dtype(run->job->dtype));
    }
    return st;
}

static sley_status put(const struct sley_run *run, const struct sley_chunk *chunk, int64_t index)
{
    struct sley_stretch piece = sley_chunk_piece(chunk, run->rank);
    struct sley_step inbox = inbox_of(index);
    int64_t offset = sley_run_offset(run, &inbox) + run->rank * run->exchange->piece;
    sley_partial_finish(run, piece, scratch_of(run), room_of(run, accumulator_of(index)));
    sley_status st = SLEY_OK;
    for (int i = 1; st == SLEY_OK && piece.bytes > 0 && i < run->ranks; i++)
        st = sley_region_put(&run->exchange->bulk, (run->rank + i) % run->ranks, offset,
                             scratch_of(run), piece.bytes);
    return st;
}

static sley_status take(const struct sley_run *run, const struct sley_chunk *chunk, int64_t index)
{
    for (int owner = 0; owner < run->ranks; owner++) {
        if (owner != run->rank)
            sley_run_deliver(run, sley_chunk_piece(chunk, owner),
                             room_of(run, inbox_of(index)) + owner * run->exchange->piece);
    }
    return SLEY_OK;
}

static sley_status run_atomic_add(const struct sley_run *run)
{
    static phase_fn *const phases[PHASES] = {seed, add, put, take};
    int64_t chunks = sley_run_chunks(run);
    sley_status st = SLEY_OK;
    for (int64_t round = 0; st == SLEY_OK && round < chunks + PHASES - 1; round++) {
        st = sley_exchange_sync(run->call);
        for (int64_t index = sley_min(round, chunks - 1);
             st == SLEY_OK && index >= 0 && round - index < PHASES; index--) {
            struct sley_chunk chunk = sley_run_chunk(run, index);
            st = phases[round - index](run, &chunk, index);
        }
    }
    return st;
}

/* An atomic add, with the staging of its operand, costs about this many copies. */
#define ADD_IN_COPIES 4

static struct sley_cost cost(const struct sley_load *load)
{
    double rounds = load->chunks + PHASES - 1;
    double others = (load->ranks - 1) / load->ranks;
    double each =
        others * (load->widening * (load->peer + ADD_IN_COPIES * load->copy) + 2 * load->peer);
    return (struct sley_cost){rounds, rounds * (load->ranks - 1), each, each};
}

static bool serves(int64_t bytes, sley_dtype dtype, sley_op op)
{
    (void)bytes;
    (void)dtype;
    return op == SLEY_SUM;
}

const struct sley_method sley_atomic_adds = {run_atomic_add,  cost,           serves,
                                             .spreads = true, .widens = true, .reorders = true};
