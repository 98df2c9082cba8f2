#include "tune/contest.h"

#include "bench/collective.h"
#include "bench/timing.h"

#include <inttypes.h>
#include <stdio.h>

/* A challenger must take less than this share of the holder's time, or noise would decide. */
#define MARGIN 0.97
#define MIN_ROUNDS 5

/* One comparison. The first choice is the holder. */
struct heat {
    const struct collective_trial *trial;
    sley_choice choices[TIMING_MAX_FORMS];
    int count;
};

static sley_status complete(const struct collective_trial *trial, sley_choice *choice)
{
    sley_status st = sley_comm_force(trial->comm, choice);
    return st == SLEY_OK
               ? sley_comm_get_choice(trial->comm, choice, trial->count, trial->dtype, trial->op)
               : st;
}

/* Planning now keeps it out of the timed call. */
static sley_status prepare(void *context, int form)
{
    const struct heat *heat = context;
    sley_choice choice = heat->choices[form];
    collective_trial_rewrite(heat->trial);
    return complete(heat->trial, &choice);
}

static sley_status call(void *context, int form)
{
    (void)form;
    return allreduce_collective.call(((struct heat *)context)->trial);
}

static void enter(struct heat *heat, sley_choice choice)
{
    heat->choices[heat->count++] = choice;
}

/* Each adds variations of the holder, whose complete form is `used`. */
typedef void challenge_fn(struct heat *heat, const sley_choice *used);

static void other_algorithms(struct heat *heat, const sley_choice *used)
{
    static const sley_algorithm algorithms[] = {
        SLEY_ALGORITHM_ONE_SHOT, SLEY_ALGORITHM_TWO_SHOT_PUT, SLEY_ALGORITHM_TWO_SHOT_BROADCAST,
        SLEY_ALGORITHM_TREE, SLEY_ALGORITHM_REDUCE_BROADCAST};
    for (size_t i = 0; i < COUNT(algorithms); i++) {
        if (algorithms[i] != used->algorithm)
            enter(heat, (sley_choice){.size = sizeof *used, .algorithm = algorithms[i]});
    }
}

static void other_protocol(struct heat *heat, const sley_choice *used)
{
    sley_choice choice = heat->choices[0];
    choice.protocol =
        used->protocol == SLEY_PROTOCOL_CACHED ? SLEY_PROTOCOL_STREAMING : SLEY_PROTOCOL_CACHED;
    /* A result that stays in the first-level cache is about to be read from there. */
    if (heat->trial->count * sizeof(float) > 65536)
        enter(heat, choice);
}

static void other_channels(struct heat *heat, const sley_choice *used)
{
    sley_choice choice = heat->choices[0];
    for (choice.channels = 1; choice.channels <= 64; choice.channels *= 2) {
        sley_choice possible = choice;
        if (choice.channels != used->channels && complete(heat->trial, &possible) == SLEY_OK &&
            possible.channels == choice.channels)
            enter(heat, choice);
    }
}

static void other_chunks(struct heat *heat, const sley_choice *used)
{
    int64_t bytes = (int64_t)(heat->trial->count * sizeof(float));
    int64_t held = min64(used->chunk_bytes, bytes);
    sley_choice choice = heat->choices[0];
    for (choice.chunk_bytes = max64(held / 4, 4096); choice.chunk_bytes <= min64(4 * held, bytes);
         choice.chunk_bytes *= 2) {
        if (choice.chunk_bytes != held)
            enter(heat, choice);
    }
}

static sley_status find_winner(sley_choice *winner, double *us,
                               const struct collective_trial *trial, double seconds)
{
    static challenge_fn *const challenges[] = {other_algorithms, other_protocol, other_channels,
                                               other_chunks};
    *winner = (sley_choice){.size = sizeof *winner};
    sley_status st = complete(trial, winner);
    *winner = (sley_choice){.size = sizeof *winner, .algorithm = winner->algorithm};
    for (size_t i = 0; st == SLEY_OK && i < COUNT(challenges); i++) {
        struct heat heat = {trial, {*winner}, 1};
        sley_choice used = *winner;
        st = complete(trial, &used);
        challenges[i](&heat, &used);
        if (st != SLEY_OK || heat.count == 1)
            continue;
        struct timing timing = {.run = call,
                                .prepare = prepare,
                                .context = &heat,
                                .forms = heat.count,
                                .seconds = seconds,
                                .min_rounds = MIN_ROUNDS};
        st = timing_measure(&timing, trial->comm);
        /* Every rank has the same medians, and so the same winner. */
        int best = 0;
        for (int form = 1; form < heat.count; form++) {
            if (timing.median_ms[form] < timing.median_ms[best] * (best == 0 ? MARGIN : 1))
                best = form;
        }
        *winner = heat.choices[best];
        *us = timing.median_ms[best] * 1e3;
    }
    return st;
}

static sley_status record(struct contest *contest, const struct collective_trial *trial,
                          struct winner winner, double us)
{
    sley_choice used = winner.choice;
    sley_status st = complete(trial, &used);
    if (contest->sizes == 0)
        printf("%12s  %-19s %-10s %8s %8s %12s\n", "bytes", "algorithm", "protocol", "chunk",
               "channels", "time (us)");
    printf("%12" PRId64 "  %-19s %-10s %8" PRId64 " %8" PRId64 " %12.2f\n", winner.bytes,
           sley_algorithm_name(used.algorithm), sley_protocol_name(used.protocol), used.chunk_bytes,
           used.channels, us);
    fflush(stdout);
    contest->winners[contest->sizes++] = winner;
    return st;
}

sley_status contest_run(sley_comm *comm, void *context)
{
    struct contest *contest = context;
    struct collective_trial trial = {
        .collective = &allreduce_collective, .comm = comm, .dtype = SLEY_F32, .op = SLEY_SUM};
    struct pool pool = {0};
    int32_t threads = sley_comm_threads(comm);
    sley_status st = sley_allreduce(comm, &threads, &threads, 1, SLEY_I32, SLEY_MAX, NULL);
    if (sley_comm_rank(comm) == 0)
        contest->threads = threads;
    if (st == SLEY_OK)
        st = collective_trial_open(&trial, &pool, contest->most_bytes, false);
    struct winner winner = {.bytes = CONTEST_LEAST_BYTES};
    for (int i = 0; st == SLEY_OK && i < CONTEST_MAX_SIZES && winner.bytes <= contest->most_bytes;
         i++, winner.bytes *= CONTEST_FACTOR) {
        double us = 0;
        collective_trial_shape(&trial, winner.bytes, false);
        st = find_winner(&winner.choice, &us, &trial, contest->seconds);
        if (st == SLEY_OK && sley_comm_rank(comm) == 0)
            st = record(contest, &trial, winner, us);
    }
    pool_release(&pool);
    return st;
}
